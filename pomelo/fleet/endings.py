"""Ending a ticket, and taking its worktree away from a node."""

from pomelo.core.records import Workspace
from pomelo.fleet import task_types
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import TicketRow
from pomelo.store import metrics, scheduling, tickets, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import queues
from pomelo.workspaces import placing


def end(change: Change, row: TicketRow, outcome: Outcome, now_ms: int) -> Change:
    """Have the change save the ticket in a final state. This is the only way to one.

    The caller must see that the dispatcher looks again, which then releases or skips those that wait for the ticket.
    """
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
