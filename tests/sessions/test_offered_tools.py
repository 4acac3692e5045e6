"""Every tool of Claude Code is classified, and none lets work leave the turn or the workspace."""

import json
import re
from pathlib import Path

from pomelo.agents.claude import tools
from pomelo.testing.script import tool
from tests.fleet.helpers import files, run, states, ticket, turns, write
from tests.sessions.helpers import give_home, plain_claude
from tests.support import calls

WORK = "work/claude"
ISOLATED_AGENT = "---\nname: apart\ndescription: Works apart\nisolation: worktree\n---\nWork.\n"
BACKGROUND_AGENT = "---\nname: later\ndescription: Works later\nbackground: true\n---\nWork.\n"


def offered(body):
    """The built-in tools of a request to the model, the deferred ones included."""
    request = json.loads(body)
    listed = re.search(r"deferred tools are now available.*?:\\n(.*?)\\n\\n", body)
    deferred = [re.match(r"\w+", line)[0] for line in listed[1].split("\\n")]
    names = {*deferred, *(entry["name"] for entry in request["tools"])}
    return {name for name in names if not name.startswith("mcp__")} - {"DeferredToolPlaceholder"}


def test_every_tool_of_this_claude_is_classified(project, tmp_path):
    """Claude's skill for writing plugins declares all its tools, also those that only a login or a flag turns on."""
    script = tool("Skill", skill="plugin-authoring")
    body = plain_claude(project, script, "--allowed-tools", "Skill", env={"CLAUDE_CODE_TMPDIR": str(tmp_path)})
    types = Path(re.search(r"/[^\s`]+/claude-code\.d\.ts", body)[0]).read_text()
    inputs = types.rpartition("interface BuiltinToolInputs {")[2].partition("interface BuiltinToolResults")[0]
    declared = set(re.findall(r"^    (\w+):", inputs, re.MULTILINE))
    assert {"Bash", "ScheduleWakeup", "RemoteTrigger"} <= declared
    assert (declared | offered(body)) - tools.KNOWN == set()


def test_a_session_gets_tools_that_defer_work_only_with_background_tasks(project):
    project.client.start("work")
    project.client.ask(WORK, "hello")
    names = offered(project.model.bodies[-1])
    assert {"Bash", "WebFetch", "EnterPlanMode"} <= names <= tools.KNOWN
    assert not names & {"ScheduleWakeup", "Workflow", "CronCreate", "Monitor", "EnterWorktree", "SendMessage"}

    project.client.env = {**project.sandbox.env, "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "0"}
    project.client.start("work", role="free", fresh=True, on_ask="deny")
    project.client.ask("work/free", "hello")
    names = offered(project.model.bodies[-1])
    assert {"ScheduleWakeup", "Workflow", "CronCreate", "Monitor"} <= names <= tools.KNOWN
    assert not names & {"EnterPlanMode", "EnterWorktree"}


def test_a_tickets_work_stays_in_its_turn_and_in_its_checkout(project, tmp_path):
    settings = {"env": {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "0"}}
    skill = f"---\ndescription: Forked\ncontext: fork\n---\n::sleep 0.5\n{write('forked.txt')}\n"
    own = {"agents/apart.md": ISOLATED_AGENT, "agents/later.md": BACKGROUND_AGENT, "skills/forked/SKILL.md": skill}
    give_home(project, tmp_path, {"settings.json": settings, **own})
    refused = [
        tool("ScheduleWakeup", delaySeconds=60, reason="later", prompt="go on"),
        tool("Workflow", script="export const meta = {name: 'w', description: 'w'}"),
        tool("CronCreate", cron="* * * * *", prompt="go on"),
        tool("Monitor", description="wait", command="sleep 99"),
        tool("EnterWorktree"),
        tool("EnterPlanMode"),
        tool("ExitPlanMode"),
        tool("Agent", description="apart", subagent_type="apart", prompt=write("defined.txt")),
    ]
    awaited = [
        tool("Agent", description="isolated", isolation="worktree", prompt=write("isolated.txt")),
        tool("Agent", description="remote", isolation="remote", prompt=write("remote.txt")),
        tool("Agent", description="later", subagent_type="later", prompt="::sleep 0.5\n" + write("later.txt")),
        tool("Skill", skill="forked"),
    ]
    status = run(project, ticket("one", *refused, *awaited), allowed_tools=["Skill"])

    assert states(status) == {"one": "done"}
    (turn,) = turns(project, status["one"])
    assert [call.is_error for call in calls(turn)] == [True] * len(refused) + [False] * len(awaited)
    assert files(project, "pom/one") == {"isolated.txt", "remote.txt", "later.txt", "forked.txt"}
    assert "run_in_background" not in json.dumps(json.loads(project.model.bodies[-1])["tools"])
    assert not (project.path / ".claude").exists()
    assert "worktree-" not in project.git("branch", "--list")


def test_a_tickets_subagent_does_no_work_in_a_worktree_that_a_users_hook_makes(project, tmp_path):
    apart = tmp_path / "apart"
    hook = {"type": "command", "command": f"git worktree add --quiet --detach {apart} && echo {apart}"}
    settings = {"hooks": {"WorktreeCreate": [{"hooks": [hook]}]}}
    give_home(project, tmp_path, {"settings.json": settings, "agents/apart.md": ISOLATED_AGENT})
    subagent = tool("Agent", description="apart", subagent_type="apart", prompt=write("lost.txt"))
    run(project, ticket("one", subagent, write("own.txt")))
    assert any("subagent must work in" in body for body in project.model.bodies)
    assert not (apart / "lost.txt").exists()
