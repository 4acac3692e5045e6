"""Scenario batches, on their node's slow queue. The scenario code loads with the first of these tasks.

Results are kept with their batch, so Celery stores none.
"""

import gc
from typing import TYPE_CHECKING, Any

from pomelo.core import platform
from pomelo.store import scenarios as stored
from pomelo.tasks.base import Run, leaving, task

if TYPE_CHECKING:
    from pomelo.scenarios.execution import Execution
    from pomelo.scenarios.results import RunResult

ROUND_MS = 3000


@task("pomelo.scenario.batch", ignore_result=True)
def oversee(run: Run) -> None:
    """Lasts as long as its batch runs."""
    from pomelo.scenarios import dispatch, reading

    batch = reading.batch(run.store, run.params["batch"])
    unfinished = dispatch.oversee(run.store, run.home, batch, run.id)
    if not unfinished:
        gc.collect()  # only a full collection empties Python's free lists, and none is due in a steady worker
    platform.release_memory()
    if unfinished:
        run.park(unfinished, [stored.key(batch.id)], run.store.now_ms() + ROUND_MS)


@task("pomelo.scenario.run", ignore_result=True)
def run_scenario(run: Run) -> dict[str, Any]:
    return _brief(_execution(run).run())


@task("pomelo.scenario.deliver", ignore_result=True)
def deliver(run: Run) -> dict[str, Any]:
    return _brief(_execution(run).deliver())


def _execution(run: Run) -> "Execution":
    from pomelo.scenarios.execution import Execution

    return Execution(run.store, run.home, run.host, leaving.is_set, run.id, run.params["batch"], run.params["index"])


def _brief(result: "RunResult | None") -> dict[str, Any]:
    return {"status": result.status, "score": result.score} if result else {"status": "cancelled"}
