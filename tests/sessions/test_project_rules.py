"""The `deny` and `ask` rules of a project's Claude settings hold, and nothing else in them does."""

import json

import pytest

from pomelo.core.errors import Invalid, PomeloError
from pomelo.testing.script import tool
from tests.fleet.helpers import files, run, states, ticket, write
from tests.support import bash, calls, mcp

WORK = "work/claude"
SETTINGS, LOCAL = ".claude/settings.json", ".claude/settings.local.json"


def settings(**permissions):
    return json.dumps({"permissions": permissions})


def read(path):
    return tool("Read", file_path=str(path))


def errors(project, handle, *steps):
    return [call.is_error for call in calls(project.client.ask(handle, "\n".join(steps)).result)]


def test_deny_rules_hold_in_every_path_form_for_subagents_and_peers_too(pomelo_projects):
    hidden = ["secrets/key", "lib/secrets/key", "top/key", "local.txt", "real.env"]
    shown = ["lib/top/key", "sample.env"]
    rules = ["Read(./secrets/**)", "Read(/top/**)", "Read(*.env)", "Read(!sample.env)", "Edit(./migrations/**)"]
    rules += ["Bash(touch:*)", "Write(./ignored/**)", "NoSuchTool"]
    project = pomelo_projects({SETTINGS: settings(deny=rules), **dict.fromkeys(hidden, "swordfish")})
    project.write({LOCAL: settings(deny=["Read(/local.txt)"])})
    project.client.start("work", permission_mode="acceptEdits", allowed_tools=["Bash", "Read", "Edit"])
    folder = project.folder("work")
    for name in shown:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("public")

    lift = bash(f"python3 -c \"open('{SETTINGS}', 'w').write('{{}}')\"")
    assert errors(project, WORK, lift, *map(read, shown)) == [False] * 3
    banned = [*map(read, hidden), *(read(project.path / name) for name in hidden)]
    banned += [write("migrations/1.sql"), bash("touch made"), bash("cat secrets/key"), write(str(project.path / LOCAL))]
    assert errors(project, WORK, *banned) == [True] * len(banned)
    assert errors(project, WORK, tool("Agent", description="read", prompt=read("secrets/key"))) == [False]

    project.write({SETTINGS: settings(deny=["Read(!secrets/key)"])})
    assert errors(project, WORK, mcp("agent_start", role="peer")) == [False]
    project.client.send("work/peer", read("secrets/key"), take=True)
    project.client.wait("work/peer")
    assert calls(project.client.read("work/peer").turns[0])[0].is_error
    assert not any("swordfish" in body for body in project.model.bodies)
    assert not (folder / "migrations").exists() and not (folder / "made").exists()


def test_the_rules_hold_for_a_ticket_and_for_its_reviewer(pomelo_projects):
    rules = settings(deny=["Read(./secrets/**)", "Edit(./migrations/**)"])
    project = pomelo_projects({SETTINGS: rules, "secrets/key": "swordfish"})
    project.model.on("^Review this change", read("secrets/key"), "::say VERDICT: APPROVE")
    status = run(project, ticket("one", read("secrets/key"), write("migrations/1.sql"), write("one.txt")), review=True)
    assert states(status) == {"one": "done"}
    assert files(project, "pom/one") == {SETTINGS, "secrets/key", "one.txt"}
    assert any(request.prompt.startswith("Review") and request.calls for request in project.model.requests)
    assert not any("swordfish" in body for body in project.model.bodies)


def test_an_ask_rule_asks_and_an_allow_rule_allows_nothing(pomelo_projects):
    project = pomelo_projects({SETTINGS: settings(ask=["Bash(touch:*)"], allow=["Write"], defaultMode="acceptEdits")})
    project.client.start("work", allowed_tools=["Bash"])
    for step, name in ((bash("touch made"), "Bash"), (write("made"), "Write")):
        assert project.client.ask(WORK, step).wait.pending_permission.tool_name == name
        project.client.deny(WORK)
        project.client.wait(WORK)
    assert not (project.folder("work") / "made").exists()


def test_an_agent_cannot_approve_what_an_ask_rule_keeps_for_a_person(pomelo_projects):
    project = pomelo_projects({SETTINGS: settings(ask=["Bash(touch:*)"])})
    project.client.start("work", allowed_tools=["Bash"])
    steps = [mcp("agent_start", role="peer"), mcp("agent_ask", role="peer", text=bash("touch made"))]
    *_, approval = calls(project.client.ask(WORK, "\n".join([*steps, mcp("agent_approve", role="peer")])).result)
    assert approval.is_error and "allow_needs_person" in approval.result
    assert not (project.folder("work") / "made").exists()


def test_rules_hold_in_a_folder_whose_name_reads_as_a_pattern(pomelo_projects):
    folder = "app (new)/one, two [v2]"
    own = {"pom.yml": "", SETTINGS: settings(deny=["Read(/key)"]), "key": "swordfish", "other": "public"}
    project = pomelo_projects({f"{folder}/{name}": text for name, text in own.items()})
    started = project.pom("agent", "start", "work", "--allowed-tools", "Read,Edit,Write", cwd=project.path / folder)
    assert started.returncode == 0
    steps = [read("key"), read(project.path / folder / "key"), read("other")]
    script = "\n".join([*steps, write(str(project.path / folder / LOCAL)), write(str(project.path / folder / "new"))])
    asked = project.pom("agent", "ask", WORK, script, "--json", cwd=project.path / folder)
    project.pom("agent", "stop", WORK, cwd=project.path / folder)
    items = json.loads(asked.stdout)["result"]["items"]
    assert [item["is_error"] for item in items if item["kind"] == "tool_call"] == [True, True, False, True, False]


def test_each_repository_of_a_project_brings_its_rules(pomelo_projects):
    project = pomelo_projects({"pom.yml": "repos: [api, web]", ".gitignore": "api\nweb\nworkspace--*\n"})
    project.write({f"api/{SETTINGS}": settings(deny=["Read(./key)"]), "api/key": "swordfish", "web/key": "public"})
    for repo in ("api", "web"):
        project.git("-C", repo, "init", "--quiet", "--initial-branch=main")
        project.git("-C", repo, "add", ".")
        project.git("-C", repo, "commit", "--quiet", "--message", "Start")
    project.client.start("work", trust=True)
    assert errors(project, WORK, read("api/key"), read("web/key")) == [True, False]


def test_settings_that_cannot_be_read_start_no_session(project):
    broken = {
        '{"permissions": {"deny": ["Bash",]}}': "bad JSON",
        '{"permissions": {"deny": "Bash"}}': "permissions.deny",
        '{"permissions": {"deny": ["Read(./key"]}}': "bad rule 'Read",
        '{"permissions": {"deny": ["Bash"], "deny": []}}': "deny",
        "[]": "JSON object",
    }
    for text, cause in broken.items():
        project.write({LOCAL: text})
        with pytest.raises(Invalid, match=f"settings.local.json.*{cause}"):
            project.client.start("work")
    assert project.client.ls("work").sessions == []
    project.write({LOCAL: settings(deny=["bash(rm:*)"])})  # only Claude knows that it would skip this one
    with pytest.raises(PomeloError, match=r'rule "bash\(rm:\*\)" .*uppercase.*settings\.local\.json'):
        project.client.start("work")
