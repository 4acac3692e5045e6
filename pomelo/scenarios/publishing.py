"""Writing a batch's report to its folder.

Usage: python -m pomelo.scenarios.publishing HOME BATCH STATE
"""

import subprocess
import sys
from typing import cast

from pomelo.core.settings import Home
from pomelo.scenarios import artifacts, reading
from pomelo.scenarios.batch import Batch
from pomelo.scenarios.results import State
from pomelo.store.connection import Store

MOST_RUNS_IN_PROCESS = 500


def publish(store: Store, home: Home, batch: Batch, state: State) -> None:
    """Write the batch's report with this state.

    A large report is built in a process of its own, since a worker would keep the memory it took.
    """
    if batch.planned > MOST_RUNS_IN_PROCESS:
        subprocess.run(home.command(__name__, batch.id, state), check=True)
    else:
        _write(store, batch, state)


def _write(store: Store, batch: Batch, state: State) -> None:
    report = reading.report(store, batch.id)
    artifacts.publish(batch.folder, report.model_copy(update={"state": state}))


if __name__ == "__main__":
    own_store = Store(Home(sys.argv[1]).redis_url, patient=True)
    _write(own_store, reading.batch(own_store, sys.argv[2]), cast(State, sys.argv[3]))
