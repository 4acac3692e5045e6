"""A node's own note of each checkout that it made for a ticket, so that it can clear up after losing that ticket."""

import logging
import os
from contextlib import AbstractContextManager
from pathlib import Path

from pomelo.core.records import Checkout, Workspace
from pomelo.core.settings import Home, write_private
from pomelo.core.wire import Model
from pomelo.fleet.records import TicketRow
from pomelo.runner import kept
from pomelo.sessions.host_client import HostClient
from pomelo.store.connection import Store
from pomelo.vcs import clones, git, worktrees
from pomelo.workspaces import lifecycle

log = logging.getLogger(__name__)


class WorktreeClaim(Model):
    """What a ticket has made, or is about to make, on this node."""

    ticket: str
    token: str  # the ticket's `placement.claim`, for as long as this node has the ticket
    checkouts: list[Checkout]  # for a worktree, each `base_commit` is what the branch had before; empty if it was new
    new_branches: dict[str, str] | None = None  # for private clones: where a new branch began, by repository's path
    kept: bool = False  # the checkouts were there before the ticket, and stay
    workspace: Workspace | None = None  # once it is set up


class LocalWorktree:
    """One workspace on this node: the claim of the ticket that has it, and the clone in which its check runs."""

    def __init__(self, home: Home, project: str, workspace: str) -> None:
        self.project = project
        self.workspace = workspace
        self._claim_path = home.path / "tickets" / project / f"{workspace.replace('/', ':')}.json"
        self._check_path = self._claim_path.with_suffix(".check")

    def exclusive(self) -> AbstractContextManager[None]:
        """Return the workspace's lock. A task that Redis has lost can still be in a step when the next begins."""
        return git.locked(self._claim_path.with_suffix(".lock"))

    def claim(self, claim: WorktreeClaim) -> None:
        write_private(self._claim_path, claim.model_dump_json())

    def note_set_up(self, workspace: Workspace) -> None:
        """Note that the workspace is set up, so that clearing it runs the project's teardown."""
        claim = self._read_claim()
        if claim:
            self.claim(claim.model_copy(update={"workspace": workspace}))

    def drop_claim(self) -> None:
        self._claim_path.unlink(missing_ok=True)

    def note_check(self, workspace: Workspace) -> None:
        """Note the workspace of a check before it is made, so that it is removed even after a crash."""
        write_private(self._check_path, workspace.model_dump_json())

    def clear_check(self, env: dict[str, str]) -> None:
        """Remove the workspace of a check, with all that runs in it."""
        if not self._check_path.exists():
            return
        workspace = Workspace.model_validate_json(self._check_path.read_bytes())
        try:
            lifecycle.tear_down(workspace, env, force=True)
        except OSError as error:  # such as files that a container made
            log.warning("%s cannot be removed: %s", workspace.path, error)
        self._check_path.unlink()

    def clear_if_lost(self, store: Store, host: HostClient) -> None:
        """Clear the workspace if the ticket that claimed it has gone on elsewhere, or has ended."""
        claim = self._read_claim()
        if claim is None:
            return
        row = TicketRow.find(store, self.project, claim.ticket)
        if row is None or row.progress.placement.claim != claim.token:
            self.clear(host)

    def clear(self, host: HostClient) -> None:
        """Stop the agents, and remove the checkouts and the branch if they were made for the ticket."""
        self.clear_check(dict(os.environ))
        claim = self._read_claim()
        if claim is None:
            return
        host.stop_workspace(self.project, self.workspace)
        if claim.kept:
            self._give_back(claim)
        else:
            self._remove(claim)
        self.drop_claim()

    def _read_claim(self) -> WorktreeClaim | None:
        if not self._claim_path.exists():
            return None
        return WorktreeClaim.model_validate_json(self._claim_path.read_bytes())

    def _give_back(self, claim: WorktreeClaim) -> None:
        for checkout in claim.checkouts:
            worktrees.carry_branch(checkout, self.workspace)
            if not worktrees.holds_commits(checkout):
                clones.make_shared(Path(checkout.path))

    def _remove(self, claim: WorktreeClaim) -> None:
        if claim.workspace:
            lifecycle.tear_down(claim.workspace, dict(os.environ), force=True)
        kept.end(lifecycle.owner(claim.checkouts))
        for checkout in claim.checkouts:
            worktrees.remove(checkout)
            self._restore_branch(claim, checkout)

    def _restore_branch(self, claim: WorktreeClaim, checkout: Checkout) -> None:
        repo = Path(checkout.repo)
        if claim.new_branches is not None:
            began_at = claim.new_branches.get(checkout.repo)
            if began_at and repo.exists() and not worktrees.checked_out_at(repo, self.workspace):
                git.attempt(repo, "update-ref", "-d", f"refs/heads/{self.workspace}", began_at)  # unless it has moved
        elif checkout.base_commit:
            worktrees.set_branch(repo, self.workspace, checkout.base_commit)
        else:
            git.attempt(repo, "branch", "-D", self.workspace)
