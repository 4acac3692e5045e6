"""What one open page is told: everything at first, then each session and ticket that changes, and each part."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

import msgspec

from pomelo.api import feed_parts
from pomelo.api.feed_parts import PARTS, Json
from pomelo.api.services import Services
from pomelo.core.durations import now_ms
from pomelo.core.errors import PomeloError, Unavailable
from pomelo.store import keys, overview, scenarios, tickets
from pomelo.store.connection import RedisError
from pomelo.store.hub import Heard

BEAT_S = 2  # for what announces no change; the page also takes a long silence for a broken connection
GATHER_S = 0.02  # events that come this close together share a message


@dataclass
class News:
    """What has changed since the last message."""

    all: bool = False
    sessions: set[str] = field(default_factory=set)
    tickets: set[str] = field(default_factory=set)
    parts: set[str] = field(default_factory=set)
    fleets: list[msgspec.Raw] | None = None
    beat: bool = False

    def of_session(self, channel: str, line: bytes) -> None:
        event = msgspec.json.decode(line)
        if event["event"] != "live_text" and "role" in event:
            self.sessions.add(f"{channel.split(':')[2]}:{event['workspace']}:{event['role']}")

    def of_ticket(self, _: str, name: bytes) -> None:
        self.tickets.add(name.decode())
        self.parts.add("blocked")

    def of_scenario(self, *_: object) -> None:
        self.parts.add("scenarios")


CHANNELS: dict[str, Callable[[News, str, bytes], None]] = {
    keys.ALL_EVENTS: News.of_session,
    tickets.CHANGES_CHANNEL: News.of_ticket,
    scenarios.key("*"): News.of_scenario,
}


class Feed:
    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store
        self._news, self._wanted = News(all=True), asyncio.Event()
        self._told: dict[str, bytes] = {}
        self._told_sessions: set[str] = set()

    async def messages(self) -> AsyncGenerator[Json, None]:
        """Raises when Redis fails, and the page then connects again."""
        async with AsyncExitStack() as stack:
            await self._services.call(self._store.now_ms)
            for channel, note in CHANNELS.items():
                heard = await stack.enter_async_context(self._services.hub.listen(channel))
                with suppress(TimeoutError):
                    await asyncio.wait_for(heard.get(), BEAT_S)  # subscribed, so the first read leaves no gap
                stack.callback(asyncio.ensure_future(self._hear(heard, note)).cancel)
            stack.callback(asyncio.ensure_future(self._beat()).cancel)
            while True:
                self._wanted.clear()
                news, self._news = self._news, News()
                yield await self._services.call(self._read, news)
                await asyncio.sleep(GATHER_S)
                await self._wanted.wait()

    async def _hear(self, heard: asyncio.Queue[Heard], note: Callable[[News, str, bytes], None]) -> None:
        while True:
            channel, message = await heard.get()
            if message is None:
                self._news.all = True
            else:
                note(self._news, channel, message)
            if self._news != News():
                self._wanted.set()

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(BEAT_S)
            with suppress(RedisError, PomeloError):  # read here, where no event has to wait for it
                fleets = await self._services.call(feed_parts.fleets, self._store)
                self._news.fleets = fleets
            self._news.parts.update(PARTS)
            self._news.beat = True
            self._wanted.set()

    def _read(self, news: News) -> Json:
        store = self._store
        found = overview.sessions(store, overview.shown_keys(store) if news.all else news.sessions)
        message: Json = {"now": now_ms(), "all": news.all, "tickets": feed_parts.tickets(store, news.tickets)}
        message["sessions"] = feed_parts.sessions(store, found)
        self._told_sessions.update(session.key for session in found)
        if news.beat:  # nothing announces that a workspace or a session was deleted
            gone = self._told_sessions - overview.shown_keys(store)
            self._told_sessions -= gone
            message |= {"beat": True, "gone": gone}
        if news.all:
            news.parts, news.fleets = set(PARTS), feed_parts.fleets(store)
            with suppress(Unavailable):  # the rest of a node runs on without its supervisor
                message["flower"] = bool(self._services.supervisor.status()["flower_url"])
        if not all(session.alive for session in found):
            news.parts.add("deaths")
        for part, content in ({part: PARTS[part](store) for part in news.parts} | {"fleets": news.fleets}).items():
            if content is not None and (value := msgspec.json.encode(content)) != self._told.get(part):
                self._told[part], message[part] = value, msgspec.Raw(value)
        return message
