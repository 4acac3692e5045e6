"""Celery tasks that cannot be lost.

Until it has a result, a task's message is also kept in a job record with a due time. A queued task is due when it
should have started, a running one when its worker stops renewing the claim, a parked one at its deadline. The sweep
publishes what is due again, under the same task id, so every task must be safe to run twice.

Messages are built here, in Celery's documented protocol 2, so that a commit can publish them atomically.
"""

import base64
import uuid
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from pomelo.core.errors import Cancelled, PomeloError, from_wire
from pomelo.store import keys
from pomelo.store.change import Change
from pomelo.store.connection import CLAIM_MS, Store
from pomelo.store.queue import queues

THREADS = 64  # of each worker
PARAMS_HEADER = "pomelo_params"
RECORDED_HEADER = "pomelo_recorded"  # marks a message that was built here, and so has a job record
STRANDED = "stranded_on"  # the parameter that names the lost node from whose queue a task was recalled


@dataclass
class Job:
    """One task on its way to a worker. Its methods add to a change, and return that change."""

    name: str
    queue: str
    label: str  # all that Flower shows of the task's arguments
    params: dict[str, Any]  # they travel in a header, which Flower never shows
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    headers: dict[str, Any] = field(default_factory=dict)  # what a user's chain or chord adds
    canvas: dict[str, Any] = field(default_factory=dict)

    def message(self) -> str:
        """Return the task's message, in the envelope in which kombu keeps one in Redis."""
        body = msgspec.json.encode([[], {}, self.canvas])
        envelope = {
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "body": base64.b64encode(body).decode(),
            "headers": {
                "lang": "py",
                "task": self.name,
                "id": self.id,
                "root_id": self.id,
                **self.headers,
                "argsrepr": self.label,
                "kwargsrepr": "{}",
                PARAMS_HEADER: self.params,
                RECORDED_HEADER: True,
            },
            "properties": {
                "correlation_id": self.id,
                "delivery_tag": uuid.uuid4().hex,
                "delivery_info": {"exchange": "", "routing_key": self.queue},
                "body_encoding": "base64",
            },
        }
        return msgspec.json.encode(envelope).decode()

    def submit(self, change: Change) -> Change:
        """Record and publish the task, unless one with its id is unfinished or has a result (which lasts a day)."""
        return change._job("submit", self.id, message=self.message(), queue=self.queue)

    def record(self, change: Change) -> Change:
        """Record the task as `submit` does, but leave it to Celery to publish its first message."""
        return change._job("record", self.id, message=self.message(), queue=self.queue)

    def move(self, change: Change) -> Change:
        """Replace the task's record, and publish it in its present queue."""
        return change._job("move", self.id, message=self.message(), queue=self.queue)

    def park(self, change: Change, topics: list[str], deadline_ms: int | None) -> Change:
        """Hold the task back until one of the topics is woken, or Redis's clock passes the deadline."""
        due = "+inf" if deadline_ms is None else str(deadline_ms)
        return change._job("park", self.id, message=self.message(), queue=self.queue, topics=topics, due=due)


def _in_state(task_id: str, state: str | None) -> Change:
    """Return a change that commits only while the task's record has that state."""
    return Change()._expect(state, "HGET", keys.job(task_id), "state")


def _never_claimed(task_id: str) -> Change:
    """Return a change that commits only if no worker has claimed the task, now or before."""
    return Change()._expect(0, "HEXISTS", keys.job(task_id), "owner")


# Claims


def claim(store: Store, job: Job, owner: str, recorded: bool) -> bool:
    """Claim a delivered task for the worker `owner`. Return False if the task is finished, parked or running.

    A message that is not `recorded` was built by Celery, and is good only for the task's first run.
    """
    key = keys.job(job.id)
    if recorded:
        change = _in_state(job.id, "queued")
    else:
        change = _never_claimed(job.id)
        change._expect(0, "EXISTS", keys.result(job.id))
        change._write("HSET", key, "message", job.message(), "queue", job.queue)
    change._write("HSET", key, "state", "running", "owner", owner)
    change._write("ZADD", keys.JOBS, store.now_ms() + CLAIM_MS, job.id)
    return store.commit(change)


def renew(store: Store, task_ids: Iterable[str]) -> None:
    """Renew the claims of those of the tasks that are still running."""
    due = store.now_ms() + CLAIM_MS
    for task_id in task_ids:
        change = _in_state(task_id, "running")
        store.commit(change._write("ZADD", keys.JOBS, due, task_id))


def count_running(store: Store, owner: str) -> int:
    """Return the number of tasks whose claims that worker still renews."""
    now = store.now_ms()
    claimed = store._redis.zrangebyscore(keys.JOBS, now, now + CLAIM_MS)
    found = store._read_at_once([("HMGET", keys.job(task_id), "state", "owner") for task_id in claimed])
    return found.count(["running", owner])


# Ending a task early


def drop(change: Change, task_id: str) -> Change:
    """Have the change delete a task's record, so that its messages are no longer run."""
    return change._job("drop", task_id)


def drop_if_waiting(store: Store, task_id: str) -> bool:
    """Drop a task that has not begun. Return False if a worker has claimed it, now or before."""
    return store.commit(drop(_never_claimed(task_id), task_id))


def wake(store: Store, task_id: str) -> bool:
    """Publish a task if it is parked, and return whether it was."""
    return store.commit(_in_state(task_id, "parked")._job("republish", task_id))


def abandon(task_id: str) -> Change:
    """Return a change that ends a parked task for which nobody waits any more.

    The task leaves no result, so it can be submitted again.
    """
    change = _in_state(task_id, "parked")
    change._write("HSET", keys.job(task_id), "abandoned", 1)
    return change._job("republish", task_id)


def is_abandoned(store: Store, task_id: str) -> bool:
    """Return whether the task was woken by `abandon`."""
    return bool(store._redis.hexists(keys.job(task_id), "abandoned"))


def request_revoke(store: Store, task_id: str, names: Collection[str]) -> bool:
    """Ask an unfinished task of one of those names to revoke itself. Return False if there is no such task."""
    key = keys.job(task_id)
    message, owner = store._redis.hmget(key, "message", "owner")
    if message is None:
        return False
    headers = msgspec.json.decode(message)["headers"]
    is_untouched_signature = owner is None and "args" in headers[PARAMS_HEADER]  # Celery can simply discard that
    if headers["task"] not in names or is_untouched_signature:
        return False
    change = Change()._expect(1, "EXISTS", key)._write("HSET", key, "revoke", 1)
    if not store.commit(change):
        return False
    wake(store, task_id)
    return True


def is_revoke_requested(store: Store, task_id: str) -> bool:
    """Return whether `request_revoke` has asked the task to revoke itself."""
    return bool(store._redis.hexists(keys.job(task_id), "revoke"))


def refuse_revoke(store: Store, task_id: str) -> None:
    """Forget a request to revoke the task, which came too late."""
    store.commit(Change()._write("HDEL", keys.job(task_id), "revoke"))


# Recovery


def sweep(store: Store, restarted: str | None = None) -> int | None:
    """Publish the tasks that are due, and return the ms until the next one is, or None if none ever is.

    The claims of the worker that has `restarted` lapse at once, as do the messages that it may have taken.
    """
    if not store._redis.exists(keys.JOBS):  # an idle stack sweeps every second, and gets no further than this
        return None
    now = store.now_ms()
    horizon = now + CLAIM_MS if restarted else now
    for task_id, due in store._redis.zrangebyscore(keys.JOBS, "-inf", horizon, withscores=True):
        state, queue, owner = store._redis.hmget(keys.job(task_id), "state", "queue", "owner")
        change = _in_state(task_id, state)
        change._expect(int(due), "ZSCORE", keys.JOBS, task_id)
        was_cut_short = state == "running" and owner == restarted
        if state == "queued" and store._redis.llen(queue):  # it may only be behind others
            store.commit(change._write("ZADD", keys.JOBS, now + CLAIM_MS, task_id))
        elif due <= now or state == "queued" or was_cut_short:
            store.commit(change._job("republish", task_id))
    following = store._redis.zrangebyscore(keys.JOBS, now, "(+inf", start=0, num=1, withscores=True)
    if not following:
        return None
    _, next_due = following[0]
    return int(next_due) - now


def recall(store: Store, node: str, names: Collection[str]) -> None:
    """Move the tasks of those names from a lost node's queues to the shared one, where they can tell their callers."""
    for queue in (queues.of_node(node), queues.slow(node)):
        for stored in store._redis.lrange(queue, 0, -1):
            message = msgspec.json.decode(stored)
            headers = message["headers"]
            if headers["task"] not in names:
                continue
            task_id = headers["id"]
            change = Change()._write("LREM", queue, 1, stored)
            if store._redis.hmget(keys.job(task_id), "state", "queue") == ["queued", queue]:
                headers[PARAMS_HEADER][STRANDED] = node
                message["properties"]["delivery_info"]["routing_key"] = queues.SHARED
                change.include(_in_state(task_id, "queued"))
                change._job("move", task_id, message=msgspec.json.encode(message).decode(), queue=queues.SHARED)
            store.commit(change)


# Results


def is_unfinished(store: Store, task_id: str) -> bool:
    """Return whether the task is queued, running or parked."""
    return bool(store._redis.exists(keys.job(task_id)))


def is_parked(store: Store, task_id: str) -> bool:
    return bool(store._redis.hget(keys.job(task_id), "state") == "parked")


def has_result(store: Store, task_id: str) -> bool:
    """Return whether Celery holds a result of the task. It does for a day after the task ended or was revoked."""
    return bool(store._redis.exists(keys.result(task_id)))


def earlier_result(store: Store, task_id: str) -> str | None:
    """Return the value or error that Celery has stored for the task, in the form that `outcome` reads."""
    stored: str | None = store._redis.get(keys.result(task_id))
    if stored and msgspec.json.decode(stored)["status"] in ("SUCCESS", "FAILURE"):
        return stored
    return None


def outcome(stored: str | bytes) -> Any:
    """Return the value in a result that Celery stored, or raise the task's error."""
    meta = msgspec.json.decode(stored)
    if meta["status"] == "SUCCESS":
        return meta["result"]
    if meta["status"] == "REVOKED":
        raise Cancelled("the task was revoked")
    failure = meta["result"]
    if failure.get("exc_module") == PomeloError.__module__:
        message, code, details = failure["exc_message"]
        raise from_wire({"error": code, "message": message, **details})
    raise PomeloError(f"the task failed with {failure.get('exc_type')}; see `pom logs`")
