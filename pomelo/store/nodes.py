"""The nodes that share this Redis: who is alive, who takes work, and who is lost."""

from collections.abc import Iterable

from pomelo.core.errors import Invalid, NotFound, PomeloError
from pomelo.core.records import Node
from pomelo.store import keys
from pomelo.store.change import Change
from pomelo.store.connection import Store, to_ms

HEARTBEAT_S = 5
DEAD_AFTER_MS = 3 * HEARTBEAT_S * 1000  # also how long a node's lease on its tickets lasts
LOST_AFTER_MS = DEAD_AFTER_MS + 2 * HEARTBEAT_S * 1000  # by then it has frozen their agents
SILENCE_MS = 2 * HEARTBEAT_S * 1000  # with no heartbeat from any node for this long, it was Redis that was away


def every(store: Store) -> list[Node]:
    return _read(store)[0]


def is_alive(store: Store, name: str | None) -> bool:
    return any(node.name == name and node.alive for node in every(store))


def down(name: str) -> PomeloError:
    return PomeloError(f"the node {name} is down; see `pom status`")


def can_take(store: Store, project: str, own_node: str | None = None) -> list[Node]:
    """The nodes that are up, offered (or `own_node`) and not draining, and have the project and its policy."""
    able = with_project(store, project)
    return [
        n for n in every(store) if n.alive and not n.draining and n.name in able and (n.offered or n.name == own_node)
    ]


def with_project(store: Store, project: str) -> set[str]:
    """Once any node has a policy for the project, one that has none does not count."""
    states = store.redis.hgetall(keys.project(project, "policies"))
    wanted = "none" if set(states.values()) == {"none"} else "ready"
    return {name for name, state in states.items() if state == wanted}


def lost(store: Store) -> list[Node]:
    """Silent for so long that their work may be moved. Time during which no node reached Redis does not count."""
    found, now, since = _read(store)
    if not any(now - node.seen_ms < SILENCE_MS for node in found):
        return []
    return [node for node in found if now - max(node.seen_ms, since) > LOST_AFTER_MS]


def still_lost(change: Change, node: Node) -> Change:
    """The change holds only if the node has not come back since `lost` named it."""
    return change.expect(node.seen_ms, "HGET", keys.NODES_SEEN, node.name)


def beat(node: Node, now_ms: int, seen: Iterable[str]) -> Change:
    change = Change().write("HSET", keys.NODES, node.name, node.model_dump_json())
    if all(now_ms - int(time) >= SILENCE_MS for time in seen):
        change.write("SET", keys.NODES_SINCE, now_ms)
    return change.write("HSET", keys.NODES_SEEN, node.name, now_ms)


def drain(store: Store, name: str, draining: bool) -> None:
    _named(store, name)
    store.commit(Change().write("SADD" if draining else "SREM", keys.NODES_DRAINING, name))


def forget(store: Store, name: str) -> None:
    node = _named(store, name)
    if node.alive or store.redis.scard(keys.node(name, "live")):
        raise Invalid(f"the node {name} is up, or its work has not moved yet; drain it and stop it first")
    change = Change().write("HDEL", keys.NODES, name).write("HDEL", keys.NODES_SEEN, name)
    for project in store.redis.smembers(keys.PROJECTS):
        change.write("HDEL", keys.project(project, "folders"), name).write(
            "HDEL", keys.project(project, "policies"), name
        )
    store.commit(change.write("SREM", keys.NODES_DRAINING, name))


def _named(store: Store, name: str) -> Node:
    if found := next((node for node in every(store) if node.name == name), None):
        return found
    raise NotFound(f"no node {name!r}; `pom node ls` lists them")


def _read(store: Store) -> tuple[list[Node], int, int]:
    clock, stored, seen, draining, since = store.read_at_once(
        [
            ("TIME",),
            ("HVALS", keys.NODES),
            ("HGETALL", keys.NODES_SEEN),
            ("SMEMBERS", keys.NODES_DRAINING),
            ("GET", keys.NODES_SINCE),
        ]
    )
    found, now = sorted(map(Node.model_validate_json, stored), key=lambda node: node.name), to_ms(clock)
    for node in found:
        node.seen_ms, node.draining = int(seen.get(node.name, 0)), node.name in draining
        node.alive = node.alive and now - node.seen_ms < DEAD_AFTER_MS
    return found, now, int(since or 0)
