"""The nodes that share this Redis."""

from pomelo.core.records import Node
from pomelo.store import keys
from pomelo.store.connection import Store

HEARTBEAT_S = 5
DEAD_AFTER_MS = 3 * HEARTBEAT_S * 1000


def every(store: Store) -> list[Node]:
    now = store.now_ms()
    nodes = sorted(map(Node.model_validate_json, store.redis.hvals(keys.NODES)), key=lambda node: node.name)
    for node in nodes:
        node.alive = node.alive and now - node.seen_ms < DEAD_AFTER_MS
    return nodes


def is_alive(store: Store, name: str | None) -> bool:
    return any(node.name == name and node.alive for node in every(store))
