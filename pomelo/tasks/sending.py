"""The part of a send that a worker does: reaching the host, and waiting in the session's queue."""

from pomelo.core import wire
from pomelo.core.errors import NotSubmitted, PomeloError
from pomelo.core.records import Send
from pomelo.sessions import guards, withdrawals
from pomelo.sessions.task_types import SendParams
from pomelo.store import sessions
from pomelo.tasks.base import Run

RECHECK_MS = 1000


def deliver(run: Run, params: SendParams) -> wire.Sent:
    """Have the host type the send, parking for as long as it is queued. Raise the error of a send that fails."""
    send = params.send
    record = None
    if run.lost_node:
        record = _settle_on_lost_node(run, send)
    if not run.has_parked and not (record and record.settled):
        record = run.host_of(send.to).send(send)
    if record is None or not record.settled:
        record = _wait_in_queue(run, params)
    if record.error:
        raise record.error.to_exception()
    reply = wire.Sent(handle=send.to.handle, turn=record.turn)
    if record.request_id != send.request_id:
        reply.repeated = True
    return reply


def withdraw(run: Run, params: SendParams) -> bool:
    """Withdraw the send of a revoked task. Return whether that came in time, so that its prompt will never run."""
    record = _withdraw(run, params.send, withdrawals.cancelled(params.send.to))
    return record is None or record.untyped


def discard(run: Run, params: SendParams) -> None:
    """Withdraw the send of a task that Celery has discarded by itself, as it does one that expired."""
    withdrawals.withdraw_unclaimed(run.store, params.send.id, withdrawals.cancelled(params.send.to))


def _settle_on_lost_node(run: Run, send: Send) -> Send | None:
    """Return the send's record. A queued send fails, unless its session has been resumed and will take it."""
    session = sessions.get(run.store, send.to)
    if not session.alive:
        return withdrawals.withdraw_unclaimed(run.store, send.id, guards.ended_before(session))
    record, _ = sessions.send_snapshot(run.store, send.id)
    if record and record.status == "queued":
        run.forget_lost_node()
    return record


def _withdraw(run: Run, send: Send, error: PomeloError) -> Send | None:
    """Try to fail the send with `error`, and return its record. The host decides for a send that it has claimed."""
    record = withdrawals.withdraw_unclaimed(run.store, send.id, error)
    if record is None or not record.settled:
        run.host_of(send.to).withdraw(send.id, error)
        record, _ = sessions.send_snapshot(run.store, send.id)
    return record


def _wait_in_queue(run: Run, params: SendParams) -> Send:
    """Park until the send is typed or has failed. It is withdrawn at its timeout, or if its session has died."""
    send = params.send
    session, unchanged = sessions.snapshot(run.store, send.to)
    record, still_queued = sessions.send_snapshot(run.store, send.id)
    if record is None:
        raise NotSubmitted("Redis lost the queued turn before it was typed; send it again")
    if record.settled or params.detach:
        return record
    now = run.store.now_ms()
    if params.timeout is not None and params.deadline_ms is None:
        params.deadline_ms = now + int(params.timeout * 1000)
    wake_ms = params.deadline_ms
    timed_out = wake_ms is not None and now >= wake_ms
    if timed_out or not session.alive:
        error = withdrawals.too_late(send.to) if session.alive else guards.ended_before(session)
        record = _withdraw(run, send, error)
        if record and record.settled:
            return record
        wake_ms = now + RECHECK_MS  # the host is typing it just now
    topics = [sessions.send_topic(send.id), sessions.topic(session, "gone")]
    run.park_for_any_node(unchanged.include(still_queued), topics, wake_ms)
