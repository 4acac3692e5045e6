"""A Celery worker. Usage: python -m pomelo.workers.worker HOME worker|scenario-worker [PROJECT_FOLDER...]"""

import importlib
import logging
import os
import pkgutil
import signal
import sys
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from celery import signals
from celery.exceptions import SecurityWarning
from celery.worker import control, state
from kombu.transport.redis import Channel

from pomelo import tasks
from pomelo.core import platform, processes
from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home
from pomelo.sessions import lost_nodes
from pomelo.store import keys
from pomelo.store.change import CLAIM_MS
from pomelo.store.connection import RedisError
from pomelo.store.queue import jobs
from pomelo.store.queue.celery_app import app
from pomelo.tasks import base
from pomelo.workers import serving
from pomelo.workspaces import node_projects

log = logging.getLogger("pomelo.worker")


def sweep_forever(worker: base.Worker) -> None:
    """Renews this worker's claims, wakes revoked tasks so that Celery discards them, and publishes what is due."""
    restarted: str | None = worker.name
    revoked: set[str] = set()
    bury_at = 0.0
    while True:
        pause = 1.0
        try:
            if worker.running:
                jobs.renew(worker.store, list(worker.running))
            known, revoked = revoked, set(state.revoked)
            for task_id in revoked - known:
                jobs.wake(worker.store, task_id)
            if worker.name.startswith("worker@") and time.monotonic() > bury_at:
                lost_nodes.bury_lost(worker.store)
                bury_at = time.monotonic() + 2
            due_in_ms, restarted = jobs.sweep(worker.store, restarted), None
            pause = min(pause, (due_in_ms or CLAIM_MS) / 1000)
        except (RedisError, PomeloError, RuntimeError) as error:
            log.warning("cannot sweep: %s", error)
        except Exception:  # without this thread no deadline would ever pass
            log.exception("cannot sweep")
        worker.deadline_set.wait(pause)
        worker.deadline_set.clear()


def sweep_after_revokes(worker: base.Worker) -> None:
    """Celery tells the caller at once that a task is revoked. A task that can `withdraw` decides that itself."""
    deciding = [name for name, task in app.tasks.items() if isinstance(task, base.PomeloTask) and task.withdraw]

    def revoke(panel: Any, task_id: str | list[str], **named: Any) -> Any:
        task_ids = [task_id] if isinstance(task_id, str) else task_id
        try:
            others = [each for each in task_ids if not jobs.request_revoke(worker.store, each, deciding)]
            return control.revoke(panel, others, **named | {"terminate": False})  # the threads pool cannot
        finally:
            worker.deadline_set.set()

    control.Panel.data["revoke"] = revoke


def outlive_redis() -> None:
    """With a task running, kombu uses the connection that Redis dropped. Celery takes its AttributeError as fatal."""
    kind: Any = Channel
    parameters = kind._connparams

    def if_connected(channel: Channel, *arguments: Any, **named: Any) -> Any:
        if getattr(channel.connection, "client", None) is None:
            raise ConnectionError("the connection that delivered this task has ended")
        return parameters(channel, *arguments, **named)

    kind._connparams = if_connected


def offer_forever(worker: base.Worker, roots: list[Path]) -> None:
    while roots:
        for root in roots:
            with suppress(RedisError):
                node_projects.refresh(worker.store, worker.home, root)
        time.sleep(node_projects.REFRESH_S)


def leave(*_: Any, **__: Any) -> None:
    """No task needs a warm shutdown: an unfinished one runs again. What it started must not run twice."""
    base.leaving.set()
    processes.end_trees(platform.children(os.getpid()))
    os._exit(0)


def main(home: Home, kind: str, roots: list[Path]) -> None:
    for module in pkgutil.iter_modules(tasks.__path__):
        importlib.import_module(f"{tasks.__name__}.{module.name}")
    worker = base.start_worker(home, f"{kind}@{home.node}")
    worker.store.redis.ping()  # waits for Redis, where Celery would sleep two seconds between tries

    outlive_redis()
    sweep_after_revokes(worker)
    threading.Thread(target=offer_forever, args=(worker, roots), daemon=True).start()

    @signals.worker_ready.connect(weak=False)  # type: ignore[untyped-decorator]
    def ready(**_: Any) -> None:
        signal.signal(signal.SIGTERM, leave)
        threading.Thread(target=sweep_forever, args=(worker,), daemon=True).start()

    signals.setup_logging.connect(lambda **_: None, weak=False)
    for chatty in ("celery.worker.strategy", "celery.app.trace"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    queues = [keys.node_queue(home.node), keys.SHARED_QUEUE] if kind == "worker" else [keys.slow_queue(home.node)]
    app.set_default()
    quiet = {"without_mingle": True, "without_gossip": True, "quiet": True, "redirect_stdouts": False}
    celery_worker = app.Worker(hostname=worker.name, pool="threads", concurrency=jobs.THREADS, queues=queues, **quiet)
    celery_worker.stop = leave  # after a fatal error it would take no task until its longest one had ended
    celery_worker.start()


if __name__ == "__main__":
    serving.start_logging()
    os.environ["C_FORCE_ROOT"] = "1"  # Celery's warning is about pickle, which is off
    warnings.simplefilter("ignore", SecurityWarning)
    main(Home(sys.argv[1]), sys.argv[2], [Path(root) for root in sys.argv[3:]])
