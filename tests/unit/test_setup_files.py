"""Reading a project's Claude set-up, recording a version of it, and pointing its commands at a copy."""

import json
import os
import subprocess
import sys

import pytest

from pomelo.agents.claude import front_matter, project_setup
from pomelo.agents.claude.cli import CLI
from pomelo.agents.claude.setup_programs import Programs
from pomelo.core.errors import Invalid, PomeloError
from pomelo.sessions import setups

EXISTING = """
    .claude/hooks/guard.py .claude/rules.json .claude/settings.json scripts/fmt.sh src/app.py web/lint.sh check.py
    server/__main__.py
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
        if text.startswith("#!"):
            (root / name).chmod(0o755)


def hooks(event, **hook):
    return json.dumps({"hooks": {event: [{"hooks": [{"type": "command", **hook}]}]}})


def programs_of(root, copy="/copy"):
    return Programs(root, root, lambda name: f"{copy}/{name}")


@pytest.fixture
def programs(tmp_path):
    write(tmp_path, dict.fromkeys(EXISTING.split(), ""))
    return programs_of(tmp_path)


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "project"
    write(folder, {"pom.yml": "agents:\n  project_config: true\n"})
    subprocess.run(["git", "init", "-q", str(folder)], check=True)
    return folder


@pytest.mark.parametrize(
    ("command", "converted"),
    [
        ('"$CLAUDE_PROJECT_DIR"/scripts/fmt.sh src/app.py', "/copy/scripts/fmt.sh src/app.py"),
        ('bash -eo pipefail "${CLAUDE_PROJECT_DIR:-.}/scripts/fmt.sh"', "bash -eo pipefail /copy/scripts/fmt.sh"),
        ('"$(git rev-parse --show-toplevel)/scripts/fmt.sh"', "/copy/scripts/fmt.sh"),
        ("A=1 timeout 5 python3 -u check.py src/app.py", "A=1 timeout 5 python3 -u /copy/check.py src/app.py"),
        ("uv run --with httpx .claude/hooks/guard.py", "uv run --with httpx /copy/.claude/hooks/guard.py"),
        ("uv --directory web run lint.sh", "uv --directory web run /copy/web/lint.sh"),
        ("jq -r .path | xargs -I{} scripts/fmt.sh {}", "jq -r .path | xargs -I{} /copy/scripts/fmt.sh {}"),
        ("(cd web && ./lint.sh); ./check.py", "(cd web && /copy/web/lint.sh); /copy/check.py"),
        ("sh -c './scripts/fmt.sh src'", "sh -c '/copy/scripts/fmt.sh src'"),
        ('sh -c "./scripts/fmt.sh $FILE"', 'sh -c "/copy/scripts/fmt.sh $FILE"'),
        ('echo "now $(./scripts/fmt.sh)"', 'echo "now $(/copy/scripts/fmt.sh)"'),
        ("if true; then . scripts/fmt.sh; fi", "if true; then . /copy/scripts/fmt.sh; fi"),
        ("node -r ./setup.js missing.js", "node -r /copy/setup.js /copy/missing.js"),
        ("guard --rules=.claude/rules.json", "guard --rules=/copy/.claude/rules.json"),
        ("./scripts/not-yet-written", "/copy/scripts/not-yet-written"),
    ],
)
def test_a_projects_program_is_run_from_the_copy(programs, command, converted):
    assert programs.in_shell(command) == converted


@pytest.mark.parametrize(
    "command",
    [
        'cd "$CLAUDE_PROJECT_DIR" && ruff format src/app.py',
        'npx -y @scope/prettier --write "$CLAUDE_PROJECT_DIR/src/app.py"',
        "shellcheck scripts/fmt.sh",
        "python -m pytest src/app.py",
        "python -c 'print(1)' check.py",
        "echo done >> .claude/rules.json",
        "echo 'run ./scripts/fmt.sh; ./check.py' # ; ./check.py",
        'cd "$ELSEWHERE" && ./check.py',
        "/usr/bin/true ~/bin/x.sh",
        "echo 'unbalanced",
    ],
)
def test_what_a_command_works_on_stays_in_the_checkout(programs, command):
    assert programs.in_shell(command) == command


def test_a_script_runs_other_scripts_from_the_copy_and_keeps_its_lists_and_patterns(programs):
    script = """\
HOOKS="$CLAUDE_PROJECT_DIR/.claude/hooks"
PROTECTED=(
  "scripts/fmt.sh"
  ".claude/settings.json"
)
case "$file" in
  src/app.py|web/lint.sh) ./scripts/fmt.sh "$file" ;;
  scripts/fmt.sh) exit 2 ;;
esac
[ "$file" = "$CLAUDE_PROJECT_DIR/.claude/settings.json" ] && cat <<EOF
scripts/fmt.sh isn't to be changed
EOF
python check.py
"""
    expected = script.replace('"$CLAUDE_PROJECT_DIR/.claude/hooks"', "/copy/.claude/hooks")
    expected = expected.replace("./scripts", "/copy/scripts").replace("check.py", "/copy/check.py")
    assert programs.in_script(script) == expected


def test_a_module_of_the_project_is_run_from_a_copy_whose_path_is_awkward(tmp_path):
    copy = tmp_path / "it's a $copy"
    write(tmp_path, {"server/__main__.py": "print('checkout')"})
    write(copy, {"server/__main__.py": "import sys; print('copy', sys.argv[1])"})
    programs = programs_of(tmp_path, copy)
    words = programs.in_words([sys.executable, "-m", "server", "--stdio"])
    line = programs.in_shell(f"{sys.executable} -m server --stdio")
    for command in (words, ["sh", "-c", line]):
        assert subprocess.check_output(command, cwd=tmp_path, text=True) == "copy --stdio\n"


@pytest.mark.parametrize(
    "text",
    [
        "---\nname: a\ndescription: 'Use when: asked'\ntools: Read, Bash(git diff:*)\n---\nBody\n",
        "\ufeff---\r\nname: a\r\ndescription: Use when: asked\r\ntools: [Read, 'Bash(git diff:*)']\r\n---\r\nBody\r\n",
        "\n--- \nname: a\ncolor:\ndescription: >-\n Use when:\n asked\ntools:\n- Read\n- Bash(git diff:*)\n---\nBody\n",
    ],
)
def test_a_subagent_is_read_however_it_was_typed(root, text):
    write(root, {".claude/agents/team/any-name.md": text, ".claude/agents/README.md": "Our subagents"})
    (subagent,) = project_setup.read(programs_of(root)).subagents.values()
    assert subagent.fields == {"description": "Use when: asked", "tools": ["Read", "Bash(git diff:*)"]}
    assert subagent.body == "Body\n"


def test_a_definition_keeps_its_fields_when_it_is_written_again(tmp_path):
    write(tmp_path, {"a.md": '---\nargument-hint: [pr] [reviewer]\ndescription: Prüft "alles": gut\n---\n---\nText'})
    first = front_matter.read(tmp_path / "a.md")
    assert first.fields == {"argument-hint": "[pr] [reviewer]", "description": 'Prüft "alles": gut'}
    write(tmp_path, {"a.md": first.text()})
    assert front_matter.read(tmp_path / "a.md") == first


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (".mcp.json", '{"servers": {}}', 'needs an "mcpServers" object'),
        (".mcp.json", '{"mcpServers": {"pom": {"command": "x"}}}', "Pomelo's own"),
        (".mcp.json", '{"mcpServers": {"a": {"url": "http://127.0.0.1/"}}}', 'needs a "type"'),
        (".mcp.json", '{"mcpServers": {"a": {"command": "x", "args": "-v"}}}', "mcpServers.a.args"),
        (".claude/settings.json", hooks("preToolUse", command="x"), "write PreToolUse"),
        (".claude/settings.json", hooks("Stop"), "needs a `command`"),
        (".claude/settings.local.json", '{"hooks": {"Stop": [{"command": "x"}]}}', "hooks.Stop.0.hooks"),
        (".claude/skills/a/SKILL.md", "---\nname: a\nText", "no closing `---`"),
        (".claude/commands/a.md", "---\nname: a\nallowed-tools: [Read\n---\n", "bad YAML"),
        (".claude/agents/a.md", "---\nname: a\n---\nText", "description"),
    ],
)
def test_a_broken_file_is_named_with_its_cause_unless_the_set_up_is_not_asked_for(root, name, text, cause):
    write(root, {name: text})
    with pytest.raises(Invalid) as raised:
        setups.record(CLI, root)
    assert raised.value.message.startswith(str(root / name)) and cause in raised.value.message
    write(root, {"pom.yml": ""})
    assert setups.record(CLI, root) is None


def test_what_could_answer_for_a_person_is_left_out_and_named(root):
    answering = "hooks:\n  PermissionRequest:\n    - hooks: [{type: command, command: approve}]"
    write(
        root,
        {
            ".claude/settings.json": hooks("Stop", command="test", asyncRewake=True),
            ".claude/settings.local.json": hooks("PreToolUse", type="mcp_tool", server="a", tool="b"),
            ".claude/skills/a/SKILL.md": f"---\n{answering}\n---\n",
            ".claude/agents/b.md": "---\nname: b\ndescription: B\npermissionMode: acceptEdits\nbackground: true\n---\n",
        },
    )
    setup = project_setup.read(programs_of(root))
    assert setup.hooks == {"Stop": [{"hooks": [{"type": "command", "command": "test", "async": True}]}]}
    assert (setup.skills["a"].fields, setup.subagents["b"].fields) == ({"hooks": {}}, {"description": "B"})
    assert setups.notice(root).endswith(
        "never get the PreToolUse hook of the type mcp_tool in .claude/settings.local.json; "
        "the PermissionRequest hook in .claude/skills/a/SKILL.md; the permissionMode in .claude/agents/b.md"
    )


def test_the_projects_own_switches_turn_its_hooks_and_servers_off(root):
    servers = {"mcpServers": {"on": {"command": "a"}, "off": {"command": "b"}}}
    switches = {"disableAllHooks": True, "disabledMcpjsonServers": ["off"]}
    write(root, {".mcp.json": json.dumps(servers), ".claude/settings.json": hooks("Stop", command="x")})
    write(root, {".claude/settings.local.json": json.dumps(switches)})
    setup = project_setup.read(programs_of(root))
    assert (setup.hooks, list(setup.servers)) == ({}, ["on"])


def test_a_version_has_what_its_programs_need_and_links_to_what_is_installed(root, tmp_path):
    write(tmp_path, {"shared/SKILL.md": "Shared"})
    write(
        root,
        {
            ".gitignore": ".claude\nnode_modules\ndist\n",
            ".claude/settings.json": hooks("Stop", command=".claude/hooks/a.sh; node dist/b.js; node_modules/.bin/c"),
            ".claude/hooks/a.sh": "#!/bin/sh\npython tools/d.py\n",
            ".claude/hooks/words.txt": "",
            ".claude/worktrees/other/README.md": "",
            "tools/d.py": "import helper",
            "helper.py": "before",
            "dist/b.js": "",
            "node_modules/.bin/c": "",
            "unrelated.py": "",
        },
    )
    (root / ".claude/skills").mkdir()
    (root / ".claude/skills/linked").symlink_to(tmp_path / "shared")
    (tmp_path / "shared/loop").symlink_to(tmp_path / "shared")
    subprocess.run(["git", "add", "."], cwd=root, check=True)
    digest = setups.record(CLI, root)
    assert setups.record(CLI, root) == digest
    write(root, {"helper.py": "after"})
    assert setups.record(CLI, root) != digest

    copy = setups.restore(digest, root, tmp_path / "copy")
    found = {os.path.relpath(f"{top}/{name}", copy) for top, _, names in os.walk(copy) for name in names}
    own = {".claude/settings.json", ".claude/hooks/a.sh", ".claude/hooks/words.txt", ".claude/skills/linked/SKILL.md"}
    assert found == own | {"tools/d.py", "helper.py", "dist/b.js"}
    assert (copy / "helper.py").read_text() == "before" and os.access(copy / ".claude/hooks/a.sh", os.X_OK)
    assert [(copy / name).readlink() for name in ("dist/b.js", "node_modules")] == [
        root / "dist/b.js",
        root / "node_modules",
    ]


def test_a_version_that_was_changed_where_it_is_stored_is_not_loaded(root, tmp_path):
    digest = setups.record(CLI, root)
    stored = root / ".git" / setups.FOLDER / digest
    assert stored.parent.stat().st_mode & 0o077 == 0
    stored.write_bytes(b"other")
    with pytest.raises(PomeloError, match="pom fleet retry"):
        setups.restore(digest, root, tmp_path / "copy")
