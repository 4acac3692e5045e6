import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from pomelo.core.errors import Died, Refused
from pomelo.testing.sandbox import eventually
from tests.support import STALL, bash, failure, gate, prompts, reach, reply, session

WORK = "work/claude"


def test_of_twenty_racing_sends_one_is_accepted(shared):
    before = session(shared, WORK).turn

    def send(number):
        try:
            return shared.client.send(WORK, f"{STALL}\n{number}").turn
        except Refused as refusal:
            return refusal.code

    with ThreadPoolExecutor(20) as pool:
        outcomes = list(pool.map(send, range(20)))
    assert sorted(outcomes, key=str) == [before + 1, *["busy"] * 19]
    shared.client.interrupt(WORK)


def test_racing_sends_with_one_key_share_one_turn(shared):
    before = session(shared, WORK).turn
    with ThreadPoolExecutor(8) as pool:
        turns = set(pool.map(lambda _: shared.client.send(WORK, "keyed", key="k").turn, range(8)))
    shared.client.wait(WORK)
    assert (turns, prompts(shared)) == ({before + 1}, ["keyed"])


@pytest.mark.agent("fake")
def test_a_busy_session_refuses_times_out_and_keeps_a_refused_key(project, handle, tmp_path):
    project.client.send(handle, gate(tmp_path / "go"))
    assert session(project, handle).running
    refusal = failure(project.pom("agent", "send", handle, "more", "--key", "k", "--json"), 6)
    assert refusal["error"] == "busy" and refusal["state"] in ("thinking", "tool_use")
    waited = reply(project.pom("agent", "wait", handle, "--timeout", "300ms", "--json"), 2)
    assert (waited["reached"], waited["stop_reason"], waited["for_turn"]) == ("timeout", "timeout", 1)
    late = failure(project.pom("agent", "send", handle, "late", "--queue", "--timeout", "200ms", "--json"), 2)
    assert late["error"] == "timeout"
    (tmp_path / "go").touch()
    assert project.client.wait(handle, until="idle").turn == 1
    assert project.client.ask(handle, "more", key="k").turn == 2
    assert "late" not in prompts(project)


@pytest.mark.agent("fake")
def test_queued_turns_arrive_in_order(project, handle, tmp_path):
    project.client.send(handle, gate(tmp_path / "go"))
    for number in range(6):
        assert project.client.send(handle, f"queued {number}", queue=True, detach=True).turn is None
    (tmp_path / "go").touch()
    assert project.client.ask(handle, "last", queue=True).turn == 8
    assert prompts(project)[1:] == [*(f"queued {number}" for number in range(6)), "last"]


@pytest.mark.agent("fake")
def test_stopping_fails_the_queue_instead_of_leaving_it_waiting(project, handle):
    project.client.send(handle, STALL)
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(project.client.send, handle, "never", queue=True)
        eventually(lambda: session(project, handle).queued)
        project.client.stop(handle)
        with pytest.raises(Died):
            queued.result(90)


@pytest.mark.parametrize("script", [STALL, bash("sleep 600")])
def test_an_interrupt_cancels_and_leaves_nothing_behind(shared, script):
    shared.client.send(WORK, script)
    if "Bash" in script:
        reach(shared, WORK, "tool_use")
    assert reply(shared.pom("agent", "interrupt", WORK, "--json"))["interrupted"]
    assert shared.client.wait(WORK).stop_reason == "cancelled"
    assert shared.client.ask(WORK, "::say next").result.text == "next"
    assert shared.model.requests[-1].prompt.rstrip() == "::say next"


def test_interrupting_an_idle_session_changes_nothing(shared):
    shared.client.ask(WORK, "done")
    assert not shared.client.interrupt(WORK).interrupted
    assert shared.client.wait(WORK).stop_reason == "end_turn"


@pytest.mark.agent("fake")
def test_a_wait_before_any_turn_means_the_next(project, handle):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(project.client.wait, handle, turn=1)
        assert project.client.wait(handle, timeout=0.2).for_turn == 1
        project.client.send(handle, "hello")
        assert waiting.result(90).stop_reason == "end_turn"


def test_a_turn_nobody_sent_is_the_agents_and_answers_no_wait(project, tmp_path):
    project.client.env = {**project.sandbox.env, "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "0"}
    handle = project.client.start("work", allowed_tools=["Bash"]).session.handle
    project.client.ask(handle, bash(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done", run_in_background=True))
    (tmp_path / "go").touch()
    project.client.wait(handle, turn=2)
    assert project.client.read(handle, turn=2).turns[0].origin == "agent"
    assert project.client.wait(handle).for_turn == 1


def test_another_stop_hook_can_keep_the_turn_going(project, handle, tmp_path):
    block = json.dumps({"decision": "block", "reason": "go on"})
    once = f"[ -e {tmp_path}/seen ] || {{ touch {tmp_path}/seen; sleep 0.5; echo '{block}'; }}"
    project.client.stop(handle)
    project.client.takeover(handle, settings={"hooks": {"Stop": [{"hooks": [{"type": "command", "command": once}]}]}})
    project.client.release(handle)
    turn = project.client.ask(handle, "::say again").result
    assert [item.text for item in turn.items] == ["again", "again"]
    assert "go on" in project.model.bodies[-1] and session(project, handle).turn == 1


def test_a_prompt_that_starts_no_turn_is_exit_5(shared):
    first = shared.client.ask(WORK, "first").turn
    pid = session(shared, WORK).pid
    os.kill(pid, signal.SIGSTOP)
    try:
        refused = failure(shared.pom("agent", "send", WORK, "too late", "--json"), 5)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert refused["error"] == "not_submitted"
    assert shared.client.ask(WORK, "::say next").turn == first + 1
    assert "too late" not in json.dumps(prompts(shared))
