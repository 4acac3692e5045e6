"""What every task shares: validated parameters, a claim while it runs, parking while it waits, and its result."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, NoReturn

from celery import signals

from pomelo.core.errors import PomeloError
from pomelo.core.records import Address
from pomelo.core.settings import Home
from pomelo.core.wire import Model
from pomelo.sessions.host_client import HostClient
from pomelo.store import nodes, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import RedisError, Store, explain
from pomelo.store.queue import celery_task, jobs, queues, task_log
from pomelo.store.queue.celery_app import app
from pomelo.store.queue.jobs import Job
from pomelo.store.queue.task_type import ParamsT, TaskType

HOST_RESTART_S = 60  # for how long a task waits for its node's host to come back
PARKED = "parked"  # the stored parameter that says that a task has parked before
# The fields of a result that Flower and the logs may show.
SHOWN = ("handle", "turn", "reached", "stop_reason", "state", "cause", "stopped", "deleted", "status", "score")
log = logging.getLogger("pomelo.tasks")


@dataclass
class Worker:
    """The Celery worker that this process is."""

    home: Home
    name: str
    store: Store
    running: set[str] = field(default_factory=set)  # the ids of the tasks whose claims it must renew
    deadline_set: threading.Event = field(default_factory=threading.Event)  # makes its sweep look again


# Set before a worker kills its children on the way out, so that no task takes their death for a result.
leaving = threading.Event()
_workers: list[Worker] = []  # one in a worker's process, none in a program that only makes signatures


def start_worker(home: Home, name: str) -> Worker:
    """Make this process the worker that runs the tasks."""
    _workers.append(Worker(home, name, Store(home.redis_url, patient=True)))
    return _workers[0]


class _Suspend(Exception):
    """The task goes on in a later delivery if `change` commits. If it does not, the task runs again at once."""

    def __init__(self, change: Change, has_deadline: bool = False) -> None:
        self.change = change
        self.has_deadline = has_deadline


class Run:
    """One delivery of a task. What the task changes in its parameters is there in the next delivery."""

    def __init__(self, worker: Worker, job: Job) -> None:
        self.id = job.id
        self.job = job
        self.store = worker.store
        self.home = worker.home
        self.host = HostClient(worker.home, retry_for_s=HOST_RESTART_S)
        # The node from whose queue the task was recalled, because that node was lost.
        self.lost_node: str | None = job.params.pop(jobs.STRANDED, None)
        self._params: Model | None = None

    @property
    def has_parked(self) -> bool:
        """Whether the task has parked in an earlier delivery."""
        return bool(self.job.params.get(PARKED))

    def load_params(self, model: type[ParamsT]) -> ParamsT:
        """Return the task's stored parameters, validated."""
        params = model.model_validate(self.job.params)
        self._params = params
        return params

    def store_params(self, params: Model) -> None:
        """Make these the parameters that the task's message carries from now on."""
        self.job.params.update(params.model_dump(mode="json"))

    def forget_lost_node(self) -> None:
        """Let a recalled task go on as if its node had not been lost, since its session is running again."""
        self.lost_node = None

    def host_of(self, session: Address) -> HostClient:
        """Return the host of a session's workspace. A task from the shared queue first moves to that node."""
        if self.job.queue == queues.SHARED:
            node = workspaces.get(self.store, session.project, session.workspace).node
            self.move_to(queues.of_node(node))
        return self.host

    def move_to(self, queue: str) -> None:
        """Go on in a worker of that queue. This returns only if the task is there already."""
        if self.lost_node:
            raise nodes.down(self.lost_node)
        if self.job.queue != queue:
            self.job.queue = queue
            self._save_params()
            raise _Suspend(self.job.move(Change()))

    def park(self, unchanged: Change, topics: list[str], deadline_ms: int | None = None) -> NoReturn:
        """Free the thread until a topic is woken or Redis's clock passes the deadline. `unchanged` commits with it."""
        self.job.params[PARKED] = True
        self._save_params()
        raise _Suspend(self.job.park(unchanged, topics, deadline_ms), has_deadline=deadline_ms is not None)

    def park_for_any_node(self, unchanged: Change, topics: list[str], deadline_ms: int | None) -> NoReturn:
        """Park, and go on in whichever node's worker is free. So the task outlives the loss of this node."""
        self.job.queue = queues.SHARED
        self.park(unchanged, topics, deadline_ms)

    def _save_params(self) -> None:
        if self._params is not None:
            self.store_params(self._params)


class Result:
    """A task's result. Callers get all of it; Flower and the logs get only handles, numbers and outcomes."""

    def __init__(self, value: object) -> None:
        if isinstance(value, Model):
            value = value.model_dump(mode="json")
        self.value = value

    def __json__(self) -> object:
        return self.value

    def __repr__(self) -> str:
        if not isinstance(self.value, dict):
            return "done"
        fields = {**self.value.get("session", {}), **self.value.get("wait", {}), **self.value}
        shown = [f"{name}={fields[name]}" for name in SHOWN if fields.get(name) is not None]
        return " ".join(shown) or "done"


@dataclass
class Implementation(Generic[ParamsT]):
    """The functions that carry out one type of task. Each may run more than once, so it must do its work once."""

    type: TaskType[ParamsT, Any]
    work: Callable[[Run, ParamsT], object]
    # Cleans up after Celery has discarded the task, because it was revoked or has expired.
    revoked: Callable[[Run, ParamsT], None] | None = None
    # With this, a revoke counts only if it returns True. Otherwise it came too late, and the task goes on.
    withdraw: Callable[[Run, ParamsT], bool] | None = None
    # Turns the arguments of a user's signature into the task's parameters.
    resolve: Callable[[Run], ParamsT] | None = None

    def run(self, run: Run) -> object:
        if self.resolve and self._is_unresolved(run):
            run.store_params(self.resolve(run))
        return self.work(run, run.load_params(self.type.params))

    def try_to_withdraw(self, run: Run) -> bool:
        if self.withdraw is None or self._is_unresolved(run):
            return False  # an earlier delivery of the signature was cut short, and may have begun its work
        return self.withdraw(run, run.load_params(self.type.params))

    def clean_up_revoked(self, run: Run) -> None:
        if self.revoked and not self._is_unresolved(run):
            self.revoked(run, run.load_params(self.type.params))

    def _is_unresolved(self, run: Run) -> bool:
        """Return whether the task is a signature that has only its arguments so far."""
        if self.resolve is None:
            return False
        stored_names = [field.serialization_alias or name for name, field in self.type.params.model_fields.items()]
        return not any(name in run.job.params for name in stored_names)


class PomeloTask(celery_task.JobTask):
    throws = (PomeloError,)
    implementation: Implementation[Any]

    @property
    def can_withdraw(self) -> bool:
        """Whether the task decides for itself if a revoke has come in time."""
        return self.implementation.withdraw is not None

    def deliver(self) -> Result:
        """Claim the task that Celery has delivered, and run it until it has a result, parks or moves."""
        worker = _workers[0]
        job = self.current_job()
        if job.id in worker.running or not self.claim(worker.store, job, worker.name):
            self.end_delivery()
        job.params.setdefault(task_log.BEGAN, time.time())
        # A worker can die after Celery has stored the result and before the job is dropped. That result must stand.
        earlier = jobs.earlier_result(worker.store, job.id)
        if earlier:
            return Result(jobs.outcome(earlier))
        if job.params.get(PARKED) and jobs.is_abandoned(worker.store, job.id):
            self.end_as_revoked(worker.store, job, worker.name)
        while True:
            worker.running.add(job.id)
            try:
                run = Run(worker, job)
                self._heed_revoke(worker, run)
                return Result(self.implementation.run(run))
            except _Suspend as suspend:
                worker.running.discard(job.id)  # the next delivery can come before the commit returns
                if self._suspend(worker, job, suspend):
                    break
            except RedisError as error:
                raise explain(error) from None
            finally:
                worker.running.discard(job.id)
        self.end_delivery()

    def after_return(self, status: str, result: Any, task_id: str, *_: Any) -> None:
        """Drop the job and log its end. Celery has stored the result by now."""
        worker = _workers[0]
        job = self.current_job()
        if status == "SUCCESS":
            task_log.end(worker.store, job, worker.name, "succeeded", result=repr(result))
        else:
            task_log.end(worker.store, job, worker.name, "failed", exception=repr(result))
        log.info("%s %s [%s]: %r", self.name, job.label, task_id, result)

    def _is_asked_to_withdraw(self, worker: Worker, job: Job) -> bool:
        return self.can_withdraw and jobs.is_revoke_requested(worker.store, job.id)

    def _heed_revoke(self, worker: Worker, run: Run) -> None:
        """End the task as revoked, if that was asked for and can still be done."""
        if not self._is_asked_to_withdraw(worker, run.job):
            return
        if self.implementation.try_to_withdraw(run):
            self.store_revoked_result(run.job)
            self.end_as_revoked(worker.store, run.job, worker.name)
        jobs.refuse_revoke(worker.store, run.id)

    def _suspend(self, worker: Worker, job: Job, suspend: _Suspend) -> bool:
        """Park or move the job. Return False if what the task had seen has changed meanwhile."""
        if not worker.store.commit(suspend.change):
            return False
        if self._is_asked_to_withdraw(worker, job):  # the revoke came while it ran
            jobs.wake(worker.store, job.id)
        if suspend.has_deadline:
            worker.deadline_set.set()
        return True


def register(implementation: Implementation[Any], base: type[PomeloTask], ignore_result: bool = False) -> Any:
    """Add a task to the Celery app, and return it."""

    def run(self: PomeloTask, *args: Any, **kwargs: Any) -> Result:
        return self.deliver()

    run.__doc__ = implementation.work.__doc__
    options = {"implementation": implementation, "ignore_result": ignore_result}
    return app.task(name=implementation.type.name, base=base, bind=True, shared=False, **options)(run)


def implements(
    task_type: TaskType[ParamsT, Any],
    revoked: Callable[[Run, ParamsT], None] | None = None,
    ignore_result: bool = False,
) -> Callable[[Callable[[Run, ParamsT], object]], Any]:
    """Make the decorated `work(run, params)` the Celery task of that type. See `Implementation`."""
    return lambda work: register(Implementation(task_type, work, revoked), PomeloTask, ignore_result)


@cache
def _publishers_store() -> Store:
    if _workers:
        return _workers[0].store
    return Store(Home.find().redis_url)


@signals.before_task_publish.connect  # type: ignore[untyped-decorator]
def _record_signature(sender: str, body: Any, headers: dict[str, Any], routing_key: str, **_: Any) -> None:
    """Record a signature's job, so that the sweep publishes it again if its message goes to a dead connection."""
    job = celery_task.job_being_published(sender, body, headers, routing_key)
    if job is not None:
        _publishers_store().commit(job.record(Change()))


@signals.task_revoked.connect  # type: ignore[untyped-decorator]
def _forget_revoked(sender: Any, request: Any, **_: Any) -> None:
    """Drop the job of a task that Celery has discarded, and let the task clean up."""
    if not isinstance(sender, PomeloTask) or not _workers:
        return
    worker = _workers[0]
    job = sender.job_of(request)
    task_log.end(worker.store, job, worker.name, "revoked")
    if sender.implementation.revoked:  # it may block, which Celery's own thread must not
        threading.Thread(target=sender.implementation.clean_up_revoked, args=(Run(worker, job),)).start()


@signals.task_unknown.connect  # type: ignore[untyped-decorator]
def _forget_unknown(name: str, id: str, **_: Any) -> None:
    """Drop the job of a task that another release queued and this one lacks. Celery has stored its failure.

    Otherwise the sweep would publish it again for ever.
    """
    if _workers:
        worker = _workers[0]
        job = Job(name, queue="", label="", params={}, id=id)
        task_log.end(worker.store, job, worker.name, "failed", exception=f"NotRegistered({name!r})")
