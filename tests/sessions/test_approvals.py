import pytest

from pomelo.core.errors import Invalid, Stale
from pomelo.testing.script import tool
from tests.support import bash, calls, events, failure, reply, session

WORK = "work/claude"

QUESTION = {"question": "Which one?", "header": "Pick", "multiSelect": False}
OPTIONS = [{"label": label, "description": label} for label in ("left", "right")]


def test_the_agents_own_prompt_is_exit_3_and_is_answered_through_the_hook(manual):
    asked = reply(manual.pom("agent", "ask", WORK, bash("touch allowed"), "--json"), 3)
    turn = asked["turn"]
    pending = asked["wait"]["pending_permission"]
    assert (pending["kind"], pending["answer_by"], pending["summary"]) == ("agent", "hook", "touch allowed")
    assert [item["input"] for item in asked["result"]["items"]] == [{"command": "touch allowed"}]
    listed = session(manual, WORK)
    assert (listed.state, listed.reason, listed.running) == ("awaiting_input", "pending_approval", True)
    reply(manual.pom("agent", "wait", WORK, "--until", "awaiting_input", "--json"))

    assert failure(manual.pom("agent", "send", WORK, "yes", "--json"), 6)["error"] == "busy"
    manual.client.send(WORK, "queued behind it", queue=True, detach=True)
    assert manual.client.wait(WORK, turn=turn + 1, timeout=1).reached == "timeout"
    assert not (manual.folder("work") / "allowed").exists()

    answered = reply(manual.pom("agent", "allow", WORK, "--json"))
    assert (answered["id"], answered["scope"], answered["via"]) == (pending["id"], "once", "hook")
    assert manual.client.wait(WORK, turn=turn).stop_reason == "end_turn"
    assert (manual.folder("work") / "allowed").exists()
    assert failure(manual.pom("agent", "approve", WORK, pending["id"], "--json"), 1)["error"] == "stale"
    assert failure(manual.pom("agent", "approve", WORK, "0123456789ab", "--json"), 1)["error"] == "not_found"
    assert events(manual, "work", "permission_request")[-1]["detail"]["request"] == pending["id"]
    assert events(manual, "work", "permission_decision")[-1]["detail"]["allow"] is True
    assert manual.client.wait(WORK, turn=turn + 1).stop_reason == "end_turn"


def test_a_denial_tells_the_agent_why(manual):
    manual.client.ask(WORK, bash("touch made"))
    reply(manual.pom("agent", "deny", WORK, "--reason", "use staging", "--json"))
    assert manual.client.wait(WORK).stop_reason == "end_turn"
    (call,) = calls(manual.client.read(WORK).turns[0])
    assert call.is_error and "use staging" in call.result
    assert not (manual.folder("work") / "made").exists()


def test_always_covers_that_call_and_no_other(manual):
    manual.client.ask(WORK, bash("touch always"))
    manual.client.approve(WORK, always=True)
    manual.client.wait(WORK)
    assert manual.client.ask(WORK, bash("touch always")).wait.reached == "turn-end"
    assert manual.client.ask(WORK, bash("touch other")).wait.reached == "awaiting_input"
    manual.client.deny(WORK)
    manual.client.wait(WORK)


def test_a_question_is_shown_and_answered(manual):
    asked = manual.pom("agent", "ask", WORK, tool("AskUserQuestion", questions=[{**QUESTION, "options": OPTIONS}]))
    assert asked.returncode == 3 and "Which one? (left / right)" in asked.stdout and "--answer" in asked.stdout
    with pytest.raises(Invalid, match="--answer"):
        manual.client.approve(WORK)
    reply(manual.pom("agent", "approve", WORK, "--answer", "right", "--json"))
    assert manual.client.wait(WORK).stop_reason == "end_turn"
    assert '"Which one?"="right"' in calls(manual.client.read(WORK).turns[0])[0].result


def test_a_plan_is_approved_through_the_hook(project):
    handle = project.client.start("work", permission_mode="plan").session.handle
    assert project.client.ask(handle, tool("ExitPlanMode")).wait.reached == "awaiting_input"
    project.client.approve(handle)
    assert project.client.wait(handle).stop_reason == "end_turn"


def test_an_interrupt_at_the_prompt_runs_nothing_and_outdates_it(manual):
    request = manual.client.ask(WORK, bash("touch made")).wait.pending_permission.id
    assert manual.client.interrupt(WORK).interrupted
    with pytest.raises(Stale):
        manual.client.approve(WORK, request)
    assert manual.client.ask(WORK, "::say next").result.text == "next"
    assert not (manual.folder("work") / "made").exists()


def test_on_ask_deny_never_waits(project):
    handle = project.client.start("work", on_ask="deny").session.handle
    asked = project.client.ask(handle, bash("touch made"))
    assert asked.wait.stop_reason == "end_turn" and calls(asked.result)[0].is_error
