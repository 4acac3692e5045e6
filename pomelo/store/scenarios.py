"""Batches of scenarios, and their runs.

A run is in exactly one of three places: it is waiting, it has a `Hold`, or it has a result. It loses its hold only in
a change that expects that hold, so it is counted once however often it was started.
"""

import time
from dataclasses import astuple, dataclass
from typing import TypedDict

import msgspec

from pomelo.core.errors import NotFound
from pomelo.store import blobs, channels, keys, metrics
from pomelo.store.change import Change
from pomelo.store.connection import Store

_STATUSES = ("pass", "fail", "error")
_key = keys.scenario_batch


class Description(TypedDict):
    """What is known of a batch when it is submitted, besides its spec."""

    created: float
    node: str
    cwd: str
    folder: str
    titles: list[str]  # of its first few scenarios
    agent: str
    model: str | None
    planned: int  # how many runs it has
    vault: str  # the reference of its caller's variables on `node`, or "" if it has none


class Head(Description):
    """All of a stored batch but its spec, which is large."""

    state: str
    overseer: str  # the id of the task that gives its runs to nodes
    passed: int
    failed: int
    errors: int


_HEAD = ("state", *Description.__annotations__, *_STATUSES, "overseer")


@dataclass(frozen=True)
class Hold:
    """The task that a run belongs to."""

    task: str
    node: str
    starts: int = 0  # how often the run has begun
    delivering: bool = False  # it has ended, and the task brings its artifacts to the batch's node


def topic(batch: str) -> str:
    """Return the topic on which the batch's overseer parks."""
    return _key(batch)


# Reading batches


def head(store: Store, batch: str) -> Head:
    """Return a batch's head. Raise NotFound for an unknown batch."""
    values = store._redis.hmget(_key(batch), _HEAD)
    if values[0] is None:
        raise _unknown(batch)
    texts = {name: value or "" for name, value in zip(_HEAD, values, strict=True)}
    return Head(
        created=float(texts["created"]),
        node=texts["node"],
        cwd=texts["cwd"],
        folder=texts["folder"],
        titles=msgspec.json.decode(texts["titles"]),
        agent=texts["agent"],
        model=texts["model"] or None,
        planned=int(texts["planned"]),
        vault=texts["vault"],
        state=texts["state"],
        overseer=texts["overseer"],
        passed=int(texts["pass"]),
        failed=int(texts["fail"]),
        errors=int(texts["error"]),
    )


def spec(store: Store, batch: str) -> str:
    """Return the JSON of a batch as it was submitted. Raise NotFound for an unknown batch."""
    found: str | None = store._redis.hget(_key(batch), "spec")
    if found is None:
        raise _unknown(batch)
    return found


def ended(head: Head) -> int:
    """Return how many of the batch's runs have a result."""
    return head["passed"] + head["failed"] + head["errors"]


def newest(store: Store, count: int, skip: int = 0) -> list[str]:
    """Return the ids of `count` batches, newest first."""
    return list(store._redis.zrevrange(keys.SCENARIO_BATCHES, skip, skip + count - 1))


def older_than(store: Store, cutoff: float) -> list[str]:
    """Return the ids of the batches that were submitted by that time, and have not stopped since."""
    found = []
    for batch in store._redis.zrangebyscore(keys.SCENARIO_BATCHES, "-inf", cutoff):
        stopped = float(store._redis.hget(_key(batch), "stopped") or 0)
        if stopped <= cutoff:
            found.append(batch)
    return found


def results(store: Store, batch: str, skip: int = 0) -> list[str]:
    """Return the JSON of the batch's results, in the order in which they ended."""
    return list(store._redis.lrange(_key(batch, "results"), skip, -1))


def declined(store: Store, batch: str) -> dict[str, str]:
    """Return the reason of each node that cannot run the batch, by node."""
    return dict(store._redis.hgetall(_key(batch, "declined")))


def _unknown(batch: str) -> NotFound:
    return NotFound(f"no batch {batch}; `pom scenario ls` lists them")


# Changing batches


def create(batch: str, spec_json: str, description: Description, finished: list[tuple[str, str]]) -> Change:
    """Return a change that stores a batch, and commits only if its id is new.

    `finished` has the status and the JSON of each run that already has a result.
    """
    statuses = [status for status, _ in finished]
    counts = {status: statuses.count(status) for status in _STATUSES}
    change = Change()._expect(0, "EXISTS", _key(batch))
    change._write("ZADD", keys.SCENARIO_BATCHES, description["created"], batch)
    titles = msgspec.json.encode(description["titles"]).decode()
    fields = {**description, **counts, "spec": spec_json, "titles": titles, "model": description["model"] or ""}
    for name, value in fields.items():
        change._write("HSET", _key(batch), name, str(value))
    return change._write_many("RPUSH", _key(batch, "results"), [result for _, result in finished])


def put_vault(change: Change, batch: str, vault: str) -> Change:
    """Have the change replace the reference of the variables that a batch runs with."""
    return change._write("HSET", _key(batch), "vault", vault)


def overseen(batch: str, head: Head) -> Change:
    """Return a change that commits only if the batch has neither ended nor been resumed since `head` was read."""
    change = Change()._expect(head["state"], "HGET", _key(batch), "state")
    return change._expect(head["overseer"], "HGET", _key(batch), "overseer")


def unfinished(batch: str, head: Head) -> Change:
    """Return a change like `overseen` that also needs the batch to lack its last result."""
    last = head["planned"] - 1
    return overseen(batch, head)._expect(None, "LINDEX", _key(batch, "results"), str(last))


def unchanged(batch: str, head: Head) -> Change:
    """Return a change like `overseen` that also needs the batch to have no further result."""
    return overseen(batch, head)._expect(ended(head), "LLEN", _key(batch, "results"))


def start(change: Change, batch: str, overseer: str, waiting: list[int]) -> Change:
    """Have the change set a batch running under the task `overseer`, and add to its waiting runs."""
    change._write("HSET", _key(batch), "state", "running", "overseer", overseer)
    return change._write_many("RPUSH", _key(batch, "waiting"), waiting)


def end(change: Change, batch: str, state: str) -> Change:
    """Have the change end a batch. Runs without a result lose their holds, which is how their tasks learn to stop."""
    change._write("DEL", _key(batch, "waiting"), _key(batch, "holds"))
    blobs.delete_deliveries(change, batch)
    change._write("HSET", _key(batch), "state", state, "stopped", time.time())
    change._write("PUBLISH", channels.scenario_batch(batch), state)
    return change.wake(topic(batch))


def decline(change: Change, batch: str, node: str, why: str) -> Change:
    """Have the change note that a node cannot run the batch."""
    change._write("HSET", _key(batch, "declined"), node, why)
    return change.wake(topic(batch))


def delete(store: Store, batch: str) -> bool:
    """Delete a batch's records, but not its artifacts on disk. Return False for a batch that is running."""
    state = head(store, batch)["state"]
    if state == "running":
        return False
    parts = [_key(batch, part) for part in ("waiting", "holds", "results", "declined")]
    change = Change()._expect(state, "HGET", _key(batch), "state")
    change._write("ZREM", keys.SCENARIO_BATCHES, batch)
    change._write("DEL", _key(batch), *parts)
    blobs.delete_deliveries(change, batch)
    return store.commit(change)


# Runs


def hold(store: Store, batch: str, index: int) -> Hold | None:
    """Return a run's hold, or None if the run is waiting or has a result."""
    stored = store._redis.hget(_key(batch, "holds"), index)
    if not stored:
        return None
    return _parse_hold(stored)


def holds(store: Store, batch: str) -> dict[int, Hold]:
    """Return the hold of each run that has one, by the run's index."""
    stored = store._redis.hgetall(_key(batch, "holds"))
    return {int(index): _parse_hold(text) for index, text in stored.items()}


def holding(batch: str, index: int, held: Hold) -> Change:
    """Return a change that commits only while a run has that hold."""
    return Change()._expect(_format_hold(held), "HGET", _key(batch, "holds"), str(index))


def assign(change: Change, batch: str, index: int, held: Hold) -> Change:
    """Have the change give a run that hold."""
    return change._write("HSET", _key(batch, "holds"), index, _format_hold(held))


def take_next(store: Store, change: Change, batch: str) -> int | None:
    """Return the index of the next waiting run, if there is one, and have the change take it off the list.

    The change commits only while that run is the next, or while there is none.
    """
    waiting = _key(batch, "waiting")
    following = store._redis.lindex(waiting, 0)
    change._expect(following, "LINDEX", waiting, "0")
    if following is None:
        return None
    change._write("LPOP", waiting)
    return int(following)


def record(change: Change, batch: str, index: int, status: str, result: str) -> Change:
    """Have the change give a run its result, in place of its hold."""
    _release(change, batch, index)
    change._write("RPUSH", _key(batch, "results"), result)
    change._write("HINCRBY", _key(batch), status, 1)
    metrics.count(change, "scenario_runs", outcome=status)
    return change._write("PUBLISH", channels.scenario_batch(batch), "result")


def put_back(change: Change, batch: str, index: int) -> Change:
    """Have the change take a run's hold away, and make it the next of those that wait."""
    _release(change, batch, index)
    return change._write("LPUSH", _key(batch, "waiting"), index)


def _release(change: Change, batch: str, index: int) -> None:
    change._write("HDEL", _key(batch, "holds"), index)
    blobs.delete(change, [blobs.delivery(batch, index)])


def _format_hold(held: Hold) -> str:
    return msgspec.json.encode(astuple(held)).decode()


def _parse_hold(stored: str) -> Hold:
    return Hold(*msgspec.json.decode(stored))
