"""Connections to Redis."""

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
_OPTIONS: dict[str, Any] = {"protocol": 2, "max_connections": 10_000, "socket_connect_timeout": 5}


class Store:
    """Safe to share between threads. A `patient` one waits out an outage where another raises."""

    def __init__(self, url: str, patient: bool = False) -> None:
        retry = Retry(ConstantBackoff(0.2), -1) if patient else Retry(ConstantBackoff(0), 1)
        # Any: redis-py types each reply as the union of its sync and async forms.
        self.redis: Any = redis.Redis.from_url(url, decode_responses=True, retry=retry, socket_timeout=15, **_OPTIONS)
        self._commit = self.redis.register_script(SCRIPT)

    def commit(self, change: Change) -> bool:
        """False, with nothing changed, if something that it expects no longer holds."""
        return bool(self._commit(args=change.arguments()))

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


def connect_async(url: str, decode: bool = True, socket_timeout: float | None = 15) -> Any:
    retry = AsyncRetry(ConstantBackoff(0), 1)  # for a pooled connection that a restart has closed
    return redis.asyncio.Redis.from_url(
        url, decode_responses=decode, socket_timeout=socket_timeout, retry=retry, **_OPTIONS
    )


def to_ms(clock: tuple[int, int]) -> int:
    return clock[0] * 1000 + clock[1] // 1000


def explain(error: Exception) -> PomeloError:
    """A Redis failure as one line for the user. An error of our own is that already."""
    if isinstance(error, PomeloError):
        return error
    if isinstance(error, redis.AuthenticationError):
        return PomeloError("Redis refused the password in POM_REDIS_URL")
    if isinstance(error, OUTAGES):
        return Unavailable(f"Redis does not answer ({error}); see `pom status` and `pom logs redis`")
    if isinstance(error, redis.OutOfMemoryError) or "OOM command" in str(error):
        return PomeloError("Redis is full, so nothing new is accepted; raise its maxmemory or run `pom gc`")
    if "MISCONF" in str(error):
        return PomeloError("Redis cannot write to its disk, so nothing new is accepted; free some space")
    return PomeloError(f"Redis refused a command: {error}")
