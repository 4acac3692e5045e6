"""Running a ticket's check on its commit, and ending what runs for a ticket when it is cancelled or moves."""

import os
import secrets
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

from pomelo.core import platform, processes
from pomelo.core.errors import PomeloError
from pomelo.core.records import Session, Workspace
from pomelo.fleet.records import TicketRow
from pomelo.fleet.run import disks, publishing, watching, worktree_claims
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.store.connection import RedisError
from pomelo.vcs import worktrees
from pomelo.workspaces import lifecycle, shell


def run(driver: TicketRun, place: worktree_claims.Place, command: str) -> shell.Finished:
    """Runs the check in fresh clones of the candidate, which are set up like any workspace and then removed.

    So nothing counts that the commit lacks, such as an ignored file, and nothing that the check writes is committed.
    If a set-up command fails there, the error's details hold its `output` and `exit_status`.
    """
    own = driver.workspace
    if driver.work.placement.borrowed:
        return run_in_place(driver, command, Path(own.path))
    place.clear_check(driver.env)
    publishing.send(driver, driver.work.git.candidate)
    # A set-up that names a database or a container after its workspace must not meet the agent's.
    name = f"{own.name}-check-{secrets.token_hex(3)}"
    fresh = Workspace(project=own.project, name=name, node=own.node, root=own.root)
    fresh.ran_setup = bool(driver.config.workspace.setup)
    lifecycle.plan_clones(driver.home, fresh, driver.config, driver.work.git.candidate)
    place.begin_check(fresh)
    try:
        for checkout in fresh.checkouts:
            worktrees.add_clone(checkout, own.name)
        lifecycle.set_up(fresh, driver.config, driver.env, partial(is_unwanted, driver))
        finished = _run(driver, command, Path(fresh.path), fresh)
    finally:
        place.clear_check(driver.env)
    for theirs, ours in zip(fresh.checkouts, own.checkouts, strict=True):
        finished.output = finished.output.replace(theirs.path, ours.path)  # the agent cannot open the other paths
    return finished


def run_in_place(driver: TicketRun, command: str, folder: Path) -> shell.Finished:
    """Runs a command in the ticket's own workspace, on the ticket's time. It leaves no process behind."""
    return _run(driver, command, folder, driver.workspace)


def is_unwanted(driver: TicketRun) -> bool:
    """Whether the ticket has been cancelled, or given to another task, since this step began."""
    try:
        now = TicketRow.find(driver.store, driver.record.project, driver.ticket.id)
    except RedisError:
        return False
    return (
        now is None
        or now.progress.machine.outcome is not None
        or now.progress.placement.task != driver.work.placement.task
    )


def end_background_commands(session: Session) -> None:
    """Ends what the shell commands of an idle agent have left running, which could go on writing to its files.

    Claude Code gives each command a session of its own, and keeps its MCP servers in its own session.
    """
    pid = session.pid
    if not session.alive or pid is None or processes.variable(pid, "POM_AGENT_HOLDER") != session.holder:
        return
    for child in platform.children(pid):
        with suppress(ProcessLookupError):
            if os.getsid(child) != os.getsid(pid):
                processes.end_trees([child])


def _run(driver: TicketRun, command: str, folder: Path, workspace: Workspace) -> shell.Finished:
    env = driver.env | lifecycle.variables(workspace) | {"POM_TICKET": driver.ticket.id}
    timeout = max(driver.time_left_ms, 1) / 1000
    finished = shell.run(command, folder, env, timeout, is_unwanted=partial(is_unwanted, driver))
    if finished.timed_out:
        driver.note("output", finished.output)
        watching.timed_out(driver)
    if finished.status == -signal.SIGKILL:  # from outside: it says nothing about the work
        raise PomeloError("its check was killed", details={"output": finished.output})
    if not (finished.status and disks.is_to_blame(driver, finished.output)):
        driver.work.budget.spent_ms += int(finished.seconds * 1000)
    return finished
