"""The work that deleting a workspace would lose."""

import shlex
from pathlib import Path

from pomelo.core.errors import Invalid
from pomelo.core.records import Workspace
from pomelo.vcs import worktrees
from pomelo.workspaces import copying, folders


def refuse_uncommitted(workspace: Workspace) -> None:
    files = [path for checkout in workspace.checkouts if not checkout.borrowed for path in worktrees.unsaved(checkout)]
    if folders.owns_shared(workspace):
        repos = [Path(checkout.path) for checkout in workspace.checkouts]
        beside = folders.shared(workspace).iterdir()
        files += [path for path in beside if not any(repo.is_relative_to(path.resolve()) for repo in repos)]
    if lost := [path for path in files if not copying.is_untouched(workspace, path)]:
        more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
        raise Invalid(f"{workspace.name} has uncommitted work ({lost[0]}{more}); commit it, or pass --force to lose it")


def refuse_loss(workspace: Workspace) -> None:
    """Also for a copied file that was edited after the set-up, such as a `.env` that git ignores."""
    refuse_uncommitted(workspace)
    for checkout in workspace.checkouts:
        if worktrees.holds_commits(checkout):
            raise Invalid(
                f"{checkout.path} has a stash or commits that the project lacks; "
                f"commit that work on {workspace.name}, or pass --force to lose it"
            )
    for path in (Path(workspace.path, name) for name in workspace.copied):
        if path.is_file() and path.lstat().st_mtime > workspace.set_up_at and not copying.is_untouched(workspace, path):
            raise Invalid(f"{path} was edited after it was copied; move it away, or pass --force to lose it")


def stash_command(workspace: Workspace) -> str:
    """Puts the uncommitted work aside. The copied files stay, and out of git."""
    commands = []
    for checkout in workspace.checkouts:
        files = worktrees.unsaved(checkout)
        if any(path.is_dir() for path in files) and Path(checkout.path, ".git").is_dir():
            commands.append(shlex.join(["mv", checkout.path, f"{checkout.path}.old"]))  # no stash holds a repository
        elif files:
            copies = [path.relative_to(checkout.path) for path in files if copying.is_untouched(workspace, path)]
            spared = ["--", ".", *(f":(exclude,literal){path}" for path in copies)] if copies else []
            commands.append(shlex.join(["git", "-C", checkout.path, "stash", "push", "--include-untracked", *spared]))
    return " && ".join(commands) or shlex.join(["ls", "-A", workspace.path])
