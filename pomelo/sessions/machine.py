"""A session's state machine: its states, turns, requests and lease.

Only this file assigns the fields of a session's record and of a send. It does no I/O: each step adds to a Change, which
the caller takes and stores.
"""

import time
from collections.abc import Iterable
from typing import Any, Unpack

from pomelo.core import metering, wire
from pomelo.core.durations import now_ms, timestamp
from pomelo.core.errors import PomeloError
from pomelo.core.events import EventFields, Sides, TextPiece
from pomelo.core.prices import Prices
from pomelo.core.records import Caller, Grant, Lease, RunningTurn, Send, Session
from pomelo.core.requests import Limits
from pomelo.store import metrics, sessions, turns
from pomelo.store.change import Change

# What the `lease` event calls each kind of driver.
CLASSES: dict[wire.Driver, wire.Origin] = {"person": "human", "orchestrator": "orchestrator", "agent": "agent"}
# The `reason` of an idle session, by the way in which its last turn stopped.
_REASONS = {"end_turn": "stop", "cancelled": "interrupted", "error": "error"}
# So many ids of closed requests are kept, to tell a late answer from one to a request that never was.
CLOSED_REQUESTS_KEPT = 50


def lease_of(caller: Caller) -> Lease:
    """Return the lease under which that caller drives a session."""
    if caller:
        return Lease(driver="agent", role=caller.role)
    return Lease(driver="orchestrator")


def name_of(caller: Caller, as_person: bool = False) -> str:
    """Return the name by which events refer to a caller."""
    if caller:
        return caller.holder
    if as_person:
        return "person"
    return "operator"


def admit_send(send: Send, depth: int) -> None:
    """Note that the guard rails let a send through, and how many agents it has passed on its way."""
    send.depth = depth


def claim_send(change: Change, send: Send) -> None:
    """Have the change mark a queued send as one that its host is about to type."""
    send.claims += 1
    sessions.put_claimed(change, send)


class Machine:
    """One session's record, its running turn, and the change that has not been stored yet."""

    def __init__(self, session: Session, turn: wire.Turn | None = None) -> None:
        """`turn` is the stored turn that the session was running, for a caller that takes over after a crash."""
        self.session = session
        self.turn = turn
        self.change = Change()

    def take(self) -> Change:
        """Return the change that stores all that has happened since the last call, and the session's record."""
        change = self.change
        self.change = Change()
        sessions.put(change, self.session)
        return change

    # Events

    def note(self, event: str, state: wire.State | None = None, tool: str | None = None, **detail: Any) -> None:
        """Record an event of the session, and the state that it leads to.

        While the agent has a request of its own open, the state is `awaiting_input` whatever `state` says.
        """
        session = self.session
        if state:
            is_asking = any(request.kind == "agent" for request in session.requests)
            session.state = "awaiting_input" if is_asking else state
            if session.state == "idle":
                self.wake("idle")
        session.last_event = event
        session.last_event_ms = now_ms()
        self.line(event, session.state, tool, detail)

    def line(self, event: str, state: wire.State, tool: str | None, detail: dict[str, Any]) -> None:
        """Emit an event with the session's status, and leave the session as it is."""
        session = self.session
        fields: EventFields = {
            "session_id": session.session_id,
            "state": state,
            "turn": session.turn,
            "reason": session.reason,
            "running": session.running,
            "phase": session.phase,
        }
        if tool:
            fields["tool"] = tool
        if detail:
            fields["detail"] = detail
        self.announce(event, **fields)

    def announce(self, event: str, **fields: Unpack[EventFields]) -> None:
        """Emit an event that has only the session's role and these fields."""
        fields = {"role": self.session.role, **fields}
        self.change.emit(self.session.project, self.session.workspace, event, **fields)

    def wake(self, what: str | int) -> None:
        """Wake the tasks that wait for `what`, which is one of the words of `sessions.topic`."""
        self.change.wake(sessions.topic(self.session, what))

    # Launching and dying

    def prepare_launch(
        self, *, start_id: str, node: str, epoch: int, limits: Limits, vault: str | None, ticket: bool, had_policy: bool
    ) -> None:
        """Record which start is about to launch the session, where, and under which terms."""
        session = self.session
        session.start_id = start_id
        session.node = node
        session.epoch = epoch
        session.limits = limits
        session.vault = vault
        session.ticket = ticket
        session.had_policy = had_policy

    def use_prices(self, prices: Prices) -> None:
        self.session.prices = prices

    def replace(self, earlier: Session) -> None:
        """Keep the record of the conversation that had this role before, so that its turns can still be found."""
        sessions.archive(self.change, earlier)

    def launched(self, pid: int) -> None:
        """Record that the session's process has started."""
        session = self.session
        session.pid = pid
        session.cause = None
        session.death = None
        session.reason = None
        session.last_sent = 0
        self.note("Launched", "starting" if session.drivable else "unknown")
        sessions.set_live(self.change, session)

    def died(self, cause: wire.Cause, death: wire.Death | None = None) -> None:
        """Record that the session's process has ended. Its running turn and the agent's own requests end with it."""
        session = self.session
        if self.turn:
            self.turn.cause = cause
        self._close_turn("died")
        self.drop_prompts()
        session.cause = cause
        session.death = death
        session.pid = None
        session.reason = None
        how = death.model_dump(exclude={"screen"}) if death else {}
        self.note("Killed" if cause == "killed" else "Died", "died", cause=cause, **how)
        sessions.set_live(self.change, session)
        metrics.count(self.change, "deaths", cause=cause)
        self.wake("gone")

    def follow_epoch(self, epoch: int) -> None:
        """Give a dead session its workspace's present epoch, without which its changes would be refused."""
        self.session.epoch = epoch

    # What the host learns while the agent runs

    def found_transcript(self, path: str | None) -> None:
        """Record where the agent CLI writes the conversation."""
        self.session.transcript = path

    def cleared(self, session_id: str) -> None:
        """Record the agent CLI's new id after /clear. A plain `wait` then means the running turn, or none."""
        self.session.session_id = session_id
        self.session.last_sent = self.session.turn if self.turn else 0

    def reported_idle(self) -> None:
        """Record that the agent has said it waits for a prompt. This means nothing unless the session is idle."""
        if self.session.state == "idle":
            self.session.reason = "idle_notification"

    def saw_policy(self) -> None:
        """Record that a policy has applied to the session, so that it does not go on if that policy vanishes."""
        self.session.had_policy = True

    # The lease

    def hand_to(self, lease: Lease) -> None:
        """Pass the lease on. When a person takes it, the earlier lease is kept for `release`."""
        session = self.session
        before = session.lease
        if lease == before:
            return
        session.lease = lease
        session.previous_lease = before if lease.driver == "person" else None
        sides: Sides = {
            "from": self._name_driver(before),
            "from_class": CLASSES[before.driver],
            "to": self._name_driver(lease),
            "to_class": CLASSES[lease.driver],
        }
        self.announce("lease", holder=session.holder, **sides)
        self.wake("idle")

    def release(self) -> None:
        """If a person has the lease, give it back to the driver from whom they took it."""
        if self.session.lease.driver == "person":
            self.hand_to(self.session.previous_lease or Lease(driver="orchestrator"))

    def _name_driver(self, lease: Lease) -> str:
        agent = self.session.peer(lease.role) if lease.role else None
        return name_of(agent, as_person=lease.driver == "person")

    # Sends

    def queue_send(self, send: Send) -> None:
        """Put a send at the end of the session's queue."""
        sessions.put_send(self.change, send.model_copy(update={"status": "queued"}))

    def typing(self, send: Send) -> None:
        """Record that a send is being typed. Store this before the first key, so that a crash leads to no retry."""
        send.status = "typing"
        self.session.typing = send.id
        sessions.put_send(self.change, send)

    def fail_send(self, send: Send, error: PomeloError, untyped: bool) -> None:
        """Record that a send began no turn. `untyped` says that the agent is known not to have got it."""
        send.status = "failed"
        send.error = wire.WireError.of(error)
        send.untyped = untyped
        if self.session.typing == send.id:
            self.session.typing = None
        self.wake("idle")
        sessions.put_send(self.change, send)
        self.announce("send_failed", error=error.code, message=error.message)

    # Turns

    def begin_sent_turn(self, send: Send, prompt_id: str | None, offset: int) -> wire.Turn:
        """Begin the turn of a send that the agent has taken. `offset` is where the transcript will have it."""
        session = self.session
        turn = wire.Turn(turn=session.turn + 1, origin=_origin_of(send), depth=send.depth, prompt=send.text)
        if send.caller:
            turn.driven_by = send.caller.holder
        sides: Sides = {"from": name_of(send.caller, send.as_person), "to": session.holder}
        self.announce("message", **sides, turn=turn.turn, depth=turn.depth, origin=turn.origin, chars=len(send.text))
        send.status = "typed"
        send.turn = turn.turn
        session.typing = None
        session.last_sent = turn.turn
        sessions.put_send(self.change, send, session.conversation_id)
        return self._begin(turn, prompt_id, offset)

    def begin_own_turn(self, prompt: str, by_person: bool, prompt_id: str | None, offset: int) -> wire.Turn:
        """Begin a turn that has no send: a person typed it in the terminal, or the agent began it by itself."""
        turn = wire.Turn(turn=self.session.turn + 1, origin="human" if by_person else "agent", prompt=prompt)
        if by_person:
            self.session.last_sent = turn.turn
        return self._begin(turn, prompt_id, offset)

    def _begin(self, turn: wire.Turn, prompt_id: str | None, offset: int) -> wire.Turn:
        assert self.turn is None, "a turn is running"
        session = self.session
        self.turn = turn
        turn.started_at = timestamp(time.time())
        session.turn = turn.turn
        session.reason = None
        session.current = RunningTurn(depth=turn.depth, origin=turn.origin, prompt_id=prompt_id, offset=offset)
        turns.put(self.change, session, turn)
        self.note("UserPromptSubmit", "thinking", prompt_chars=len(turn.prompt))
        return turn

    def name_turn(self, prompt_id: str | None) -> None:
        """Record the agent CLI's id of the running turn's prompt, if that was not known when the turn began."""
        if self.session.current:
            self.session.current.prompt_id = prompt_id

    def reopen_turn(self, turn: wire.Turn) -> None:
        """Take up the turn that ran when the last host crashed, so that it can be read again from its start."""
        self.turn = turn
        turn.usage = wire.Usage()
        turn.metered = {}
        turn.added_prompts = []

    def show_text(self, message_id: str, index: int, delta: str, final: bool) -> None:
        """Pass on a piece of a message that the agent is displaying, for `read --live` and `watch`."""
        piece = TextPiece(message_id=message_id, index=index, final=final, delta=delta)
        turns.show_text(self.change, self.session, piece)

    def progress(self, changed: Iterable[int]) -> None:
        """Store the running turn as it is now, with its items at the `changed` places."""
        turn = self.turn
        running = self.session.current
        if not turn or not running:
            return
        turns.put(self.change, self.session, turn, changed)
        if turn.usage != running.usage:
            running.usage = turn.usage
            running.metered = turn.metered
            self.wake("usage")
        if turn.retrying != running.retrying:
            running.retrying = turn.retrying
            self.wake("retrying")

    def spend(self, usage: wire.Usage, metered: wire.Metered | None = None) -> None:
        """Count tokens that were spent between two turns."""
        self._count(usage, metered or {})
        self.wake("usage")

    def _count(self, usage: wire.Usage, metered: wire.Metered) -> None:
        self.session.usage += usage
        self.session.metered = metering.total([self.session.metered, metered])

    def end_turn(self, event: str, stop_reason: wire.StopReason) -> None:
        """End the running turn, if there is one, and leave the session idle."""
        if self._close_turn(stop_reason):
            self.session.reason = _REASONS[stop_reason]
            self.note(event, "idle", stop_reason=stop_reason)

    def _close_turn(self, stop_reason: wire.StopReason) -> bool:
        """Store the running turn as ended, and return whether there was one."""
        turn = self.turn
        self.turn = None
        self.session.current = None
        if turn is None:
            return False
        turn.stop_reason = stop_reason
        turn.ended_at = timestamp(time.time())
        turn.retrying = None
        self._count(turn.usage, turn.metered)
        self.drop_prompts()
        turns.put(self.change, self.session, turn)
        metrics.count_turn(self.change, turn)
        self.wake(turn.turn)
        return True

    # Requests for permission, and their answers

    def add_request(self, request: wire.Permission) -> None:
        """Open a request. It takes the place of an open one with the same id, and counts as the newest."""
        others = [other for other in self.session.requests if other.id != request.id]
        self.session.requests = [*others, request]

    def close_request(self, request: wire.Permission) -> None:
        """Close an open request, whether it was answered or not."""
        session = self.session
        session.requests.remove(request)
        session.closed_requests = [*session.closed_requests, request.id][-CLOSED_REQUESTS_KEPT:]
        self.wake("answered")

    def drop_prompts(self) -> None:
        """Close the agent's own requests, which end with its turn. A policy's requests can be answered later."""
        for request in list(self.session.requests):
            if request.kind == "agent":
                self.close_request(request)

    def keep_grant(self, call_key: str, grant: Grant) -> None:
        """Keep an answer until the agent makes that call again."""
        self.session.grants[call_key] = grant

    def use_grant(self, call_key: str) -> Grant | None:
        """Return the answer that was kept for a call. It is used up, unless its scope is `always`."""
        grant = self.session.grants.get(call_key)
        if grant is None:
            return None
        grant.held_turn = None
        if grant.scope != "always":
            del self.session.grants[call_key]
        return grant


def _origin_of(send: Send) -> wire.Origin:
    if send.caller:
        return "agent"
    if send.as_person:
        return "human"
    return "orchestrator"
