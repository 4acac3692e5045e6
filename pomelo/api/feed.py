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
from pomelo.core.records import Address
from pomelo.store import channels, overview, tickets
from pomelo.store.connection import RedisError
from pomelo.store.hub import Heard
from pomelo.store.tickets import TicketName

BEAT_S = 2  # for what announces no change; the page also takes a long silence for a broken connection
GATHER_S = 0.02  # events that come this close together share a message


@dataclass
class News:
    """What has changed since the last message."""

    all: bool = False  # the page is new, or pub/sub may have missed something
    sessions: set[str] = field(default_factory=set)  # by their keys
    tickets: set[TicketName] = field(default_factory=set)
    parts: set[str] = field(default_factory=set)
    fleets: list[msgspec.Raw] | None = None
    beat: bool = False

    def of_session(self, channel: str, line: bytes) -> None:
        event = msgspec.json.decode(line)
        if event["event"] != "live_text" and "role" in event:
            project = channel.split(":")[2]
            self.sessions.add(Address(project=project, workspace=event["workspace"], role=event["role"]).key)

    def of_ticket(self, _: str, name: bytes) -> None:
        self.tickets.add(TicketName.parse(name.decode()))
        self.parts.add("blocked")

    def of_scenario(self, *_: object) -> None:
        self.parts.add("scenarios")


CHANNELS: dict[str, Callable[[News, str, bytes], None]] = {
    channels.ALL_EVENTS: News.of_session,
    tickets.CHANGES_CHANNEL: News.of_ticket,
    channels.scenario_batch("*"): News.of_scenario,
}


class Feed:
    """The messages for one open page."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.store
        self._news = News(all=True)
        self._wanted = asyncio.Event()  # set when there is news
        self._told_parts: dict[str, bytes] = {}  # the JSON of each part, as the page has it
        self._told_sessions: set[str] = set()

    async def messages(self) -> AsyncGenerator[Json, None]:
        """Yield a message whenever there is news. Raise when Redis fails, and the page then connects again."""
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
                news = self._news
                self._news = News()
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
        """Return the message that tells the page of that news."""
        store = self._store
        session_keys = overview.shown_keys(store) if news.all else news.sessions
        found = overview.sessions(store, session_keys)
        self._told_sessions.update(session.key for session in found)
        message: Json = {
            "now": now_ms(),
            "all": news.all,
            "tickets": feed_parts.tickets(store, news.tickets),
            "sessions": feed_parts.sessions(store, found),
        }
        if news.beat:  # nothing announces that a workspace or a session was deleted
            gone = self._told_sessions - overview.shown_keys(store)
            self._told_sessions -= gone
            message["beat"] = True
            message["gone"] = gone
        if news.all:
            news.parts = set(PARTS)
            news.fleets = feed_parts.fleets(store)
            with suppress(Unavailable):  # the rest of a node runs on without its supervisor
                message["flower"] = bool(self._services.supervisor.status()["flower_url"])
        if not all(session.alive for session in found):
            news.parts.add("deaths")
        for part in news.parts:
            self._add_if_changed(message, part, PARTS[part](store))
        if news.fleets is not None:
            self._add_if_changed(message, "fleets", news.fleets)
        return message

    def _add_if_changed(self, message: Json, part: str, content: object) -> None:
        encoded = msgspec.json.encode(content)
        if encoded != self._told_parts.get(part):
            self._told_parts[part] = encoded
            message[part] = msgspec.Raw(encoded)
