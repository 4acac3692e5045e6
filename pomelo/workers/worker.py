"""A node's Celery workers: the worker, for quick tasks, and the slow worker, for checkouts, tickets and scenario runs.

Usage: python -m pomelo.workers.worker HOME worker|scenario-worker [PROJECT_FOLDER...]
"""

import importlib
import logging
import os
import pkgutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from pomelo import tasks
from pomelo.core import platform, processes
from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home
from pomelo.sessions import lost_nodes
from pomelo.store.connection import RedisError
from pomelo.store.queue import celery_worker, jobs, queues
from pomelo.store.queue.celery_app import app
from pomelo.tasks import base
from pomelo.workers import serving
from pomelo.workspaces import node_projects

SWEEP_S = 1.0  # the longest pause between two sweeps
LOST_NODES_S = 2  # how often the worker looks for lost nodes
log = logging.getLogger("pomelo.worker")


class Sweeper:
    """The loop that keeps tasks moving: it renews the worker's claims, and publishes the tasks that are due."""

    def __init__(self, worker: base.Worker, ends_lost_sessions: bool) -> None:
        self._worker = worker
        self._ends_lost_sessions = ends_lost_sessions
        self._has_swept = False
        self._revoked: set[str] = set()
        self._look_for_lost_at = 0.0

    def run(self) -> None:
        """Sweep for good. A task that parks with a deadline cuts the pause short."""
        while True:
            pause = SWEEP_S
            try:
                pause = self._sweep()
            except (RedisError, PomeloError, RuntimeError) as error:
                log.warning("cannot sweep: %s", error)
            except Exception:  # without this thread no deadline would ever pass
                log.exception("cannot sweep")
            self._worker.deadline_set.wait(pause)
            self._worker.deadline_set.clear()

    def _sweep(self) -> float:
        """Sweep once, and return the seconds until the next sweep."""
        worker = self._worker
        if worker.running:
            jobs.renew(worker.store, list(worker.running))
        self._wake_revoked()
        if self._ends_lost_sessions and time.monotonic() > self._look_for_lost_at:
            lost_nodes.end_sessions(worker.store)
            self._look_for_lost_at = time.monotonic() + LOST_NODES_S
        restarted = None if self._has_swept else worker.name
        due_in_ms = jobs.sweep(worker.store, restarted)
        self._has_swept = True
        if due_in_ms:
            return min(SWEEP_S, due_in_ms / 1000)
        return SWEEP_S

    def _wake_revoked(self) -> None:
        """Publish the parked tasks that have been revoked since the last sweep, so that Celery discards them."""
        known = self._revoked
        self._revoked = celery_worker.revoked_ids()
        for task_id in self._revoked - known:
            jobs.wake(self._worker.store, task_id)


def let_tasks_withdraw(worker: base.Worker) -> None:
    """Have each task that can `withdraw` decide for itself whether a revoke came in time."""
    names = [name for name, task in app.tasks.items() if isinstance(task, base.PomeloTask) and task.can_withdraw]

    def ask_task(task_id: str) -> bool:
        return jobs.request_revoke(worker.store, task_id, names)

    celery_worker.intercept_revokes(ask_task, afterwards=worker.deadline_set.set)


def offer_forever(worker: base.Worker, roots: list[Path]) -> None:
    """Keep the records of the projects that this node offers up to date."""
    while True:
        for root in roots:
            with suppress(RedisError):
                node_projects.refresh(worker.store, worker.home, root)
        time.sleep(node_projects.REFRESH_S)


def leave() -> None:
    """End the worker and its children at once. An unfinished task runs again, so what it started must not go on."""
    base.leaving.set()
    processes.end_trees(platform.children(os.getpid()))
    os._exit(0)


def main(home: Home, process_name: str, roots: list[Path]) -> None:
    for module in pkgutil.iter_modules(tasks.__path__):
        importlib.import_module(f"{tasks.__name__}.{module.name}")
    is_slow = process_name != "worker"
    worker = base.start_worker(home, f"{process_name}@{home.node}")
    worker.store.ping()  # waits for Redis, where Celery would sleep two seconds between tries
    let_tasks_withdraw(worker)
    if roots:
        threading.Thread(target=offer_forever, args=(worker, roots), daemon=True).start()

    def on_ready() -> None:
        signal.signal(signal.SIGTERM, lambda *_: leave())  # in place of Celery's warm shutdown
        sweeper = Sweeper(worker, ends_lost_sessions=not is_slow)
        threading.Thread(target=sweeper.run, daemon=True).start()

    own_queues = [queues.of_node(home.node), queues.SHARED]
    if is_slow:
        own_queues = [queues.slow(home.node)]
    celery_worker.run(worker.name, own_queues, on_ready, leave)


if __name__ == "__main__":
    serving.start_logging()
    main(Home(sys.argv[1]), sys.argv[2], [Path(root) for root in sys.argv[3:]])
