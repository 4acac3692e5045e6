"""The work that deleting a workspace would lose."""

import shlex
from pathlib import Path

from pomelo.core.errors import Invalid
from pomelo.core.records import Workspace
from pomelo.vcs import worktrees
from pomelo.workspaces import copying, folders


def refuse_uncommitted(workspace: Workspace) -> None:
    """Raise Invalid if the workspace has files that no commit holds. Untouched copies do not count."""
    files = []
    for checkout in workspace.checkouts:
        if not checkout.borrowed:
            files += worktrees.unsaved(checkout)
    if folders.owns_shared(workspace):
        files += _beside_checkouts(workspace)
    lost = [path for path in files if not copying.is_untouched(workspace, path)]
    if not lost:
        return
    named = str(lost[0])
    if len(lost) > 1:
        named += f" and {len(lost) - 1} more"
    raise Invalid(f"{workspace.name} has uncommitted work ({named}); commit it, or pass --force to lose it")


def refuse_loss(workspace: Workspace) -> None:
    """Raise Invalid if deleting the workspace would lose anything.

    Beside uncommitted files, that is a private clone's own commits, and a copied file that was edited after the
    set-up, such as a `.env` that git ignores.
    """
    refuse_uncommitted(workspace)
    for checkout in workspace.checkouts:
        if worktrees.holds_commits(checkout):
            raise Invalid(
                f"{checkout.path} has a stash or commits that the project lacks; "
                f"commit that work on {workspace.name}, or pass --force to lose it"
            )
    for name in workspace.copied:
        path = Path(workspace.path, name)
        was_written = path.is_file() and path.lstat().st_mtime > workspace.set_up_at
        if was_written and not copying.is_untouched(workspace, path):
            raise Invalid(f"{path} was edited after it was copied; move it away, or pass --force to lose it")


def stash_command(workspace: Workspace) -> str:
    """Return a shell line with which a person can put the uncommitted work aside. Copied files stay, and out of git."""
    commands = []
    for checkout in workspace.checkouts:
        files = worktrees.unsaved(checkout)
        if not files:
            continue
        if any(path.is_dir() for path in files) and Path(checkout.path, ".git").is_dir():
            commands.append(["mv", checkout.path, f"{checkout.path}.old"])  # no stash holds a repository
            continue
        stash = ["git", "-C", checkout.path, "stash", "push", "--include-untracked"]
        copies = [path.relative_to(checkout.path) for path in files if copying.is_untouched(workspace, path)]
        if copies:
            stash += ["--", ".", *(f":(exclude,literal){path}" for path in copies)]
        commands.append(stash)
    if not commands:
        commands.append(["ls", "-A", workspace.path])
    return " && ".join(shlex.join(words) for words in commands)


def _beside_checkouts(workspace: Workspace) -> list[Path]:
    """Return what the folder that holds the workspace's checkouts has beside them."""
    checkouts = [Path(checkout.path) for checkout in workspace.checkouts]
    found = []
    for path in folders.shared(workspace).iterdir():
        if not any(checkout.is_relative_to(path.resolve()) for checkout in checkouts):
            found.append(path)
    return found
