"""The branch that a batch lands on, as this node reaches it."""

import logging
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.records import Workspace
from pomelo.core.settings import Home
from pomelo.fleet import environments
from pomelo.fleet.records import Batch
from pomelo.fleet.run.worktree_claims import LocalWorktree
from pomelo.store import workspaces
from pomelo.store.connection import Store
from pomelo.vcs import branches, git, remotes
from pomelo.workspaces import projects

log = logging.getLogger(__name__)


class Target:
    """Making one raises if the project or the submitter's variables are missing."""

    def __init__(self, store: Store, home: Home, batch: Batch) -> None:
        assert batch.landing
        self.home = home
        self.settings = batch.landing
        self.branch = batch.landing.onto
        root = Path(batch.landing.root or batch.root_on(store, home.node))
        if not root.is_dir():
            raise PomeloError(f"the project's folder {root} is gone; move it back")
        self.env = environments.load(home, batch)
        self.config = projects.settings_of_branch(root, batch.branch if batch.submitter_node else None)
        self.repo = git.toplevel(root) or root
        self.has_other_nodes = len(workspaces.project_folders(store, batch.project)) > 1
        self.is_submitters_clone = batch.submitter_node == home.node
        # A check runs as if in a workspace of the branch's name. No workspace can have the name of its note.
        self.workspace = Workspace(project=batch.project, name=self.branch, node=home.node, root=str(root))
        self.worktree = LocalWorktree(home, batch.project, f"{self.branch}~land")
        self._exists = True

    def read_tip(self, has_landed_before: bool) -> str:
        """Return the branch's present commit, or the one that it is to begin at."""
        branches.finish_cut_short(self.repo, self.branch)
        local, remote = git.tips(self.repo, self.branch)
        tip = local
        if self.settings.push:
            tip = remotes.fetch_tip(self.repo, self.branch)
        self._exists = tip is not None
        if tip:
            return tip
        if has_landed_before:
            raise PomeloError(f"the branch {self.branch} is gone; bring it back, or land on another")
        if remote and not self.settings.push:
            return remote
        return self.settings.start

    def uncommitted_files(self) -> tuple[Path | None, set[str]]:
        """Return the checkout whose files have to move with the branch, and what a person is changing there."""
        if self.settings.push:
            return None, set()
        return branches.uncommitted_files(self.repo, self.branch)

    def move(self, old: str, new: str) -> bool:
        """Move the branch forward. Return False if someone else has moved it first."""
        if self.settings.push:
            has_moved = self._push(old, new)
        else:
            has_moved = branches.advance(self.repo, self.branch, old if self._exists else None, new)
        if has_moved:
            self._exists = True
        return has_moved

    def update_own_copy(self, tip: str) -> None:
        """After a push, bring the submitter's own branch up to origin's, if nothing of theirs is in the way."""
        if not self.settings.push or not self.is_submitters_clone:
            return
        local, _ = git.tips(self.repo, self.branch)
        if local is None or local == tip or not git.is_ancestor(self.repo, local, tip):
            return
        try:
            branches.advance(self.repo, self.branch, local, tip)
        except PomeloError as error:
            log.info("%s stays behind origin's: %s", self.branch, error)

    def _push(self, old: str, new: str) -> bool:
        try:
            remotes.push(self.repo, new, self.branch, self.env, self.config.fleet.timeout)
        except PomeloError:
            _, remote = git.tips(self.repo, self.branch)
            if remote not in (None, old):
                return False
            raise
        return True
