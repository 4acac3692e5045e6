"""Fleets as tasks: one dispatcher, one task for each running ticket, and the errands that follow."""

import logging

from pomelo.core.errors import Unavailable
from pomelo.store import fleet, transfers
from pomelo.store.change import Change
from pomelo.store.connection import RedisError
from pomelo.tasks.base import Run, leaving, task

log = logging.getLogger(__name__)


def _replace_dispatcher(run: Run) -> None:
    from pomelo.fleet.schedule.dispatch import ensure_running

    with fleet.desk(run.store) as desk:
        desk.commit(ensure_running(run.store, Change()))


def _cancel_ticket(run: Run) -> None:
    from pomelo.fleet import control

    control.cancel_revoked(run.store, run.params["project"], run.params["ticket"], run.id)


@task("pomelo.fleet_dispatch", revoked=_replace_dispatcher)
def dispatch(run: Run) -> None:
    """Lives while any batch is active."""
    from pomelo.fleet.schedule.dispatch import RECHECK_MS, DispatchRound

    while fleet.DISPATCHER.get(run.store, "task") == run.id:
        unpoked = fleet.DISPATCHER.holds(Change(), "pokes", fleet.DISPATCHER.get(run.store, "pokes"))
        try:
            with fleet.desk(run.store) as desk:
                look = DispatchRound(desk, run.home.node)
                look.run()
                if not look.more and not fleet.ACTIVE.size(run.store):
                    desk.commit(fleet.DISPATCHER.clear(Change()))
                    return
            due_ms = look.now if look.more else look.due_ms
        except Exception as error:  # every batch would stand still without this task
            log.error("the dispatcher failed", exc_info=not isinstance(error, RedisError | Unavailable))
            unpoked, due_ms = Change(), run.store.now_ms() + RECHECK_MS
        run.park(unpoked, [fleet.DISPATCH_TOPIC], due_ms)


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
    from pomelo.fleet import views
    from pomelo.fleet.run import capturing
    from pomelo.fleet.run.ticket_run import TicketRun

    driver = TicketRun(views.record(run.store, run.params["project"], run.params["ticket"]), run.home, run.host)
    transfers.leave(run.store, run.params["parcel"], capturing.diff(driver))


@task("pomelo.fleet_errand")
def errand(run: Run) -> None:
    from pomelo.fleet.follow_ups import execution

    if (
        pause_ms := execution.run(run.store, run.home, run.host, run.params["batch"], run.params["errand"])
    ) is not None:
        run.park(Change(), [], run.store.now_ms() + pause_ms)
