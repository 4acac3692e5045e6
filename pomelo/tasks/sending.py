"""The part of a send that a worker does: reaching the host, and waiting in the session's queue."""

from pomelo.core import wire
from pomelo.core.errors import NotSubmitted, from_wire
from pomelo.core.records import Address, Send
from pomelo.sessions import burial
from pomelo.store import keys, sessions, workspaces
from pomelo.tasks.base import Run


def deliver(run: Run) -> wire.Sent:
    """Has the host type the send in `verbs.SendParams`, or waits while it is queued."""
    order = Send(**run.params["order"])
    record = burial.settle_send(run.store, order) if run.lost_node else None
    if record and record.status == "queued":  # its session has been resumed, and will take it
        run.lost_node = None
    if record is None or not record.settled:
        go_to_node(run, order.to)
        record = None if run.params.get("parked") else Send(**run.host("send", order))
    if record is None or not record.settled:
        record = _queued(run, order)
    if record.error:
        raise from_wire(record.error)
    return wire.Sent(handle=order.to.handle, turn=record.turn, repeated=record.request_id != order.request_id or None)


def withdraw(run: Run) -> None:
    if "order" in run.params and "sent" not in run.params:
        run.host("withdraw", send_id=run.params["order"]["id"])


def go_to_node(run: Run, to: Address) -> None:
    if run.job.queue == keys.SHARED_QUEUE:
        run.move_to(keys.node_queue(workspaces.get(run.store, to.project, to.workspace).node))


def _queued(run: Run, order: Send) -> Send:
    """Parks until it is typed or has failed. It is withdrawn at its timeout, or if its session has died."""
    session, unchanged = sessions.snapshot(run.store, order.to)
    now, timeout = run.store.now_ms(), run.params.get("timeout")
    deadline = None if timeout is None else run.params.setdefault("deadline_ms", now + int(timeout * 1000))
    if not run.params.get("detach") and (not session.alive or (deadline is not None and now >= deadline)):
        withdraw(run)
        deadline = now + 1000  # that fails only while it is being typed
    record, still_queued = sessions.send_snapshot(run.store, order.id)
    if record is None:
        raise NotSubmitted("Redis lost the queued turn before it was typed; send it again")
    if not record.settled and not run.params.get("detach"):
        topics = [sessions.send_topic(order.id), sessions.topic(session, "gone")]
        run.park(unchanged.include(still_queued), topics, deadline)
    return record
