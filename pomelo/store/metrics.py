"""Counters and histograms that all nodes share.

A count rides in the commit of the thing that it counts, so it costs no round trip and is counted exactly once.
Label values are Pomelo's own words, never a user's.
"""

from bisect import bisect_left
from collections import defaultdict
from datetime import datetime

import msgspec

from pomelo.core import wire
from pomelo.store import keys
from pomelo.store.change import Change, Commands, Operation
from pomelo.store.connection import Store
from pomelo.store.queue import queues

# The upper bounds of each histogram's buckets, in seconds. One more bucket takes the rest.
BOUNDS: dict[str, tuple[float, ...]] = {
    "turn_seconds": (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600),
    "hook_seconds": (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5),
}
Labels = dict[str, str]


class Count(Operation, frozen=True, tag="count"):
    """Add to a counter. A histogram is a counter with the label `part`, which is a bucket's number or "sum"."""

    name: str
    labels: Labels
    amount: float

    def add_to(self, commands: Commands) -> None:
        field = msgspec.json.encode([self.name, self.labels]).decode()
        commands.write("HINCRBYFLOAT", keys.METRICS, field, self.amount)


class Tally:
    """Counts that are summed in memory until `add_to` hands them to a change. It is false while it has none."""

    def __init__(self) -> None:
        self._amounts: dict[tuple[str, tuple[tuple[str, str], ...]], float] = defaultdict(float)

    def __bool__(self) -> bool:
        return bool(self._amounts)

    def count(self, name: str, amount: float = 1, **labels: str) -> None:
        """Add to a counter."""
        if amount:
            self._amounts[name, tuple(labels.items())] += amount

    def observe(self, name: str, seconds: float) -> None:
        """Add a duration to one of the histograms in `BOUNDS`."""
        bucket = bisect_left(BOUNDS[name], seconds)
        self.count(name, part=str(bucket))
        self.count(name, seconds, part="sum")

    def add_to(self, change: Change) -> Change:
        """Move all counts into the change, and return it."""
        for (name, labels), amount in self._amounts.items():
            change._add(Count(name, dict(labels), amount))
        self._amounts.clear()
        return change


def count(change: Change, name: str, **labels: str) -> Change:
    """Have the change add one to a counter."""
    return change._add(Count(name, labels, 1))


def count_turn(change: Change, turn: wire.Turn) -> None:
    """Have the change count a turn that has ended, its tokens and its duration."""
    tally = Tally()
    tally.count("turns", stop_reason=turn.stop_reason)
    for kind, tokens in turn.usage:
        tally.count("tokens", tokens, kind=kind.removesuffix("_tokens"))
    if turn.started_at and turn.ended_at:
        took = datetime.fromisoformat(turn.ended_at) - datetime.fromisoformat(turn.started_at)
        tally.observe("turn_seconds", max(0, took.total_seconds()))
    tally.add_to(change)


def read(store: Store) -> dict[str, list[tuple[Labels, float]]]:
    """Return each counter's values with their labels, by its name. An unknown name gives an empty list."""
    found = defaultdict(list)
    for field, value in store._redis.hgetall(keys.METRICS).items():
        name, labels = msgspec.json.decode(field)
        found[name].append((labels, float(value)))
    return found


def queue_depths(store: Store, nodes: list[str]) -> dict[str, int]:
    """Return how many messages wait in the shared Celery queue and in those of the nodes, by the queue's name."""
    names = [queues.SHARED, *map(queues.of_node, nodes), *map(queues.slow, nodes)]
    depths = store._read_each(("LLEN", name) for name in names)
    return dict(zip(names, depths, strict=True))


def tasks(store: Store) -> int:
    """Return how many tasks are queued, running or parked."""
    return int(store._redis.zcard(keys.JOBS))
