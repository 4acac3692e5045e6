"""Redis's collections, as the fleet uses them: reads happen at once, and writes join a Change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pomelo.store.change import Change
from pomelo.store.connection import Store

_WORDS = 4000  # in one command; even, so that no pair is split


@dataclass(frozen=True)
class Key:
    key: str

    def clear(self, change: Change) -> Change:
        return change.write("DEL", self.key)

    def _write(self, change: Change, command: str, words: Sequence[str | int]) -> Change:
        for first in range(0, len(words), _WORDS):
            change.write(command, self.key, *words[first : first + _WORDS])
        return change


class Table(Key):
    def get(self, store: Store, name: str) -> str | None:
        value: str | None = store.redis.hget(self.key, name)
        return value

    def many(self, store: Store, names: Sequence[str]) -> list[str | None]:
        return list(store.redis.hmget(self.key, names)) if names else []

    def all(self, store: Store) -> dict[str, str]:
        return dict(store.redis.hgetall(self.key))

    def names(self, store: Store) -> list[str]:
        return list(store.redis.hkeys(self.key))

    def holds(self, change: Change, name: str, value: str | int | None) -> Change:
        return change.expect(value, "HGET", self.key, name)

    def put(self, change: Change, values: Mapping[str, str | int]) -> Change:
        return self._write(change, "HSET", [word for pair in values.items() for word in pair])

    def add(self, change: Change, name: str, amount: int) -> Change:
        return change.write("HINCRBY", self.key, name, amount)

    def drop(self, change: Change, names: Iterable[str]) -> Change:
        return self._write(change, "HDEL", list(names))


class Members(Key):
    def all(self, store: Store) -> list[str]:
        return sorted(store.redis.smembers(self.key))

    def size(self, store: Store) -> int:
        return int(store.redis.scard(self.key))

    def has(self, store: Store, name: str) -> bool:
        return bool(store.redis.sismember(self.key, name))

    def add(self, change: Change, names: Iterable[str]) -> Change:
        return self._write(change, "SADD", list(names))

    def drop(self, change: Change, names: Iterable[str]) -> Change:
        return self._write(change, "SREM", list(names))


class Ranking(Key):
    """Lowest score first."""

    def first(self, store: Store, count: int = 1, up_to: float | str = "+inf") -> list[tuple[str, float]]:
        return list(store.redis.zrangebyscore(self.key, "-inf", up_to, start=0, num=count, withscores=True))

    def last(self, store: Store, count: int, skip: int = 0) -> list[str]:
        return list(store.redis.zrevrange(self.key, skip, skip + count - 1))

    def size(self, store: Store) -> int:
        return int(store.redis.zcard(self.key))

    def add(self, change: Change, scores: Mapping[str, int]) -> Change:
        return self._write(change, "ZADD", [word for name, score in scores.items() for word in (score, name)])

    def drop(self, change: Change, names: Iterable[str]) -> Change:
        return self._write(change, "ZREM", list(names))


def read_across(store: Store, tables: Sequence[Table], names: Sequence[str]) -> list[tuple[str | None, ...]]:
    """For each name, its value in each table, all at one instant."""
    if not names:
        return []
    values = store.read_at_once([("HMGET", table.key, *names) for table in tables])
    return list(zip(*values, strict=True))


def exist(store: Store, keys: Iterable[Key]) -> list[bool]:
    pipe = store.redis.pipeline(transaction=False)
    for key in keys:
        pipe.exists(key.key)
    return list(map(bool, pipe.execute()))
