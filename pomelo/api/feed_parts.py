"""The JSON that the app's feed sends for each session, ticket and part of a page."""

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
from pomelo.store import batches, metrics, nodes, overview, scenarios, workspaces
from pomelo.store import sessions as session_store
from pomelo.store import tickets as ticket_store
from pomelo.store.connection import Store
from pomelo.store.queue import queues
from pomelo.store.tickets import TicketName

BATCHES_SHOWN = 30
BLOCKED_SHOWN = 500
Json = dict[str, Any]
# The fields of a `wire.Session` that the app shows.
_SESSION_FIELDS = {
    "handle",
    "driver",
    "project",
    "workspace",
    "role",
    "session_id",
    "node",
    "lease",
    "drivable",
    "state",
    "alive",
    "running",
    "cause",
    "turn",
    "usage",
}


def sessions(store: Store, found: list[Session]) -> list[Json]:
    """Describe the sessions as the feed does."""
    lengths = session_store.queue_lengths(store, found)
    return [_session(store, session, length) for session, length in zip(found, lengths, strict=True)]


def session_detail(store: Store, session: Session) -> Json:
    """Describe a session with what only its own page shows, which is too large for the feed."""
    queue = [{"id": send.id, "text": send.text} for send in session_store.queued(store, session)]
    [summary] = sessions(store, [session])
    return summary | {
        "queue": queue,
        "last_screen": session.death.screen if session.death else None,
        "workspace_deleted": not overview.has_workspace(store, session.project, session.workspace),
    }


def _session(store: Store, session: Session, queue_length: int) -> Json:
    fields = session.view(now_ms()).model_dump(mode="json", include=_SESSION_FIELDS)
    requests = []
    if session.alive:
        requests = [request.model_dump(mode="json") for request in session.requests]
    if requests or session.state == "needs_trust":
        fields["folder"] = workspaces.get(store, session.project, session.workspace).path
    return fields | {
        "key": session.key,
        "ticket": session.ticket,
        "driving_role": session.lease.role,  # of the agent that holds the lease, if one does
        "at": session.last_event_ms,
        "requests": requests,
        "grants": [grant.request for grant in session.grants.values()],
        "death": session.death.description if session.death else None,
        "queued": queue_length,
    }


def tickets(store: Store, names: Iterable[TicketName]) -> list[Json]:
    """Describe those of the tickets that still exist."""
    by_project: dict[str, list[str]] = {}
    for project, ticket_id in names:
        by_project.setdefault(project, []).append(ticket_id)
    described = []
    for project, ids in by_project.items():
        for document in ticket_store.listing(store, project, ids).documents:
            described.append(msgspec.json.decode(document) | {"project": project})
    return described


def scenario_summaries(store: Store, names: Iterable[str]) -> list[Json]:
    """Describe those of the scenario batches that still exist."""
    summaries = []
    for name in names:
        with suppress(NotFound):
            batch = reading.progress(store, name)
            titles = {"titles": batch.titles[:1], "count": len(batch.titles)}
            summaries.append(batch.model_dump(exclude={"cwd", "folder"}) | titles)
    return summaries


def fleets(store: Store) -> list[msgspec.Raw]:
    """Describe the newest fleet batches. That is slow for large ones, so it is not one of the `PARTS`."""
    return fleet_summaries(store, batches.newest(store, limit=BATCHES_SHOWN))


def fleet_summaries(store: Store, names: Iterable[str]) -> list[msgspec.Raw]:
    """Describe those of the fleet batches that still exist."""
    summaries = []
    for name in names:
        batch = Batch.find(store, name)
        if batch:
            summaries.append(_cached_fleet_summary(store, batch.id, _summary_version(store, batch)))
    return summaries


def _summary_version(store: Store, batch: Batch) -> object:
    """Return a value that changes when the batch's summary should be made again.

    A summary reads every ticket, so it is kept longer for a larger batch, and for good once the batch has ended.
    """
    kept_ms = 1 + batches.count_open(store, batch.id) // 5
    as_of_ms = batch.ended_ms or now_ms() // kept_ms * kept_ms
    return (as_of_ms, *batches.follow_ups(store, batch.id))


@lru_cache(maxsize=4 * BATCHES_SHOWN)
def _cached_fleet_summary(store: Store, batch_id: str, version: object) -> msgspec.Raw:
    return msgspec.Raw(views.status(store, Batch.load(store, batch_id), [], 0))


def _nodes(store: Store) -> list[Json]:
    known = nodes.every(store)
    depths = metrics.queue_depths(store, [node.name for node in known])
    described = []
    for node in known:
        fields = node.model_dump(include={"name", "alive", "draining", "capacity"})
        fields["queued"] = depths[queues.of_node(node.name)] + depths[queues.slow(node.name)]
        described.append(fields)
    return described


def _blocked_tickets(store: Store) -> list[Json]:
    return tickets(store, ticket_store.blocked(store)[:BLOCKED_SHOWN])


def _newest_scenarios(store: Store) -> list[Json]:
    return scenario_summaries(store, scenarios.newest(store, BATCHES_SHOWN))


# The parts of a feed's message that are sent whole whenever they have changed, and how each is read.
PARTS: dict[str, Callable[[Store], Any]] = {
    "nodes": _nodes,
    "workspaces": overview.worktrees,
    "deaths": overview.deaths,
    "projects": workspaces.projects,
    "blocked": _blocked_tickets,
    "scenarios": _newest_scenarios,
}
