"""Fleets as tasks: one dispatcher, one task for each running ticket, and the follow-ups."""

from pomelo.fleet import task_types
from pomelo.store import scheduling, transfers
from pomelo.store.change import Change
from pomelo.store.queue.task_type import NoParams
from pomelo.tasks.base import Run, implements, leaving, task


def _replace_dispatcher(run: Run, params: NoParams) -> None:
    from pomelo.fleet.schedule.dispatch import replace_revoked

    replace_revoked(run.store)


def _cancel_ticket(run: Run) -> None:
    from pomelo.fleet import control

    control.cancel_revoked(run.store, run.params["project"], run.params["ticket"], run.id)


@implements(task_types.DISPATCH, revoked=_replace_dispatcher)
def dispatch(run: Run, params: NoParams) -> None:
    """Do one round of the dispatcher, and park until the next. The task lives while any batch is active."""
    from pomelo.fleet.schedule.dispatch import run_round

    sleep = run_round(run.store, run.id, run.home.node)
    if sleep:
        run.park(sleep.unless_woken, [scheduling.DISPATCHER_TOPIC], sleep.until_ms)


@task("pomelo.ticket", revoked=_cancel_ticket)
def ticket(run: Run) -> dict[str, str]:
    from pomelo.fleet.run import steps
    from pomelo.fleet.run.ticket_run import Wait

    try:
        name = (run.params["project"], run.params["ticket"])
        return {"state": steps.advance(run.store, run.home, run.host, run.id, name, leaving)}
    except Wait as wait:
        run.park(wait.change, wait.topics, wait.deadline_ms)


@task("pomelo.ticket_clear")
def clear(run: Run) -> None:
    """On a node that has lost a ticket."""
    from pomelo.fleet.run import worktree_claims

    place = worktree_claims.Place(run.home, run.params["project"], run.params["workspace"])
    with place.exclusive():
        place.clear_if_lost(run.store, run.host)


@task("pomelo.ticket_diff")
def diff(run: Run) -> None:
    from pomelo.fleet.records import TicketRow
    from pomelo.fleet.run import capturing
    from pomelo.fleet.run.ticket_run import TicketRun

    driver = TicketRun(TicketRow.load(run.store, run.params["project"], run.params["ticket"]), run.home, run.host)
    transfers.leave(run.store, run.params["parcel"], capturing.diff(driver))


@implements(task_types.FOLLOW_UP)
def follow_up(run: Run, params: task_types.FollowUpParams) -> None:
    from pomelo.fleet.follow_ups import execution

    retry_in_ms = execution.run(run.store, run.home, run.host, params.batch, params.follow_up)
    if retry_in_ms is not None:
        run.park(Change(), [], run.store.now_ms() + retry_in_ms)
