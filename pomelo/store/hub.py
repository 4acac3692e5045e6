"""One pub/sub connection for all the listeners of a process."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import Any

from pomelo.store import keys
from pomelo.store.change import SCRIPT, Change
from pomelo.store.connection import PING_S, RedisError, channel_prefix, connect_async

BACKLOG = 10_000
QUIET_S = 3  # after this long without a message, a PING shows whether the connection still works
# A channel and its message. The message is None when some may have been missed: at first, after a reconnect,
# and when the listener fell behind. The listener then reads the stored state.
Heard = tuple[str, bytes | None]


class Hub:
    def __init__(self, url: str) -> None:
        self.redis = connect_async(url, decode=False)
        self._prefix = channel_prefix(self.redis)
        self._background: set[asyncio.Task[None]] = set()
        self._commit = self.redis.register_script(SCRIPT)
        self._listeners: dict[str, set[asyncio.Queue[Heard]]] = {}
        self._pubsub: Any = None
        self._subscribing = asyncio.Lock()

    async def commit(self, change: Change) -> bool:
        return bool(await self._commit(args=change.arguments(self._prefix)))

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self.redis.get(key)
        return value

    async def result(self, task_id: str) -> bytes | None:
        """Return a task's stored result, for `jobs.outcome`, or None if it has none yet."""
        return await self.get(keys.result(task_id))

    async def publish(self, channel: str, message: bytes) -> int:
        return int(await self.redis.publish(self._prefix + channel, message))

    def in_background(self, work: Awaitable[object]) -> None:
        """For tidying up, which must not hold up a caller while Redis hangs, and which may fail."""

        async def attempt() -> None:
            with suppress(RedisError):
                await work

        task = asyncio.create_task(attempt())
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    @asynccontextmanager
    async def listen(self, channel: str, prefixed: bool = True) -> AsyncIterator[asyncio.Queue[Heard]]:
        """A channel with `*` in it is a pattern. One that Celery publishes to is not `prefixed` with the database."""
        if prefixed:
            channel = self._prefix + channel
        queue: asyncio.Queue[Heard] = asyncio.Queue(BACKLOG)
        listeners = self._listeners.setdefault(channel, set())
        listeners.add(queue)
        try:
            if len(listeners) == 1:
                await self._tell("subscribe", channel)
            else:
                queue.put_nowait((channel.removeprefix(self._prefix), None))
            yield queue
        finally:
            listeners.discard(queue)
            if not listeners:
                del self._listeners[channel]
                self.in_background(self._tell("unsubscribe", channel))

    async def run(self) -> None:
        """Reads until cancelled, and reconnects."""
        while True:
            pubsub = self.redis.pubsub()
            try:
                await pubsub.subscribe(f"{self._prefix}pom:hub")  # so that the connection is never without a channel
                self._pubsub = pubsub
                for channel in list(self._listeners):
                    await self._tell("subscribe", channel)
                await self._read(pubsub)
            except (RedisError, OSError):
                await asyncio.sleep(0.1)
            finally:
                self._pubsub = None
                await pubsub.aclose()

    async def _read(self, pubsub: Any) -> None:
        """Returns when the connection has gone deaf."""
        while True:
            message = await pubsub.get_message(timeout=QUIET_S)
            if message is None:
                await pubsub.ping()
                message = await pubsub.get_message(timeout=PING_S)
            if message is None:
                return
            self._dispatch(message)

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
        listeners = self._listeners.get(message["pattern"].decode() if message["pattern"] else channel, ())
        channel = channel.removeprefix(self._prefix)
        for queue in listeners:
            if queue.full():
                while not queue.empty():
                    queue.get_nowait()
                queue.put_nowait((channel, None))
            queue.put_nowait((channel, data))
