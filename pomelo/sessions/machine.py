"""A session's states, turns and lease. No I/O: each step adds to a Change that the host then stores."""

import time
from collections.abc import Iterable
from typing import Any

from pomelo.core import wire
from pomelo.core.durations import now_ms, timestamp
from pomelo.core.errors import PomeloError
from pomelo.core.records import Caller, Lease, RunningTurn, Send, Session
from pomelo.store import metrics, sessions, turns
from pomelo.store.change import Change

CLASSES: dict[wire.Driver, wire.Origin] = {"person": "human", "orchestrator": "orchestrator", "agent": "agent"}
_REASONS = {"end_turn": "stop", "cancelled": "interrupted", "error": "error"}


def lease_of(caller: Caller) -> Lease:
    return Lease(driver="agent", role=caller.role) if caller else Lease(driver="orchestrator")


def name_of(caller: Caller, as_person: bool = False) -> str:
    return caller.holder if caller else "person" if as_person else "operator"


class Machine:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.turn: wire.Turn | None = None  # the running one
        self.change = Change()

    def take(self) -> Change:
        """All that happened since the last call."""
        change, self.change = self.change, Change()
        sessions.put(change, self.session)
        return change

    def note(self, event: str, state: wire.State | None = None, tool: str | None = None, **detail: Any) -> None:
        """Records an event of the session, and the state that it leads to."""
        session = self.session
        if state:
            asking = any(request.kind == "agent" for request in session.requests)
            session.state = "awaiting_input" if asking else state
            if session.state == "idle":
                self.wake("idle")
        session.last_event, session.last_event_ms = event, now_ms()
        self.line(event, session.state, tool, detail)

    def line(self, event: str, state: wire.State, tool: str | None, detail: dict[str, Any]) -> None:
        session = self.session
        fields: dict[str, Any] = {"session_id": session.session_id, "state": state, "turn": session.turn}
        fields |= {"reason": session.reason, "running": session.running, "phase": session.phase}
        self.announce(event, **fields, **({"tool": tool} if tool else {}), **({"detail": detail} if detail else {}))

    def announce(self, event: str, **fields: Any) -> None:
        self.change.emit(self.session.project, self.session.workspace, event, role=self.session.role, **fields)

    def wake(self, what: str | int) -> None:
        self.change.wake(sessions.topic(self.session, what))

    def launched(self, pid: int) -> None:
        session = self.session
        session.pid, session.cause, session.reason, session.last_sent = pid, None, None, 0
        session.death = None
        self.note("Launched", "starting" if session.cli == "claude" else "unknown")
        sessions.set_live(self.change, session)

    def hand_to(self, lease: Lease) -> None:
        session, before = self.session, self.session.lease
        if lease == before:
            return
        session.lease, session.previous_lease = lease, before if lease.driver == "person" else None
        names = [
            name_of(session.peer(side.role) if side.role else None, side.driver == "person") for side in (before, lease)
        ]
        sides = {
            "from": names[0],
            "from_class": CLASSES[before.driver],
            "to": names[1],
            "to_class": CLASSES[lease.driver],
        }
        self.announce("lease", holder=session.holder, **sides)
        self.wake("idle")

    def release(self) -> None:
        if self.session.lease.driver == "person":
            self.hand_to(self.session.previous_lease or Lease(driver="orchestrator"))

    def typing(self, send: Send) -> None:
        """Stored before the first key, so that a crash never leads to a second try."""
        send.status, self.session.typing = "typing", send.id
        sessions.put_send(self.change, send)

    def fail_send(self, send: Send, error: PomeloError, untyped: bool) -> None:
        send.status, send.error, send.untyped = "failed", error.to_wire(), untyped
        if self.session.typing == send.id:
            self.session.typing = None
        self.wake("idle")
        sessions.put_send(self.change, send)
        self.announce("send_failed", error=error.code, message=error.message)

    def begin_sent_turn(self, send: Send, prompt_id: str | None, offset: int) -> wire.Turn:
        origin: wire.Origin = "agent" if send.caller else "human" if send.as_person else "orchestrator"
        turn = wire.Turn(turn=self.session.turn + 1, origin=origin, depth=send.depth, prompt=send.text)
        turn.driven_by = send.caller.holder if send.caller else None
        sender = {"from": name_of(send.caller, send.as_person), "to": self.session.holder}
        self.announce("message", **sender, turn=turn.turn, depth=turn.depth, origin=origin, chars=len(send.text))
        send.status, send.turn, self.session.typing = "typed", turn.turn, None
        self.session.last_sent = turn.turn
        sessions.put_send(self.change, send, self.session.conversation_id)
        return self._begin(turn, prompt_id, offset)

    def begin_own_turn(self, prompt: str, by_person: bool, prompt_id: str | None, offset: int) -> wire.Turn:
        """One that a person typed, or that nobody sent."""
        turn = wire.Turn(turn=self.session.turn + 1, origin="human" if by_person else "agent", prompt=prompt)
        if by_person:
            self.session.last_sent = turn.turn
        return self._begin(turn, prompt_id, offset)

    def _begin(self, turn: wire.Turn, prompt_id: str | None, offset: int) -> wire.Turn:
        assert self.turn is None, "a turn is running"
        self.turn, turn.started_at = turn, timestamp(time.time())
        self.session.turn, self.session.reason = turn.turn, None
        self.session.current = RunningTurn(depth=turn.depth, origin=turn.origin, prompt_id=prompt_id, offset=offset)
        turns.put(self.change, self.session, turn)
        self.note("UserPromptSubmit", "thinking", prompt_chars=len(turn.prompt))
        return turn

    def progress(self, changed: Iterable[int]) -> None:
        """Stores the running turn as it is now, with the items at the `changed` places."""
        turn, running = self.turn, self.session.current
        if not turn or not running:
            return
        turns.put(self.change, self.session, turn, changed)
        if turn.usage != running.usage:
            running.usage = turn.usage
            self.wake("usage")
        if turn.retrying != running.retrying:
            running.retrying = turn.retrying
            self.wake("retrying")

    def spend(self, usage: wire.Usage) -> None:
        """Counts tokens that were spent between two turns."""
        self.session.usage += usage
        self.wake("usage")

    def end_turn(self, event: str, stop_reason: wire.StopReason) -> None:
        if self._close_turn(stop_reason):
            self.session.reason = _REASONS[stop_reason]
            self.note(event, "idle", stop_reason=stop_reason)

    def died(self, cause: wire.Cause, death: wire.Death | None = None) -> None:
        session = self.session
        if self.turn:
            self.turn.cause = cause
        self._close_turn("died")
        self.drop_prompts()
        session.cause, session.pid, session.reason = cause, None, None
        session.death = death
        how = death.model_dump(exclude={"screen"}) if death else {}
        self.note("Killed" if cause == "killed" else "Died", "died", cause=cause, **how)
        sessions.set_live(self.change, session)
        metrics.count(self.change, "deaths", cause=cause)
        self.wake("gone")

    def close_request(self, request: wire.Permission) -> None:
        self.session.requests.remove(request)
        self.session.closed_requests = [*self.session.closed_requests[-49:], request.id]
        self.wake("answered")

    def drop_prompts(self) -> None:
        """The agent's own prompts end with its turn; a policy's requests can be answered later."""
        for request in [request for request in self.session.requests if request.kind == "agent"]:
            self.close_request(request)

    def _close_turn(self, stop_reason: wire.StopReason) -> bool:
        turn, self.turn, self.session.current = self.turn, None, None
        if turn is None:
            return False
        turn.stop_reason, turn.ended_at = stop_reason, timestamp(time.time())
        turn.retrying = None
        self.session.usage += turn.usage
        self.drop_prompts()
        turns.put(self.change, self.session, turn)
        metrics.count_turn(self.change, turn)
        self.wake(turn.turn)
        return True
