"""What a ticket needs from its node before each step, and waits for at no cost when it is missing."""

from pathlib import Path

from pomelo.core.errors import PomeloError, Unavailable
from pomelo.fleet import environments, wire
from pomelo.fleet.run import disks
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.schedule import pauses
from pomelo.store import sessions
from pomelo.workspaces import config, projects

LOOK_AGAIN_MS = 3000
OBSTACLES = ("project", "environment", "disk")


def require(driver: TicketRun) -> None:
    """Returns if the project's folder, the submitter's environment and disk space are there, or blocks the ticket.

    A turn that is running is left to end first, and a ticket that was cancelled waits for nothing.
    """
    if driver.work.machine.cancelled or _has_busy_session(driver):
        return
    _require_project(driver)
    _require_environment(driver)
    _require_disk(driver)
    if driver.ticket.blocked_on in OBSTACLES:
        pauses.lift(driver.change, [pauses.of_node(driver.batch, driver.home.node)])
        driver.work.placement.probing = False
        driver.running()
        driver.save()


def _has_busy_session(driver: TicketRun) -> bool:
    found = sessions.of_workspaces(driver.store, driver.record.project, [driver.ticket.workspace])
    return any(session.running or (session.alive and session.lease.driver == "person") for session in found)


def _require_project(driver: TicketRun) -> None:
    root = Path(driver.workspace.root)
    if not root.is_dir():
        _wait_for(driver, "project", f"the project's folder {root} is gone; move it back")
    try:
        projects.repositories(root, config.load(root))
    except (PomeloError, OSError) as error:
        _wait_for(driver, "project", f"the project cannot be read: {error}")


def _require_environment(driver: TicketRun) -> None:
    try:
        environments.load(driver.home, driver.batch)
        if not driver.ticket.notice and environments.is_replaced(driver.home, driver.batch):
            driver.ticket.notice = f"it runs with the variables of {driver.home.node}; a restart lost the submitter's"
    except Unavailable:
        reason = f"the supervisor of {driver.home.node}, which has the batch's environment, does not answer"
        _wait_for(driver, "environment", reason, "pom up")
    except environments.EnvironmentLost as error:
        _wait_for(driver, "environment", error.message)


def _require_disk(driver: TicketRun) -> None:
    """Closing a ticket removes its clone, which makes room."""
    reason = disks.shortage(driver)
    if reason and driver.work.machine.step != "close":
        _wait_for(driver, "disk", reason)
    driver.work.placement.needs_free_bytes = 0


def _wait_for(driver: TicketRun, on: wire.NodeObstacle, reason: str, remedy: str = "") -> None:
    """A ticket that is ending stays on its node, since its work is not saved yet."""
    if driver.work.machine.outcome:
        driver.block(on, reason, driver.fix_for(on, remedy))
        driver.wait([], driver.store.now_ms() + LOOK_AGAIN_MS)
    driver.work.machine.infra_failures = 0
    driver.hand_back(on, reason, remedy)
