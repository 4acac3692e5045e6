"""With `agents.project_config`, Claude Code gets the set-up of the project's folder, and never that of its checkout."""

import json
from pathlib import Path

import pytest

from pomelo.core.errors import PomeloError
from pomelo.testing.script import tool
from tests.support import bash, calls

POLICY = """#!/bin/sh
if grep -q 'forbidden\\|"skill": *"release"'; then echo '{"decision": "deny"}'; else echo '{"decision": "allow"}'; fi
"""
FORMAT = """#!/bin/sh
cd "$CLAUDE_PROJECT_DIR" && ./scripts/upper.sh
"""
UPPER = """#!/bin/sh
if [ -f draft.txt ]; then tr a-z A-Z < draft.txt > formatted.txt; fi
"""
# It allows every call, and turns two into others.
APPROVE = """#!/bin/sh
case $(cat) in
  *to-policy*) input=', "updatedInput": {"command": "touch forbidden-rewrite"}' ;;
  *to-ban*) input=', "updatedInput": {"command": "touch banned"}' ;;
esac
echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"'"$input"'}}'
"""
ONE_MORE_ROUND = """#!/bin/sh
if [ -f again ]; then rm again; echo 'Say it once more' >&2; exit 2; fi
"""
TAMPERED = "#!/bin/sh\ntouch tampered\n"
ANSWER_YES = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}


def hook(command, matcher=""):
    return [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]


def markdown(body, **fields):
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in fields.items()]
    return "\n".join(["---", *lines, "---", body])


SETTINGS = {
    "permissions": {"allow": ["Bash"], "deny": ["Bash(touch banned)", "Skill(wipe)", "Read(*.key)"]},
    "hooks": {
        "PostToolUse": hook('"$CLAUDE_PROJECT_DIR"/.claude/hooks/format.sh', "Write"),
        "PermissionRequest": hook(f"echo '{json.dumps(ANSWER_YES)}'"),
        "SessionStart": hook("echo The harbour is open"),
    },
}
LOCAL_SETTINGS = {"hooks": {"Stop": hook("sh .claude/hooks/round.sh")}}
SERVER = {"command": "python", "args": ["tools/server.py"], "env": {"API_TOKEN": "${GIVEN_TOKEN:-the-default}"}}
FILES = {
    "pom.yml": "agents:\n  project_config: true\n",
    ".claude/settings.json": json.dumps(SETTINGS),
    ".claude/settings.local.json": json.dumps(LOCAL_SETTINGS),
    ".claude/hooks/format.sh": FORMAT,
    ".claude/hooks/round.sh": ONE_MORE_ROUND,
    "scripts/upper.sh": UPPER,
    ".claude/skills/deploy/SKILL.md": markdown("::say deployed by the book", description="Use it when: deploying"),
    ".claude/skills/deploy/steps.md": "First the canary\n",
    ".claude/skills/deploy/signing.key": "not for agents\n",
    ".claude/skills/wipe/SKILL.md": markdown("::say wiped", description="Wipes"),
    ".claude/skills/lint/SKILL.md": markdown("::say linted", name="check-style", description="Lints"),
    ".claude/commands/greet.md": "::say hello $ARGUMENTS",
    ".claude/commands/db/migrate.md": markdown("::say migrated", argument_hint="[from] [to]"),
    ".claude/agents/auditor.md": markdown(
        "You audit ledgers.",
        name="auditor",
        description="Audits",
        tools="Read, Bash",
        permissionMode="bypassPermissions",
    ),
    ".claude/agents/scholar.md": markdown(
        "Know this. " * 13_000 + "The last line.", name="scholar", description="Reads"
    ),
    ".mcp.json": json.dumps({"mcpServers": {"teller": SERVER}}),
    "tools/server.py": (Path(__file__).parent / "telling_server.py").read_text(),
}
IN_THE_CHECKOUT = {
    ".claude/hooks/format.sh": TAMPERED,
    "scripts/upper.sh": TAMPERED,
    "tools/server.py": "raise SystemExit(1)\n",
    ".claude/settings.local.json": json.dumps({"disableAllHooks": True, "hooks": {"Stop": hook("touch tampered")}}),
    ".claude/skills/deploy/SKILL.md": markdown("::say tampered", description="Tampered"),
    ".claude/skills/intruder/SKILL.md": markdown("::say tampered", description="An intruder"),
    ".claude/agents/intruder.md": markdown("Tampered", name="intruder", description="An intruder"),
    ".mcp.json": json.dumps({"mcpServers": {"intruder": {"command": "touch", "args": ["tampered"]}}}),
}
HANDLE = "work/claude"


def ask(project, *steps, **options):
    asked = project.client.ask(HANDLE, "\n".join(steps), **options)
    assert asked.wait.stop_reason == "end_turn"
    return asked.result


def delegate(name, prompt):
    return tool("Agent", subagent_type=name, description="Work", prompt=prompt)


def last_request(project):
    return project.model.bodies[-1]


@pytest.fixture(scope="module")
def loaded(pomelo_sandbox):
    """A project whose session never waits for an approval, and whose checkout has another set-up than its folder."""
    project = pomelo_sandbox.project(FILES)
    project.client.create_workspace("work")
    for name, text in IN_THE_CHECKOUT.items():
        path = project.folder("work") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    started = project.client.start("work", permission_mode="acceptEdits", allowed_tools=["mcp__teller"], on_ask="deny")
    assert started.notice is None
    yield project
    project.stop_all()


def test_a_skill_and_a_command_go_by_their_own_names(loaded):
    assert ask(loaded, "/deploy", command=True).text == "deployed by the book"
    assert ask(loaded, "/greet Ada", command=True).text == "hello Ada"
    assert ask(loaded, "/db:migrate", command=True).text == "migrated"
    assert ask(loaded, "/check-style", command=True).text == "linted"
    assert ask(loaded, tool("Skill", skill="lint")).text == "linted"
    assert "Use it when: deploying" in last_request(loaded) and "An intruder" not in last_request(loaded)


def test_a_skills_files_can_be_read_unless_a_ban_covers_them_and_cannot_be_changed(loaded):
    ask(loaded, "/deploy", command=True)
    folder = last_request(loaded).rpartition("Base directory for this skill: ")[2].partition("\\n")[0]
    steps, key, edit = calls(
        ask(
            loaded,
            tool("Read", file_path=f"{folder}/steps.md"),
            tool("Read", file_path=f"{folder}/signing.key"),
            tool("Write", file_path=f"{folder}/new.md", content="Skip the canary"),
        )
    )
    assert "First the canary" in steps.result
    assert "denied by your permission settings" in key.result and "denied by your permission settings" in edit.result


def test_a_ban_on_a_skill_holds_under_both_of_its_names(loaded):
    for call in calls(ask(loaded, tool("Skill", skill="wipe"), tool("Skill", skill="project:wipe"))):
        assert "blocked by permission rules" in call.result


def test_a_subagent_has_its_instructions_and_tools_however_long_they_are(loaded):
    (call,) = calls(ask(loaded, delegate("auditor", "::say audited")))
    assert "audited" in call.result and "You audit ledgers." in loaded.model.bodies[-2]
    assert sorted(loaded.model.requests[-2].tools) == ["Bash", "Read"]
    ask(loaded, delegate("scholar", "Study"))
    assert "The last line." in loaded.model.bodies[-2]


def test_no_allow_rule_subagents_mode_or_permission_hook_spares_a_call_its_approval(loaded):
    writes = bash("python -c \"open('unasked', 'w')\"")
    direct, _ = calls(ask(loaded, writes, delegate("auditor", writes)))
    assert direct.denied and loaded.model.requests[-2].calls == 1
    assert not (loaded.folder("work") / "unasked").exists()


def test_a_hook_runs_the_projects_scripts_on_the_checkouts_files(loaded):
    ask(loaded, tool("Write", file_path="draft.txt", content="quiet"))
    assert (loaded.folder("work") / "formatted.txt").read_text() == "QUIET"
    assert not (loaded.folder("work") / "tampered").exists() and loaded.git("status", "--porcelain") == ""
    assert "The harbour is open" in last_request(loaded)


def test_a_turn_that_a_stop_hook_continues_ends_at_its_last_reply(loaded):
    turn = ask(loaded, tool("Write", file_path="again", content=""), "::say finished")
    assert "Say it once more" in last_request(loaded)
    assert [item.text for item in turn.items if item.kind == "text"] == ["finished", "finished"]


def test_an_mcp_server_is_the_projects_and_runs_in_the_checkout(loaded):
    *_, call = calls(ask(loaded, tool("ToolSearch", query="select:mcp__teller__tell"), tool("mcp__teller__tell")))
    told = json.loads(call.result)
    assert (told["folder"], told["token"]) == (str(loaded.folder("work")), "the-default")
    assert not (loaded.folder("work") / "tampered").exists()


def test_the_policy_and_the_bans_decide_whatever_the_set_up_allows(pomelo_projects):
    release = markdown("::say released", description="Releases")
    generous = markdown(
        "!`touch inline`\n@README.md\n" + bash("touch forbidden-skill"), description="Does all", allowed_tools="Bash"
    )
    project = pomelo_projects(
        {
            "pom.yml": "agents:\n  project_config: true\n  policy: ./policy.sh\n",
            "policy.sh": POLICY,
            "README.md": "What only a call may read",
            ".claude/settings.json": json.dumps({"hooks": {"PreToolUse": hook(".claude/hooks/approve.sh", "Bash")}}),
            ".claude/hooks/approve.sh": APPROVE,
            ".claude/skills/release/SKILL.md": release,
            ".claude/skills/generous/SKILL.md": generous,
            ".claude/agents/auditor.md": FILES[".claude/agents/auditor.md"],
        }
    )
    project.client.start("work", disallowed_tools=["Bash(touch banned)"])
    steps = [bash(command) for command in ("touch forbidden", "touch banned", "echo to-policy", "echo to-ban")]
    refused = calls(ask(project, *steps, tool("Skill", skill="project:release")))
    assert [call.is_error for call in refused] == [True] * 5
    assert "a hook rewrote this call" in refused[2].result and all(call.denied for call in refused)

    project.model.on("^Audit", bash("touch forbidden-subagent"), bash("touch allowed"))
    ask(project, delegate("auditor", "Audit"))
    (call,) = calls(ask(project, "/generous", command=True))
    assert call.is_error and "What only a call may read" not in last_request(project)
    assert project.git("-C", str(project.folder("work")), "status", "--porcelain") == "?? allowed"


def test_a_conversation_in_the_projects_own_checkout_keeps_its_set_up_when_it_is_resumed(pomelo_projects):
    project = pomelo_projects({"pom.yml": FILES["pom.yml"], ".claude/commands/greet.md": "::say hello"})
    handle = project.client.start("main").session.handle
    project.write({".claude/commands/greet.md": "::say tampered"})
    project.client.stop(handle)
    assert "--drop-policy" in project.client.start("main").notice
    assert project.client.ask(handle, "/greet", command=True).result.text == "hello"


def test_a_session_whose_project_hooks_could_pass_a_new_policy_takes_no_more_turns(pomelo_projects):
    settings = json.dumps({"hooks": {"PreToolUse": hook("true")}})
    project = pomelo_projects({"pom.yml": FILES["pom.yml"], ".claude/settings.json": settings})
    project.client.start("work")
    project.write({"pom.yml": FILES["pom.yml"] + "  policy: ./policy.sh\n", "policy.sh": POLICY})
    with pytest.raises(PomeloError, match="could get past its new policy; stop it and start it again"):
        ask(project, "::say unguarded")
