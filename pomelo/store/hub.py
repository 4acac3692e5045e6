"""One pub/sub connection for all the listeners of a process. `channels.py` names the channels."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import Any

from pomelo.store import channels, keys
from pomelo.store.connection import PING_S, AsyncStore, RedisError

BACKLOG = 10_000
QUIET_S = 3  # after this long without a message, a PING shows whether the connection still works
# A channel and its message. The message is None when some may have been missed: at first, after a reconnect,
# and when the listener fell behind. The listener then reads the stored state.
Heard = tuple[str, bytes | None]


class Hub(AsyncStore):
    """A store for an event loop that also publishes and listens. Listeners hear nothing unless `run` is running."""

    def __init__(self, url: str) -> None:
        super().__init__(url, decode=False)
        self._background: set[asyncio.Task[None]] = set()
        self._listeners: dict[str, set[asyncio.Queue[Heard]]] = {}
        self._pubsub: Any = None
        self._subscribing = asyncio.Lock()

    async def result(self, task_id: str) -> bytes | None:
        """Return a task's stored result, for `jobs.outcome`, or None if it has none yet."""
        stored: bytes | None = await self._redis.get(keys.result(task_id))
        return stored

    async def publish(self, channel: str, message: bytes) -> int:
        """Publish a message, and return how many connections were listening."""
        return int(await self._redis.publish(self.channel_prefix + channel, message))

    def in_background(self, work: Awaitable[object]) -> None:
        """Start some tidying up, which must not hold up the caller while Redis hangs, and which may fail."""

        async def attempt() -> None:
            with suppress(RedisError):
                await work

        task = asyncio.create_task(attempt())
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    @asynccontextmanager
    async def listen(self, channel: str, prefixed: bool = True) -> AsyncIterator[asyncio.Queue[Heard]]:
        """Yield a queue of what is heard on a channel, or on all that match it if it has a `*`.

        A channel that Celery publishes to is not `prefixed` with the database's number.
        """
        if prefixed:
            channel = self.channel_prefix + channel
        queue: asyncio.Queue[Heard] = asyncio.Queue(BACKLOG)
        listeners = self._listeners.setdefault(channel, set())
        listeners.add(queue)
        try:
            if len(listeners) == 1:
                await self._subscribe(channel)
            else:
                queue.put_nowait((channel.removeprefix(self.channel_prefix), None))
            yield queue
        finally:
            listeners.discard(queue)
            if not listeners:
                del self._listeners[channel]
                self.in_background(self._unsubscribe(channel))

    async def run(self) -> None:
        """Pass messages on to the listeners until cancelled, and reconnect whenever that is needed."""
        while True:
            pubsub = self._redis.pubsub()
            try:
                await pubsub.subscribe(self.channel_prefix + channels.UNUSED)
                self._pubsub = pubsub
                for channel in list(self._listeners):
                    await self._subscribe(channel)
                await self._read(pubsub)
            except (RedisError, OSError):
                await asyncio.sleep(0.1)
            finally:
                self._pubsub = None
                await pubsub.aclose()

    async def _read(self, pubsub: Any) -> None:
        """Pass messages on, and return when the connection no longer answers a PING."""
        while True:
            message = await pubsub.get_message(timeout=QUIET_S)
            if message is None:
                await pubsub.ping()
                message = await pubsub.get_message(timeout=PING_S)
            if message is None:
                return
            self._dispatch(message)

    async def _subscribe(self, channel: str) -> None:
        """Subscribe, unless the channel's listeners have left meanwhile. After a failure, `run` subscribes again."""
        async with self._subscribing:
            if not self._pubsub or channel not in self._listeners:
                return
            with suppress(RedisError, OSError):
                if "*" in channel:
                    await self._pubsub.psubscribe(channel)
                else:
                    await self._pubsub.subscribe(channel)

    async def _unsubscribe(self, channel: str) -> None:
        """Unsubscribe, unless the channel has got a new listener meanwhile."""
        async with self._subscribing:
            if not self._pubsub or channel in self._listeners:
                return
            with suppress(RedisError, OSError):
                if "*" in channel:
                    await self._pubsub.punsubscribe(channel)
                else:
                    await self._pubsub.unsubscribe(channel)

    def _dispatch(self, message: dict[str, Any]) -> None:
        if message["type"] in ("message", "pmessage"):
            data = message["data"]
        elif message["type"] in ("subscribe", "psubscribe"):
            data = None
        else:
            return
        subscription = (message["pattern"] or message["channel"]).decode()
        channel = message["channel"].decode().removeprefix(self.channel_prefix)
        for queue in self._listeners.get(subscription, ()):
            if queue.full():
                while not queue.empty():
                    queue.get_nowait()
                queue.put_nowait((channel, None))
            queue.put_nowait((channel, data))
