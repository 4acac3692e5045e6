"""Reading what a project forbids its agents: its policy, and the rules of its Claude settings."""

import os
from pathlib import Path

from pomelo.agents.claude import rules
from pomelo.core.errors import Invalid
from pomelo.core.records import Workspace
from pomelo.core.restrictions import Restrictions, Rules
from pomelo.sessions import policy_versions
from pomelo.workspaces import config, projects


def record(root: Path) -> Restrictions:
    """As they are now in the project's folder. A session that is started with them keeps them, whatever changes."""
    folders = {".": root}
    for name, repository in projects.repositories(root, config.load(root)).items():
        folders[name or os.path.relpath(repository, root)] = repository
    try:
        return Restrictions(policy=policy_versions.record(root), rules=_read_rules(folders))
    except OSError as error:
        raise Invalid(f"cannot read {error.filename}: {error.strerror}") from None


def rules_of(workspace: Workspace, held: Restrictions) -> list[Rules]:
    """Those that a new session gets: the held ones, and those that the project's own folders have now."""
    current = _read_rules(_own_folders(workspace))
    return [*held.rules, *(file for file in current if file not in held.rules)]


def files_of(workspace: Workspace, has_rules: bool) -> list[Path]:
    """The files in the project's own folders from which its restrictions come. No agent may edit them."""
    root = Path(workspace.root)
    files = []
    if command := config.load(root).agents.policy:
        files += [root / name for name in (*config.FILE_NAMES, *policy_versions.named_files(command, root))]
    if has_rules:
        files += [folder / name for folder in _own_folders(workspace).values() for name in rules.FILE_NAMES]
    return files


def _own_folders(workspace: Workspace) -> dict[str, Path]:
    """The project's folder and its repositories, by the paths of their counterparts in the workspace."""
    folders = {os.path.relpath(checkout.path, workspace.path): Path(checkout.repo) for checkout in workspace.checkouts}
    return {**folders, ".": Path(workspace.root)}


def _read_rules(folders: dict[str, Path]) -> list[Rules]:
    return [file for place, folder in folders.items() for file in rules.read(folder, place)]
