"""The tasks that Flower shows, for the times when it was not listening. Celery's own events are not stored."""

import time
from collections.abc import Iterator
from typing import Any

import msgspec

from pomelo.store import keys
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import jobs
from pomelo.store.queue.jobs import Job

KEPT = 10_000
PAGE = 200
BEGAN = "first_run_at"  # the parameter that holds when the task was first delivered
Event = dict[str, Any]  # the fields of a Celery event, and `began`


def end(store: Store, job: Job, worker: str, outcome: str, **fields: Any) -> None:
    """Drop the task's record and log its end, in one commit. `outcome` is succeeded, failed or revoked."""
    event = _event(job, worker, outcome) | fields
    change = jobs.drop(Change(), job.id)
    change._write("XADD", keys.TASK_LOG, "MAXLEN", "~", KEPT, "*", "event", msgspec.json.encode(event).decode())
    store.commit(change)


def ended_after(store: Store, position: str) -> list[tuple[str, Event]]:
    """Return the next page of tasks that have ended, each with its position. The log begins after the position "0"."""
    entries = store._redis.xrange(keys.TASK_LOG, f"({position}", count=PAGE)
    return [(place, msgspec.json.decode(fields["event"])) for place, fields in entries]


def unfinished(store: Store) -> Iterator[list[Event]]:
    """Yield pages of `task-started` events, for the tasks that have begun and are running or parked."""
    task_ids = store._redis.zrange(keys.JOBS, 0, KEPT - 1)
    for first in range(0, len(task_ids), PAGE):
        page = task_ids[first : first + PAGE]
        events = []
        for message, owner in store._read_each(("HMGET", keys.job(task_id), "message", "owner") for task_id in page):
            if message and owner:
                headers = msgspec.json.decode(message)["headers"]
                job = Job(headers["task"], "", headers["argsrepr"], headers[jobs.PARAMS_HEADER], headers["id"])
                events.append(_event(job, owner, "started"))
        yield events


def _event(job: Job, worker: str, kind: str) -> Event:
    return {
        "type": f"task-{kind}",
        "hostname": worker,
        "timestamp": time.time(),
        "uuid": job.id,
        "name": job.name,
        "args": job.label,
        "kwargs": "{}",
        "began": job.params.get(BEGAN),
    }
