"""Finding an agent CLI by its name. Each is imported on first use.

Another package adds one with an entry point in the group `pomelo.agents`, which names an instance of `AgentCli`.
"""

import importlib
import os
import pkgutil
from functools import cache
from typing import TYPE_CHECKING

from pomelo.core import names
from pomelo.core.errors import Invalid

if TYPE_CHECKING:  # its models are slow to load, and `pom scenario` needs only a name from here
    from pomelo.agents.cli import AgentCli

ENTRY_POINT_GROUP = "pomelo.agents"
DEFAULT_VARIABLE = "POM_DEFAULT_AGENT"  # lets a stack under test run its sessions and tickets on another agent CLI

_DEFAULT = "claude"
_BUNDLED = {"claude": "pomelo.agents.claude.cli:CLI"}


def default_name() -> str:
    """Return the name of the agent CLI that runs a session, a ticket or a scenario that names none."""
    return os.environ.get(DEFAULT_VARIABLE) or _DEFAULT


def default() -> "AgentCli":
    """Return the agent CLI that runs a session, a ticket or a scenario that names none."""
    return get(default_name())


def is_drivable(name: str) -> bool:
    """Return whether `name` means an `AgentCli`, and not a program that is only hosted for a person."""
    return name not in names.UNDRIVEN_CLIS


@cache
def get(name: str) -> "AgentCli":
    """Return the agent CLI of that name. Raise Invalid if none is installed."""
    reference = _BUNDLED.get(name) or _installed().get(name)
    if reference is None:
        known = ", ".join(sorted({*_BUNDLED, *_installed()}))
        raise Invalid(f"there is no agent CLI {name[:60]!r} that Pomelo can drive (installed: {known})")
    cli: AgentCli = pkgutil.resolve_name(reference)
    return cli


def import_bundled() -> None:
    """Import every module of the bundled agent CLIs now, and not on first use.

    A host outlives an upgrade of Pomelo, after which it would import the files of another release, or find none.
    """
    for reference in _BUNDLED.values():
        package = importlib.import_module(reference.rpartition(".")[0])
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)


def _installed() -> dict[str, str]:
    """Return the `module:attribute` of each agent CLI that another package offers, by its name."""
    from importlib.metadata import entry_points  # slow to import, and the bundled ones do without

    return {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
