"""Creating and deleting workspaces."""

import shutil
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.records import Workspace
from pomelo.core.settings import Home
from pomelo.store import workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.workspaces import config, copying, folders, git, shell, unsaved, worktrees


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
    started: Callable[[int], None] = lambda group: None,
) -> Workspace:
    """Checks out and sets up a placed workspace, unless that is done. If it fails, what it made is removed."""
    with _exclusive(home, placed):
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
            settings = config.load(Path(workspace.root))
            planned = (folders.shared(workspace), *folders.layout(home, workspace, settings).values())
            there_before = {path for path in planned if path.exists()}
            _check_out(home, workspace, settings, base, new_branches)
            if not all(checkout.borrowed for checkout in workspace.checkouts):
                workspace.copied = copying.bring(workspace, settings.workspace.copy_files)
                _run(workspace, "setup", settings.workspace, env, started)
        except (PomeloError, OSError):
            if not was_ready:  # else a part of it may hold work
                _remove(workspace, there_before)
                for repo in new_branches:
                    git.attempt(repo, "branch", "-D", workspace.name)
                workspaces.forget(store, workspace)
            raise
        workspace.status, workspace.set_up_at = "ready", time.time()
        _save(store, workspace)
        return workspace


def delete(store: Store, home: Home, workspace: Workspace, env: dict[str, str], force: bool) -> None:
    """Keeps the branch and the turns. Its sessions must have been stopped."""
    with _exclusive(home, workspace):
        if not force:
            unsaved.refuse_loss(workspace)
        tear_down(workspace, env, force)
        workspace.status = "deleted"
        _save(store, workspace)


def tear_down(workspace: Workspace, env: dict[str, str], force: bool) -> None:
    """The part of `delete` that is on disk."""
    if not all(checkout.borrowed for checkout in workspace.checkouts) and Path(workspace.path).is_dir():
        with suppress(*([PomeloError] if force else [])):
            _run(workspace, "teardown", config.load(Path(workspace.root)).workspace, env, lambda group: None)
    _remove(workspace)


def _exclusive(home: Home, workspace: Workspace) -> AbstractContextManager[None]:
    return git.locked(home.run / "workspaces" / workspace.project / folders.name(workspace))


def _save(store: Store, workspace: Workspace) -> None:
    change = Change()
    if workspaces.snapshot(store, workspace.project, workspace.name)[0]:
        workspaces.fenced(change, workspace.project, workspace.name, workspace.epoch)
    if not store.commit(workspaces.put(change, workspace)):
        raise PomeloError(f"the workspace {workspace.name} has moved to another node")


def _check_out(home: Home, workspace: Workspace, settings: config.Config, base: str | None, new: list[str]) -> None:
    root, plan = Path(workspace.root), folders.layout(home, workspace, settings)
    for repo, path in plan.items():
        checkout, is_new = worktrees.add(repo, path, workspace.name, base)
        checkout.borrowed |= Path(checkout.path) == repo
        workspace.checkouts.append(checkout)
        new += [str(repo)] * is_new
    first = workspace.checkouts[0]
    workspace.base = base or git.branch(Path(first.repo)) or first.base_commit
    if not settings.repos:
        workspace.path = str(Path(first.path) / root.relative_to(first.repo))
    elif all(checkout.borrowed for checkout in workspace.checkouts):
        workspace.path = first.path.removesuffix(f"/{settings.repos[0]}")
    else:
        workspace.path = str(folders.shared(workspace))
        for checkout, path in zip(workspace.checkouts, plan.values(), strict=True):
            if checkout.borrowed and not path.exists():
                path.symlink_to(checkout.path)
    Path(workspace.path).mkdir(parents=True, exist_ok=True)


def _run(
    workspace: Workspace, step: str, setup: config.WorkspaceSetup, env: dict[str, str], started: Callable[[int], None]
) -> None:
    env = {**env, "POM_WORKSPACE": workspace.name, "POM_PROJECT_ROOT": workspace.root}
    for number, command in enumerate(getattr(setup, step), 1):
        finished = shell.run(command, workspace.path, env, setup.timeout, started=started)
        if finished.status:
            message = f"command {number} of workspace.{step} in pom.yml {finished} for {workspace.name}"
            raise PomeloError(message, details={"output": finished.output[-2000:]})


def _remove(workspace: Workspace, keep: Collection[Path] = ()) -> None:
    for checkout in workspace.checkouts:
        if not checkout.borrowed and Path(checkout.path) not in keep:
            worktrees.remove(checkout)
    if folders.owns_shared(workspace) and folders.shared(workspace) not in keep:
        shutil.rmtree(folders.shared(workspace), ignore_errors=True)
