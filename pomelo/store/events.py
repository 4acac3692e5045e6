"""Reading a workspace's event stream."""

from typing import Any

import msgspec

from pomelo.store import keys
from pomelo.store.connection import Store

PAGE = 1000
Event = dict[str, Any]


def last_seq(store: Store, project: str, workspace: str) -> int:
    return int(store.redis.hget(keys.workspace(project, workspace), "seq") or 0)


def after(store: Store, project: str, workspace: str, seq: int) -> list[Event]:
    """The next page."""
    entries = store.redis.xrange(keys.workspace(project, workspace, "events"), f"{seq + 1}-0", count=PAGE)
    return [msgspec.json.decode(fields["line"]) for _, fields in entries]
