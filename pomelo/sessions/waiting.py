"""When a wait is over."""

from dataclasses import dataclass

from pomelo.core import wire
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


def look(store: Store, address: Address, until: wire.Until, turn: int | None) -> wire.Waited | NotYet:
    session, unchanged = sessions.snapshot(store, address)
    number = turn or default_turn(session)
    reply = wire.Waited(handle=session.handle, reached="timeout", state=session.state, turn=session.turn)
    ended = None
    if until == "turn-end" and (turn or session.alive):
        reply.for_turn = number
        running = number > session.turn or (number == session.turn and session.current)
        ended = None if running else sessions.turn_head(store, session, number)
    if pending := session.pending(turn or (number if until == "turn-end" else session.turn)):
        reply.reached, reply.pending_permission = "awaiting_input", pending
    elif ended and ended.stop_reason != "died":
        reply.reached, reply.stop_reason, reply.error = "turn-end", ended.stop_reason, ended.error
    elif ended or not session.alive:
        reply.reached, reply.stop_reason = "died", "died"
        reply.cause, reply.error = (ended.cause, ended.error) if ended else (session.cause, None)
    elif until == "idle" and _at_rest(store, session):
        reply.reached = "idle"
    else:
        reply.stop_reason = "timeout"
        own = [str(number)] if until == "turn-end" else ["idle"] if until == "idle" else []
        return NotYet(number, [sessions.topic(session, what) for what in ("input", "gone", *own)], unchanged, reply)
    return reply


def _at_rest(store: Store, session: Session) -> bool:
    """Idle, and not just between two queued turns."""
    if session.state != "idle" or session.typing:
        return False
    return session.lease.driver == "person" or not sessions.queue_length(store, session)
