"""What the host does around any conversation: passing a send on once, and deciding a tool call."""

import asyncio
import itertools

import pytest

from pomelo.agents import waiting
from pomelo.agents.conversation import Call, Conversation, Reply
from pomelo.agents.waiting import Waiter
from pomelo.core.errors import PomeloError, TimedOut
from pomelo.core.records import Grant, Lease
from pomelo.sessions import approvals
from pomelo.workers.host import delivery, permissions
from tests.clocks import run_steadily
from tests.unit.hosting import Hosted

CALL = Call("Bash", {"command": "make deploy"})
ASKING_POLICY = """
agents:
  policy: "echo '{\\"decision\\": \\"ask\\", \\"reason\\": \\"risky\\"}'"
  policy_timeout_sec: 60
"""


class Scripted(Conversation):
    """Takes each prompt, unless a test replaces a method."""

    process = None
    unfit_for_policy = None

    def __init__(self, hosted):
        self.hosted = hosted

    async def submit(self, prompt):
        self.hosted.steps.append("submitted")
        prompt.mark_entered()
        self.hosted.events.sent_turn_began("prompt", 0)

    def abandon(self, prompt):
        self.hosted.steps.append("abandoned")
        return "it was not listening"

    async def interrupt(self):
        self.hosted.events.turn_ended("cancelled")

    def answer(self, request, reply):
        raise AssertionError("it has no requests")


def scripted(folder, **options):
    hosted = Hosted(folder, **options)
    hosted.open(Scripted(hosted))
    return hosted


def deliver(hosted, **fields):
    reserved = hosted.reserve(**fields)
    asyncio.run(delivery.deliver(hosted.running, reserved))
    assert hosted.running.delivery is None
    return reserved.send


@pytest.mark.parametrize(
    ("fields", "steps"),
    [
        ({}, ["typing", "submitted", "thinking"]),
        ({"keyed": True}, ["typing", "synced", "submitted", "thinking"]),
        ({"queue": True}, ["typing", "synced", "submitted", "thinking"]),
    ],
)
def test_a_send_is_in_the_journal_before_it_is_submitted(tmp_path, fields, steps):
    hosted = scripted(tmp_path)
    send = deliver(hosted, **fields)
    assert (send.status, send.turn) == ("typed", 1)
    assert hosted.steps == steps


@pytest.mark.parametrize(
    "overtake",
    [
        lambda hosted: hosted.events.own_turn_began("mine", True, "other", 0),
        lambda hosted: hosted.running.machine.hand_to(Lease(driver="person")),
    ],
    ids=["a turn", "a person"],
)
def test_a_send_that_is_overtaken_while_it_waits_is_left_as_it_was(tmp_path, overtake):
    hosted = scripted(tmp_path)

    async def prepare_for(prompt):
        overtake(hosted)

    hosted.running.conversation.prepare_for = prepare_for
    assert deliver(hosted).status == "new"
    assert "typing" not in hosted.steps and "submitted" not in hosted.steps


@pytest.mark.parametrize("is_entered", [False, True])
def test_a_failure_frees_the_sends_key_only_if_the_prompt_was_not_entered(tmp_path, is_entered):
    hosted = scripted(tmp_path)

    async def submit(prompt):
        if is_entered:
            prompt.mark_entered()
        raise PomeloError("broken")

    hosted.running.conversation.submit = submit
    send = deliver(hosted)
    assert (send.status, send.error.message, send.untyped) == ("failed", "broken", not is_entered)


@pytest.mark.parametrize(("withdrawal", "code"), [(None, "not_submitted"), (TimedOut("late"), "timeout")])
def test_a_prompt_that_began_no_turn_is_abandoned_before_its_send_fails(tmp_path, withdrawal, code):
    hosted = scripted(tmp_path)

    async def submit(prompt):
        prompt.mark_entered()
        if withdrawal:
            prompt.withdraw(withdrawal)

    hosted.running.conversation.submit = submit
    send = deliver(hosted)
    assert (send.status, send.error.error, send.untyped) == ("failed", code, True)
    assert hosted.steps == ["typing", "abandoned", "idle"]


def test_a_withdrawn_send_never_reaches_the_conversation(tmp_path):
    hosted = scripted(tmp_path)
    reserved = hosted.reserve()
    hosted.running.withdraw(reserved, TimedOut("late"))
    asyncio.run(delivery.deliver(hosted.running, reserved))
    assert (reserved.send.error.error, reserved.send.untyped) == ("timeout", True)
    assert hosted.steps == ["idle"]


@pytest.mark.parametrize(("config", "status"), [("{}", "typed"), (ASKING_POLICY, "failed")])
def test_a_launch_that_could_pass_a_policy_takes_no_turn_under_one(tmp_path, config, status):
    hosted = scripted(tmp_path, config=config)
    hosted.running.conversation.unfit_for_policy = "it is too old"
    assert deliver(hosted).status == status


def test_an_interrupt_says_whether_it_cancelled_a_turn(tmp_path):
    hosted = scripted(tmp_path)
    assert not asyncio.run(delivery.interrupt(hosted.running))
    deliver(hosted)
    assert asyncio.run(delivery.interrupt(hosted.running))
    assert (hosted.session.state, hosted.session.last_event) == ("idle", "Interrupted")


def decide(hosted):
    return asyncio.run(hosted.events.tool_requested(CALL))


def test_without_a_policy_the_agent_cli_decides(tmp_path):
    assert decide(scripted(tmp_path)) is None


def test_a_policy_that_came_after_the_launch_denies_once_it_is_gone(tmp_path):
    hosted = scripted(tmp_path, config=ASKING_POLICY)
    decide(hosted)
    (tmp_path / "pom.yml").write_text("{}")
    decision = decide(hosted)
    assert decision.action == "deny" and "began with a policy" in decision.reason


def test_an_approval_lets_the_call_run_once(tmp_path):
    hosted = scripted(tmp_path, config=ASKING_POLICY)
    decision = decide(hosted)
    (request,) = hosted.session.requests
    assert (decision.action, decision.reason) == ("deny", f"pending approval {request.id}: risky")
    approvals.answer(hosted.running.machine, request, Grant(request=request.id, scope="once", decided_by="operator"))
    assert [decide(hosted).action, decide(hosted).action] == ["allow", "deny"]


def test_with_nobody_to_ask_no_request_is_opened_until_a_person_drives(tmp_path):
    hosted = scripted(tmp_path, config=ASKING_POLICY, on_ask="deny")
    assert decide(hosted).reason == f"risky. {permissions.NOBODY_TO_ASK}"
    assert hosted.events.standing_reply(CALL) == Reply(False, permissions.NOBODY_TO_ASK)
    hosted.running.machine.hand_to(Lease(driver="person"))
    assert decide(hosted).action == "ask"
    assert hosted.events.standing_reply(CALL) is None
    assert hosted.session.requests == []


@pytest.mark.parametrize(("has_moved", "action"), [(False, None), (True, "deny")])
def test_a_call_is_held_while_another_node_may_have_the_work(tmp_path, has_moved, action):
    hosted = scripted(tmp_path)

    async def call_across_a_lapse():
        hosted.is_cut_off = True
        calling = asyncio.create_task(hosted.events.tool_requested(CALL))
        await asyncio.sleep(0)
        assert not calling.done()
        if has_moved:
            hosted.running.lifetime.decide("killed", "its node lost the workspace")
        hosted.is_cut_off = False
        hosted.running.waiter.notify()
        return await calling

    decision = asyncio.run(call_across_a_lapse())
    assert (decision and decision.action) == action


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_wait_outlasts_its_timeout_only_while_the_session_is_frozen(monkeypatch, is_frozen):
    monkeypatch.setattr(waiting, "FROZEN_POLL_S", 0.005)
    waiter = Waiter(is_alive=lambda: True, is_frozen=lambda: is_frozen)
    looks = itertools.count()
    assert run_steadily(waiter.until(lambda: next(looks) == 10, 0.01, poll=0.005)) is is_frozen


def test_a_wait_with_no_timeout_ends_with_the_session():
    waiter = Waiter(is_alive=lambda: False, is_frozen=lambda: False)
    assert asyncio.run(waiter.until(lambda: False, None)) is False
