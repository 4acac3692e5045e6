"""Reading what a project forbids its agents: its policy, and the rules in the agent CLI's own settings."""

import os
from pathlib import Path

from pomelo.agents import registry
from pomelo.agents.cli import AgentCli
from pomelo.core.errors import Invalid
from pomelo.core.records import Workspace
from pomelo.core.restrictions import Restrictions, Rules
from pomelo.sessions import policy_files, policy_versions, setups
from pomelo.workspaces import config, projects


def record(root: Path) -> Restrictions:
    """Return the restrictions that the project's folder has now, with the rules and set-up of the default agent CLI.

    A session that is started with them keeps them, whatever changes in that folder.
    """
    folders = {".": root}
    for name, repository in projects.repositories(root, config.load(root)).items():
        place = name or os.path.relpath(repository, root)
        folders[place] = repository
    try:
        policy = policy_versions.record(root, with_computed=True)
        rules = _read_rules(registry.default(), folders)
    except OSError as error:
        raise Invalid(f"cannot read {error.filename}: {error.strerror}") from None
    return Restrictions(policy=policy, rules=rules, setup=setups.record(registry.default(), root))


def session_rules(cli: AgentCli, workspace: Workspace, earlier: list[Rules]) -> list[Rules]:
    """Return the rules of a launch: the earlier ones, and those that the project's own folders have now."""
    found: list[Rules] = []
    for rules in (*earlier, *_read_rules(cli, _own_folders(workspace))):
        if rules not in found:
            found.append(rules)
    return found


def removed_rules(cli: AgentCli, workspace: Workspace, earlier: list[Rules]) -> list[str]:
    """Return those of the earlier rules that the project's own folders no longer have."""
    current = _read_rules(cli, _own_folders(workspace))
    removed = []
    for file in earlier:
        beside = [other for other in current if other.folder == file.folder]
        removed += [rule for rule in file.deny if not any(rule in other.deny for other in beside)]
        removed += [rule for rule in file.ask if not any(rule in (*other.deny, *other.ask) for other in beside)]
    return list(dict.fromkeys(removed))


def guarded_files(cli: AgentCli, workspace: Workspace, has_rules: bool) -> list[Path]:
    """Return the files in the project's own folders from which its restrictions come. No agent may edit them."""
    root = Path(workspace.root)
    files = []
    command = config.load(root).agents.policy
    if command:
        for name in (*config.FILE_NAMES, *policy_files.named_files(command, root)):
            files.append(root / name)
    if has_rules:
        for folder in _own_folders(workspace).values():
            files += [folder / name for name in cli.rule_files]
    return files


def _own_folders(workspace: Workspace) -> dict[str, Path]:
    """Return the project's folder and its repositories, by the paths of their counterparts in the workspace."""
    folders = {}
    for checkout in workspace.checkouts:
        place = os.path.relpath(checkout.path, workspace.path)
        folders[place] = Path(checkout.repo)
    folders["."] = Path(workspace.root)
    return folders


def _read_rules(cli: AgentCli, folders: dict[str, Path]) -> list[Rules]:
    found = []
    for place, folder in folders.items():
        found += cli.read_rules(folder, place)
    return found
