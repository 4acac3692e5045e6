"""Seeded property tests of the state machine, the lease and the limits."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from pomelo.agents import registry
from pomelo.core.errors import PomeloError, Refused
from pomelo.core.records import STALE_AFTER_MS, Address, Grant, Lease, Send, Session
from pomelo.core.requests import Limits
from pomelo.sessions import approvals, delegation, guards
from pomelo.sessions.machine import Machine, lease_of
from pomelo.store.change import Emit
from tests.properties import seeded

CLAUDE = registry.get("claude")
TARGET = Address(project="p", workspace="w", role="target")
SENDERS = {
    "operator": (None, False),
    "person": (None, True),
    "a": (TARGET.peer("a"), False),
    "b": (TARGET.peer("b"), False),
}


def new_session(role="target", **fields):
    fixed = {"node": "n", "epoch": 1, "session_id": "s", "history": "h", "limits": Limits(), "state": "idle"}
    return Session(
        **TARGET.peer(role).model_dump(), cli="claude", **{"lease": Lease(driver="orchestrator"), **fixed, **fields}
    )


def refusal(attempt):
    try:
        guards.check(attempt)
    except PomeloError as error:
        return error.code


class OneSession(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.machine = Machine(new_session())
        self.session, self.events = self.machine.session, []
        self.granted = self.spent = 0

    def attempt(self, name, take=False):
        caller, as_person = SENDERS[name]
        sender = new_session(caller.role) if caller else None
        return guards.Attempt("send", caller, "p", "w", self.session, sender, take=take, as_person=as_person)

    @rule(name=st.sampled_from(sorted(SENDERS)), take=st.booleans())
    def send(self, name, take):
        take = take and name != "person"
        if refusal(self.attempt(name, take)) is None:
            if take:
                self.machine.hand_to(lease_of(None))
            caller, as_person = SENDERS[name]
            send = Send(id="i", request_id="r", to=TARGET, caller=caller, as_person=as_person, text="x")
            self.machine.begin_sent_turn(send, None, 0)

    @rule(reason=st.sampled_from(["end_turn", "cancelled", "error"]))
    def end(self, reason):
        self.machine.end_turn("Stop", reason)

    @precondition(lambda self: self.machine.turn)
    @rule(kind=st.sampled_from(["agent", "policy"]), command=st.sampled_from("xy"))
    def call(self, kind, command):
        if approvals.spend(self.machine, "Bash", {"command": command}, "policy"):
            self.spent += 1
        else:
            approvals.open_request(self.machine, kind, "Bash", {"command": command})

    @precondition(lambda self: self.session.requests and self.session.alive)
    @rule()
    def approve(self):
        request = self.session.requests[0]
        approvals.answer(self.machine, request, Grant(request=request.id, scope="once", decided_by="operator"))
        self.granted += request.kind == "policy"
        with pytest.raises(PomeloError, match="already answered"):
            approvals.find(self.session, request.id)

    @rule()
    def take_over_and_maybe_again(self):
        before = self.session.previous_lease if self.session.lease.driver == "person" else self.session.lease
        self.machine.hand_to(Lease(driver="person"))
        assert self.session.previous_lease == before

    @rule()
    def release(self):
        self.machine.release()
        assert self.session.lease.driver != "person"

    @precondition(lambda self: self.session.alive)
    @rule()
    def die(self):
        self.machine.died("crashed")

    @precondition(lambda self: not self.session.alive)
    @rule(name=st.sampled_from(["operator", "a", "b"]))
    def resume(self, name):
        self.machine.hand_to(lease_of(SENDERS[name][0]))
        self.machine.launched(1)
        self.machine.note("Ready", "idle")

    @invariant()
    def exactly_one_may_send_to_an_idle_session_and_none_to_another(self):
        assert sum(refusal(self.attempt(name)) is None for name in SENDERS) == (self.session.state == "idle")

    @invariant()
    def turns_have_no_gaps_and_lease_events_join_up(self):
        self.events += [json.loads(step.line) for step in self.machine.take().operations if isinstance(step, Emit)]
        begun = [event["turn"] for event in self.events if event["event"] == "UserPromptSubmit"]
        assert begun == list(range(1, self.session.turn + 1))
        leases = [event for event in self.events if event["event"] == "lease"]
        assert [event["from"] for event in leases] == ["operator", *(event["to"] for event in leases)][: len(leases)]
        assert self.session.running == (self.machine.turn is not None)

    @invariant()
    def an_approval_is_spent_at_most_once(self):
        assert self.spent <= self.granted


TestOneSession = OneSession.TestCase
TestOneSession.settings = seeded(150)


@seeded(150)
@given(st.lists(st.sampled_from([0, 1, 4_999, 5_000, 60_000, 400_000]), max_size=120))
def test_an_agent_never_exceeds_its_rates_and_retry_after_is_true(gaps):
    def code(now):
        return refusal(guards.Attempt("send", TARGET, "p", "w", send_ages_ms=[now - time for time in accepted]))

    now, accepted = 0, []
    for gap in gaps:
        now += gap
        try:
            guards.check(guards.Attempt("send", TARGET, "p", "w", send_ages_ms=[now - time for time in accepted]))
            accepted.append(now)
        except Refused as refused:
            wait_ms = refused.details["retry_after_s"] * 1000
            assert code(now + wait_ms) is None and code(now + wait_ms - 1000) is not None
    assert all(later - earlier >= 5_000 for earlier, later in zip(accepted, accepted[1:], strict=False))  # noqa: RUF007
    assert all(later - earlier >= 3_600_000 for earlier, later in zip(accepted, accepted[20:], strict=False))


tools = st.none() | st.lists(st.sampled_from(["Read", "Bash", "Edit"]), unique=True)
modes = st.sampled_from(CLAUDE.capabilities.permission_modes)
limits = st.builds(Limits, tools=tools, allowed_tools=tools, disallowed_tools=tools, permission_mode=modes)


@seeded(150)
@given(limits, limits)
def test_a_child_never_has_a_tool_that_its_parent_lacks(parent, asked):
    assert delegation.child_limits(CLAUDE, parent, Limits()).permission_mode == parent.permission_mode
    try:
        child = delegation.child_limits(CLAUDE, parent, asked)
    except Refused:
        return
    assert all(CLAUDE.has_tool(parent, name) for name in ("Read", "Bash", "Edit") if CLAUDE.has_tool(child, name))


def test_only_a_working_session_goes_stale():
    assert (
        new_session(state="thinking").view(STALE_AFTER_MS + 1).model_dump().items()
        >= {"stale": True, "alive": True}.items()
    )
    assert not new_session(state="thinking").view(STALE_AFTER_MS).stale
    assert not new_session(state="idle").view(STALE_AFTER_MS + 1).stale
