"""Deciding whether a wait for a session is over, and what it reached."""

from dataclasses import dataclass

from pomelo.core import wire
from pomelo.core.errors import Cancelled, Died, PomeloError, TimedOut
from pomelo.core.records import Address, Session
from pomelo.store import sessions, turns
from pomelo.store.change import Change
from pomelo.store.connection import Store


class Condition(wire.Model):
    """What a wait task waits for."""

    to: Address
    until: wire.Until = "turn-end"
    turn: int | None = None  # None for the session's `default_turn`
    timeout: float | None = None
    deadline_ms: int | None = None  # when that timeout ends, on Redis's clock; set when the task first parks


@dataclass
class NotYet:
    """A wait that is not over. While `unchanged` holds, only an event on one of the `topics` can end it."""

    turn: int  # the turn that the wait means
    topics: list[str]
    unchanged: Change
    timed_out: wire.Waited  # the reply for a caller who waits no longer


def default_turn(session: Session) -> int:
    """Return the turn that a plain wait means: the last that was sent or typed since the launch, else the next."""
    return session.last_sent or session.turn + 1


def look(
    store: Store, address: Address, until: wire.Until, turn: int | None, through_approvals: bool = False
) -> wire.Waited | NotYet:
    """Return the reply to a wait if it is over, else what it must wait for.

    A request for permission ends the wait, unless it goes on `through_approvals` until that is answered.
    """
    session, unchanged = sessions.snapshot(store, address)
    number = turn or default_turn(session)
    reply = wire.Waited(handle=session.handle, reached="timeout", state=session.state, turn=session.turn)

    def not_yet(*events: str) -> NotYet:
        reply.stop_reason = "timeout"
        return NotYet(number, [sessions.topic(session, event) for event in events], unchanged, reply)

    ended = None
    if until == "turn-end" and (turn or session.alive):
        reply.for_turn = number
        ended = _ended_turn(store, session, number)
    if turn or until == "turn-end":
        reply.pending_permission = session.pending(number)
    else:
        reply.pending_permission = session.pending(session.turn)

    if reply.pending_permission:
        if through_approvals and until != "awaiting_input":
            return not_yet("answered", "gone")
        reply.reached = "awaiting_input"
    elif ended and ended.stop_reason != "died":
        reply.reached = "turn-end"
        reply.stop_reason = ended.stop_reason
        reply.error = ended.error
    elif ended or not session.alive:
        _report_death(reply, session, ended)
    elif until == "turn-end":
        return not_yet("input", "gone", str(number))
    elif until == "awaiting_input":
        return not_yet("input", "gone")
    elif _at_rest(store, session):
        reply.reached = "idle"
    else:
        return not_yet("input", "gone", "idle")
    return reply


def require_success(waited: wire.Waited) -> None:
    """Raise unless the wait reached what it was for, with a turn that ran to its end."""
    subject = waited.handle
    if waited.for_turn:
        subject = f"turn {waited.for_turn} of {waited.handle}"
    details = {"handle": waited.handle, "turn": waited.for_turn}
    if waited.reached == "timeout":
        request = waited.pending_permission
        if request:
            raise TimedOut(f"the wait for {subject} timed out while it needs the approval {request.id}", None, details)
        raise TimedOut(f"the wait for {subject} timed out while the session is {waited.state}", None, details)
    if waited.reached == "died":
        how = f": {waited.death.description}" if waited.death else ""
        raise Died(f"{waited.handle} has died ({waited.cause}){how}", None, {**details, "cause": waited.cause})
    if waited.stop_reason == "cancelled":
        raise Cancelled(f"{subject} was interrupted", None, details)
    if waited.stop_reason == "error":
        cause = f": {waited.error.message}" if waited.error else ""
        raise PomeloError(f"{subject} ended in an error{cause}", None, details)


def require_approved_calls(session: Session, turn: int) -> None:
    """Raise if the policy held back a call of that turn, and the agent has not made it since it was approved."""
    for grant in session.grants.values():
        if grant.held_turn == turn:
            raise PomeloError(
                f"turn {turn} of {session.handle} ended without the call that needed the approval {grant.request}; "
                "that is approved now, so send a turn that tells the agent to try again",
                None,
                {"handle": session.handle, "turn": turn, "request": grant.request},
            )


def _ended_turn(store: Store, session: Session, number: int) -> wire.Turn | None:
    """Return the session's turn of that number, without its items, if it has ended."""
    if number > session.turn or (number == session.turn and session.current):
        return None
    return turns.head(store, session, number)


def _report_death(reply: wire.Waited, session: Session, ended: wire.Turn | None) -> None:
    """Fill in the reply for a session that is dead, or whose turn `ended` in a death before it was resumed."""
    reply.reached = "died"
    reply.stop_reason = "died"
    if ended:
        reply.cause = ended.cause
        reply.error = ended.error
    else:
        reply.cause = session.cause
    if not session.alive:
        reply.death = session.death


def _at_rest(store: Store, session: Session) -> bool:
    """Return whether the session is idle, and not just between two queued turns."""
    if session.state != "idle" or session.typing:
        return False
    return session.lease.driver == "person" or not sessions.queue_length(store, session)
