"""What the app's feed says about each thing."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import msgspec

from pomelo.core.durations import now_ms
from pomelo.core.records import Session
from pomelo.fleet import views
from pomelo.fleet.records import Batch
from pomelo.scenarios import reading
from pomelo.store import fleet, keys, metrics, nodes, overview, scenarios, workspaces
from pomelo.store.connection import Store

BATCHES_SHOWN = 30
BLOCKED_SHOWN = 500
Json = dict[str, Any]
_FIELDS = {"handle", "project", "workspace", "role", "session_id", "node", "lease", "drivable"}
_FIELDS |= {"state", "alive", "running", "cause", "turn", "usage"}


def session(store: Store, found: Session) -> Json:
    fields = found.view(now_ms()).model_dump(mode="json", include=_FIELDS)
    requests = [request.model_dump(mode="json") for request in found.requests if found.alive]
    if requests or fields["state"] == "needs_trust":
        fields["folder"] = workspaces.get(store, found.project, found.workspace).path
    return fields | {"key": found.key, "driver": found.lease.role, "at": found.last_event_ms, "requests": requests}


def tickets(store: Store, names: Iterable[str]) -> list[Json]:
    """By their names, P:T."""
    by_project: dict[str, list[str]] = {}
    for name in names:
        project, _, ticket = name.partition(":")
        by_project.setdefault(project, []).append(ticket)
    return [
        msgspec.json.decode(stored) | {"project": project}
        for project, ids in by_project.items()
        for stored in filter(None, fleet.ProjectKeys(project).tickets.many(store, ids))
    ]


def _nodes(store: Store) -> list[Json]:
    known = nodes.every(store)
    depths = metrics.queue_depths(store, [node.name for node in known])
    return [
        node.model_dump(include={"name", "alive", "draining", "capacity"})
        | {"queued": depths[keys.node_queue(node.name)] + depths[keys.slow_queue(node.name)]}
        for node in known
    ]


def _scenarios(store: Store) -> list[Json]:
    batches = [reading.progress(store, name) for name in scenarios.newest(store, BATCHES_SHOWN)]
    return [
        batch.model_dump(exclude={"cwd", "folder"}) | {"titles": batch.titles[:1], "count": len(batch.titles)}
        for batch in batches
    ]


def fleets(store: Store) -> list[msgspec.Raw]:
    """Slow for large batches, unlike the `PARTS`."""
    batches = filter(None, (Batch.find(store, name) for name in fleet.BATCHES.last(store, BATCHES_SHOWN)))
    return [_fleet(store, batch.id, _version(store, batch)) for batch in batches]


def _version(store: Store, batch: Batch) -> object:
    """A summary reads every ticket, so it is kept for good once a batch has ended, and longer for a larger one."""
    kept_ms = 1 + batch.keys.open.size(store) // 5
    return batch.ended_ms or now_ms() // kept_ms * kept_ms, *batch.keys.errands.all(store).values()


@lru_cache(maxsize=4 * BATCHES_SHOWN)
def _fleet(store: Store, batch: str, _: object) -> msgspec.Raw:
    return msgspec.Raw(views.status(store, Batch.load(store, batch), [], 0))


PARTS: dict[str, Callable[[Store], Any]] = {
    "nodes": _nodes,
    "workspaces": overview.worktrees,
    "deaths": overview.deaths,
    "blocked": lambda store: tickets(store, fleet.BLOCKED.all(store)[:BLOCKED_SHOWN]),
    "scenarios": _scenarios,
}
