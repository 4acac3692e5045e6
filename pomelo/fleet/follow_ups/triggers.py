"""Starting the follow-ups that an event calls for. Each is stored, and gets a task, in the event's own commit."""

import uuid
from collections.abc import Iterable, Sequence

from pomelo.fleet import task_types, wire
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store import batches, nodes
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import queues

ALL_COMMANDS = "commands"  # among a follow-up's finished steps, it stands for every command of pom.yml


def on_done(store: Store, change: Change, batch: Batch, row: TicketRow) -> None:
    if follows_done(batch, row):
        start(store, change, batch, new("done", row))


def follows_done(batch: Batch, row: TicketRow) -> bool:
    """Return whether a ticket that is done has commands, a push or a branch to deliver."""
    ran_elsewhere = batch.submitter_node not in (None, row.ticket.node)
    return "done" in batch.events or batch.push or ran_elsewhere


def on_failed(store: Store, change: Change, batch: Batch, row: TicketRow) -> None:
    if "failed" in batch.events:
        start(store, change, batch, new("failed", row))


def on_blocked(store: Store, change: Change, batch: Batch, row: TicketRow) -> None:
    """Tell the batch's waiters and commands that a ticket is blocked, once for each reason."""
    placement = row.progress.placement
    if placement.announced == row.ticket.reason:
        return
    placement.note_announced(row.ticket.reason)
    batches.announce(change, batch.id)
    if "blocked" in batch.events:
        start(store, change, batch, new("blocked", row))


def on_end(store: Store, change: Change, batch: Batch) -> None:
    """Start a follow-up for a batch that has ended, if it has commands for that."""
    if "end" in batch.events:
        start(store, change, batch, new("end"))


def on_settled(store: Store, change: Change, batch: Batch) -> None:
    """Start a follow-up for a batch that has come to rest, if it has commands for that."""
    if "settled" in batch.events:
        start(store, change, batch, new("settled"))


def push_only(store: Store, change: Change, batch: Batch, row: TicketRow) -> None:
    """Deliver and push the branch of a done ticket whose commands have run already."""
    start(store, change, batch, new("done", row, finished=[ALL_COMMANDS]))


def push_earlier(store: Store, change: Change, batch: Batch, ids: Iterable[str]) -> list[TicketRow]:
    """Push those of the tickets that are done and not pushed, unless a follow-up is left to do so. Return them."""
    covered = set()
    for follow_up in batch.follow_ups(store):
        if follow_up.ticket and follow_up.event == "done":
            covered.add(follow_up.ticket.id)
    rows = TicketRow.many(store, batch.project, [ticket_id for ticket_id in ids if ticket_id not in covered])
    unpushed = [row for row in rows if row.ticket.state == "done" and not row.ticket.pushed]
    for row in unpushed:
        push_only(store, change, batch, row)
    return unpushed


def new(event: wire.Event, row: TicketRow | None = None, finished: Sequence[str] = ()) -> wire.FollowUp:
    """Return a follow-up that has yet to be started. It keeps a copy of the ticket as it is now."""
    ticket = None
    node = ""
    if row:
        ticket = row.ticket.model_copy()
        node = ticket.node or ""
    return wire.FollowUp(id=uuid.uuid4().hex, event=event, ticket=ticket, node=node, finished=list(finished))


def start(store: Store, change: Change, batch: Batch, follow_up: wire.FollowUp) -> None:
    """Store a new or a stalled follow-up as pending, with all of its tries, and submit its task."""
    node = choose_node(store, batch, follow_up.node)
    pending = follow_up.model_copy(update={"node": node, "state": "pending", "tries": 0})
    batches.put_follow_up(change, batch.id, pending.id, pending.model_dump_json())
    params = task_types.FollowUpParams(batch=batch.id, follow_up=pending.id)
    task_types.FOLLOW_UP.job(params, queues.slow(node), f"{batch.id} {pending.event}").submit(change)


def any_under_way(store: Store, follow_ups: Iterable[wire.FollowUp]) -> bool:
    """Return whether one of them is pending on a live node. One whose node is down holds nothing up."""
    pending_on = {follow_up.node for follow_up in follow_ups if follow_up.state == "pending"}
    if not pending_on:
        return False
    return any(node.alive and node.name in pending_on for node in nodes.every(store))


def choose_node(store: Store, batch: Batch, preferred: str) -> str:
    """Return the node that has the submitter's clone and credentials, or else a live one of the project."""
    if batch.submitter_node:
        return batch.submitter_node
    with_project = nodes.with_project(store, batch.project)
    alive = [node.name for node in nodes.every(store) if node.alive and node.name in with_project]
    if preferred in alive or not alive:
        return preferred
    return alive[0]
