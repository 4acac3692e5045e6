"""Scenario batches, on their node's slow queue. The scenario code loads with the first of these tasks.

Results are kept with their batch, so Celery stores none for a batch or a run.
"""

import gc
from functools import cache
from typing import TYPE_CHECKING, Any

from pomelo.core import platform
from pomelo.scenarios import task_types
from pomelo.scenarios.task_types import ArtifactsParams, BatchParams, RunParams
from pomelo.store import scenarios as stored
from pomelo.store import transfers
from pomelo.store.queue import celery_worker
from pomelo.tasks.base import Run, implements, leaving

if TYPE_CHECKING:
    from pomelo.scenarios.execution import Execution
    from pomelo.scenarios.results import RunResult

RECHECK_MS = 3000


def _cancel_batch(run: Run, params: BatchParams) -> None:
    from pomelo.scenarios import dispatch, reading

    batch = reading.batch(run.store, params.batch)
    if stored.head(run.store, batch.id)["overseer"] == run.id:
        dispatch.halt(run.store, batch.id, "cancelled")
        dispatch.oversee(run.store, run.home, batch, run.id)  # writes the report


@implements(task_types.OVERSEE, ignore_result=True, revoked=_cancel_batch)
def oversee(run: Run, params: BatchParams) -> None:
    """Hand out a batch's runs, and write its report. The task lasts as long as its batch runs."""
    from pomelo.scenarios import dispatch, reading

    batch = reading.batch(run.store, params.batch)
    unfinished = dispatch.oversee(run.store, run.home, batch, run.id)
    if not unfinished:
        gc.collect()  # only a full collection empties Python's free lists, and none is due in a steady worker
        _freeze_once()
    platform.release_memory()
    if unfinished:
        run.park(unfinished, [stored.topic(batch.id)], run.store.now_ms() + RECHECK_MS)


def _fail_run(run: Run, params: RunParams) -> None:
    _execution(run, params, discarded=True).run()


@implements(task_types.RUN, ignore_result=True, revoked=_fail_run)
def run_scenario(run: Run, params: RunParams) -> dict[str, Any]:
    return _summary(_execution(run, params).run())


@implements(task_types.DELIVER, ignore_result=True)
def deliver(run: Run, params: RunParams) -> dict[str, Any]:
    """Save, on the batch's own node, the artifacts of a run that another node made."""
    return _summary(_execution(run, params).deliver())


@implements(task_types.FETCH_ARTIFACTS)
def fetch_artifacts(run: Run, params: ArtifactsParams) -> None:
    """Hand a run's artifacts to another node's API."""
    from pomelo.scenarios import artifacts, reading

    files = reading.files(run.store, params.batch, params.index)
    transfers.leave(run.store, params.transfer_id, artifacts.pack(files))


@cache
def _freeze_once() -> None:
    """Exempt from garbage collection what the first batch has loaded, since scanning it would stall later batches."""
    gc.freeze()


def _execution(run: Run, params: RunParams, discarded: bool = False) -> "Execution":
    from pomelo.scenarios.execution import Execution

    def revoked() -> bool:
        return discarded or celery_worker.is_revoked(run.id)  # Celery cannot stop a thread that has begun

    return Execution(run.store, run.home, run.host, leaving.is_set, revoked, run.id, params.batch, params.index)


def _summary(result: "RunResult | None") -> dict[str, Any]:
    """Return what Flower shows of a run."""
    if result is None:
        return {"status": "cancelled"}
    return {"status": result.status, "score": result.score}
