"""The Redis keys of scenario batches.

    pom:scenario:batches      zset    batch id -> when it was submitted
    pom:scenario:B            hash    spec (the Batch), state, created, stopped, node, cwd, folder, titles, agent,
                                      model, planned, pass, fail and error, vault (a reference), overseer (a task id);
                                      also the channel of B's changes, and the topic that its overseer parks on
    pom:scenario:B:waiting    list    indexes of the runs that have no task yet
    pom:scenario:B:holds      hash    index -> the Hold of a run that has a task
    pom:scenario:B:results    list    RunResults, in the order in which they ended
    pom:scenario:B:parcels    hash    index -> a result and its artifacts, on their way to the batch's node
    pom:scenario:B:declined   hash    node -> why it cannot run B
    pom:scenario-loan:ID      string  a run's artifacts, on their way to another node's API; it expires

A run is in exactly one of `waiting`, `holds` and `results`. It leaves `holds` only in a change that expects its
Hold, so it is counted once however often it was started.
"""

import time
from dataclasses import astuple, dataclass
from itertools import islice

import msgspec

from pomelo.core.errors import NotFound, PomeloError
from pomelo.store import keys, metrics
from pomelo.store.change import Change
from pomelo.store.connection import Store

BATCHES = "pom:scenario:batches"
_PARTS = ("", "waiting", "holds", "results", "parcels", "declined")
_STATUSES = ("pass", "fail", "error")
_DESCRIPTION = ("created", "node", "cwd", "folder", "titles", "agent", "model", "planned")
_HEAD = ("state", *_DESCRIPTION, *_STATUSES, "vault", "overseer")
_CHUNK = 2000
_LOAN_S = 60


def key(batch: str, part: str = "") -> str:
    return f"pom:scenario:{batch}" + (part and f":{part}")


@dataclass(frozen=True)
class Hold:
    """The task that a run belongs to. `starts` counts how often it began."""

    task: str
    node: str
    starts: int = 0
    delivering: bool = False

    def __str__(self) -> str:
        return msgspec.json.encode(astuple(self)).decode()


def head(store: Store, batch: str) -> dict[str, str]:
    """The batch's hash without its spec."""
    values = store.redis.hmget(key(batch), _HEAD)
    if values[0] is None:
        raise _unknown(batch)
    return {name: value or "" for name, value in zip(_HEAD, values, strict=True)}


def spec(store: Store, batch: str) -> str:
    found: str | None = store.redis.hget(key(batch), "spec")
    if found is None:
        raise _unknown(batch)
    return found


def newest(store: Store, count: int, skip: int = 0) -> list[str]:
    return list(store.redis.zrevrange(BATCHES, skip, skip + count - 1))


def older_than(store: Store, cutoff: float) -> list[str]:
    """Those that were submitted by then, and have not stopped since."""
    submitted = store.redis.zrangebyscore(BATCHES, "-inf", cutoff)
    return [batch for batch in submitted if float(store.redis.hget(key(batch), "stopped") or 0) <= cutoff]


def results(store: Store, batch: str, skip: int = 0) -> list[str]:
    return list(store.redis.lrange(key(batch, "results"), skip, -1))


def hold(store: Store, batch: str, index: int) -> Hold | None:
    found = store.redis.hget(key(batch, "holds"), index)
    return Hold(*msgspec.json.decode(found)) if found else None


def holds(store: Store, batch: str) -> dict[int, Hold]:
    found = store.redis.hgetall(key(batch, "holds"))
    return {int(index): Hold(*msgspec.json.decode(value)) for index, value in found.items()}


def parcel(store: Store, batch: str, index: int) -> str | None:
    found: str | None = store.redis.hget(key(batch, "parcels"), index)
    return found


def lend(store: Store, loan: str, content: str) -> None:
    store.redis.set(f"pom:scenario-loan:{loan}", content, ex=_LOAN_S)


def take_loan(store: Store, loan: str) -> str:
    found: str | None = store.redis.getdel(f"pom:scenario-loan:{loan}")
    if found is None:
        raise PomeloError("the run's artifacts were lost on their way from its node; ask again")
    return found


def create(batch: str, created: float, fields: dict[str, str | int], finished: list[tuple[str, str]]) -> Change:
    """Holds only if the id is new. `finished` has the status and JSON of each run that already has a result."""
    change = Change().expect(0, "EXISTS", key(batch)).write("ZADD", BATCHES, created, batch)
    counts = {status: sum(status == s for s, _ in finished) for status in _STATUSES}
    update(change, batch, {**fields, **counts, "created": str(created)})
    return _push(change, key(batch, "results"), [result for _, result in finished])


def update(change: Change, batch: str, fields: dict[str, str | int]) -> Change:
    return change.write("HSET", key(batch), *(word for pair in fields.items() for word in pair))


def ended(head: dict[str, str]) -> int:
    """How many runs have a result."""
    return sum(int(head[status]) for status in _STATUSES)


def overseen(batch: str, head: dict[str, str]) -> Change:
    """Holds until the batch ends or is resumed."""
    change = Change().expect(head["state"], "HGET", key(batch), "state")
    return change.expect(head["overseer"], "HGET", key(batch), "overseer")


def unfinished(batch: str, head: dict[str, str]) -> Change:
    """Holds until the batch ends, is resumed or has its last result."""
    return overseen(batch, head).expect(None, "LINDEX", key(batch, "results"), str(int(head["planned"]) - 1))


def unchanged(batch: str, head: dict[str, str]) -> Change:
    """Holds until the batch ends, is resumed or has another result."""
    return overseen(batch, head).expect(ended(head), "LLEN", key(batch, "results"))


def start(change: Change, batch: str, overseer: str, waiting: list[int]) -> Change:
    change.write("HSET", key(batch), "state", "running", "overseer", overseer)
    return _push(change, key(batch, "waiting"), [str(index) for index in waiting])


def end(change: Change, batch: str, state: str) -> Change:
    """Runs without a result lose their holds, which is how their tasks learn to stop."""
    change.write("DEL", *(key(batch, part) for part in ("waiting", "holds", "parcels")))
    change.write("HSET", key(batch), "state", state, "stopped", time.time())
    return change.write("PUBLISH", key(batch), state).wake(key(batch))


def holding(batch: str, index: int, held: Hold) -> Change:
    return Change().expect(str(held), "HGET", key(batch, "holds"), str(index))


def assign(change: Change, batch: str, index: int, held: Hold) -> Change:
    return change.write("HSET", key(batch, "holds"), index, str(held))


def take_next(store: Store, change: Change, batch: str) -> int | None:
    """The next waiting run, which leaves the list with `change`."""
    following = store.redis.lindex(key(batch, "waiting"), 0)
    change.expect(following, "LINDEX", key(batch, "waiting"), "0")
    if following is None:
        return None
    change.write("LPOP", key(batch, "waiting"))
    return int(following)


def post(change: Change, batch: str, index: int, content: str) -> Change:
    return change.write("HSET", key(batch, "parcels"), index, content)


def record(change: Change, batch: str, index: int, status: str, result: str) -> Change:
    change.write("HDEL", key(batch, "holds"), index).write("HDEL", key(batch, "parcels"), index)
    change.write("RPUSH", key(batch, "results"), result).write("HINCRBY", key(batch), status, 1)
    return metrics.count(change, "scenario_runs", outcome=status).write("PUBLISH", key(batch), "result")


def put_back(change: Change, batch: str, index: int) -> Change:
    change.write("HDEL", key(batch, "holds"), index).write("HDEL", key(batch, "parcels"), index)
    return change.write("LPUSH", key(batch, "waiting"), index)


def decline(change: Change, batch: str, node: str, why: str) -> Change:
    return change.write("HSET", key(batch, "declined"), node, why).wake(key(batch))


def declined(store: Store, batch: str) -> dict[str, str]:
    return dict(store.redis.hgetall(key(batch, "declined")))


def has_task(store: Store, task_id: str) -> bool:
    return bool(store.redis.exists(keys.job(task_id)))


def await_event(store: Store, project: str, workspace: str, seq: int, ms: int) -> None:
    """Returns when the workspace has an event after `seq`, or after `ms`."""
    store.redis.xread({keys.workspace(project, workspace, "events"): f"{seq}-0"}, count=1, block=ms)


def delete(store: Store, batch: str) -> bool:
    """False for a batch that is running. Its artifacts stay."""
    state = head(store, batch)["state"]
    change = Change().expect(state, "HGET", key(batch), "state").write("ZREM", BATCHES, batch)
    return state != "running" and store.commit(change.write("DEL", *(key(batch, part) for part in _PARTS)))


def _push(change: Change, name: str, values: list[str]) -> Change:
    rest = iter(values)
    while chunk := list(islice(rest, _CHUNK)):
        change.write("RPUSH", name, *chunk)
    return change


def _unknown(batch: str) -> NotFound:
    return NotFound(f"no batch {batch}; `pom scenario ls` lists them")
