"""Placing, creating and deleting workspaces."""

import filecmp
import glob
import shlex
import shutil
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from pomelo.core.errors import Invalid, NotFound, PomeloError
from pomelo.core.records import Workspace
from pomelo.core.settings import Home
from pomelo.store import nodes, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.workspaces import config, git, projects, shell, worktrees


def place(store: Store, project: str, name: str, own_node: str, node: str | None = None) -> Workspace:
    """The workspace's record. A new one goes to `node`, else to the emptiest that has the project."""
    while True:
        known, change = workspaces.snapshot(store, project, name)
        if known and known.status != "deleted":
            return known
        folders = workspaces.project_folders(store, project)
        chosen = node or _choose(store, project, folders, own_node, known.node if known else None)
        if chosen is None:
            raise NotFound(f"no node takes work of the project {project}; see `pom node ls` and `pom doctor --nodes`")
        epoch = known.epoch + (known.node != chosen) if known else 1
        workspace = Workspace(project=project, name=name, node=chosen, root=folders[chosen], epoch=epoch)
        if store.commit(workspaces.put(change, workspace)):
            return workspace


def usable(workspace: Workspace) -> bool:
    """On its own node: its folders are there, and a borrowed one is still on the branch."""
    return workspace.status == "ready" and all(
        git.branch(Path(checkout.path)) == workspace.name if checkout.borrowed else Path(checkout.path).is_dir()
        for checkout in workspace.checkouts
    )


def refuse_other_copy(workspace: Workspace, own: projects.Project) -> None:
    """Two clones of one remote are one project. A start from one must not edit the other, or escape its own policy."""
    root = Path(workspace.root)
    if root == own.root or not root.is_dir():
        return
    borrowed = any(checkout.borrowed for checkout in workspace.checkouts)
    if borrowed or own.config.agents.policy not in (None, config.load(root).agents.policy):
        raise Invalid(
            f"the workspace {workspace.name} belongs to another copy of this project, in {root}; "
            "run this there, pick another name, or give this copy its own `session:` in pom.yml"
        )


def layout(home: Home, workspace: Workspace, settings: config.Config) -> dict[Path, Path]:
    """Where each repository's worktree goes."""
    alone = home.path / "worktrees" / workspace.project / _folder_name(workspace)
    return {
        source: _folder(workspace) / repo if repo else alone
        for repo, source in projects.repositories(Path(workspace.root), settings).items()
    }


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
            there_before = {
                path for path in (_folder(workspace), *layout(home, workspace, settings).values()) if path.exists()
            }
            _check_out(home, workspace, settings, base, new_branches)
            if not all(checkout.borrowed for checkout in workspace.checkouts):
                workspace.copied = _copy(workspace, settings.workspace.copy_files)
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


def refuse_unsaved(workspace: Workspace) -> None:
    files = [path for checkout in workspace.checkouts if not checkout.borrowed for path in worktrees.unsaved(checkout)]
    if _owns_folder(workspace):
        repos = [Path(checkout.path) for checkout in workspace.checkouts]
        beside = _folder(workspace).iterdir()
        files += [path for path in beside if not any(repo.is_relative_to(path.resolve()) for repo in repos)]
    if lost := [path for path in files if not _is_untouched_copy(workspace, path)]:
        more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
        raise Invalid(f"{workspace.name} has uncommitted work ({lost[0]}{more}); commit it, or pass --force to lose it")


def stash_command(workspace: Workspace) -> str:
    """Puts the uncommitted work aside. The copied files stay, and out of git."""
    commands = []
    for checkout in workspace.checkouts:
        if files := worktrees.unsaved(checkout):
            copies = [path.relative_to(checkout.path) for path in files if _is_untouched_copy(workspace, path)]
            spared = ["--", ".", *(f":(exclude,literal){path}" for path in copies)] if copies else []
            commands.append(shlex.join(["git", "-C", checkout.path, "stash", "push", "--include-untracked", *spared]))
    return " && ".join(commands) or shlex.join(["ls", "-A", workspace.path])


def refuse_loss(workspace: Workspace) -> None:
    """Also for a copied file that was edited after the set-up, such as a `.env` that git ignores."""
    refuse_unsaved(workspace)
    for path in (Path(workspace.path, name) for name in workspace.copied):
        if path.is_file() and path.lstat().st_mtime > workspace.set_up_at and not _is_untouched_copy(workspace, path):
            raise Invalid(f"{path} was edited after it was copied; move it away, or pass --force to lose it")


def delete(store: Store, home: Home, workspace: Workspace, env: dict[str, str], force: bool) -> None:
    """Keeps the branch and the turns. Its sessions must have been stopped."""
    with _exclusive(home, workspace):
        if not force:
            refuse_loss(workspace)
        tear_down(workspace, env, force)
        workspace.status = "deleted"
        _save(store, workspace)


def tear_down(workspace: Workspace, env: dict[str, str], force: bool) -> None:
    """The part of `delete` that is on disk."""
    if not all(checkout.borrowed for checkout in workspace.checkouts) and Path(workspace.path).is_dir():
        with suppress(*([PomeloError] if force else [])):
            _run(workspace, "teardown", config.load(Path(workspace.root)).workspace, env, lambda group: None)
    _remove(workspace)


def _choose(store: Store, project: str, folders: dict[str, str], own_node: str, earlier: str | None) -> str | None:
    able = nodes.can_take(store, project, own_node)
    if earlier in [node.name for node in able]:  # its branch and its conversations are there
        return earlier
    best = max(able, key=lambda node: (node.capacity - node.sessions, node.name == own_node), default=None)
    if best or any(node.draining for node in nodes.every(store) if node.name == own_node):
        return best.name if best else None
    # This node has yet to send its first heartbeat, or is alone with a policy that will deny every call.
    alone = list(folders) == [own_node] and projects.find(folders[own_node]).policy == "missing"
    return own_node if alone or own_node in nodes.with_project(store, project) else None


def _exclusive(home: Home, workspace: Workspace) -> AbstractContextManager[None]:
    return git.locked(home.run / "workspaces" / workspace.project / _folder_name(workspace))


def _folder_name(workspace: Workspace) -> str:
    return workspace.name.replace("/", "+")


def _folder(workspace: Workspace) -> Path:
    """It holds the worktrees of a project of several repositories."""
    return Path(workspace.root, f"workspace--{_folder_name(workspace)}")


def _owns_folder(workspace: Workspace) -> bool:
    """Not when a borrowed checkout lies in it, as a project's main clones do."""
    folder, checkouts = _folder(workspace), workspace.checkouts
    borrowed = [Path(checkout.path) for checkout in checkouts if checkout.borrowed]
    is_used = workspace.path == str(folder) and folder.is_dir() and len(borrowed) < len(checkouts)
    return is_used and not any(path.is_relative_to(folder) for path in borrowed)


def _save(store: Store, workspace: Workspace) -> None:
    change = Change()
    if workspaces.snapshot(store, workspace.project, workspace.name)[0]:
        workspaces.fenced(change, workspace.project, workspace.name, workspace.epoch)
    if not store.commit(workspaces.put(change, workspace)):
        raise PomeloError(f"the workspace {workspace.name} has moved to another node")


def _check_out(home: Home, workspace: Workspace, settings: config.Config, base: str | None, new: list[str]) -> None:
    root, plan = Path(workspace.root), layout(home, workspace, settings)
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
        workspace.path = str(_folder(workspace))
        for checkout, path in zip(workspace.checkouts, plan.values(), strict=True):
            if checkout.borrowed and not path.exists():
                path.symlink_to(checkout.path)
    Path(workspace.path).mkdir(parents=True, exist_ok=True)


def _copy(workspace: Workspace, patterns: list[str]) -> list[str]:
    """Brings the files that git does not, such as `.env`. It never overwrites."""
    root, copied = Path(workspace.root), []
    for pattern in patterns:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise Invalid(f"pom.yml: workspace.copy: {pattern!r} must be a path inside the project")
        for match in glob.glob(pattern, root_dir=root, recursive=True, include_hidden=True):
            source, target = root / match, Path(workspace.path, match)
            if match.startswith("workspace--") or ".git" in Path(match).parts:
                continue
            for file in source.rglob("*") if source.is_dir() else [source]:
                destination = target / file.relative_to(source)
                if (file.is_file() or file.is_symlink()) and not destination.exists() and not destination.is_symlink():
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file, destination, follow_symlinks=file == source)
                    copied.append(str(file.relative_to(root)))
                elif _same_file(file, destination) and not _tracked(destination):  # from an interrupted attempt
                    copied.append(str(file.relative_to(root)))
    return sorted(set(copied))


def _tracked(path: Path) -> bool:
    return git.attempt(path.parent, "--literal-pathspecs", "ls-files", "--error-unmatch", path.name).returncode == 0


def _same_file(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _is_untouched_copy(workspace: Workspace, path: Path) -> bool:
    name = str(path.relative_to(workspace.path)) if path.is_relative_to(workspace.path) else ""
    return name in workspace.copied and _same_file(path, Path(workspace.root, name))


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
    if _owns_folder(workspace) and _folder(workspace) not in keep:
        shutil.rmtree(_folder(workspace), ignore_errors=True)
