"""Redis's hashes, sets and sorted sets as small typed objects. Reads happen at once; writes join a Change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pomelo.store.change import Change
from pomelo.store.connection import Store


@dataclass(frozen=True)
class Key:
    key: str

    def clear(self, change: Change) -> Change:
        return change._write("DEL", self.key)


class Table(Key):
    """A hash."""

    def get(self, store: Store, name: str) -> str | None:
        value: str | None = store._redis.hget(self.key, name)
        return value

    def many(self, store: Store, names: Sequence[str]) -> list[str | None]:
        if not names:
            return []
        return list(store._redis.hmget(self.key, names))

    def all(self, store: Store) -> dict[str, str]:
        return dict(store._redis.hgetall(self.key))

    def names(self, store: Store) -> list[str]:
        return list(store._redis.hkeys(self.key))

    def holds(self, change: Change, name: str, value: str | int | None) -> Change:
        """Make the change hold only if the field still has this value. None stands for no field."""
        return change._expect(value, "HGET", self.key, name)

    def holds_any(self, change: Change, name: str) -> Change:
        """Make the change hold only if the field exists."""
        return change._expect(1, "HEXISTS", self.key, name)

    def put(self, change: Change, values: Mapping[str, str | int]) -> Change:
        words = [word for pair in values.items() for word in pair]
        return change._write_many("HSET", self.key, words)

    def add(self, change: Change, name: str, amount: int) -> Change:
        return change._write("HINCRBY", self.key, name, amount)

    def drop(self, change: Change, names: Iterable[str]) -> Change:
        return change._write_many("HDEL", self.key, list(names))


class Members(Key):
    """A set."""

    def all(self, store: Store) -> list[str]:
        return sorted(store._redis.smembers(self.key))

    def size(self, store: Store) -> int:
        return int(store._redis.scard(self.key))

    def has(self, store: Store, name: str) -> bool:
        return bool(store._redis.sismember(self.key, name))

    def add(self, change: Change, names: Iterable[str]) -> Change:
        return change._write_many("SADD", self.key, list(names))

    def drop(self, change: Change, names: Iterable[str]) -> Change:
        return change._write_many("SREM", self.key, list(names))


class Ranking(Key):
    """A sorted set, with the lowest score first."""

    def first(self, store: Store, count: int = 1, up_to: float | str = "+inf") -> list[tuple[str, float]]:
        """Return the first `count` names whose score is at most `up_to`, with their scores."""
        return list(store._redis.zrangebyscore(self.key, "-inf", up_to, start=0, num=count, withscores=True))

    def last(self, store: Store, count: int | None, skip: int = 0) -> list[str]:
        """Return `count` names, or all for None, from the highest score down."""
        end = skip + count - 1 if count else -1
        return list(store._redis.zrevrange(self.key, skip, end))

    def size(self, store: Store) -> int:
        return int(store._redis.zcard(self.key))

    def add(self, change: Change, scores: Mapping[str, int]) -> Change:
        words: list[str | int] = []
        for name, score in scores.items():
            words += (score, name)
        return change._write_many("ZADD", self.key, words)

    def drop(self, change: Change, names: Iterable[str]) -> Change:
        return change._write_many("ZREM", self.key, list(names))


def read_across(store: Store, tables: Sequence[Table], names: Sequence[str]) -> list[tuple[str | None, ...]]:
    """Return each name's value in each table, all as they were at one instant."""
    if not names:
        return []
    columns = store._read_at_once([("HMGET", table.key, *names) for table in tables])
    return list(zip(*columns, strict=True))


def members_of(store: Store, sets: Iterable[Members]) -> list[list[str]]:
    """Return the members of each set. That takes one command if all are empty, and else a second round trip."""
    names = [members.key for members in sets]
    if not names or not store._redis.exists(*names):
        return [[] for _ in names]
    return [sorted(found) for found in store._read_each(("SMEMBERS", name) for name in names)]


def exist(store: Store, keys: Iterable[Key]) -> list[bool]:
    """Return whether each key exists. That takes one command if none does, and else a second round trip."""
    names = [key.key for key in keys]
    if not names or not store._redis.exists(*names):
        return [False] * len(names)
    return [bool(count) for count in store._read_each(("EXISTS", name) for name in names)]
