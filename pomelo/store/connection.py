"""Connections to Redis."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import redis
import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from pomelo.core.errors import PomeloError, Unavailable
from pomelo.store import keys
from pomelo.store.change import SCRIPT, Change

FORMAT_VERSION = "1"
OUTAGES = (redis.ConnectionError, redis.TimeoutError)
RedisError = redis.RedisError
# A command gets long to answer, since it may be large and is then sent again. A connection that has been idle first
# gets a PING, which costs nothing to repeat, so one that a proxy or a NAT has dropped in silence is soon replaced.
COMMAND_S = 15
PING_S = 2
IDLE_S = 0.9  # less than any background loop's pause
_OPTIONS: dict[str, Any] = {"protocol": 2, "max_connections": 10_000, "socket_connect_timeout": 5}


class _CheckedPool(redis.ConnectionPool):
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
    return bool(now - getattr(connection, "released_at", now) > IDLE_S)


class Store:
    """Safe to share between threads. A `patient` one waits out an outage where another raises."""

    def __init__(self, url: str, patient: bool = False, timeout_s: float = COMMAND_S) -> None:
        retry = Retry(ConstantBackoff(0.2), -1) if patient else Retry(ConstantBackoff(0), 1)
        pool = _CheckedPool.from_url(url, decode_responses=True, retry=retry, socket_timeout=timeout_s, **_OPTIONS)
        # Any: redis-py types each reply as the union of its sync and async forms.
        self.redis: Any = redis.Redis.from_pool(pool)
        self._redis: Any = self.redis
        self.channel_prefix = channel_prefix(self.redis)
        self._commit = self.redis.register_script(SCRIPT)

    def commit(self, change: Change) -> bool:
        """False, with nothing changed, if something that it expects no longer holds."""
        return bool(self._commit(args=change.arguments(self.channel_prefix)))

    def _commit_in_bulk(self, change: Change, guard: str, value: str) -> bool:
        """Commit a large change that expects nothing, if the string at the key `guard` is still `value`.

        Its writes bypass Lua, whose garbage would slow every later script.
        """
        assert "expects" not in change.parts
        with self._redis.pipeline() as pipe, suppress(redis.WatchError):
            pipe.watch(guard)
            if pipe.get(guard) == value:
                pipe.multi()
                for write in change.parts.pop("writes", []):
                    if write[0] == "PUBLISH":
                        change.write(*write)  # the script knows the channel's prefix
                    else:
                        pipe.execute_command(*write)
                pipe.eval(SCRIPT, 0, *change.arguments(self.channel_prefix)).execute()
                return True
        return False

    def _read_at_once(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        return self.read_at_once(commands)

    def read_at_once(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        """The replies to read commands, all of one instant.

        A full Redis refuses every transaction. Next to nothing changes in it, so there they are read without one.
        """
        try:
            return self._read(commands, transaction=True)
        except RedisError as error:
            if not is_full(error):
                raise
        return self._read(commands, transaction=False)

    def _read(self, commands: Sequence[Sequence[Any]], transaction: bool) -> list[Any]:
        pipe = self.redis.pipeline(transaction=transaction)
        for command in commands:
            pipe.execute_command(*command)
        return list(pipe.execute())

    def now_ms(self) -> int:
        """Redis's clock, the one that all nodes share."""
        return to_ms(self.redis.time())

    def forgets_in_a_crash(self) -> bool:
        info = self.redis.info()
        return not info.get("aof_enabled") and not info.get("connected_slaves")

    def check(self) -> None:
        """Refuses a server that would lose or misread our data."""
        info = self.redis.info()
        if tuple(int(part) for part in str(info["redis_version"]).split(".")[:2]) < (6, 2):
            raise PomeloError(f"Redis {info['redis_version']} is too old; Pomelo needs 6.2 or newer")
        if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
            raise PomeloError(
                f"this Redis evicts keys ({info['maxmemory_policy']}), which would lose turns; "
                "run `redis-cli config set maxmemory-policy noeviction`"
            )
        if (found := self.redis.get(keys.FORMAT)) is None:
            self.redis.set(keys.FORMAT, FORMAT_VERSION)
        elif found != FORMAT_VERSION:
            raise PomeloError(f"this Redis holds Pomelo data of format {found}; upgrade Pomelo to read it")


def connect_async(url: str, decode: bool = True) -> Any:
    retry = AsyncRetry(ConstantBackoff(0), 1)  # for a pooled connection that a restart has closed
    pool = _CheckedAsyncPool.from_url(url, decode_responses=decode, retry=retry, socket_timeout=COMMAND_S, **_OPTIONS)
    return redis.asyncio.Redis.from_pool(pool)


def channel_prefix(client: Any) -> str:
    """What the names of a stack's pub/sub channels begin with. Unlike keys, channels are shared by all databases."""
    database = int(client.get_connection_kwargs().get("db", 0))
    return f"db{database}:" if database else ""


def to_ms(clock: tuple[int, int]) -> int:
    return clock[0] * 1000 + clock[1] // 1000


def is_full(error: Exception) -> bool:
    return isinstance(error, redis.OutOfMemoryError) or "OOM command" in str(error)


def explain(error: Exception) -> PomeloError:
    """A Redis failure as one line for the user. An error of our own is that already."""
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
