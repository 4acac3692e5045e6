"""What every task shares: a claim while it runs, parking while it waits, and a face for Flower."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NoReturn

from celery import Task, signals
from celery.app.task import Context
from celery.exceptions import Ignore

from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home
from pomelo.core.wire import Model
from pomelo.sessions.host_client import HostClient
from pomelo.store import nodes
from pomelo.store.change import Change
from pomelo.store.connection import RedisError, Store, explain
from pomelo.store.queue import jobs, task_log
from pomelo.store.queue.celery_app import app
from pomelo.store.queue.jobs import Job
from pomelo.store.queue.task_type import ParamsT, TaskType

PATIENCE_S = 60
SHOWN = ("handle", "turn", "reached", "stop_reason", "state", "cause", "stopped", "deleted", "status", "score")
log = logging.getLogger("pomelo.tasks")


@dataclass
class Worker:
    home: Home
    name: str
    store: Store
    running: set[str] = field(default_factory=set)
    deadline_set: threading.Event = field(default_factory=threading.Event)


# Set before a worker kills its children on the way out, so that no task takes their death for a result.
leaving = threading.Event()
_workers: list[Worker] = []


def start_worker(home: Home, name: str) -> Worker:
    _workers.append(Worker(home, name, Store(home.redis_url, patient=True)))
    return _workers[0]


class _Leave(Exception):
    """The task goes on in a later delivery, if this change commits; else it runs again at once."""

    def __init__(self, change: Change, has_deadline: bool = False) -> None:
        self.change, self.has_deadline = change, has_deadline


class Run:
    """One delivery of a task. What it puts in `params` is there in the next."""

    def __init__(self, worker: Worker, job: Job) -> None:
        self.job, self.id, self.params = job, job.id, job.params
        self.store, self.home = worker.store, worker.home
        self.host = HostClient(worker.home, retry_for_s=PATIENCE_S)
        self.lost_node: str | None = job.params.pop(jobs.STRANDED, None)

    def move_to(self, queue: str) -> None:
        """Returns only on a worker of that queue."""
        if self.lost_node:
            raise nodes.down(self.lost_node)
        if self.job.queue != queue:
            self.job.queue = queue
            raise _Leave(self.job.move(Change()))

    def park(self, unchanged: Change, topics: list[str], deadline_ms: int | None = None) -> NoReturn:
        """Frees the thread until a topic is woken or Redis's clock passes the deadline. `unchanged` commits with it."""
        self.params["parked"] = True
        raise _Leave(self.job.park(unchanged, topics, deadline_ms), deadline_ms is not None)


class Result:
    """Callers get all of it; Flower and the logs get only handles, numbers and outcomes."""

    def __init__(self, value: Any) -> None:
        self.value = value.model_dump(mode="json") if isinstance(value, Model) else value

    def __json__(self) -> Any:
        return self.value

    def __repr__(self) -> str:
        fields = self.value if isinstance(self.value, dict) else {}
        fields = {**fields.get("session", {}), **fields.get("wait", {}), **fields}
        return " ".join(f"{name}={fields[name]}" for name in SHOWN if fields.get(name) is not None) or "done"


class PomeloTask(Task):  # type: ignore[misc]
    throws = (PomeloError,)
    typing = False
    work: Callable[[Run], Any]
    revoked: Callable[[Run], None] | None = None
    # With this, a revoke counts only if it returns True. Otherwise it came too late, and the task goes on.
    withdraw: Callable[[Run], bool] | None = None

    def job_of(self, request: Any) -> Job:
        carried = ("root_id", "parent_id", "group", "group_index", "stamped_headers", "stamps")
        headers = {name: value for name in carried if (value := request.get(name)) is not None}
        canvas = {name: request.get(name) for name in ("callbacks", "errbacks", "chain", "chord")}
        params = request.get(jobs.PARAMS_HEADER) or {"args": request.args, "kwargs": request.kwargs}
        queue = request.delivery_info["routing_key"]
        return Job(self.name, queue, request.get("argsrepr") or "", params, request.id, headers, canvas)

    def deliver(self) -> Result:
        worker, job = _workers[0], self.job_of(self.request)
        recorded = bool(self.request.get(jobs.RECORDED_HEADER))
        if job.id in worker.running or not jobs.claim(worker.store, job, worker.name, recorded):
            raise Ignore
        job.params.setdefault(task_log.BEGAN, time.time())
        if job.params.get("parked") and jobs.is_abandoned(worker.store, job.id):
            self._end_revoked(worker, job)
        while True:
            worker.running.add(job.id)
            try:
                run = Run(worker, job)
                if self.withdraw and jobs.is_revoke_requested(worker.store, job.id):
                    if self.withdraw(run):
                        self.backend.mark_as_revoked(job.id, "revoked", request=self.request)
                        self._end_revoked(worker, job)
                    jobs.refuse_revoke(worker.store, job.id)
                return Result(self.work(run))
            except _Leave as leave:
                worker.running.discard(job.id)  # the next delivery can come before the commit returns
                if worker.store.commit(leave.change):
                    if self.withdraw and jobs.is_revoke_requested(worker.store, job.id):
                        jobs.wake(worker.store, job.id)  # the revoke came while it ran
                    if leave.has_deadline:
                        worker.deadline_set.set()
                    break
            except RedisError as error:
                raise explain(error) from None
            finally:
                worker.running.discard(job.id)
        raise Ignore

    def _end_revoked(self, worker: Worker, job: Job) -> NoReturn:
        task_log.end(worker.store, job, worker.name, "revoked")
        self.send_event("task-revoked", terminated=False, signum=None, expired=False)
        raise Ignore

    def after_return(self, status: str, result: Any, task_id: str, *_: Any) -> None:
        """Celery has stored the result by now."""
        outcome, field = ("succeeded", "result") if status == "SUCCESS" else ("failed", "exception")
        task_log.end(_workers[0].store, self.job_of(self.request), _workers[0].name, outcome, **{field: repr(result)})
        log.info("%s %s [%s]: %r", self.name, self.request.get("argsrepr"), task_id, result)


def task(name: str, base: type[PomeloTask] = PomeloTask, **options: Any) -> Callable[[Callable[[Run], Any]], Any]:
    """Makes `work(run)` the task `name`. It may run more than once, so it must do its work once."""

    def register(work: Callable[[Run], Any]) -> Any:
        def run(self: PomeloTask, *args: Any, **kwargs: Any) -> Result:
            return self.deliver()

        run.__doc__ = work.__doc__
        functions = {key: staticmethod(value) if callable(value) else value for key, value in options.items()}
        return app.task(name=name, base=base, bind=True, shared=False, work=staticmethod(work), **functions)(run)

    return register


def implements(
    kind: TaskType[ParamsT, Any], revoked: Callable[[Run, ParamsT], None] | None = None, ignore_result: bool = False
) -> Callable[[Callable[[Run, ParamsT], Any]], Any]:
    """Make `work(run, params)` the Celery task of that type. It may run more than once, so it must do its work once."""

    def with_params(function: Callable[[Run, ParamsT], Any]) -> Callable[[Run], Any]:
        return lambda run: function(run, kind.params.model_validate(run.params))

    def register(work: Callable[[Run, ParamsT], Any]) -> Any:
        on_revoke = with_params(revoked) if revoked else None
        return task(kind.name, revoked=on_revoke, ignore_result=ignore_result)(with_params(work))

    return register


@cache
def _publishers_store() -> Store:
    return _workers[0].store if _workers else Store(Home.find().redis_url)


@signals.before_task_publish.connect  # type: ignore[untyped-decorator]
def _record_signature(sender: str, body: Any, headers: dict[str, Any], routing_key: str, **_: Any) -> None:
    """Redis can hand a message to a connection that has just died. With a record, the sweep publishes it again."""
    if sender not in app.tasks or jobs.PARAMS_HEADER not in (headers or {}):
        return
    if headers.get("eta") or headers.get("expires"):  # a record keeps neither
        return
    request = Context({**headers, **body[2], "delivery_info": {"routing_key": routing_key}})
    _publishers_store().commit(app.tasks[sender].job_of(request).record(Change()))


@signals.task_revoked.connect  # type: ignore[untyped-decorator]
def _forget_revoked(sender: Any, request: Any, **_: Any) -> None:
    if isinstance(sender, PomeloTask) and _workers:
        task_log.end(_workers[0].store, sender.job_of(request), _workers[0].name, "revoked")
        if sender.revoked:  # not on Celery's own thread
            threading.Thread(target=sender.revoked, args=(Run(_workers[0], sender.job_of(request)),)).start()
