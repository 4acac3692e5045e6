"""Counters and histograms that all nodes share.

    pom:metrics    hash    JSON of [name, labels] -> its value; a histogram has one field for each bucket and a sum

A count rides in the commit of the thing that it counts, so it costs no round trip and is counted exactly once.
Label values are Pomelo's own words, never a user's.
"""

from bisect import bisect_left
from collections import defaultdict
from datetime import datetime

import msgspec

from pomelo.core import wire
from pomelo.store import keys
from pomelo.store.change import Change
from pomelo.store.connection import Store

KEY = "pom:metrics"
# The upper bounds of each histogram's buckets, in seconds. One more bucket takes the rest.
BOUNDS: dict[str, tuple[float, ...]] = {
    "turn_seconds": (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600),
    "hook_seconds": (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5),
}
Labels = dict[str, str]


class Tally:
    """Counts in memory until `add_to` hands them to a change."""

    def __init__(self) -> None:
        self._amounts: dict[str, float] = defaultdict(float)

    def __bool__(self) -> bool:
        return bool(self._amounts)

    def count(self, name: str, amount: float = 1, **labels: str) -> "Tally":
        if amount:
            self._amounts[msgspec.json.encode([name, labels]).decode()] += amount
        return self

    def observe(self, name: str, seconds: float) -> "Tally":
        return self.count(name, part=str(bisect_left(BOUNDS[name], seconds))).count(name, seconds, part="sum")

    def add_to(self, change: Change) -> Change:
        while self._amounts:
            change.write("HINCRBYFLOAT", KEY, *self._amounts.popitem())
        return change


def count(change: Change, name: str, **labels: str) -> Change:
    return Tally().count(name, 1, **labels).add_to(change)


def count_turn(change: Change, turn: wire.Turn) -> None:
    tally = Tally().count("turns", stop_reason=turn.stop_reason)
    for kind, tokens in turn.usage:
        tally.count("tokens", tokens, kind=kind.removesuffix("_tokens"))
    if turn.started_at and turn.ended_at:
        took = datetime.fromisoformat(turn.ended_at) - datetime.fromisoformat(turn.started_at)
        tally.observe("turn_seconds", max(0, took.total_seconds()))
    tally.add_to(change)


def read(store: Store) -> dict[str, list[tuple[Labels, float]]]:
    found = defaultdict(list)
    for field, value in store.redis.hgetall(KEY).items():
        name, labels = msgspec.json.decode(field)
        found[name].append((labels, float(value)))
    return found


def queue_depths(store: Store, nodes: list[str]) -> dict[str, int]:
    """How many messages wait in each Celery queue."""
    queues = [keys.SHARED_QUEUE, *map(keys.node_queue, nodes), *map(keys.slow_queue, nodes)]
    pipe = store.redis.pipeline(transaction=False)
    for queue in queues:
        pipe.llen(queue)
    return dict(zip(queues, pipe.execute(), strict=True))


def tasks(store: Store) -> int:
    """Those that have no result yet."""
    return int(store.redis.zcard(keys.JOBS))
