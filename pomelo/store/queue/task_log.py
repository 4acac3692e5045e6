"""The tasks that Flower shows, for the times when it was not listening: Celery's own events are not stored.

pom:history    stream    the last tasks that ended, each as the fields of one Celery event
"""

import time
from collections.abc import Iterator
from typing import Any

import msgspec

from pomelo.store import keys
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue.jobs import PARAMS_HEADER, Job

KEY = "pom:history"
KEPT = 10_000
PAGE = 200
BEGAN = "first_run_at"  # the parameter that holds when the task was first delivered
Event = dict[str, Any]


def end(store: Store, job: Job, worker: str, outcome: str, **fields: Any) -> None:
    """Drops the task's record and remembers its end, in one commit. `outcome` is succeeded, failed or revoked."""
    event = msgspec.json.encode(_event(job, worker, outcome) | fields).decode()
    store.commit(Change().job("drop", job.id).write("XADD", KEY, "MAXLEN", "~", KEPT, "*", "event", event))


def ended_after(store: Store, position: str) -> list[tuple[str, Event]]:
    """The next page, with each entry's position. The first position is "0"."""
    entries = store.redis.xrange(KEY, f"({position}", count=PAGE)
    return [(place, msgspec.json.decode(fields["event"])) for place, fields in entries]


def unfinished(store: Store) -> Iterator[list[Event]]:
    """Pages of the tasks that have begun and are running or parked."""
    task_ids = store.redis.zrange(keys.JOBS, 0, KEPT - 1)
    for first in range(0, len(task_ids), PAGE):
        pipe = store.redis.pipeline(transaction=False)
        for task_id in task_ids[first : first + PAGE]:
            pipe.hmget(keys.job(task_id), "message", "owner")
        begun = [
            (msgspec.json.decode(message)["headers"], owner) for message, owner in pipe.execute() if message and owner
        ]
        yield [
            _event(Job(head["task"], "", head["argsrepr"], head[PARAMS_HEADER], head["id"]), owner, "started")
            for head, owner in begun
        ]


def _event(job: Job, worker: str, kind: str) -> Event:
    task = {"uuid": job.id, "name": job.name, "args": job.label, "kwargs": "{}", "began": job.params.get(BEGAN)}
    return {"type": f"task-{kind}", "hostname": worker, "timestamp": time.time(), **task}
