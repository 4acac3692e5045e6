"""Reading a workspace's event stream."""

from pomelo.store import keys
from pomelo.store.connection import Store

PAGE = 1000


def last_seq(store: Store, project: str, workspace: str) -> int:
    return int(store.redis.hget(keys.workspace(project, workspace), "seq") or 0)


def after(store: Store, project: str, workspace: str, seq: int) -> list[str]:
    """The next page of lines."""
    entries = store.redis.xrange(keys.workspace(project, workspace, "events"), f"{seq + 1}-0", count=PAGE)
    return [fields["line"] for _, fields in entries]
