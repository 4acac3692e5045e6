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
from pomelo.store.change import CLAIM_MS, Change
from pomelo.store.connection import Store

THREADS = 64  # of each worker
PARAMS_HEADER = "pomelo_params"
RECORDED_HEADER = "pomelo_recorded"
STRANDED = "stranded_on"  # the parameter that names the lost node from whose queue a task was recalled


@dataclass
class Job:
    """`label` is all that Flower shows. `params` travel in a header, which it never shows."""

    name: str
    queue: str
    label: str
    params: dict[str, Any]
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    headers: dict[str, Any] = field(default_factory=dict)  # what a user's chain or chord adds
    canvas: dict[str, Any] = field(default_factory=dict)

    def message(self) -> str:
        headers = {"lang": "py", "task": self.name, "id": self.id, "root_id": self.id, **self.headers}
        headers |= {"argsrepr": self.label, "kwargsrepr": "{}", PARAMS_HEADER: self.params, RECORDED_HEADER: True}
        properties = {
            "correlation_id": self.id,
            "delivery_tag": uuid.uuid4().hex,
            "delivery_info": {"exchange": "", "routing_key": self.queue},
            "body_encoding": "base64",
        }
        body = base64.b64encode(msgspec.json.encode([[], {}, self.canvas])).decode()
        envelope = {"content-type": "application/json", "content-encoding": "utf-8", "body": body}
        return msgspec.json.encode({**envelope, "headers": headers, "properties": properties}).decode()

    def submit(self, change: Change) -> Change:
        """Does nothing if a task with this id is unfinished, or has a result (those are kept for a day)."""
        return change.job("submit", self.id, message=self.message(), queue=self.queue)

    def record(self, change: Change) -> Change:
        """As `submit`, for a task whose first message Celery itself publishes."""
        return change.job("record", self.id, message=self.message(), queue=self.queue)

    def move(self, change: Change) -> Change:
        return change.job("move", self.id, message=self.message(), queue=self.queue)

    def park(self, change: Change, topics: list[str], deadline_ms: int | None) -> Change:
        due = "+inf" if deadline_ms is None else str(deadline_ms)
        return change.job("park", self.id, message=self.message(), queue=self.queue, topics=topics, due=due)


def claim(store: Store, job: Job, owner: str, recorded: bool) -> bool:
    """False for a delivery whose task is finished, parked or running.

    A message that is not `recorded` was built by Celery, and is good only for the task's first run.
    """
    if recorded:
        change = Change().expect("queued", "HGET", keys.job(job.id), "state")
    else:
        change = Change().expect(0, "HEXISTS", keys.job(job.id), "owner").expect(0, "EXISTS", keys.result(job.id))
        change.write("HSET", keys.job(job.id), "message", job.message(), "queue", job.queue)
    change.write("HSET", keys.job(job.id), "state", "running", "owner", owner)
    return store.commit(change.write("ZADD", keys.JOBS, store.now_ms() + CLAIM_MS, job.id))


def renew(store: Store, task_ids: Iterable[str]) -> None:
    due = store.now_ms() + CLAIM_MS
    for task_id in task_ids:
        change = Change().expect("running", "HGET", keys.job(task_id), "state")
        store.commit(change.write("ZADD", keys.JOBS, due, task_id))


def count_running(store: Store, owner: str) -> int:
    """The tasks whose claims that worker still renews."""
    now = store.now_ms()
    claimed = store.redis.zrangebyscore(keys.JOBS, now, now + CLAIM_MS)
    found = store.read_at_once([("HMGET", keys.job(task_id), "state", "owner") for task_id in claimed])
    return found.count(["running", owner])


def drop(change: Change, task_id: str) -> Change:
    """Have the change delete a task's record, so that no message of the task is run again."""
    return change.job("drop", task_id)


def has_result(store: Store, task_id: str) -> bool:
    """Return whether Celery holds a result of the task. It does for a day after the task ended or was revoked."""
    return bool(store.redis.exists(keys.result(task_id)))


def drop_if_waiting(store: Store, task_id: str) -> bool:
    """False if a worker has claimed it, now or before."""
    return store.commit(Change().expect(0, "HEXISTS", keys.job(task_id), "owner").job("drop", task_id))


def wake(store: Store, task_id: str) -> bool:
    """Publishes the task if it is parked."""
    return store.commit(Change().expect("parked", "HGET", keys.job(task_id), "state").job("republish", task_id))


def abandon(task_id: str) -> Change:
    """Ends a parked task that nobody waits for any more. It leaves no result, so it can be submitted again."""
    change = Change().expect("parked", "HGET", keys.job(task_id), "state")
    return change.write("HSET", keys.job(task_id), "abandoned", 1).job("republish", task_id)


def is_abandoned(store: Store, task_id: str) -> bool:
    return bool(store.redis.hexists(keys.job(task_id), "abandoned"))


def request_revoke(store: Store, task_id: str, names: Collection[str]) -> bool:
    """Asks an unfinished task of one of those names to revoke itself. False if there is no such task."""
    message, owner = store.redis.hmget(keys.job(task_id), "message", "owner")
    if message is None:
        return False
    headers = msgspec.json.decode(message)["headers"]
    is_untouched_signature = owner is None and "args" in headers[PARAMS_HEADER]  # Celery can simply discard that
    if headers["task"] not in names or is_untouched_signature:
        return False
    change = Change().expect(1, "EXISTS", keys.job(task_id)).write("HSET", keys.job(task_id), "revoke", 1)
    if not store.commit(change):
        return False
    wake(store, task_id)
    return True


def is_revoke_requested(store: Store, task_id: str) -> bool:
    return bool(store.redis.hexists(keys.job(task_id), "revoke"))


def refuse_revoke(store: Store, task_id: str) -> None:
    store.commit(Change().write("HDEL", keys.job(task_id), "revoke"))


def sweep(store: Store, restarted: str | None = None) -> int | None:
    """Publishes what is due, and returns the ms until more is. A `restarted` worker's claims lapse at once."""
    now = store.now_ms()
    horizon = now + CLAIM_MS if restarted else now
    for task_id, due in store.redis.zrangebyscore(keys.JOBS, "-inf", horizon, withscores=True):
        state, queue, owner = store.redis.hmget(keys.job(task_id), "state", "queue", "owner")
        change = Change().expect(state, "HGET", keys.job(task_id), "state")
        change.expect(int(due), "ZSCORE", keys.JOBS, task_id)
        if state == "queued" and store.redis.llen(queue):  # it may only be behind others
            store.commit(change.write("ZADD", keys.JOBS, now + CLAIM_MS, task_id))
        elif due <= now or state == "queued" or (state == "running" and owner == restarted):
            store.commit(change.job("republish", task_id))
    following = store.redis.zrangebyscore(keys.JOBS, now, "(+inf", start=0, num=1, withscores=True)
    return int(following[0][1]) - now if following else None


def recall(store: Store, node: str, names: Collection[str]) -> None:
    """Moves the tasks of those names from a lost node's queues to the shared one, where they can tell their callers."""
    for queue in (keys.node_queue(node), keys.slow_queue(node)):
        for stored in store.redis.lrange(queue, 0, -1):
            message = msgspec.json.decode(stored)
            if (headers := message["headers"])["task"] not in names:
                continue
            change = Change().write("LREM", queue, 1, stored)
            if store.redis.hmget(keys.job(headers["id"]), "state", "queue") == ["queued", queue]:
                headers[PARAMS_HEADER][STRANDED] = node
                message["properties"]["delivery_info"]["routing_key"] = keys.SHARED_QUEUE
                change.expect("queued", "HGET", keys.job(headers["id"]), "state")
                change.job(
                    "move", headers["id"], message=msgspec.json.encode(message).decode(), queue=keys.SHARED_QUEUE
                )
            store.commit(change)


def outcome(stored: str | bytes) -> Any:
    """The value in a Celery result, or its error raised."""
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
