import pytest

from pomelo.core.errors import Invalid, Stale
from pomelo.testing.script import tool
from tests.support import bash, calls, events, failure, reply, session

QUESTION = {"question": "Which one?", "header": "Pick", "multiSelect": False}
OPTIONS = [{"label": label, "description": label} for label in ("left", "right")]


@pytest.fixture
def manual(project):
    return project.client.start("work").session.handle


def test_the_agents_own_prompt_is_exit_3_and_is_answered_through_the_hook(project, manual):
    asked = reply(project.pom("agent", "ask", manual, bash("touch made"), "--json"), 3)
    pending = asked["wait"]["pending_permission"]
    assert (pending["kind"], pending["answer_by"], pending["summary"]) == ("agent", "hook", "touch made")
    assert [item["input"] for item in asked["result"]["items"]] == [{"command": "touch made"}]
    listed = session(project, manual)
    assert (listed.state, listed.reason, listed.running) == ("awaiting_input", "pending_approval", True)
    reply(project.pom("agent", "wait", manual, "--until", "awaiting_input", "--json"))

    assert failure(project.pom("agent", "send", manual, "yes", "--json"), 6)["error"] == "busy"
    project.client.send(manual, "queued behind it", queue=True, detach=True)
    assert project.client.wait(manual, turn=2, timeout=1).reached == "timeout"
    assert not (project.folder("work") / "made").exists()

    answered = reply(project.pom("agent", "allow", manual, "--json"))
    assert (answered["id"], answered["scope"], answered["via"]) == (pending["id"], "once", "hook")
    assert project.client.wait(manual, turn=1).stop_reason == "end_turn"
    assert (project.folder("work") / "made").exists()
    assert failure(project.pom("agent", "approve", manual, pending["id"], "--json"), 1)["error"] == "stale"
    assert failure(project.pom("agent", "approve", manual, "0123456789ab", "--json"), 1)["error"] == "not_found"
    assert events(project, "work", "permission_request")[0]["detail"]["request"] == pending["id"]
    assert events(project, "work", "permission_decision")[0]["detail"]["allow"] is True


def test_a_denial_tells_the_agent_why(project, manual):
    project.client.ask(manual, bash("touch made"))
    reply(project.pom("agent", "deny", manual, "--reason", "use staging", "--json"))
    assert project.client.wait(manual).stop_reason == "end_turn"
    (call,) = calls(project.client.read(manual).turns[0])
    assert call.is_error and "use staging" in call.result
    assert not (project.folder("work") / "made").exists()


def test_always_covers_that_call_and_no_other(project, manual):
    project.client.ask(manual, bash("touch made"))
    project.client.approve(manual, always=True)
    project.client.wait(manual)
    assert project.client.ask(manual, bash("touch made")).wait.reached == "turn-end"
    assert project.client.ask(manual, bash("touch other")).wait.reached == "awaiting_input"


def test_a_question_is_shown_and_answered(project, manual):
    asked = project.pom("agent", "ask", manual, tool("AskUserQuestion", questions=[{**QUESTION, "options": OPTIONS}]))
    assert asked.returncode == 3 and "Which one? (left / right)" in asked.stdout and "--answer" in asked.stdout
    with pytest.raises(Invalid, match="--answer"):
        project.client.approve(manual)
    reply(project.pom("agent", "approve", manual, "--answer", "right", "--json"))
    assert project.client.wait(manual).stop_reason == "end_turn"
    assert '"Which one?"="right"' in calls(project.client.read(manual).turns[0])[0].result


def test_a_plan_is_approved_through_the_hook(project):
    handle = project.client.start("work", permission_mode="plan").session.handle
    assert project.client.ask(handle, tool("ExitPlanMode")).wait.reached == "awaiting_input"
    project.client.approve(handle)
    assert project.client.wait(handle, timeout=10).stop_reason == "end_turn"


def test_an_interrupt_at_the_prompt_runs_nothing_and_outdates_it(project, manual):
    request = project.client.ask(manual, bash("touch made")).wait.pending_permission.id
    assert project.client.interrupt(manual).interrupted
    with pytest.raises(Stale):
        project.client.approve(manual, request)
    assert project.client.ask(manual, "::say next").result.text == "next"
    assert not (project.folder("work") / "made").exists()


def test_on_ask_deny_never_waits(project):
    handle = project.client.start("work", on_ask="deny").session.handle
    asked = project.client.ask(handle, bash("touch made"))
    assert asked.wait.stop_reason == "end_turn" and calls(asked.result)[0].is_error
