"""Reading what a project forbids its agents: its policy, and the rules of its Claude settings."""

import os
from pathlib import Path

from pomelo.agents.claude import rules
from pomelo.core.errors import Invalid
from pomelo.core.restrictions import Restrictions, Rule
from pomelo.sessions import policy_versions
from pomelo.workspaces import config, projects


def record(root: Path) -> Restrictions:
    """As they are now in the project's folder. A session that is started with them keeps them, whatever changes."""
    try:
        return Restrictions(policy=policy_versions.record(root), rules=read_rules(root))
    except OSError as error:
        raise Invalid(f"cannot read {error.filename}: {error.strerror}") from None


def read_rules(root: Path) -> list[Rule]:
    """Those of the project's folder and of each of its repositories."""
    folders = {".": root}
    for name, repository in projects.repositories(root, config.load(root)).items():
        folders[name or os.path.relpath(repository, root)] = repository
    return [rule for place, folder in folders.items() for rule in rules.read(folder, place)]
