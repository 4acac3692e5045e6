"""What a ticket needs from its node, and how it waits at no cost when something of that is missing."""

import shutil
import tempfile
from pathlib import Path

from pomelo.core.errors import PomeloError, Unavailable
from pomelo.core.records import Session
from pomelo.fleet import environments, wire
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.run.results import Finish, HandBack, Park, StepAside
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.schedule import pauses
from pomelo.store import nodes
from pomelo.workspaces import config, projects

LOOK_AGAIN_MS = 3000
LONGEST_PAUSE_S: dict[wire.NodeObstacle, int] = {
    "trust": 30,
    "login": 120,
    "agent": 30,
    "project": 4,
    "environment": 4,
    "disk": 4,
    "network": 30,
}
MIB = 1024 * 1024
FULL_BYTES = 16 * MIB  # with less, not even the conversation and the commit are safe
SCARCE_BYTES = 2048 * MIB  # a command that fills more than this has itself to blame
_SIGNS_OF_A_FULL_DISK = ("no space left on device", "disk is full", "disk full")


def require(run: TicketRun) -> HandBack | Park | None:
    """Return how the ticket waits, if the project's folder, the submitter's environment or disk space is missing.

    A turn that is running is left to end first, and a ticket that was cancelled waits for nothing.
    """
    if run.machine.cancelled or any(_is_busy(session) for session in run.read_sessions()):
        return None
    missing = _missing_project(run) or _missing_environment(run) or _missing_disk_space(run)
    if missing:
        return _wait_for(run, missing)
    if run.ticket.blocked_on in ("project", "environment", "disk"):
        unblock(run)
        run.save()
    return None


def unblock(run: TicketRun) -> None:
    """Note that what stopped the batch on this node has passed, so that all its tickets go on."""
    pauses.lift(run.change, [pauses.of_node(run.batch, run.home.node)])
    run.placement.end_probe()
    run.show_running()


def hand_back(run: TicketRun, problem: HandBack) -> StepAside | Finish:
    """Pause the batch on this node, and queue the ticket again. It is blocked if no other node can take it."""
    run.stop_sessions()
    node = run.home.node
    obstacle = problem.obstacle
    others = other_nodes(run)
    fix = _fix_for(run, problem)
    if not others and run.spec.on_ask == "deny" and obstacle in ("trust", "login", "agent"):
        return Finish(Outcome(state="failed", reason=problem.reason, fix=fix, cause=obstacle))

    pause = pauses.of_node(run.batch, node)
    if obstacle == "login":  # other batches may share that login
        pause = pauses.of_login(run.batch, node)
    assert run.ticket.spans
    tried_ms = run.ticket.spans[-1].started_ms
    reason = f"{problem.reason}; {fix}"
    pauses.impose(run.store, run.change, pause, reason, tried_ms, LONGEST_PAUSE_S[obstacle], obstacle)
    if others:
        run.row.show_queued(f"{node} handed it back: {problem.reason}")
    else:
        run.block(obstacle, problem.reason, fix)
    return StepAside(requeue=True)


def other_nodes(run: TicketRun) -> list[str]:
    """Return the nodes that could go on with the ticket, and have had no trouble with it or its batch."""
    if not run.placement.portable:
        return []
    batch = run.batch
    paused = pauses.every(run.store)
    tried = (run.home.node, *run.placement.avoided_nodes)
    able = nodes.can_take(run.store, batch.project, batch.submitter_node)
    return [node.name for node in able if node.name not in tried and not pauses.on_node(paused, batch, node.name)]


def is_disk_to_blame(run: TicketRun, output: str) -> bool:
    """Return whether a failure's output names a full disk, and one is indeed nearly full.

    It need not be full any more: a command may clear up after itself, and the clone of a failed check is removed.
    """
    if not tells_of_full_disk(output):
        return False
    free_bytes, _ = _fullest_disk(run)
    return free_bytes < SCARCE_BYTES


def tells_of_full_disk(output: str) -> bool:
    return any(sign in output.lower() for sign in _SIGNS_OF_A_FULL_DISK)


def ask_for_room(run: TicketRun) -> None:
    """Have the ticket wait for more disk space than there is now."""
    free_bytes, _ = _fullest_disk(run)
    run.placement.require_free_bytes(free_bytes + FULL_BYTES)


def _is_busy(session: Session) -> bool:
    is_with_a_person = session.alive and session.lease.driver == "person"
    return session.running or is_with_a_person


def _missing_project(run: TicketRun) -> HandBack | None:
    root = Path(run.workspace.root)
    if not root.is_dir():
        return HandBack("project", f"the project's folder {root} is gone; move it back")
    if projects.is_away(root):
        return HandBack("project", f"the project's folder {root} has lost its repository; mount it or move it back")
    try:
        projects.repositories(root, config.load(root))
    except (PomeloError, OSError) as error:
        return HandBack("project", f"the project cannot be read: {error}")
    return None


def _missing_environment(run: TicketRun) -> HandBack | None:
    node = run.home.node
    try:
        environments.load(run.home, run.batch)
        if not run.ticket.notice and environments.is_replaced(run.home, run.batch):
            run.row.record_notice(f"it runs with the variables of {node}; a restart lost the submitter's")
    except Unavailable:
        reason = f"the supervisor of {node}, which has the batch's environment, does not answer"
        return HandBack("environment", reason, "pom up")
    except environments.EnvironmentLost as error:
        return HandBack("environment", error.message)
    return None


def _missing_disk_space(run: TicketRun) -> HandBack | None:
    """Return the disk that lacks room. `close` needs none, since it removes the clone."""
    free_bytes, folder = _fullest_disk(run)
    needed_bytes = max(FULL_BYTES, run.placement.needs_free_bytes)
    if free_bytes < needed_bytes and run.machine.step != "close":
        return HandBack("disk", f"the disk of {folder} on {run.home.node} is too full; free some space")
    run.placement.require_free_bytes(0)
    return None


def _fullest_disk(run: TicketRun) -> tuple[int, Path]:
    """Return the free bytes of the fullest disk that the ticket writes to, and the ticket's folder there."""
    home = run.home.path
    measured = []
    for folder in (home, home / "worktrees", Path(run.workspace.root), Path(tempfile.gettempdir())):
        if folder.is_dir():
            usage = shutil.disk_usage(folder)
            if usage.total:  # some mounts report nothing
                measured.append((usage.free, folder))
    return min(measured, default=(SCARCE_BYTES, home))


def _wait_for(run: TicketRun, missing: HandBack) -> HandBack | Park:
    """Hand the ticket back, unless it is ending: then it stays, since its work is not saved yet."""
    if run.machine.outcome:
        run.block(missing.obstacle, missing.reason, _fix_for(run, missing))
        return Park(run.store.now_ms() + LOOK_AGAIN_MS)
    run.machine.forget_infra_failures()
    return missing


def _fix_for(run: TicketRun, problem: HandBack) -> str:
    """Return the command that runs the remedy, and then has the tickets that this obstacle stopped try again."""
    retry = f"pom fleet retry {run.batch.id} --only {problem.obstacle}"
    if problem.obstacle == "trust":
        retry += " --trust"
    if problem.remedy:
        return f"{problem.remedy} && {retry}"
    return retry
