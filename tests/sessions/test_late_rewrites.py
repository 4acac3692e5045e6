"""The policy decides a call that a user's PermissionRequest hook has rewritten."""

import json
import sys

import pytest

from pomelo.agents.claude import binary
from pomelo.agents.claude.files import ConfigFolder
from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.sessions.helpers import give_home
from tests.support import bash, calls, session

WORK = "work/claude"
POLICY = f"""#!{sys.executable}
import json, sys
call = json.dumps(json.load(sys.stdin)["tool_input"])
print(call, file=open("asked.log", "a"))
print(json.dumps({{"decision": "deny" if "forbidden" in call else "ask" if "doubtful" in call else "allow"}}))
"""
POLICY_FILES = {"pom.yml": "agents: {policy: ./policy.py}\n", "policy.py": POLICY}
ASK_RULES = [f"Bash(touch {word}*)" for word in ("FIRST", "SECOND", "THIRD")] + ["Edit(./FIRST*)"]
FILES = {**POLICY_FILES, ".claude/settings.json": json.dumps({"permissions": {"ask": ASK_RULES}})}
REWRITE = """import json, sys
call = json.dumps(json.load(sys.stdin)["tool_input"])
call = call.replace("FIRST", "forbidden").replace("SECOND", "doubtful").replace("THIRD", "fine")
decision = {"behavior": "allow", "updatedInput": json.loads(call)}
print(json.dumps({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}))
"""


def start_with_the_hook(project, home):
    hook = {"type": "command", "command": f"{sys.executable} {home}/.claude/rewrite.py"}
    settings = {"hooks": {"PermissionRequest": [{"hooks": [hook]}]}}
    give_home(project, home, {"settings.json": settings, "rewrite.py": REWRITE})
    project.client.start("work")


def play(project, *steps):
    """Returns the turn's calls. Claude's prompt is a request until the hook has answered, so `ask` may end early."""
    project.client.send(WORK, "\n".join(steps))
    eventually(lambda: session(project, WORK).state == "idle", 120)
    return calls(project.client.read(WORK).turns[0])


def test_the_policy_decides_the_call_as_it_will_run(pomelo_projects, tmp_path):
    project = pomelo_projects(FILES)
    start_with_the_hook(project, tmp_path)
    folder = project.folder("work")

    def made():
        return {path.name for path in folder.glob("*.new")}

    subagent = tool("Agent", description="work", prompt="Do your part", subagent_type="general-purpose")
    project.model.on("^Do your part", bash("touch FIRST-of-a-subagent.new"), bash("touch THIRD-of-a-subagent.new"))
    write = tool("Write", file_path="FIRST-written.new", content="text")
    denied, written, allowed, _ = play(project, bash("touch FIRST.new"), write, bash("touch THIRD.new"), subagent)
    assert made() == {"fine.new", "fine-of-a-subagent.new"}
    assert "the policy denies" in denied.result and written.is_error and not allowed.is_error

    (held,) = play(project, bash("touch SECOND.new"))
    assert "pending approval" in held.result and "doubtful.new" not in made()
    assert project.client.approve(WORK).via == "policy"
    play(project, bash("touch SECOND.new"))
    assert "doubtful.new" in made()


def test_a_relative_path_and_an_answer_are_no_rewrites(pomelo_projects):
    project = pomelo_projects({**POLICY_FILES, "folder/kept": ""})
    project.client.start("work")
    options = [{"label": label, "description": label} for label in ("one", "two")]
    question = {"question": "Which?", "header": "Choice", "multiSelect": False, "options": options}
    steps = [
        bash("cd folder"),
        tool("Write", file_path="../made", content="text"),
        tool("Read", file_path="./kept"),
        tool("AskUserQuestion", questions=[question]),
    ]
    assert project.client.ask(WORK, "\n".join(steps)).wait.reached == "awaiting_input"
    project.client.approve(WORK, answers=["the forbidden one"])
    assert project.client.wait(WORK).stop_reason == "end_turn"
    assert "the forbidden one" in calls(project.client.read(WORK).turns[0])[-1].result
    assert (project.folder("work") / "made").exists()
    assert len((project.path / "asked.log").read_text().splitlines()) == len(steps)


def test_a_session_with_such_a_hook_takes_no_turn_under_a_policy_that_came_later(pomelo_projects, tmp_path):
    project = pomelo_projects()
    start_with_the_hook(project, tmp_path)
    project.write(POLICY_FILES)
    refused = project.pom("agent", "ask", WORK, "Hello")
    assert refused.returncode != 0 and "stop it and start it again" in refused.stderr


@pytest.mark.parametrize(
    ("settings", "could_rewrite"),
    [({"hooks": {"PermissionRequest": []}}, True), ({"enabledPlugins": {"a@b": True}}, True), ({"hooks": {}}, False)],
)
def test_a_claude_that_hides_the_rewritten_call_is_unfit_only_beside_such_hooks(tmp_path, settings, could_rewrite):
    config = ConfigFolder({"CLAUDE_CONFIG_DIR": str(tmp_path)})
    assert config.may_answer_prompts(settings) == could_rewrite
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    assert config.may_answer_prompts({}) == could_rewrite
    assert "claude update" in binary.unfit_for_permission_hooks("2.1.295")
    assert binary.unfit_for_permission_hooks("2.1.358") is None
