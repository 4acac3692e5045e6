"""Carrying the user's trust in a project over to the private clones that tickets work in.

Claude Code stores trust for each repository. Worktrees share their repository's, but a clone is a repository of its
own, so every ticket would stop at the dialog and leave an entry in the user's configuration.
"""

import glob
from collections.abc import Mapping
from pathlib import Path

import msgspec

from pomelo.core.records import Workspace
from pomelo.vcs import git
from pomelo.workspaces import folders

SKIPS_THE_DIALOG = {"CLAUDE_CODE_SANDBOXED": "1"}


class _Project(msgspec.Struct):
    trusted: bool = msgspec.field(default=False, name="hasTrustDialogAccepted")


class _State(msgspec.Struct):
    projects: dict[str, _Project] = {}


def variables(env: Mapping[str, str], workspace: Workspace) -> dict[str, str]:
    """Return what to add to Claude's environment: nothing, unless the user trusts each repository.

    An answer that was given in the clone of an earlier ticket counts as one for its repository.
    """
    if not workspace.checkouts or workspace.view().borrowed:
        return {}
    trusted = _trusted_folders(env)
    is_needed = False
    for checkout in workspace.checkouts:
        path = Path(checkout.path)
        if str(git.main_checkout(Path(checkout.repo))) in trusted:
            if git.source(path) is not None:  # a clone; a worktree shares its repository's trust
                is_needed = True
        elif any(Path(folder).match(_in_any_workspace(workspace, path)) for folder in trusted):
            is_needed = True
        else:
            return {}
    return SKIPS_THE_DIALOG if is_needed else {}


def _in_any_workspace(workspace: Workspace, checkout: Path) -> str:
    """Return a pattern for the places that the project's workspaces have for the same repository."""
    shared = folders.shared(workspace)
    if checkout.is_relative_to(shared):
        name = str(checkout.relative_to(shared))
        return f"{glob.escape(workspace.root)}/workspace--*/{glob.escape(name)}"
    return f"{glob.escape(str(checkout.parent.resolve()))}/*"


def _trusted_folders(env: Mapping[str, str]) -> set[str]:
    file = Path(env.get("CLAUDE_CONFIG_DIR") or env.get("HOME") or Path.home(), ".claude.json")
    try:
        state = msgspec.json.decode(file.read_bytes(), type=_State)
    except (OSError, msgspec.DecodeError):
        return set()
    return {folder for folder, project in state.projects.items() if project.trusted and folder}
