"""Creating and deleting workspaces."""

import shutil
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.records import Checkout, Workspace
from pomelo.core.settings import Home
from pomelo.store import workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.vcs import git, submodules, worktrees
from pomelo.workspaces import config, copying, folders, projects, shell, unsaved

SHOWN_OUTPUT_CHARS = 4000


def usable(workspace: Workspace) -> bool:
    """On its own node: its folders are there, and a borrowed one is still on the branch."""
    return workspace.status == "ready" and all(
        git.branch(Path(checkout.path)) == workspace.name if checkout.borrowed else Path(checkout.path).is_dir()
        for checkout in workspace.checkouts
    )


def create(
    store: Store,
    home: Home,
    placed: Workspace,
    env: dict[str, str],
    base: str | None = None,
    *,
    clone_at: dict[str, str] | None = None,
    settings: config.Config | None = None,
    is_unwanted: Callable[[], bool] = shell.never,
) -> Workspace:
    """Checks out and sets up a placed workspace, unless that is done. If it fails, what it made is removed.

    With `clone_at`, a commit for each repository, it gets private clones instead of worktrees.
    """
    with _exclusive(home, placed), git.environment(lambda: env):
        workspace = workspaces.snapshot(store, placed.project, placed.name)[0] or placed
        if workspace.node != placed.node:
            raise PomeloError(f"the workspace {workspace.name} has moved to another node")
        if usable(workspace):
            return workspace
        was_ready = workspace.status == "ready"
        new_branches: list[str] = []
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
                _add_worktrees(home, workspace, settings, base, new_branches)
            set_up(workspace, settings, env, is_unwanted)
        except (PomeloError, OSError):
            if not was_ready:  # else a part of it may hold work
                end_processes(workspace)
                _remove(workspace, there_before)
                for repo in new_branches:
                    git.attempt(repo, "branch", "-D", workspace.name)
                workspaces.forget(store, workspace)
            raise
        workspace.status, workspace.set_up_at = "ready", time.time()
        _save(store, workspace)
        return workspace


def plan_clones(home: Home, workspace: Workspace, settings: config.Config, commits: dict[str, str]) -> None:
    """Fills in where the workspace's clones go and which commit each gets. Nothing is made yet."""
    plan = folders.layout(home, workspace, settings)
    names = projects.repositories(Path(workspace.root), settings)
    workspace.checkouts = [
        Checkout(repo=str(repo), path=str(plan[repo]), base_commit=commits[name]) for name, repo in names.items()
    ]
    workspace.path = _working_folder(workspace, settings)


def set_up(workspace: Workspace, settings: config.Config, env: dict[str, str], is_unwanted: Callable[[], bool]) -> None:
    """Brings submodules and copied files into new checkouts, and runs the project's set-up commands."""
    Path(workspace.path).mkdir(parents=True, exist_ok=True)
    own = [checkout for checkout in workspace.checkouts if not checkout.borrowed]
    for checkout in own:
        submodules.check_out(Path(checkout.repo), Path(checkout.path))
    if own:
        workspace.copied = copying.bring(workspace, settings.workspace.copy_files)
        if not Path(workspace.root).is_dir():  # then nothing was found there to bring
            raise PomeloError(f"the project's folder {workspace.root} is gone")
        workspace.ran_setup = bool(settings.workspace.setup)
        _run(workspace, "setup", settings.workspace, env, is_unwanted)


def delete(
    store: Store,
    home: Home,
    workspace: Workspace,
    env: dict[str, str],
    force: bool,
    settings: config.Config | None = None,
) -> None:
    """Keeps the branch and the turns. Its sessions must have been stopped."""
    with _exclusive(home, workspace):
        if not force:
            unsaved.refuse_loss(workspace)
        tear_down(workspace, env, force, settings)
        workspace.status = "deleted"
        _save(store, workspace)


def tear_down(workspace: Workspace, env: dict[str, str], force: bool, settings: config.Config | None = None) -> None:
    """The part of `delete` that is on disk."""
    has_commands = workspace.ran_setup
    if not all(checkout.borrowed for checkout in workspace.checkouts) and Path(workspace.path).is_dir():
        try:
            commands = (settings or config.load(Path(workspace.root))).workspace
            has_commands = has_commands or bool(commands.teardown)
            _run(workspace, "teardown", commands, env, shell.never)
        except PomeloError:
            if not force:
                raise
    if has_commands:
        end_processes(workspace)
    _remove(workspace)


def owner(checkouts: list[Checkout]) -> str:
    """The name that the processes of the commands in a workspace's checkouts belong to."""
    return "\n".join(checkout.path for checkout in checkouts)


def end_processes(workspace: Workspace) -> None:
    """Ends the servers that the workspace's commands have left running."""
    if workspace.checkouts:
        shell.end(owner(workspace.checkouts))


def variables(workspace: Workspace) -> dict[str, str]:
    """What a command in the workspace is told about it."""
    return {"POM_WORKSPACE": workspace.name, "POM_PROJECT_ROOT": workspace.root}


def _exclusive(home: Home, workspace: Workspace) -> AbstractContextManager[None]:
    return git.locked(home.run / "workspaces" / workspace.project / folders.name(workspace))


def _save(store: Store, workspace: Workspace) -> None:
    change = Change()
    if workspaces.snapshot(store, workspace.project, workspace.name)[0]:
        workspaces.fenced(change, workspace.project, workspace.name, workspace.epoch)
    if not store.commit(workspaces.put(change, workspace)):
        raise PomeloError(f"the workspace {workspace.name} has moved to another node")


def _add_worktrees(home: Home, workspace: Workspace, settings: config.Config, base: str | None, new: list[str]) -> None:
    plan = folders.layout(home, workspace, settings)
    for repo, path in plan.items():
        checkout, is_new = worktrees.add(repo, path, workspace.name, base)
        checkout.borrowed |= Path(checkout.path) == repo
        workspace.checkouts.append(checkout)
        if is_new:
            new.append(str(repo))
    first = workspace.checkouts[0]
    workspace.base = base or git.branch(Path(first.repo)) or first.base_commit
    workspace.path = _working_folder(workspace, settings)
    if not all(checkout.borrowed for checkout in workspace.checkouts):
        for checkout, path in zip(workspace.checkouts, plan.values(), strict=True):
            if checkout.borrowed and not path.exists():
                path.symlink_to(checkout.path)


def _working_folder(workspace: Workspace, settings: config.Config) -> str:
    first = workspace.checkouts[0]
    if not settings.repos:
        return str(Path(first.path) / Path(workspace.root).relative_to(first.repo))
    if all(checkout.borrowed for checkout in workspace.checkouts):
        return first.path.removesuffix(f"/{settings.repos[0]}")
    return str(folders.shared(workspace))


def _run(
    workspace: Workspace, step: str, setup: config.WorkspaceSetup, env: dict[str, str], is_unwanted: Callable[[], bool]
) -> None:
    env = env | variables(workspace)
    for number, command in enumerate(getattr(setup, step), 1):
        finished = shell.run(
            command, workspace.path, env, setup.timeout, owner=owner(workspace.checkouts), is_unwanted=is_unwanted
        )
        if finished.status:
            message = f"command {number} of workspace.{step} in pom.yml {finished} for {workspace.name}"
            details = {"output": shell.shorten(finished.output, SHOWN_OUTPUT_CHARS), "exit_status": finished.status}
            raise PomeloError(message, details=details)


def _remove(workspace: Workspace, keep: Collection[Path] = ()) -> None:
    for checkout in workspace.checkouts:
        if not checkout.borrowed and Path(checkout.path) not in keep:
            worktrees.remove(checkout)
    if folders.owns_shared(workspace) and folders.shared(workspace) not in keep:
        shutil.rmtree(folders.shared(workspace), ignore_errors=True)
