"""Creating and deleting workspaces."""

import shutil
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from pomelo.core.errors import PomeloError
from pomelo.core.records import Checkout, Workspace
from pomelo.core.settings import Home
from pomelo.runner import kept
from pomelo.runner.command import Command, never
from pomelo.runner.output import shorten
from pomelo.store import workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.vcs import git, submodules, worktrees
from pomelo.workspaces import config, copying, folders, projects, unsaved

SHOWN_OUTPUT_CHARS = 4000


def usable(workspace: Workspace) -> bool:
    """Return whether a workspace of this node is ready, has its folders, and has each borrowed one on its branch."""
    if workspace.status != "ready":
        return False
    for checkout in workspace.checkouts:
        path = Path(checkout.path)
        if checkout.borrowed and git.branch(path) != workspace.name:
            return False
        if not checkout.borrowed and not path.is_dir():
            return False
    return True


def create(
    store: Store,
    home: Home,
    placed: Workspace,
    env: dict[str, str],
    base: str | None = None,
    *,
    clone_at: dict[str, str] | None = None,
    settings: config.Config | None = None,
    is_unwanted: Callable[[], bool] = never,
) -> Workspace:
    """Check out and set up a placed workspace, unless that is done. If this fails, what it made is removed.

    With `clone_at`, a commit for each repository, it gets private clones instead of worktrees.
    """
    with _exclusive(home, placed), git.environment(lambda: env):
        stored, _ = workspaces.snapshot(store, placed.project, placed.name)
        workspace = stored or placed
        if workspace.node != placed.node:
            raise PomeloError(f"the workspace {workspace.name} has moved to another node")
        if usable(workspace):
            return workspace
        was_ready = workspace.status == "ready"
        repos_with_new_branch: list[str] = []
        there_before: set[Path] = set()
        workspace.checkouts = []
        try:
            settings = settings or config.load(Path(workspace.root))
            planned = (folders.shared(workspace), *folders.layout(home, workspace, settings).values())
            there_before = {path for path in planned if path.exists()}
            if clone_at:
                plan_clones(home, workspace, settings, clone_at)
                workspace.base = base or workspace.checkouts[0].base_commit
                for checkout in workspace.checkouts:
                    worktrees.add_clone(checkout, workspace.name)
            else:
                _add_worktrees(home, workspace, settings, base, repos_with_new_branch)
            set_up(workspace, settings, env, is_unwanted)
        except (PomeloError, OSError):
            if not was_ready:  # else a part of it may hold work
                end_processes(workspace)
                _remove(workspace, there_before)
                for repo in repos_with_new_branch:
                    git.attempt(repo, "branch", "-D", workspace.name)
                workspaces.forget(store, workspace)
            raise
        workspace.status = "ready"
        workspace.set_up_at = time.time()
        _save(store, workspace)
        return workspace


def plan_clones(home: Home, workspace: Workspace, settings: config.Config, commits: dict[str, str]) -> None:
    """Fill in where the workspace's clones go and which commit each gets. Nothing is made yet."""
    plan = folders.layout(home, workspace, settings)
    repos = projects.repositories(Path(workspace.root), settings)
    workspace.checkouts = []
    for name, repo in repos.items():
        workspace.checkouts.append(Checkout(repo=str(repo), path=str(plan[repo]), base_commit=commits[name]))
    workspace.path = _working_folder(workspace, settings)


def set_up(workspace: Workspace, settings: config.Config, env: dict[str, str], is_unwanted: Callable[[], bool]) -> None:
    """Bring submodules and copied files into new checkouts, and run the project's set-up commands."""
    Path(workspace.path).mkdir(parents=True, exist_ok=True)
    own = [checkout for checkout in workspace.checkouts if not checkout.borrowed]
    for checkout in own:
        submodules.check_out(Path(checkout.repo), Path(checkout.path))
    if not own:
        return
    workspace.copied = copying.bring(workspace, settings.workspace.copy_files)
    if not Path(workspace.root).is_dir():  # then nothing was found there to bring
        raise PomeloError(f"the project's folder {workspace.root} is gone")
    workspace.ran_setup = bool(settings.workspace.setup)
    _run_commands(workspace, "setup", settings.workspace, env, is_unwanted)


def delete(
    store: Store,
    home: Home,
    workspace: Workspace,
    env: dict[str, str],
    force: bool,
    settings: config.Config | None = None,
) -> None:
    """Delete a workspace whose sessions have been stopped. Its branch and its turns stay.

    Unless `force`, this refuses to lose work.
    """
    with _exclusive(home, workspace):
        if not force:
            unsaved.refuse_loss(workspace)
        tear_down(workspace, env, force, settings)
        workspace.status = "deleted"
        _save(store, workspace)


def tear_down(workspace: Workspace, env: dict[str, str], force: bool, settings: config.Config | None = None) -> None:
    """Run the teardown commands, end the workspace's servers and remove its folders. `force` ignores a failure."""
    has_commands = workspace.ran_setup
    if _has_own_checkout(workspace) and Path(workspace.path).is_dir():
        try:
            settings = settings or config.load(Path(workspace.root))
            if settings.workspace.teardown:
                has_commands = True
            _run_commands(workspace, "teardown", settings.workspace, env, never)
        except PomeloError:
            if not force:
                raise
    if has_commands:  # finding their processes means reading every process of the machine
        end_processes(workspace)
    _remove(workspace)


def owner(checkouts: list[Checkout]) -> str:
    """Return the name to which the runner assigns what the commands in these checkouts leave running."""
    return "\n".join(checkout.path for checkout in checkouts)


def end_processes(workspace: Workspace) -> None:
    """End the servers that the workspace's commands have left running."""
    if workspace.checkouts:
        kept.end(owner(workspace.checkouts))


def variables(workspace: Workspace) -> dict[str, str]:
    """Return the variables that tell a command which workspace it runs in."""
    return {"POM_WORKSPACE": workspace.name, "POM_PROJECT_ROOT": workspace.root}


def _exclusive(home: Home, workspace: Workspace) -> AbstractContextManager[None]:
    return git.locked(home.run / "workspaces" / workspace.project / folders.name(workspace))


def _save(store: Store, workspace: Workspace) -> None:
    """Store the workspace's record, unless this node has lost the workspace."""
    change = Change()
    stored, _ = workspaces.snapshot(store, workspace.project, workspace.name)
    if stored:
        workspaces.fenced(change, workspace.project, workspace.name, workspace.epoch)
    if not store.commit(workspaces.put(change, workspace)):
        raise PomeloError(f"the workspace {workspace.name} has moved to another node")


def _add_worktrees(
    home: Home, workspace: Workspace, settings: config.Config, base: str | None, repos_with_new_branch: list[str]
) -> None:
    """Add a worktree of each repository. `repos_with_new_branch` grows as it goes, so that a failure can be undone."""
    plan = folders.layout(home, workspace, settings)
    for repo, path in plan.items():
        checkout, is_new = worktrees.add(repo, path, workspace.name, base)
        if Path(checkout.path) == repo:
            checkout.borrowed = True
        workspace.checkouts.append(checkout)
        if is_new:
            repos_with_new_branch.append(str(repo))
    first = workspace.checkouts[0]
    workspace.base = base or git.branch(Path(first.repo)) or first.base_commit
    workspace.path = _working_folder(workspace, settings)
    if _has_own_checkout(workspace):
        for checkout, path in zip(workspace.checkouts, plan.values(), strict=True):
            if checkout.borrowed and not path.exists():
                path.symlink_to(checkout.path)


def _has_own_checkout(workspace: Workspace) -> bool:
    return not all(checkout.borrowed for checkout in workspace.checkouts)


def _working_folder(workspace: Workspace, settings: config.Config) -> str:
    """Return the folder in which the workspace's agents and commands run."""
    first = workspace.checkouts[0]
    if not settings.repos:
        return str(Path(first.path) / Path(workspace.root).relative_to(first.repo))
    if not _has_own_checkout(workspace):
        return first.path.removesuffix(f"/{settings.repos[0]}")
    return str(folders.shared(workspace))


def _run_commands(
    workspace: Workspace,
    step: Literal["setup", "teardown"],
    setup: config.WorkspaceSetup,
    env: dict[str, str],
    is_unwanted: Callable[[], bool],
) -> None:
    """Run the step's commands in order, and raise at the first that fails."""
    lines = setup.setup if step == "setup" else setup.teardown
    for number, line in enumerate(lines, 1):
        command = Command.shell(line, workspace.path, env | variables(workspace))
        finished = kept.run(command, setup.timeout, owner=owner(workspace.checkouts), is_unwanted=is_unwanted)
        if finished.status:
            message = f"command {number} of workspace.{step} in pom.yml {finished} for {workspace.name}"
            details = {"output": shorten(finished.output, SHOWN_OUTPUT_CHARS), "exit_status": finished.status}
            raise PomeloError(message, details=details)


def _remove(workspace: Workspace, keep: Collection[Path] = ()) -> None:
    for checkout in workspace.checkouts:
        if not checkout.borrowed and Path(checkout.path) not in keep:
            worktrees.remove(checkout)
    if folders.owns_shared(workspace) and folders.shared(workspace) not in keep:
        shutil.rmtree(folders.shared(workspace), ignore_errors=True)
