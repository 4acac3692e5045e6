"""Reading a workspace's event stream. `Change.emit` writes to it."""

import msgspec

from pomelo.core.events import Event
from pomelo.store import keys
from pomelo.store.connection import Store

PAGE = 1000


def last_seq(store: Store, project: str, workspace: str) -> int:
    """Return the `seq` of the workspace's last event, or 0 if it has had none."""
    return int(store._redis.hget(keys.workspace(project, workspace), "seq") or 0)


def after(store: Store, project: str, workspace: str, seq: int) -> list[Event]:
    """Return the events that follow `seq`, oldest first, and at most `PAGE` of them."""
    entries = store._redis.xrange(keys.workspace(project, workspace, "events"), f"{seq + 1}-0", count=PAGE)
    return [msgspec.json.decode(fields["line"]) for _, fields in entries]


def wait_after(store: Store, project: str, workspace: str, seq: int, timeout_ms: int) -> None:
    """Return when the workspace has an event that follows `seq`, or when the time is up."""
    store._redis.xread({keys.workspace(project, workspace, "events"): f"{seq}-0"}, count=1, block=timeout_ms)
