"""The nodes that share this Redis: which are alive, which take work, and which are lost."""

from collections.abc import Iterable
from typing import NamedTuple

from pomelo.core.errors import Invalid, NotFound, PomeloError
from pomelo.core.records import Node
from pomelo.store import keys
from pomelo.store.change import Change
from pomelo.store.connection import Store, to_ms

HEARTBEAT_S = 5
DEAD_AFTER_MS = 3 * HEARTBEAT_S * 1000  # also how long a node's lease on its tickets lasts
LOST_AFTER_MS = DEAD_AFTER_MS + 2 * HEARTBEAT_S * 1000  # by then it has frozen their agents
SILENCE_MS = 2 * HEARTBEAT_S * 1000  # with no heartbeat from any node for this long, it was Redis that was away


class _Snapshot(NamedTuple):
    nodes: list[Node]
    now_ms: int
    heard_since_ms: int  # the first heartbeat after the last time that all nodes were silent


def every(store: Store) -> list[Node]:
    """Return all nodes, alive or not, sorted by name."""
    return _read(store).nodes


def is_alive(store: Store, name: str | None) -> bool:
    """Return whether a node of that name has sent a heartbeat lately and has not said that it stops."""
    return any(node.name == name and node.alive for node in every(store))


def down(name: str) -> PomeloError:
    """Return the error for a call that needs a node that is not alive."""
    return PomeloError(f"the node {name} is down; see `pom status`")


def can_take(store: Store, project: str, own_node: str | None = None) -> list[Node]:
    """Return the nodes that can be given work of a project.

    They are alive, not draining, offered (or `own_node`), and have the project and its policy.
    """
    equipped = with_project(store, project)
    found = []
    for node in every(store):
        is_willing = node.offered or node.name == own_node
        if node.alive and not node.draining and is_willing and node.name in equipped:
            found.append(node)
    return found


def with_project(store: Store, project: str) -> set[str]:
    """Return the names of the nodes that have a project. Once any has a policy for it, only those with one count."""
    policies = store._redis.hgetall(keys.project(project, "policies"))
    none_has_a_policy = set(policies.values()) == {"none"}
    wanted = "none" if none_has_a_policy else "ready"
    return {name for name, policy in policies.items() if policy == wanted}


def lost(store: Store) -> list[Node]:
    """Return the nodes that have been silent for so long that their work may be moved.

    Time during which no node reached Redis does not count.
    """
    nodes, now_ms, heard_since_ms = _read(store)
    if all(now_ms - node.seen_ms >= SILENCE_MS for node in nodes):
        return []
    return [node for node in nodes if now_ms - max(node.seen_ms, heard_since_ms) > LOST_AFTER_MS]


def still_lost(change: Change, node: Node) -> Change:
    """Have the change commit only if the node has not come back since `lost` returned it."""
    return change._expect(node.seen_ms, "HGET", keys.NODES_SEEN, node.name)


def beat(node: Node, now_ms: int, last_heartbeats: Iterable[str]) -> Change:
    """Return the change that is a node's heartbeat. `last_heartbeats` are the stored times of all nodes."""
    change = Change()._write("HSET", keys.NODES, node.name, node.model_dump_json())
    if all(now_ms - int(time) >= SILENCE_MS for time in last_heartbeats):
        change._write("SET", keys.NODES_SINCE, now_ms)
    return change._write("HSET", keys.NODES_SEEN, node.name, now_ms)


def drain(store: Store, name: str, draining: bool) -> None:
    """Stop giving a node new work, or begin again. Raise NotFound for an unknown node."""
    _named(store, name)
    command = "SADD" if draining else "SREM"
    store.commit(Change()._write(command, keys.NODES_DRAINING, name))


def forget(store: Store, name: str) -> None:
    """Delete the records of a node that is down and has no sessions left."""
    node = _named(store, name)
    if node.alive or store._redis.scard(keys.node(name, "live")):
        raise Invalid(f"the node {name} is up, or its work has not moved yet; drain it and stop it first")
    change = Change()
    change._write("HDEL", keys.NODES, name)
    change._write("HDEL", keys.NODES_SEEN, name)
    change._write("SREM", keys.NODES_DRAINING, name)
    for project in store._redis.smembers(keys.PROJECTS):
        change._write("HDEL", keys.project(project, "folders"), name)
        change._write("HDEL", keys.project(project, "policies"), name)
    store.commit(change)


def _named(store: Store, name: str) -> Node:
    for node in every(store):
        if node.name == name:
            return node
    raise NotFound(f"no node {name!r}; `pom node ls` lists them")


def _read(store: Store) -> _Snapshot:
    clock, records, seen, draining, since = store._read_at_once(
        [
            ("TIME",),
            ("HVALS", keys.NODES),
            ("HGETALL", keys.NODES_SEEN),
            ("SMEMBERS", keys.NODES_DRAINING),
            ("GET", keys.NODES_SINCE),
        ]
    )
    now_ms = to_ms(clock)
    nodes = sorted(map(Node.model_validate_json, records), key=lambda node: node.name)
    for node in nodes:
        node.seen_ms = int(seen.get(node.name, 0))
        node.draining = node.name in draining
        node.alive = node.alive and now_ms - node.seen_ms < DEAD_AFTER_MS
    return _Snapshot(nodes, now_ms, int(since or 0))
