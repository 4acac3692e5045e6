"""Connections to Redis: `Store` for threads, `AsyncStore` for an event loop, and what their failures mean."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import redis
import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from pomelo.core.errors import PomeloError, Unavailable
from pomelo.store import keys
from pomelo.store.change import SCRIPT, Change, Commands

FORMAT_VERSION = "1"
OLDEST_REDIS = (6, 2)
CLAIM_MS = 10_000  # how long a queued or running task is left alone without a sign of life

RedisError = redis.RedisError
OUTAGES = (redis.ConnectionError, redis.TimeoutError)

# A command gets long to answer, since it may be large and is then sent again. A connection that has been idle first
# gets a PING, which costs nothing to repeat, so one that a proxy or a NAT has dropped in silence is soon replaced.
COMMAND_S = 15
PING_S = 2
IDLE_S = 0.9  # less than any background loop's pause
_OPTIONS: dict[str, Any] = {"protocol": 2, "max_connections": 10_000, "socket_connect_timeout": 5}


class _CheckedPool(redis.ConnectionPool):
    """A pool that pings an idle connection before it hands it out."""

    def get_connection(self, *arguments: Any, **named: Any) -> Any:
        connection: Any = super().get_connection(*arguments, **named)
        if _was_idle(connection):
            try:
                connection.send_command("PING")
                connection.read_response(timeout=PING_S)
            except RedisError:
                connection.disconnect()  # the command opens it again
                self.disconnect(inuse_connections=False)
        return connection

    def release(self, connection: Any) -> None:
        connection.released_at = time.monotonic()
        super().release(connection)


class _CheckedAsyncPool(redis.asyncio.ConnectionPool):
    """The same as `_CheckedPool`, for an event loop."""

    async def ensure_connection(self, connection: Any) -> None:
        if connection.is_connected and _was_idle(connection):
            try:
                async with asyncio.timeout(PING_S):
                    await connection.send_command("PING")
                    await connection.read_response()
            except (RedisError, TimeoutError):
                await connection.disconnect(nowait=True)
        await super().ensure_connection(connection)

    async def release(self, connection: Any) -> None:
        connection.released_at = time.monotonic()
        await super().release(connection)


def _was_idle(connection: Any) -> bool:
    now = time.monotonic()
    released_at: float = getattr(connection, "released_at", now)
    return now - released_at > IDLE_S


class _BaseStore:
    """What `Store` and `AsyncStore` share: the client, the commit script and the prefix of channels."""

    def __init__(self, client: Any) -> None:
        self._redis = client  # Any: redis-py types each reply as the union of its sync and async forms
        self._script = client.register_script(SCRIPT)
        # Unlike keys, pub/sub channels are shared by all databases, so a stack's channels begin with its number.
        database = int(client.get_connection_kwargs().get("db", 0))
        self.channel_prefix = f"db{database}:" if database else ""

    def _script_arguments(self, commands: Commands) -> list[bytes | int | str]:
        return [msgspec.json.encode(commands), CLAIM_MS, self.channel_prefix]


class Store(_BaseStore):
    """A blocking connection to Redis, which threads can share."""

    def __init__(self, url: str, patient: bool = False, timeout_s: float = COMMAND_S) -> None:
        """A `patient` store waits out an outage. Any other tries a command once more, and then raises."""
        retry = Retry(ConstantBackoff(0), 1)
        if patient:
            retry = Retry(ConstantBackoff(0.2), -1)
        pool = _CheckedPool.from_url(url, decode_responses=True, retry=retry, socket_timeout=timeout_s, **_OPTIONS)
        super().__init__(redis.Redis.from_pool(pool))

    def commit(self, change: Change) -> bool:
        """Commit a change. Return False, with nothing changed, if something that it expects no longer holds."""
        return bool(self._script(args=self._script_arguments(change._commands())))

    def ping(self) -> None:
        """Return once Redis has answered."""
        self._redis.ping()

    def now_ms(self) -> int:
        """Return the time on Redis's clock, which is the one that all nodes share."""
        return to_ms(self._redis.time())

    def forgets_in_a_crash(self) -> bool:
        """Return whether this Redis has neither an append-only file nor a replica."""
        info = self._redis.info()
        return not info.get("aof_enabled") and not info.get("connected_slaves")

    def check(self) -> None:
        """Raise PomeloError for a server that would lose or misread our data. An empty one is given our format."""
        info = self._redis.info()
        major, minor = str(info["redis_version"]).split(".")[:2]
        if (int(major), int(minor)) < OLDEST_REDIS:
            raise PomeloError(f"Redis {info['redis_version']} is too old; Pomelo needs 6.2 or newer")
        if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
            raise PomeloError(
                f"this Redis evicts keys ({info['maxmemory_policy']}), which would lose turns; "
                "run `redis-cli config set maxmemory-policy noeviction`"
            )
        stored_format = self._redis.get(keys.FORMAT)
        if stored_format is None:
            self._redis.set(keys.FORMAT, FORMAT_VERSION)
        elif stored_format != FORMAT_VERSION:
            raise PomeloError(f"this Redis holds Pomelo data of format {stored_format}; upgrade Pomelo to read it")

    def _commit_in_bulk(self, change: Change, guard: str, value: str) -> bool:
        """Commit a large change that expects nothing, if the string at the key `guard` is still `value`.

        Its writes bypass Lua, whose garbage would slow every later script.
        """
        commands = change._commands()
        assert not commands.expects
        writes = commands.writes
        commands.writes = []
        with self._redis.pipeline() as pipe:
            try:
                pipe.watch(guard)
                if pipe.get(guard) != value:
                    return False
                pipe.multi()
                for write in writes:
                    if write[0] == "PUBLISH":
                        commands.writes.append(write)  # the script adds the channel's prefix
                    else:
                        pipe.execute_command(*write)
                pipe.eval(SCRIPT, 0, *self._script_arguments(commands))
                pipe.execute()
            except redis.WatchError:
                return False
        return True

    def _read_each(self, commands: Iterable[Sequence[Any]], transaction: bool = False) -> list[Any]:
        """Return the replies to read commands, in one round trip."""
        pipe = self._redis.pipeline(transaction=transaction)
        for command in commands:
            pipe.execute_command(*command)
        return list(pipe.execute())

    def _read_at_once(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        """Return the replies to read commands, all of one instant.

        A full Redis refuses every transaction. Next to nothing changes in it, so there they are read without one.
        """
        try:
            return self._read_each(commands, transaction=True)
        except RedisError as error:
            if not is_full(error):
                raise
        return self._read_each(commands)


class AsyncStore(_BaseStore):
    """A connection to Redis for an event loop. `HostStore` and `Hub` add their operations to it."""

    def __init__(self, url: str, decode: bool = True) -> None:
        """Without `decode`, replies are bytes."""
        retry = AsyncRetry(ConstantBackoff(0), 1)  # for a pooled connection that a restart has closed
        pool = _CheckedAsyncPool.from_url(
            url, decode_responses=decode, retry=retry, socket_timeout=COMMAND_S, **_OPTIONS
        )
        super().__init__(redis.asyncio.Redis.from_pool(pool))

    async def commit(self, change: Change) -> bool:
        """Commit a change. Return False, with nothing changed, if something that it expects no longer holds."""
        return bool(await self._script(args=self._script_arguments(change._commands())))

    async def now_ms(self) -> int:
        """Return the time on Redis's clock, which is the one that all nodes share."""
        return to_ms(await self._redis.time())


def to_ms(clock: tuple[int, int]) -> int:
    """Convert the reply to Redis's TIME to milliseconds."""
    seconds, microseconds = clock
    return seconds * 1000 + microseconds // 1000


def is_full(error: Exception) -> bool:
    """Return whether Redis refused a command because it is over `maxmemory`."""
    return isinstance(error, redis.OutOfMemoryError) or "OOM command" in str(error)


def explain(error: Exception) -> PomeloError:
    """Turn a failure of Redis into an error of one line for the user. A PomeloError is returned as it is."""
    if isinstance(error, PomeloError):
        return error
    if isinstance(error, redis.AuthenticationError):
        return PomeloError("Redis refused the password in POM_REDIS_URL")
    if isinstance(error, OUTAGES):
        return Unavailable(f"Redis does not answer ({error}); see `pom status` and `pom logs redis`")
    if is_full(error):
        return PomeloError("Redis is full, so nothing new is accepted; raise its maxmemory or run `pom gc`")
    if "MISCONF" in str(error):
        return PomeloError("Redis cannot write to its disk, so nothing new is accepted; free some space")
    return PomeloError(f"Redis refused a command: {error}")
