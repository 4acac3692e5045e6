"""Taking a send out of its queue.

A queued send leaves the queue by a commit that expects its record unchanged, and a host claims it in the same way
before it types. So of a withdrawal and a delivery exactly one wins, on whichever node and under whichever epoch.
"""

from pomelo.core.errors import Cancelled, PomeloError, TimedOut
from pomelo.core.records import Address, Send, Session
from pomelo.sessions.machine import Machine
from pomelo.store import sessions
from pomelo.store.change import Change
from pomelo.store.connection import Store


def too_late(to: Address) -> TimedOut:
    """Return the error of a send that was withdrawn at its timeout."""
    return TimedOut(f"{to.handle} did not take the prompt in time; it was withdrawn, and is safe to send again")


def cancelled(to: Address) -> Cancelled:
    """Return the error of a send that was withdrawn because its task was revoked."""
    return Cancelled(f"the prompt was withdrawn before {to.handle} took it")


def failure(session: Session, send: Send, error: PomeloError) -> Change:
    """Return the change that fails a queued send that was never typed. It leaves the session's record alone."""
    machine = Machine(session)
    machine.fail_send(send, error, untyped=True)
    return machine.change


def withdraw_unclaimed(store: Store, send_id: str, error: PomeloError) -> Send | None:
    """Fail the send if it is queued, and return its record.

    A send that a live session's host has claimed stays queued, since only that host knows whether it was typed.
    """
    while True:
        send, change = sessions.send_snapshot(store, send_id)
        if send is None or send.status != "queued":
            return send
        session, unchanged = sessions.snapshot(store, send.to)
        if send.claims:
            if session.alive:
                return send
            change.include(unchanged)
        if store.commit(change.include(failure(session, send, error))):
            return send
