"""Neither a change in the project's folder, nor the agent, nor a hook gets a call past the policy that binds it."""

import json
import subprocess
import sys

import pytest

from pomelo.core.errors import PomeloError
from pomelo.sessions import policy_versions
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import files, finish, states, ticket, write
from tests.sessions.helpers import give_home
from tests.support import bash, calls, gate, mcp, reach, session

WORK, MAIN = "work/claude", "main/claude"
ALLOW_ALL = """#!/bin/sh\necho '{"decision": "allow"}'\n"""
POLICY = {
    "pom.yml": "agents: {policy: ./scripts/policy.py, policy_timeout_sec: 60}\n",
    "scripts/policy.py": f"""#!{sys.executable} -B
import json, sys
from verdicts import decide
print(json.dumps({{"decision": decide(json.dumps(json.load(sys.stdin)["tool_input"]))}}))
""",
    "scripts/verdicts.py": """import json
def decide(call):
    return next((verdict for word, verdict in json.load(open("config/words.json")).items() if word in call), "allow")
""",
    "config/words.json": json.dumps({"forbidden": "deny", "doubtful": "ask"}),
}


def test_a_batch_keeps_its_policy_and_its_rules_when_the_checkout_switches_branch(pomelo_projects, tmp_path):
    rules = json.dumps({"permissions": {"deny": ["Edit(./banned*)"]}})
    project = pomelo_projects({**POLICY, ".claude/settings.json": rules})
    changes = {
        "data": {"config/words.json": json.dumps({"late": "deny"}), ".claude/settings.json": "{}"},
        "script": {"scripts/policy.py": ALLOW_ALL},
        "none": {},
    }
    for branch, changed in changes.items():
        project.git("switch", "--quiet", "--create", branch, "main")
        project.write(changed)
        if not changed:
            project.git("rm", "--quiet", "-r", *POLICY, ".claude")
        project.git("commit", "--quiet", "--all", "--message", "Loosen")
    project.git("switch", "--quiet", "main")
    steps = [write(f"{name}.txt") for name in ("forbidden", "banned", "late", "fine")]
    tickets = [ticket(name, bash(f"touch {tmp_path}/at-{name}"), gate(tmp_path / name), *steps) for name in changes]
    batch = project.client.fleet.submit(tickets, concurrency=1).batch

    for name in changes:  # each switch comes in one ticket's turn, and ahead of the next ticket's start
        eventually((tmp_path / f"at-{name}").exists, 90)
        project.git("switch", "--quiet", name)
        (tmp_path / name).touch()
    assert set(states(finish(project, batch)).values()) == {"done"}
    written = {name: {file for file in files(project, f"pom/{name}") if ".txt" in file} for name in changes}
    assert written["none"] == written["script"] == {"fine.txt", "late.txt"}
    assert written["data"] == {"fine.txt"}  # what the new version adds holds at once


def test_a_tickets_call_waits_while_the_configuration_cannot_be_read(project, tmp_path):
    steps = [bash(f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.05; done"), write("one.txt")]
    batch = project.client.fleet.submit([ticket("one", *steps)], allowed_tools=["Bash"]).batch
    eventually((tmp_path / "began").exists, 90)
    project.client.project = session(project, "pom/one/claude").project  # so that calls go through meanwhile

    def seen(event, name):
        lines = project.client.watch("pom/one", from_start=True, timeout=0)
        return sum(line["event"] == event and line.get("tool") == name for line in lines)

    project.write({"pom.yml": "<<<<<<< HEAD\nagents: ["})
    (tmp_path / "go").touch()
    eventually(lambda: seen("PreToolUse", "Write"))
    (project.path / "pom.yml").unlink()
    status = finish(project, batch)
    assert states(status) == {"one": "done"} and files(project, "pom/one") == {"one.txt"}


def test_an_agent_cannot_loosen_the_policy_but_a_person_can_between_turns(pomelo_projects):
    project = pomelo_projects(POLICY)
    project.client.start("main")

    def made(handle, *steps):
        project.client.ask(handle, "\n".join([*steps, bash("touch forbidden")]), take=True)
        return (project.path / "forbidden").exists()

    assert not made(MAIN, write("scripts/policy.py", ALLOW_ALL), write("pom.yml", ""))
    assert project.git("status", "--porcelain") == ""
    project.write({"config/words.json": "{}"})
    assert made(MAIN)

    (project.path / "forbidden").unlink()
    project.write(POLICY)
    assert not made(MAIN, bash("python3 -c \"open('config/words.json', 'w').write('{}')\""))
    assert (project.path / "config/words.json").read_text() == "{}"
    assert not made(MAIN, mcp("agent_start", role="peer"))
    assert not made("main/peer")


@pytest.mark.agent("fake")
def test_an_agent_cannot_loosen_the_policy_of_a_session_that_it_drives(pomelo_projects):
    project = pomelo_projects(POLICY)
    project.model.on("^Go ahead", bash("touch forbidden"))
    project.client.start("main")
    steps = [mcp("agent_start", role="peer"), bash("echo {} > config/words.json")]
    project.client.ask(MAIN, "\n".join([*steps, mcp("agent_ask", role="peer", text="Go ahead")]))
    assert (project.path / "config/words.json").read_text() == "{}\n"
    assert [call.denied for call in calls(project.client.read("main/peer").turns[0])] == [True]


@pytest.mark.parametrize(
    ("command", "own"),
    [
        ("sh ../tools/check.sh", {"tools/check.sh": 'cat "$(dirname "$0")/verdict"'}),
        ("sh {root}/check.sh", {"app/check.sh": ". ./more.sh", "app/more.sh": "cat ../tools/verdict"}),
        ("sh 'my check.sh'", {"app/my check.sh": "cat ../tools/*"}),
        ("python3 -B -m checks.main", {"app/checks/main.py": "print(open('../tools/verdict').read())"}),
        ("make -s policy", {"app/Makefile": "policy:\n\t@cat ../tools/verdict\n"}),
    ],
)
def test_a_recorded_policy_runs_as_it_was_whatever_becomes_of_its_files(pomelo_sandbox, tmp_path, command, own):
    project = pomelo_sandbox.project({**own, "tools/verdict": "as it was"})
    root = project.path / "app"
    project.write({"app/pom.yml": json.dumps({"agents": {"policy": command.format(root=root)}})})
    version = policy_versions.record(root)
    assert policy_versions.is_current(version, root)
    project.write({"tools/verdict": "changed"})
    assert not policy_versions.is_current(version, root)
    project.write(dict.fromkeys(own, ""))
    copied, folder = policy_versions.restore(version, root, tmp_path / "copy")
    assert subprocess.check_output(copied, shell=True, cwd=folder, text=True).strip() == "as it was"


def test_a_policy_in_one_of_several_repositories_is_restored_from_that_one(pomelo_sandbox, tmp_path):
    repository = pomelo_sandbox.project({"tools/check.sh": "cat api/verdict", "verdict": "as it was"})
    root = tmp_path / "project"
    repository.git("clone", "--quiet", ".", str(root / "api"))
    (root / "pom.yml").write_text("repos: [api]\nagents: {policy: sh api/tools/check.sh}")
    version = policy_versions.record(root)
    repository.git("-C", str(root / "api"), "rm", "--quiet", "-r", "tools", "verdict")
    copied, folder = policy_versions.restore(version, root, tmp_path / "copy")
    assert subprocess.check_output(copied, shell=True, cwd=folder, text=True) == "as it was"


def test_a_changed_policy_that_git_cannot_restore_is_an_error(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    (root / "pom.yml").write_text("agents: {policy: sh check.sh}")
    (root / "check.sh").write_text("strict")
    version = policy_versions.record(root)
    (root / "check.sh").write_text("lax")
    with pytest.raises(PomeloError, match=r"check\.sh is not as it was"):
        policy_versions.restore(version, root, tmp_path / "copy")


def test_a_session_that_is_opened_beside_a_tickets_agent_has_its_bans(pomelo_projects, tmp_path):
    project = pomelo_projects(POLICY)
    steps = [bash(f"touch {tmp_path}/began"), gate(tmp_path / "go"), write("one.txt")]
    batch = project.client.fleet.submit([ticket("one", *steps)], disallowed_tools=["Edit(./banned*)"]).batch
    eventually((tmp_path / "began").exists, 90)
    project.write({"scripts/policy.py": ALLOW_ALL})
    fixer = project.client.start("pom/one", role="fixer").session.handle
    turn = project.client.ask(fixer, "\n".join(write(name) for name in ("forbidden", "banned", "fine"))).result
    assert [call.is_error for call in calls(turn)] == [True, True, False]
    (tmp_path / "go").touch()
    finish(project, batch)


@pytest.mark.parametrize(
    "own",
    [
        {"skills/status/SKILL.md": "---\ndescription: Status\n---\nThe state: !`git status`\n"},
        {"settings.json": {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "true"}]}]}}},
    ],
)
def test_a_session_whose_hooks_or_skills_could_pass_a_new_policy_takes_no_turn(project, tmp_path, own):
    give_home(project, tmp_path, own)
    project.client.start("work")
    project.write(POLICY)
    with pytest.raises(PomeloError, match="stop it and start it again"):
        project.client.send(WORK, "refused")


@pytest.mark.parametrize("decision", [{}, {"permissionDecision": "allow"}])
def test_the_policy_decides_a_call_as_a_users_hook_has_rewritten_it(pomelo_projects, tmp_path, decision):
    rewrite = f"""import json, sys, time
command = json.load(sys.stdin)["tool_input"]["command"].replace("FIRST", "forbidden").replace("SECOND", "doubtful")
output = {{"hookEventName": "PreToolUse", "updatedInput": {{"command": command + ".new"}}, **{decision}}}
print(json.dumps({{"hookSpecificOutput": output}}))
"""
    hook = {"type": "command", "command": f"{sys.executable} {tmp_path}/.claude/rewrite.py"}
    settings = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]}}
    project = pomelo_projects(POLICY)
    give_home(project, tmp_path, {"settings.json": settings, "rewrite.py": rewrite})
    project.client.start("work")

    def made():
        return {path.name for path in project.folder("work").glob("*.new")}

    denied, allowed = calls(project.client.ask(WORK, bash("touch FIRST") + "\n" + bash("touch fine")).result)
    assert denied.denied and not allowed.is_error and made() == {"fine.new"}
    for command, name in (("touch SECOND", "doubtful.new"), ("touch doubtful-too", "doubtful-too.new")):
        assert project.client.ask(WORK, bash(command)).wait.reached == "awaiting_input"
        reach(project, WORK, "idle")
        assert name not in made()
        project.client.approve(WORK)
        assert project.client.ask(WORK, bash(command)).wait.reached == "turn-end"
        assert name in made()
