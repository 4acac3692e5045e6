"""The part of a send that a worker does: reaching the host, and waiting in the session's queue."""

from pomelo.core import wire
from pomelo.core.errors import NotSubmitted, PomeloError, from_wire
from pomelo.core.records import Address, Send
from pomelo.sessions import guards, withdrawals
from pomelo.store import keys, sessions, workspaces
from pomelo.tasks.base import Run

RECHECK_MS = 1000


def deliver(run: Run) -> wire.Sent:
    """Has the host type the send in `verbs.SendParams`, or waits while it is queued."""
    order = Send(**run.params["order"])
    record = None
    if run.lost_node:
        record = _settle_on_lost_node(run, order)
    if not run.params.get("parked") and not (record and record.settled):
        go_to_node(run, order.to)
        record = Send(**run.host("send", order))
    if record is None or not record.settled:
        record = _queued(run, order)
    if record.error:
        raise from_wire(record.error)
    return wire.Sent(handle=order.to.handle, turn=record.turn, repeated=record.request_id != order.request_id or None)


def withdraw(run: Run) -> bool:
    """Whether a revoke comes in time: the prompt will never run, or an ask is only waiting for its turn to end."""
    if "sent" in run.params:
        return True
    if "order" not in run.params:  # an earlier delivery was cut short, and may have queued it
        return False
    order = Send(**run.params["order"])
    record = _withdraw(run, order, withdrawals.cancelled(order.to))
    return record is None or record.untyped


def discard(run: Run) -> None:
    """For a task that Celery has discarded by itself, as it does one that expired."""
    if "order" in run.params:
        order = Send(**run.params["order"])
        withdrawals.withdraw_unclaimed(run.store, order.id, withdrawals.cancelled(order.to))


def go_to_node(run: Run, to: Address) -> None:
    if run.job.queue == keys.SHARED_QUEUE:
        run.move_to(keys.node_queue(workspaces.get(run.store, to.project, to.workspace).node))


def _settle_on_lost_node(run: Run, order: Send) -> Send | None:
    """A send that is still queued fails, unless its session has been resumed and will take it."""
    session = sessions.get(run.store, order.to)
    if not session.alive:
        return withdrawals.withdraw_unclaimed(run.store, order.id, guards.ended_before(session))
    record = sessions.send_snapshot(run.store, order.id)[0]
    if record and record.status == "queued":
        run.lost_node = None
    return record


def _withdraw(run: Run, order: Send, error: PomeloError) -> Send | None:
    """Returns the send's record, which says whether that came in time. The host decides for one that it has begun."""
    record = withdrawals.withdraw_unclaimed(run.store, order.id, error)
    if record is None or not record.settled:
        go_to_node(run, order.to)
        run.host("withdraw", send_id=order.id, error=error.to_wire())
        record = sessions.send_snapshot(run.store, order.id)[0]
    return record


def _queued(run: Run, order: Send) -> Send:
    """Parks until it is typed or has failed. It is withdrawn at its timeout, or if its session has died."""
    session, unchanged = sessions.snapshot(run.store, order.to)
    record, still_queued = sessions.send_snapshot(run.store, order.id)
    if record is None:
        raise NotSubmitted("Redis lost the queued turn before it was typed; send it again")
    if record.settled or run.params.get("detach"):
        return record
    now, timeout = run.store.now_ms(), run.params.get("timeout")
    deadline = None
    if timeout is not None:
        deadline = run.params.setdefault("deadline_ms", now + int(timeout * 1000))
    if not session.alive or (deadline is not None and now >= deadline):
        error = withdrawals.too_late(order.to) if session.alive else guards.ended_before(session)
        record = _withdraw(run, order, error)
        if record and record.settled:
            return record
        deadline = now + RECHECK_MS
    run.job.queue = keys.SHARED_QUEUE  # any node can wake it
    topics = [sessions.send_topic(order.id), sessions.topic(session, "gone")]
    run.park(unchanged.include(still_queued), topics, deadline)
