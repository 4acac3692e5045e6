"""When a wait is over."""

from dataclasses import dataclass

from pomelo.core import wire
from pomelo.core.errors import Cancelled, Died, PomeloError, TimedOut
from pomelo.core.records import Address, Session
from pomelo.store import sessions
from pomelo.store.change import Change
from pomelo.store.connection import Store


@dataclass
class NotYet:
    """While `unchanged` holds, only an event on one of the `topics` can end the wait."""

    turn: int
    topics: list[str]
    unchanged: Change
    timed_out: wire.Waited


def default_turn(session: Session) -> int:
    """The last turn that was sent or typed since the launch, else the next."""
    return session.last_sent or session.turn + 1


def look(
    store: Store, address: Address, until: wire.Until, turn: int | None, through_approvals: bool = False
) -> wire.Waited | NotYet:
    """A request for permission ends the wait, unless it goes on `through_approvals` until that is answered."""
    session, unchanged = sessions.snapshot(store, address)
    number = turn or default_turn(session)
    reply = wire.Waited(handle=session.handle, reached="timeout", state=session.state, turn=session.turn)
    ended = None
    if until == "turn-end" and (turn or session.alive):
        reply.for_turn = number
        running = number > session.turn or (number == session.turn and session.current)
        ended = None if running else sessions.turn_head(store, session, number)
    if pending := session.pending(turn or (number if until == "turn-end" else session.turn)):
        reply.pending_permission = pending
        if through_approvals and until != "awaiting_input":
            reply.stop_reason = "timeout"
            return NotYet(number, [sessions.topic(session, what) for what in ("answered", "gone")], unchanged, reply)
        reply.reached = "awaiting_input"
    elif ended and ended.stop_reason != "died":
        reply.reached, reply.stop_reason, reply.error = "turn-end", ended.stop_reason, ended.error
    elif ended or not session.alive:
        reply.reached, reply.stop_reason = "died", "died"
        reply.cause, reply.error = (ended.cause, ended.error) if ended else (session.cause, None)
        if not session.alive:
            reply.death = session.death
    elif until == "idle" and _at_rest(store, session):
        reply.reached = "idle"
    else:
        reply.stop_reason = "timeout"
        own = [str(number)] if until == "turn-end" else ["idle"] if until == "idle" else []
        return NotYet(number, [sessions.topic(session, what) for what in ("input", "gone", *own)], unchanged, reply)
    return reply


def require_success(waited: wire.Waited) -> None:
    """Raises unless the wait reached what it was for, with a turn that ran to its end."""
    subject = waited.handle
    if waited.for_turn:
        subject = f"turn {waited.for_turn} of {waited.handle}"
    details = {"handle": waited.handle, "turn": waited.for_turn}
    if waited.reached == "timeout":
        if request := waited.pending_permission:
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
    """Raises if the policy held back a call of that turn, and the agent has not made it since it was approved."""
    for grant in session.grants.values():
        if grant.held_turn == turn:
            raise PomeloError(
                f"turn {turn} of {session.handle} ended without the call that needed the approval {grant.request}; "
                "that is approved now, so send a turn that tells the agent to try again",
                None,
                {"handle": session.handle, "turn": turn, "request": grant.request},
            )


def _at_rest(store: Store, session: Session) -> bool:
    """Idle, and not just between two queued turns."""
    if session.state != "idle" or session.typing:
        return False
    return session.lease.driver == "person" or not sessions.queue_length(store, session)
