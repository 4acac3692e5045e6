"""Scenario batches, on their node's slow queue. The scenario code loads with the first of these tasks.

Results are kept with their batch, so Celery stores none for a batch or a run.
"""

import gc
from functools import cache
from typing import TYPE_CHECKING, Any

from celery.worker import state

from pomelo.core import platform
from pomelo.store import scenarios as stored
from pomelo.tasks.base import Run, leaving, task

if TYPE_CHECKING:
    from pomelo.scenarios.execution import Execution
    from pomelo.scenarios.results import RunResult

ROUND_MS = 3000


@cache
def _spare_modules() -> None:
    """What a first batch leaves is there for good. Looking through it would stall every later one."""
    gc.freeze()


def _cancel_batch(run: Run) -> None:
    from pomelo.scenarios import dispatch, reading

    batch = reading.batch(run.store, run.params["batch"])
    if stored.head(run.store, batch.id)["overseer"] == run.id:
        dispatch.halt(run.store, batch.id, "cancelled")
        dispatch.oversee(run.store, run.home, batch, run.id)  # writes the report


def _fail_run(run: Run) -> None:
    _execution(run, discarded=True).run()


@task("pomelo.scenario.batch", ignore_result=True, revoked=_cancel_batch)
def oversee(run: Run) -> None:
    """Lasts as long as its batch runs."""
    from pomelo.scenarios import dispatch, reading

    batch = reading.batch(run.store, run.params["batch"])
    unfinished = dispatch.oversee(run.store, run.home, batch, run.id)
    if not unfinished:
        gc.collect()  # only a full collection empties Python's free lists, and none is due in a steady worker
        _spare_modules()
    platform.release_memory()
    if unfinished:
        run.park(unfinished, [stored.key(batch.id)], run.store.now_ms() + ROUND_MS)


@task("pomelo.scenario.run", ignore_result=True, revoked=_fail_run)
def run_scenario(run: Run) -> dict[str, Any]:
    return _brief(_execution(run).run())


@task("pomelo.scenario.deliver", ignore_result=True)
def deliver(run: Run) -> dict[str, Any]:
    return _brief(_execution(run).deliver())


@task("pomelo.scenario.lend")
def lend(run: Run) -> None:
    """Hands a run's artifacts to another node's API."""
    from pomelo.scenarios import artifacts, reading

    files = reading.files(run.store, run.params["batch"], run.params["index"])
    stored.lend(run.store, run.params["loan"], artifacts.pack(files))


def _execution(run: Run, discarded: bool = False) -> "Execution":
    from pomelo.scenarios.execution import Execution

    def revoked() -> bool:
        return discarded or run.id in state.revoked  # Celery cannot stop a thread that has begun

    batch, index = run.params["batch"], run.params["index"]
    return Execution(run.store, run.home, run.host, leaving.is_set, revoked, run.id, batch, index)


def _brief(result: "RunResult | None") -> dict[str, Any]:
    return {"status": result.status, "score": result.score} if result else {"status": "cancelled"}
