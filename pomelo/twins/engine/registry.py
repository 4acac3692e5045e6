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
    """The bundled twins, then those that installed packages offer."""
    return list(dict.fromkeys([*BUNDLED, *sorted(_offered())]))


def service(name: str) -> Service:
    """The twin of that name, in any letter case. Raises `Invalid` for one that is not installed."""
    with _loading:
        return _load(name.strip().lower())


@cache
def _load(name: str) -> Service:
    if name in BUNDLED:
        found = import_module(f"pomelo.twins.{name}").SERVICE
    elif entry := _offered().get(name):
        try:
            found = entry.load()
        except Exception as error:
            raise Invalid(f"the {name} twin cannot be loaded from {entry.value}: {error!r}") from error
    else:
        known = names()
        raise Invalid(f"there is no `{name}` twin (installed: {', '.join(known)}){did_you_mean(name, known)}")
    if not isinstance(found, Service) or found.name != name:
        raise Invalid(f"the entry point of the {name} twin must be a Service named `{name}`")
    return found


def _offered() -> dict[str, Any]:
    from importlib.metadata import entry_points  # slow to import, and bundled twins do without

    return {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
