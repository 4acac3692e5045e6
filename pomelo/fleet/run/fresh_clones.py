"""Short-lived clones of a ticket's commits, in which its check runs or the project's set-up is tried."""

import secrets
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pomelo.core.errors import PomeloError
from pomelo.core.records import Workspace
from pomelo.core.settings import Home
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.run.worktree_claims import LocalWorktree
from pomelo.fleet.wire import Commits
from pomelo.vcs import worktrees
from pomelo.workspaces import lifecycle
from pomelo.workspaces.config import Config


@dataclass(frozen=True)
class FailedSetup:
    """A command of the project's set-up has failed in a fresh clone."""

    message: str
    output: str


@contextmanager
def workspace(run: TicketRun, commits: Commits) -> Iterator[Workspace]:
    """Clone the commits into a workspace of their own, and afterwards remove it with all that runs in it."""
    with clones_of(run.home, run.worktree, run.workspace, run.config, run.env, commits) as fresh:
        yield fresh


@contextmanager
def clones_of(
    home: Home, worktree: LocalWorktree, own: Workspace, config: Config, env: dict[str, str], commits: Commits
) -> Iterator[Workspace]:
    """Do as `workspace` does, on the branch that `own` names. `worktree` keeps the note for clearing up."""
    worktree.clear_check(env)
    # A set-up that names a database or a container after its workspace must not meet the agent's.
    name = f"{own.name}-check-{secrets.token_hex(3)}"
    has_setup = bool(config.workspace.setup)
    fresh = Workspace(project=own.project, name=name, node=own.node, root=own.root, ran_setup=has_setup)
    lifecycle.plan_clones(home, fresh, config, commits)
    worktree.note_check(fresh)
    try:
        for checkout in fresh.checkouts:
            worktrees.add_clone(checkout, own.name)
        yield fresh
    finally:
        worktree.clear_check(env)


def set_up(run: TicketRun, fresh: Workspace) -> FailedSetup | None:
    """Run the project's set-up in a fresh workspace. Return its failure, or raise if that says nothing of the work."""
    return run_setup(fresh, run.config, run.env, run.is_unwanted)


def run_setup(
    fresh: Workspace, config: Config, env: dict[str, str], is_unwanted: Callable[[], bool]
) -> FailedSetup | None:
    try:
        lifecycle.set_up(fresh, config, env, is_unwanted)
    except PomeloError as error:
        if error.details.get("exit_status") in (None, -signal.SIGKILL):
            raise
        return FailedSetup(error.message, error.details["output"])
    return None


def try_setup(run: TicketRun, commits: Commits) -> FailedSetup | None:
    """Return None if the project's set-up passes on these commits. Nothing of it stays."""
    with workspace(run, commits) as fresh:
        return set_up(run, fresh)
