"""Which twins there are. Each is imported on first use, so a run pays only for those it names."""

import threading
from functools import cache
from importlib import import_module
from typing import Any

from pomelo.core.errors import Invalid
from pomelo.core.hints import did_you_mean
from pomelo.twins.engine.service import Service

BUNDLED = ("github", "slack", "stripe")
ENTRY_POINT_GROUP = "pomelo.twins"

_loading = threading.RLock()


def names() -> list[str]:
    """Return the names of the bundled twins, then of those that installed packages offer."""
    return list(dict.fromkeys([*BUNDLED, *_offered_names()]))


def service(name: str) -> Service:
    """Return the twin of that name, in any letter case. Raise `Invalid` if it is not installed."""
    with _loading:
        return _load(name.strip().lower())


@cache
def _load(name: str) -> Service:
    found = _import(name)
    if not isinstance(found, Service) or found.name != name:
        raise Invalid(f"the entry point of the {name} twin must be a Service named `{name}`")
    return found


def _import(name: str) -> object:
    if name in BUNDLED:
        return import_module(f"pomelo.twins.{name}").SERVICE
    entry = _offered().get(name)
    if entry is None:
        known = names()
        raise Invalid(f"there is no `{name}` twin (installed: {', '.join(known)}){did_you_mean(name, known)}")
    try:
        return entry.load()
    except Exception as error:
        raise Invalid(f"the {name} twin cannot be loaded from {entry.value}: {error!r}") from error


@cache
def _offered_names() -> list[str]:
    """Every scenario's seed asks for these, and finding them reads the metadata of every installed package."""
    return sorted(_offered())


def _offered() -> dict[str, Any]:
    from importlib.metadata import entry_points  # slow to import, and bundled twins do without

    return {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
