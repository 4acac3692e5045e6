"""One pub/sub connection for all the listeners of a process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from pomelo.store.change import SCRIPT, Change
from pomelo.store.connection import RedisError, connect_async

BACKLOG = 10_000
# A channel and its message. The message is None when some may have been missed: at first, after a reconnect,
# and when the listener fell behind. The listener then reads the stored state.
Heard = tuple[str, bytes | None]


class Hub:
    def __init__(self, url: str) -> None:
        self.redis = connect_async(url, decode=False, socket_timeout=None)
        self._commit = self.redis.register_script(SCRIPT)
        self._listeners: dict[str, set[asyncio.Queue[Heard]]] = {}
        self._pubsub: Any = None
        self._subscribing = asyncio.Lock()

    async def commit(self, change: Change) -> bool:
        return bool(await self._commit(args=change.arguments()))

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self.redis.get(key)
        return value

    async def publish(self, channel: str, message: bytes) -> int:
        return int(await self.redis.publish(channel, message))

    @asynccontextmanager
    async def listen(self, channel: str) -> AsyncIterator[asyncio.Queue[Heard]]:
        """A channel with `*` in it is a pattern."""
        queue: asyncio.Queue[Heard] = asyncio.Queue(BACKLOG)
        listeners = self._listeners.setdefault(channel, set())
        listeners.add(queue)
        try:
            if len(listeners) == 1:
                await self._tell("subscribe", channel)
            else:
                queue.put_nowait((channel, None))
            yield queue
        finally:
            listeners.discard(queue)
            if not listeners:
                del self._listeners[channel]
                await asyncio.shield(self._tell("unsubscribe", channel))

    async def run(self) -> None:
        """Reads until cancelled, and reconnects."""
        while True:
            pubsub = self.redis.pubsub()
            try:
                await pubsub.subscribe("pom:hub")  # so that the connection is never without a channel
                self._pubsub = pubsub
                for channel in list(self._listeners):
                    await self._tell("subscribe", channel)
                async for message in pubsub.listen():
                    self._dispatch(message)
            except (RedisError, OSError):
                await asyncio.sleep(0.1)
            finally:
                self._pubsub = None
                await pubsub.aclose()

    async def _tell(self, command: str, channel: str) -> None:
        async with self._subscribing:
            if self._pubsub and (command == "subscribe") == (channel in self._listeners):
                with suppress(RedisError, OSError):  # `run` subscribes again
                    await getattr(self._pubsub, "p" * ("*" in channel) + command)(channel)

    def _dispatch(self, message: dict[str, Any]) -> None:
        if message["type"] not in ("message", "pmessage", "subscribe", "psubscribe"):
            return
        channel = message["channel"].decode()
        data = message["data"] if message["type"].endswith("message") else None
        for queue in self._listeners.get(message["pattern"].decode() if message["pattern"] else channel, ()):
            if queue.full():
                while not queue.empty():
                    queue.get_nowait()
                queue.put_nowait((channel, None))
            queue.put_nowait((channel, data))
