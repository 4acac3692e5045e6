"""Fleets as tasks: one dispatcher, one task for each running ticket and each landing queue, and the follow-ups."""

from pomelo.fleet import task_types
from pomelo.store import scheduling, transfers
from pomelo.store.change import Change
from pomelo.store.queue.task_type import NoParams
from pomelo.tasks.base import Run, implements, leaving


def _replace_dispatcher(run: Run, params: NoParams) -> None:
    from pomelo.fleet.schedule.dispatch import replace_revoked

    replace_revoked(run.store)


def _cancel_ticket(run: Run, params: task_types.TicketParams) -> None:
    from pomelo.fleet import control

    control.cancel_revoked(run.store, params.project, params.ticket, run.id)


@implements(task_types.DISPATCH, revoked=_replace_dispatcher)
def dispatch(run: Run, params: NoParams) -> None:
    """Do one round of the dispatcher, and park until the next. The task lives while any batch is active."""
    from pomelo.fleet.schedule.dispatch import run_round

    sleep = run_round(run.store, run.id, run.home.node)
    if sleep:
        run.park(sleep.unless_woken, [scheduling.DISPATCHER_TOPIC], sleep.until_ms)


@implements(task_types.TICKET, revoked=_cancel_ticket)
def ticket(run: Run, params: task_types.TicketParams) -> dict[str, str]:
    """Run a ticket's steps on this node."""
    from pomelo.fleet.run import loop

    state = loop.advance(run.store, run.home, run.host, run.id, params, leaving)
    if isinstance(state, loop.Parking):
        run.park(state.change, state.topics, state.deadline_ms)
    return {"state": state}


@implements(task_types.LAND)
def land(run: Run, params: task_types.LandParams) -> None:
    """Land the tickets that wait in a batch's queue, and park until more do. The task ends with its batch."""
    from pomelo.fleet.landing import lander

    parking = lander.work(run.store, run.home, run.id, params.batch, leaving)
    if parking:
        run.park(parking.change, parking.topics, parking.deadline_ms)


@implements(task_types.CLEAR)
def clear(run: Run, params: task_types.ClearParams) -> None:
    """Remove what is left on this node of a ticket that it has lost."""
    from pomelo.fleet.run.worktree_claims import LocalWorktree

    worktree = LocalWorktree(run.home, params.project, params.workspace)
    with worktree.exclusive():
        worktree.clear_if_lost(run.store, run.host)


@implements(task_types.DIFF)
def diff(run: Run, params: task_types.DiffParams) -> None:
    """Read a ticket's changes on its node, and leave them for the caller to collect."""
    from pomelo.fleet.records import TicketRow
    from pomelo.fleet.run.commits import capturing
    from pomelo.fleet.run.ticket_run import TicketRun

    row = TicketRow.load(run.store, params.project, params.ticket)
    changes = capturing.diff(TicketRun(run.store, run.home, run.host, row))
    transfers.leave(run.store, params.transfer_id, changes)


@implements(task_types.FOLLOW_UP)
def follow_up(run: Run, params: task_types.FollowUpParams) -> None:
    from pomelo.fleet.follow_ups import execution

    retry_in_ms = execution.run(run.store, run.home, run.host, params.batch, params.follow_up)
    if retry_in_ms is not None:
        run.park(Change(), [], run.store.now_ms() + retry_in_ms)
