"""What the app's feed says about each thing."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from pomelo.core.durations import now_ms
from pomelo.core.errors import NotFound
from pomelo.core.records import Session
from pomelo.fleet import views
from pomelo.fleet.records import Batch
from pomelo.scenarios import reading
from pomelo.store import batches, keys, metrics, nodes, overview, scenarios, workspaces
from pomelo.store import tickets as ticket_store
from pomelo.store.connection import Store
from pomelo.store.sessions import queued

BATCHES_SHOWN = 30
BLOCKED_SHOWN = 500
Json = dict[str, Any]
_FIELDS = {"handle", "project", "workspace", "role", "session_id", "node", "lease", "drivable"}
_FIELDS |= {"state", "alive", "running", "cause", "turn", "usage"}


def sessions(store: Store, found: list[Session]) -> list[Json]:
    lengths = overview.queue_lengths(store, found)
    return [_session(store, one) | {"queued": length} for one, length in zip(found, lengths, strict=True)]


def session_detail(store: Store, found: Session) -> Json:
    """A session with what only its own page shows, which is too large for the feed."""
    queue = [{"id": send.id, "text": send.text} for send in queued(store, found)]
    return sessions(store, [found])[0] | {
        "queue": queue,
        "last_screen": found.death and found.death.screen,
        "workspace_deleted": not overview.has_workspace(store, found.project, found.workspace),
    }


def _session(store: Store, found: Session) -> Json:
    fields = found.view(now_ms()).model_dump(mode="json", include=_FIELDS)
    requests = [request.model_dump(mode="json") for request in found.requests if found.alive]
    if requests or fields["state"] == "needs_trust":
        fields["folder"] = workspaces.get(store, found.project, found.workspace).path
    return fields | {
        "key": found.key,
        "cli": found.cli,
        "ticket": found.ticket,
        "driver": found.lease.role,
        "at": found.last_event_ms,
        "requests": requests,
        "grants": [grant.request for grant in found.grants.values()],
        "death": found.death and found.death.description,
    }


def tickets(store: Store, names: Iterable[str]) -> list[Json]:
    """By their names, P:T."""
    by_project: dict[str, list[str]] = {}
    for name in names:
        project, ticket = ticket_store.TicketName.parse(name)
        by_project.setdefault(project, []).append(ticket)
    return [
        msgspec.json.decode(stored) | {"project": project}
        for project, ids in by_project.items()
        for stored in ticket_store.listing(store, project, ids).documents
    ]


def _nodes(store: Store) -> list[Json]:
    known = nodes.every(store)
    depths = metrics.queue_depths(store, [node.name for node in known])
    return [
        node.model_dump(include={"name", "alive", "draining", "capacity"})
        | {"queued": depths[keys.node_queue(node.name)] + depths[keys.slow_queue(node.name)]}
        for node in known
    ]


def scenario_summaries(store: Store, names: Iterable[str]) -> list[Json]:
    """Of the scenario batches that still exist."""
    summaries = []
    for name in names:
        with suppress(NotFound):
            batch = reading.progress(store, name)
            titles = {"titles": batch.titles[:1], "count": len(batch.titles)}
            summaries.append(batch.model_dump(exclude={"cwd", "folder"}) | titles)
    return summaries


def fleets(store: Store) -> list[msgspec.Raw]:
    """The newest batches. Slow for large ones, unlike the `PARTS`."""
    return fleet_summaries(store, batches.newest(store, limit=BATCHES_SHOWN))


def fleet_summaries(store: Store, names: Iterable[str]) -> list[msgspec.Raw]:
    """Of the fleet batches that still exist."""
    found = filter(None, (Batch.find(store, name) for name in names))
    return [_fleet(store, batch.id, _version(store, batch)) for batch in found]


def _version(store: Store, batch: Batch) -> object:
    """A summary reads every ticket, so it is kept for good once a batch has ended, and longer for a larger one."""
    kept_ms = 1 + batches.count_open(store, batch.id) // 5
    return batch.ended_ms or now_ms() // kept_ms * kept_ms, *batches.follow_ups(store, batch.id)


@lru_cache(maxsize=4 * BATCHES_SHOWN)
def _fleet(store: Store, batch: str, _: object) -> msgspec.Raw:
    return msgspec.Raw(views.status(store, Batch.load(store, batch), [], 0))


PARTS: dict[str, Callable[[Store], Any]] = {
    "nodes": _nodes,
    "workspaces": overview.worktrees,
    "deaths": overview.deaths,
    "projects": workspaces.projects,
    "blocked": lambda store: tickets(store, map(str, ticket_store.blocked(store)[:BLOCKED_SHOWN])),
    "scenarios": lambda store: scenario_summaries(store, scenarios.newest(store, BATCHES_SHOWN)),
}
