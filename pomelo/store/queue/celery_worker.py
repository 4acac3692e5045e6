"""Running a Celery worker, with the changes to Celery and kombu that Pomelo needs.

The private APIs that these use are listed in docs/dependencies.md.
"""

import logging
import os
import warnings
from collections.abc import Callable
from typing import Any

from celery import signals
from celery.exceptions import SecurityWarning
from celery.worker import control, state
from kombu.transport.redis import Channel

from pomelo.store.queue import jobs
from pomelo.store.queue.celery_app import app


def run(name: str, queues: list[str], on_ready: Callable[[], None], leave: Callable[[], None]) -> None:
    """Take tasks from the queues for good. `leave` must end the process, and takes the place of Celery's shutdown."""
    os.environ["C_FORCE_ROOT"] = "1"  # Celery's warning is about pickle, which is off
    warnings.simplefilter("ignore", SecurityWarning)
    _outlive_redis()
    signals.worker_ready.connect(lambda **_: on_ready(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # with a receiver, Celery leaves logging alone
    for chatty in ("celery.worker.strategy", "celery.app.trace"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    app.set_default()
    worker = app.Worker(
        hostname=name,
        pool="threads",
        concurrency=jobs.THREADS,
        queues=queues,
        without_mingle=True,
        without_gossip=True,
        quiet=True,
        redirect_stdouts=False,
    )
    # After a fatal error, Celery would take no task until its longest one had ended.
    worker.stop = lambda *_, **__: leave()
    worker.start()


def is_revoked(task_id: str) -> bool:
    """Return whether this worker has been told to revoke the task."""
    return task_id in state.revoked


def revoked_ids() -> set[str]:
    """Return the tasks that this worker has been told to revoke. It raises RuntimeError if one is added meanwhile."""
    return set(state.revoked)


def intercept_revokes(takes_over: Callable[[str], bool], afterwards: Callable[[], None]) -> None:
    """Offer each task that is being revoked to `takes_over`, and let Celery revoke only those that it declines.

    Celery would tell the task's caller at once that it is revoked, even if that turns out to be too late.
    """

    def revoke(panel: Any, task_id: str | list[str], **options: Any) -> Any:
        task_ids = [task_id] if isinstance(task_id, str) else task_id
        options["terminate"] = False  # the threads pool cannot
        try:
            declined = [each for each in task_ids if not takes_over(each)]
            return control.revoke(panel, declined, **options)
        finally:
            afterwards()

    control.Panel.data["revoke"] = revoke


def _outlive_redis() -> None:
    """Keep the worker alive when Redis restarts while a task is running.

    kombu then uses the connection that Redis dropped, and Celery takes the AttributeError that follows as fatal.
    """
    channel_class: Any = Channel
    connection_parameters = channel_class._connparams

    def if_connected(channel: Channel, *arguments: Any, **named: Any) -> Any:
        if getattr(channel.connection, "client", None) is None:
            raise ConnectionError("the connection that delivered this task has ended")
        return connection_parameters(channel, *arguments, **named)

    channel_class._connparams = if_connected
