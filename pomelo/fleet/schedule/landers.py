"""Seeing that a landing queue with tickets in it has a task, on a node that can move its branch."""

import uuid

from pomelo.fleet import task_types
from pomelo.fleet.follow_ups import triggers
from pomelo.fleet.records import Batch
from pomelo.store import landing
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.landing import Lander
from pomelo.store.queue import jobs, queues
from pomelo.store.scheduling import QueueLock


def ensure_running(lock: QueueLock, batch: Batch) -> None:
    """Submit a task for the batch's queue, unless the right node has one. A task that it replaces ends by itself."""
    store = lock.store
    if batch.landing is None or not landing.count_waiting(store, batch.id):
        return
    present = landing.lander(store, batch.id)
    node = node_for(store, batch, present.node if present else "")
    if not node or (present and present.node == node and jobs.is_unfinished(store, present.task)):
        return
    change = Change()
    if present:
        jobs.drop(change, present.task)
    chosen = Lander(str(uuid.uuid4()), node)
    landing.put_lander(change, batch.id, chosen)
    params = task_types.LandParams(batch=batch.id)
    task_types.LAND.job(params, queues.slow(node), batch.id, chosen.task).submit(change)
    lock.commit(change)


def node_for(store: Store, batch: Batch, preferred: str = "") -> str:
    """Return the node on which the batch's tickets land. It is empty if that can be any node, and none is alive."""
    assert batch.landing
    return batch.landing.node or triggers.choose_node(store, batch, preferred)
