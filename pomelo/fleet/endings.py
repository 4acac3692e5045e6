"""Ending a ticket or putting it into the landing queue, and taking its worktree away from a node."""

from pomelo.core.records import Workspace
from pomelo.fleet import task_types
from pomelo.fleet.follow_ups import triggers
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store import landing, metrics, scheduling, tickets, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import queues
from pomelo.workspaces import placing

CANNOT_LAND = "its work is uncommitted in your own checkout, so it cannot land"


def leave_node(store: Store, change: Change, batch: Batch, row: TicketRow, outcome: Outcome, now_ms: int) -> None:
    """Have the change end a ticket that has come to this outcome on a node, or have it land first."""
    if outcome.state == "done" and batch.lands(row):
        if not row.progress.placement.borrowed:
            wait_to_land(change, batch, row, outcome.reason, now_ms)
            return
        outcome = Outcome(state="failed", reason=CANNOT_LAND)
    end(change, row, outcome, now_ms)
    if outcome.state == "done":
        triggers.on_done(store, change, batch, row)


def wait_to_land(change: Change, batch: Batch, row: TicketRow, remark: str | None, now_ms: int) -> None:
    """Have the change save the ticket in the batch's landing queue. `remark` is its reason once it is done."""
    assert batch.landing
    row.wait_to_land(batch.id, batch.landing.onto, remark, now_ms)
    tickets.drop_checkpoint(change, row.name)
    landing.join(change, batch.id, row.id, row.progress.landing.place)
    landing.poke(change, batch.id)
    row.put(change)


def end(change: Change, row: TicketRow, outcome: Outcome, now_ms: int) -> Change:
    """Have the change save the ticket in a final state. This is the only way to one.

    The caller must see that the dispatcher looks again, which then releases or skips those that wait for the ticket.
    """
    if row.progress.landing.onto:  # it is in the queue, or others there may wait for it
        landing.leave(change, row.ticket.batch, row.id)
        landing.poke(change, row.ticket.batch)
    row.end(outcome, now_ms)
    workspace = row.ticket.workspace
    scheduling.stop_waiting(change, row.name, row.ticket.batch, workspace)
    tickets.drop_checkpoint(change, row.name)
    shares_branch = not row.progress.git.own_branch and not row.progress.placement.borrowed
    if outcome.state == "done" and shares_branch:
        tickets.put_last_done(change, row.name, workspace)
    metrics.count(change, "tickets", outcome=outcome.state)
    scheduling.report_ends(change, [row.name], now_ms)
    return row.put(change)


def abandon_worktree(store: Store, change: Change, row: TicketRow) -> Workspace | None:
    """Take the ticket's worktree from its node, which clears it away when it can.

    Return the record of the ticket's workspace as the change leaves it.
    """
    name = row.ticket.workspace
    workspace, unchanged = workspaces.snapshot(store, row.project, name)
    change.include(unchanged)
    params = task_types.ClearParams(project=row.project, workspace=name)
    task_types.CLEAR.job(params, queues.slow(row.ticket.node or ""), name).submit(change)
    row.progress.placement.lose_worktree()
    if workspace and row.lives_in(workspace) and not row.progress.placement.kept:
        return placing.withdraw(change, workspace)
    return workspace
