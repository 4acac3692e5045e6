"""A node's own note of each checkout that it made for a ticket, so that it can clear up after losing that ticket."""

import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pomelo.core.records import Checkout, Workspace
from pomelo.core.settings import Home, write_private
from pomelo.core.wire import Model
from pomelo.fleet.records import TicketRow
from pomelo.store.connection import Store
from pomelo.vcs import clones, git, worktrees
from pomelo.workspaces import lifecycle, shell

log = logging.getLogger(__name__)


class WorktreeClaim(Model):
    ticket: str
    token: str
    checkouts: list[Checkout]  # for a worktree, each `base_commit` is what the branch had before; empty if it was new
    new_branches: dict[str, str] | None = None  # for private clones: where a new branch began, by repository's path
    kept: bool = False  # the checkouts were there before the ticket, and stay
    workspace: Workspace | None = None  # once it is set up


class Place:
    """One workspace on this node."""

    def __init__(self, home: Home, project: str, workspace: str) -> None:
        self.project, self.workspace = project, workspace
        self._path = home.path / "tickets" / project / f"{workspace.replace('/', ':')}.json"
        self._check_path = self._path.with_suffix(".check")

    def exclusive(self) -> AbstractContextManager[None]:
        """A task that was cut off from Redis can still be in a step when the next one begins."""
        return git.locked(self._path.with_suffix(".lock"))

    def stay(self) -> WorktreeClaim | None:
        return WorktreeClaim.model_validate_json(self._path.read_bytes()) if self._path.exists() else None

    def begin(self, stay: WorktreeClaim) -> None:
        write_private(self._path, stay.model_dump_json())

    def set_up(self, workspace: Workspace) -> None:
        if stay := self.stay():
            self.begin(stay.model_copy(update={"workspace": workspace}))

    def begin_check(self, workspace: Workspace) -> None:
        write_private(self._check_path, workspace.model_dump_json())

    def clear_check(self, env: dict[str, str]) -> None:
        """Removes the workspace of a check, with all that runs in it."""
        if not self._check_path.exists():
            return
        workspace = Workspace.model_validate_json(self._check_path.read_bytes())
        try:
            lifecycle.tear_down(workspace, env, force=True)
        except OSError as error:  # such as files that a container made
            log.warning("%s cannot be removed: %s", workspace.path, error)
        self._check_path.unlink()

    def end(self) -> None:
        self._path.unlink(missing_ok=True)

    def clear_if_lost(self, store: Store, host: Callable[..., Any]) -> None:
        if stay := self.stay():
            record = TicketRow.find(store, self.project, stay.ticket)
            if record is None or record.progress.placement.claim != stay.token:
                self.clear(host)

    def clear(self, host: Callable[..., Any]) -> None:
        """Stops the agents, and removes the checkouts and the branch if they were made for the ticket."""
        self.clear_check(dict(os.environ))
        if (stay := self.stay()) is None:
            return
        host("stop_workspace", project=self.project, workspace=self.workspace)
        if stay.kept:
            self._give_back(stay)
        else:
            self._remove(stay)
        self.end()

    def _give_back(self, stay: WorktreeClaim) -> None:
        for checkout in stay.checkouts:
            worktrees.carry_branch(checkout, self.workspace)
            if not worktrees.holds_commits(checkout):
                clones.make_shared(Path(checkout.path))

    def _remove(self, stay: WorktreeClaim) -> None:
        if stay.workspace:
            lifecycle.tear_down(stay.workspace, dict(os.environ), force=True)
        shell.end(lifecycle.owner(stay.checkouts))
        for checkout in stay.checkouts:
            worktrees.remove(checkout)
            self._restore_branch(stay, checkout)

    def _restore_branch(self, stay: WorktreeClaim, checkout: Checkout) -> None:
        repo = Path(checkout.repo)
        if stay.new_branches is not None:
            began_at = stay.new_branches.get(checkout.repo)
            if began_at and repo.exists() and not worktrees.checked_out_at(repo, self.workspace):
                git.attempt(repo, "update-ref", "-d", f"refs/heads/{self.workspace}", began_at)  # unless it has moved
        elif checkout.base_commit:
            worktrees.set_branch(repo, self.workspace, checkout.base_commit)
        else:
            git.attempt(repo, "branch", "-D", self.workspace)
