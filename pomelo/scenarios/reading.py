"""Reading batches, their progress and their results from Redis and from a node's disk."""

from functools import lru_cache

from pomelo.core.errors import NotFound
from pomelo.scenarios import artifacts
from pomelo.scenarios.batch import Batch
from pomelo.scenarios.results import Progress, Report, RunResult, Update
from pomelo.store import scenarios as stored
from pomelo.store.connection import Store


def batch(store: Store, batch_id: str, head: stored.Head | None = None) -> Batch:
    """Return the batch as it was submitted.

    A caller that has read its `head` saves a round trip.
    """
    head = head or stored.head(store, batch_id)
    return _batch(store, batch_id, head["overseer"])


@lru_cache(maxsize=8)
def _batch(store: Store, batch_id: str, _overseer: str) -> Batch:
    """Cache a batch by its overseer too, since a deleted batch can be submitted again, changed."""
    return Batch.model_validate_json(stored.spec(store, batch_id))


def progress(store: Store, batch_id: str) -> Progress:
    return Progress.model_validate({**stored.head(store, batch_id), "batch": batch_id})


def results(store: Store, batch_id: str, skip: int = 0) -> list[RunResult]:
    """Return the results after the first `skip`, in the order in which their runs ended."""
    return [RunResult.model_validate_json(text) for text in stored.results(store, batch_id, skip)]


def update(store: Store, batch_id: str, seen: int) -> Update:
    return Update(**dict(progress(store, batch_id)), results=results(store, batch_id, seen))


def report(store: Store, batch_id: str) -> Report:
    state = progress(store, batch_id).state  # first, so that a report that says "done" has every result
    found = batch(store, batch_id).report(results(store, batch_id), state)
    declined = stored.declined(store, batch_id)
    found.notices = [f"the node {node} was left out: {why}" for node, why in declined.items()]
    return found


def files(store: Store, batch_id: str, index: int) -> artifacts.Files:
    """Return a run's artifacts. This works only on the batch's node."""
    found = batch(store, batch_id)
    if index >= found.planned:
        raise NotFound(f"{batch_id} has only {found.planned} runs, counted from 0")
    return artifacts.load(found.folder_of(index))
