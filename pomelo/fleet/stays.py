"""A node's own note of each worktree that it made for a ticket, so that it can clear up after losing that ticket."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pomelo.core.records import Checkout, Workspace
from pomelo.core.settings import Home, write_private
from pomelo.core.wire import Model
from pomelo.fleet import checking
from pomelo.fleet.records import Record
from pomelo.store.connection import Store
from pomelo.workspaces import git, lifecycle, worktrees


class Stay(Model):
    ticket: str
    token: str
    checkouts: list[Checkout]  # each `base_commit` is what the branch had before; empty if it was new
    workspace: Workspace | None = None  # once it is set up


class Place:
    """One workspace on this node."""

    def __init__(self, home: Home, project: str, workspace: str) -> None:
        self.project, self.workspace = project, workspace
        self._path = home.path / "tickets" / project / f"{workspace.replace('/', ':')}.json"
        self.group_file = self._path.with_suffix(".group")

    def exclusive(self) -> AbstractContextManager[None]:
        """A task that was cut off from Redis can still be in a step when the next one begins."""
        return git.locked(self._path.with_suffix(".lock"))

    def stay(self) -> Stay | None:
        return Stay.model_validate_json(self._path.read_bytes()) if self._path.exists() else None

    def begin(self, stay: Stay) -> None:
        write_private(self._path, stay.model_dump_json())

    def set_up(self, workspace: Workspace) -> None:
        if stay := self.stay():
            self.begin(stay.model_copy(update={"workspace": workspace}))

    def end(self) -> None:
        self._path.unlink(missing_ok=True)

    def clear_if_lost(self, store: Store, host: Callable[..., Any]) -> None:
        if stay := self.stay():
            record = Record.find(store, self.project, stay.ticket)
            if record is None or record.work.stay != stay.token:
                self.clear(host)

    def clear(self, host: Callable[..., Any]) -> None:
        """Stops the agents, removes the worktree, and leaves the branch as it was found."""
        if (stay := self.stay()) is None:
            return
        checking.end_leftovers(self.group_file)
        host("stop_workspace", project=self.project, workspace=self.workspace)
        if stay.workspace:
            lifecycle.tear_down(stay.workspace, dict(os.environ), force=True)
        for checkout in stay.checkouts:
            worktrees.remove(checkout)
            if checkout.base_commit:
                worktrees.set_branch(Path(checkout.repo), self.workspace, checkout.base_commit)
            else:
                git.attempt(checkout.repo, "branch", "-D", self.workspace)
        self.end()
