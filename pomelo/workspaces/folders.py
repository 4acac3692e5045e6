"""Where a workspace's worktrees lie."""

from pathlib import Path

from pomelo.core.records import Workspace
from pomelo.core.settings import Home
from pomelo.workspaces import config, projects


def layout(home: Home, workspace: Workspace, settings: config.Config) -> dict[Path, Path]:
    """Where each repository's worktree goes."""
    alone = home.path / "worktrees" / workspace.project / name(workspace)
    return {
        source: shared(workspace) / repo if repo else alone
        for repo, source in projects.repositories(Path(workspace.root), settings).items()
    }


def name(workspace: Workspace) -> str:
    """A slash becomes `+`. A `+` becomes `~`, which no branch has, unless the workspace already has its folder."""
    plain = workspace.name.replace("/", "+")
    if workspace.status == "ready" and not {plain, f"workspace--{plain}"}.isdisjoint(Path(workspace.path).parts):
        return plain
    return workspace.name.replace("+", "~").replace("/", "+")


def shared(workspace: Workspace) -> Path:
    """It holds the worktrees of a project of several repositories."""
    return Path(workspace.root, f"workspace--{name(workspace)}")


def owns_shared(workspace: Workspace) -> bool:
    """Not when a borrowed checkout lies in it, as a project's main clones do."""
    folder, checkouts = shared(workspace), workspace.checkouts
    borrowed = [Path(checkout.path) for checkout in checkouts if checkout.borrowed]
    is_used = workspace.path == str(folder) and folder.is_dir() and len(borrowed) < len(checkouts)
    return is_used and not any(path.is_relative_to(folder) for path in borrowed)
