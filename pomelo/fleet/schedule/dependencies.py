"""Who waits for whom: tickets that follow others through `after`, tickets that share a workspace, and those
that only some nodes can run.

Everything here that makes a change needs the queue lock.
"""

from collections import defaultdict

from pomelo.core.records import Workspace
from pomelo.fleet import endings, wire
from pomelo.fleet.follow_ups import triggers
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store import batches, scheduling, tickets
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.scheduling import QueueLock
from pomelo.store.tickets import TicketName
from pomelo.workspaces import placing

_INDEX_BITS = 17  # room for a ticket's place in its file


def rank(priority: int | None, index: int) -> int:
    """Return a ticket's place in the queue, the lowest first: by its priority, then by its place in its file."""
    return (-(priority or 0) << _INDEX_BITS) + index


def priority_part(ticket_rank: int) -> int:
    """Return the part of a rank by which tickets of different files can be compared."""
    return ticket_rank >> _INDEX_BITS


def bound_node(row: TicketRow, workspace: Workspace | None) -> str | None:
    """Return the node that has the ticket's worktree, its workspace or its checked-out branch, if any has."""
    if row.progress.placement.claim:
        return row.ticket.node
    if workspace and placing.is_placed(workspace):
        return workspace.node
    return row.progress.placement.only_on


def possible_nodes(row: TicketRow, able: list[str], bound_to: str | None) -> list[str]:
    """Return those of the `able` nodes that the ticket can be given to. `bound_to` is its `bound_node`."""
    placement = row.progress.placement
    candidates = [node for node in able if node not in placement.avoided_nodes] or able
    may_move = placement.claim and placement.portable and bound_to not in candidates
    if bound_to is None or may_move:
        return candidates
    return [node for node in candidates if node == bound_to]


def take_workspace(store: Store, change: Change, row: TicketRow) -> bool:
    """Make the ticket the occupant of its workspace. If that has another, put it in line and return False."""
    workspace = row.ticket.workspace
    if _another_occupies(store, row):
        scheduling.join_line(change, row.name, workspace, row.progress.rank)
        return False
    scheduling.occupy(change, row.name, workspace)
    return True


def handle_ends(lock: QueueLock, names: list[TicketName], active: list[Batch]) -> None:
    """Release or skip the tickets that wait for these ended ones, and strike the latter off the active batches.

    An end whose commit is refused stays reported, so the next round handles it.
    """
    by_project = defaultdict(list)
    for name in names:
        by_project[name.project].append(name.id)
    for project, ids in by_project.items():
        _handle_ends_in(lock, project, ids, [batch for batch in active if batch.project == project])


def _handle_ends_in(lock: QueueLock, project: str, ids: list[str], active: list[Batch]) -> None:
    """Handle the ends of one project's tickets. A cancel ends thousands, so only those that need it are read whole.

    Each ticket that may hold others up takes a commit of its own. One more commit then serves all of them.
    """
    store = lock.store
    listed = tickets.listing(store, project, ids).briefs
    ended = [brief for brief in listed if brief.state in wire.FINAL]  # the rest were retried meanwhile
    refused: set[str] = set()
    for batch in active:
        yet_to_land = {row.id: row for row in _yet_to_land(store, batch, ended)}
        ended = [brief for brief in ended if brief.id not in yet_to_land]
        refused.update(row.id for row in yet_to_land.values() if not _land_first(lock, batch, row))
    holding_up = scheduling.may_hold_others_up(store, project, {brief.id: brief.workspace for brief in ended})
    for row in TicketRow.many(store, project, holding_up):
        if not _release_waiters(lock, row):
            refused.add(row.id)

    change = Change()
    scheduling.mark_ends_handled(change, [TicketName(project, each) for each in ids if each not in refused])
    handled = [brief for brief in ended if brief.id not in refused]
    for batch in active:
        batches.close_tickets(change, batch.id, [brief.id for brief in handled])
        if batch.push:
            _push_those_done_elsewhere(store, change, batch, [brief.id for brief in handled if brief.state == "done"])
        if "failed" in batch.events:
            _tell_of_failures(store, change, batch, [brief.id for brief in handled if brief.state == "failed"])
    lock.commit(change)


def _yet_to_land(store: Store, batch: Batch, ended: list[tickets.Brief]) -> list[TicketRow]:
    """Return the tickets that this batch lands, but that were done under another, or as it began to land."""
    if batch.landing is None or not batch.landing.lands_all:
        return []
    ids = [brief.id for brief in ended if brief.state == "done" and not brief.landed_on]
    rows = [row for row in TicketRow.many(store, batch.project, ids) if row.ticket.state == "done"]
    return [row for row in rows if not row.progress.placement.borrowed and batches.is_open(store, batch.id, row.id)]


def _land_first(lock: QueueLock, batch: Batch, row: TicketRow) -> bool:
    change = Change()
    endings.wait_to_land(change, batch, row, row.ticket.reason, lock.store.now_ms())
    return lock.commit(change)


def _tell_of_failures(store: Store, change: Change, batch: Batch, failed_ids: list[str]) -> None:
    """Start the commands for the batch's own failed tickets. An end that was handled before is no longer open."""
    for row in TicketRow.many(store, batch.project, failed_ids):
        if row.ticket.batch == batch.id and batches.is_open(store, batch.id, row.id):
            triggers.on_failed(store, change, batch, row)


def _push_those_done_elsewhere(store: Store, change: Change, batch: Batch, done_ids: list[str]) -> None:
    """Push the done tickets that this batch lists, but that ran under another batch."""
    for row in TicketRow.many(store, batch.project, done_ids):
        if row.ticket.batch != batch.id and batches.is_open(store, batch.id, row.id):
            triggers.push_only(store, change, batch, row)


def _release_waiters(lock: QueueLock, ended: TicketRow) -> bool:
    """Tell all that wait for a ticket of its end. It is safe to do twice. Return False if the commit was refused."""
    store = lock.store
    change = Change()
    _pass_workspace_on(store, change, ended)
    for follower in TicketRow.many(store, ended.project, scheduling.followers(store, ended.name)):
        _tell_follower(store, change, follower, ended)
    scheduling.drop_followers(change, ended.name)
    return lock.commit(change)


def _tell_follower(store: Store, change: Change, follower: TicketRow, ended: TicketRow) -> None:
    """Skip the follower unless `ended` is done. If that is the last ticket that it waits for, make it ready."""
    if follower.ended or not scheduling.awaits(store, follower.name, ended.id):
        return
    if ended.ticket.state != "done":
        endings.end(change, follower, _skipped_for(ended), store.now_ms())
        return
    scheduling.stop_awaiting(change, follower.name, ended.id)
    if scheduling.count_awaited(store, follower.name) == 1:  # the change has yet to be committed
        follower.enqueue(change)


def _skipped_for(ended: TicketRow) -> Outcome:
    state = ended.ticket.state
    what_happened = "failed" if state == "failed" else f"was {state}"
    return Outcome(state="skipped", reason=f"it follows {ended.id}, which {what_happened}")


def _pass_workspace_on(store: Store, change: Change, ended: TicketRow) -> None:
    """Free the ended ticket's workspace, and make the first ticket in its line ready."""
    if _another_occupies(store, ended):
        return
    workspace = ended.ticket.workspace
    scheduling.vacate(change, ended.project, workspace)
    next_id = scheduling.first_in_line(store, ended.project, workspace)
    if next_id is None:
        return
    waiter = TicketRow.find(store, ended.project, next_id)
    if waiter:
        scheduling.leave_line(change, waiter.name, workspace)
        waiter.enqueue(change)


def _another_occupies(store: Store, row: TicketRow) -> bool:
    return scheduling.occupant(store, row.project, row.ticket.workspace) not in (None, row.id)
