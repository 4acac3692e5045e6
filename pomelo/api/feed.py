"""What one open page is told: everything at first, then each session that has an event and each part that changed."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import AsyncExitStack, suppress
from typing import Any

import orjson

from pomelo.api.services import Services
from pomelo.core import rpc
from pomelo.core.durations import now_ms
from pomelo.core.records import Session
from pomelo.scenarios import reading
from pomelo.store import keys, metrics, nodes, overview, scenarios, workspaces
from pomelo.store.connection import Store
from pomelo.store.hub import Heard

BEAT_S = 2  # for what announces no change; the page also takes a long silence for a broken connection
GATHER_S = 0.02  # events that come this close together share a message
BATCHES_SHOWN = 30
Json = dict[str, Any]
_FIELDS = {"handle", "project", "workspace", "role", "state", "turn", "lease", "node", "usage", "cause"}
_FIELDS |= {"alive", "running", "drivable", "stale", "session_id"}


def row(store: Store, session: Session) -> Json:
    fields = session.view(now_ms()).model_dump(mode="json", include=_FIELDS)
    requests = [request.model_dump(mode="json") for request in session.requests if session.alive]
    if requests:
        fields["folder"] = workspaces.get(store, session.project, session.workspace).path
    return fields | {
        "key": session.key,
        "driver": session.lease.role,
        "at": session.last_event_ms,
        "requests": requests,
    }


class Feed:
    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store
        self._wanted = asyncio.Event()
        self._sessions: set[str] | None = None  # the keys of those with news; None stands for all
        self._parts = set(PARTS)
        self._told: dict[str, bytes] = {}

    async def messages(self) -> AsyncGenerator[Json, None]:
        """Raises when Redis fails, and the page then connects again."""
        async with AsyncExitStack() as stack:
            channels = {keys.ALL_EVENTS: None, scenarios.key("*"): "scenarios"}
            for channel, part in channels.items():
                heard = await stack.enter_async_context(self._services.hub.listen(channel))
                with suppress(TimeoutError):  # without Redis, the first read below fails
                    await asyncio.wait_for(heard.get(), BEAT_S)  # subscribed, so nothing after that read is missed
                stack.callback(asyncio.ensure_future(self._hear(heard, part)).cancel)
            stack.callback(asyncio.ensure_future(self._beat()).cancel)
            while True:
                self._wanted.clear()
                sessions, parts, self._sessions, self._parts = self._sessions, self._parts, set(), set()
                yield await self._services.call(self._read, sessions, parts)
                await asyncio.sleep(GATHER_S)
                await self._wanted.wait()

    async def _hear(self, heard: asyncio.Queue[Heard], part: str | None) -> None:
        while True:
            channel, message = await heard.get()
            if part:
                self._parts.add(part)
            elif message is None:
                self._sessions = None
            elif (event := orjson.loads(message))["event"] == "live_text" or "role" not in event:
                continue
            elif self._sessions is not None:
                self._sessions.add(f"{channel.split(':')[2]}:{event['workspace']}:{event['role']}")
            self._wanted.set()

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(BEAT_S)
            self._parts.update(PARTS)
            self._wanted.set()

    def _read(self, changed: Iterable[str] | None, parts: set[str]) -> Json:
        found = overview.sessions(self._store, overview.shown_keys(self._store) if changed is None else changed)
        message: Json = {
            "now": now_ms(),
            "all": changed is None,
            "sessions": [row(self._store, session) for session in found],
        }
        if changed is None:
            message["flower"] = bool(rpc.call(self._services.home, "supervisor", "status")["flower_url"])
        if any(session.last_event == "Launched" or not session.alive for session in found):
            parts |= {"deaths", "workspaces"}
        for part in parts:
            if (value := orjson.dumps(PARTS[part](self._store))) != self._told.get(part):
                self._told[part], message[part] = value, orjson.Fragment(value)
        return message


def _nodes(store: Store) -> list[Json]:
    known = nodes.every(store)
    depths = metrics.queue_depths(store, [node.name for node in known])
    return [
        node.model_dump(exclude={"seen_ms"})
        | {"queued": depths[keys.node_queue(node.name)] + depths[keys.slow_queue(node.name)]}
        for node in known
    ]


def _scenarios(store: Store) -> list[Json]:
    batches = [reading.progress(store, name) for name in scenarios.newest(store, BATCHES_SHOWN)]
    return [
        batch.model_dump(exclude={"cwd", "folder"}) | {"titles": batch.titles[:3], "count": len(batch.titles)}
        for batch in batches
    ]


PARTS: dict[str, Any] = {
    "nodes": _nodes,
    "workspaces": overview.worktrees,
    "deaths": overview.deaths,
    "scenarios": _scenarios,
}
