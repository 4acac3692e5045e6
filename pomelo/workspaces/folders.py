"""Where a workspace's worktrees lie."""

from pathlib import Path

from pomelo.core.records import Workspace
from pomelo.core.settings import Home
from pomelo.workspaces import config, projects


def layout(home: Home, workspace: Workspace, settings: config.Config) -> dict[Path, Path]:
    """Return where the workspace's checkout of each repository goes, by the repository's folder."""
    plan = {}
    for repo_name, repo in projects.repositories(Path(workspace.root), settings).items():
        if repo_name:
            plan[repo] = shared(workspace) / repo_name
        else:
            plan[repo] = home.path / "worktrees" / workspace.project / name(workspace)
    return plan


def name(workspace: Workspace) -> str:
    """Return the workspace's name as that of a folder.

    A slash becomes `+`. A `+` becomes `~`, which no branch has, unless the workspace already has a folder without that.
    """
    plain = workspace.name.replace("/", "+")
    parts = Path(workspace.path).parts
    if workspace.status == "ready" and (plain in parts or projects.SHARED_PREFIX + plain in parts):
        return plain
    return workspace.name.replace("+", "~").replace("/", "+")


def shared(workspace: Workspace) -> Path:
    """Return the folder that holds the workspace's checkouts, if its project has several repositories."""
    return Path(workspace.root, projects.SHARED_PREFIX + name(workspace))


def owns_shared(workspace: Workspace) -> bool:
    """Return whether the `shared` folder is the workspace's to delete.

    It is not when a borrowed checkout lies in it, as a project's main clones do.
    """
    folder = shared(workspace)
    if workspace.path != str(folder) or not folder.is_dir():
        return False
    borrowed = [Path(checkout.path) for checkout in workspace.checkouts if checkout.borrowed]
    if len(borrowed) == len(workspace.checkouts):
        return False
    return not any(path.is_relative_to(folder) for path in borrowed)
