"""The base class of Pomelo's Celery tasks: it translates between Celery's requests and a `Job`."""

from typing import Any, NoReturn

from celery import Task
from celery.app.task import Context
from celery.exceptions import Ignore

from pomelo.store.connection import Store
from pomelo.store.queue import jobs, task_log
from pomelo.store.queue.celery_app import app
from pomelo.store.queue.jobs import Job

# What a user's chain or chord adds to a task's message. A message that is built anew must have all of it.
_CANVAS_HEADERS = ("root_id", "parent_id", "group", "group_index", "stamped_headers", "stamps")
_CANVAS_FIELDS = ("callbacks", "errbacks", "chain", "chord")


class JobTask(Task):  # type: ignore[misc]
    typing = False  # the arguments travel in a header, so Celery must not check them against the function

    def job_of(self, request: Context) -> Job:
        """Return the job that one of Celery's requests for this task stands for."""
        headers = {}
        for name in _CANVAS_HEADERS:
            if request.get(name) is not None:
                headers[name] = request.get(name)
        canvas = {name: request.get(name) for name in _CANVAS_FIELDS}
        params = request.get(jobs.PARAMS_HEADER) or {"args": request.args, "kwargs": request.kwargs}
        queue = request.delivery_info["routing_key"]
        label = request.get("argsrepr") or ""
        return Job(self.name, queue, label, params, request.id, headers, canvas)

    def current_job(self) -> Job:
        """Return the job that Celery has delivered to this thread."""
        return self.job_of(self.request)

    def claim(self, store: Store, job: Job, worker: str) -> bool:
        """Claim the current job for a worker. Return False if it is finished, parked or running elsewhere."""
        return jobs.claim(store, job, worker, recorded=bool(self.request.get(jobs.RECORDED_HEADER)))

    def end_delivery(self) -> NoReturn:
        """End this delivery with no result, so that the task's callers and its chain go on waiting."""
        raise Ignore

    def store_revoked_result(self, job: Job) -> None:
        """Tell the callers of the current job that it was revoked."""
        self.backend.mark_as_revoked(job.id, "revoked", request=self.request)

    def end_as_revoked(self, store: Store, job: Job, worker: str) -> NoReturn:
        """Drop the current job, show it as revoked in Flower, and end this delivery."""
        task_log.end(store, job, worker, "revoked")
        self.send_event("task-revoked", terminated=False, signum=None, expired=False)
        self.end_delivery()

    def publish(self, params: dict[str, Any], label: str, options: dict[str, Any]) -> Any:
        """Have Celery publish this task, with `params` in a header and only `label` where Flower looks.

        `options` are those of `apply_async`. Return Celery's AsyncResult.
        """
        headers = {**(options.get("headers") or {}), jobs.PARAMS_HEADER: params}
        options = {**options, "headers": headers, "argsrepr": label, "kwargsrepr": "{}"}
        return Task.apply_async(self, (), {}, **options)


def job_being_published(name: str, body: Any, headers: dict[str, Any] | None, routing_key: str) -> Job | None:
    """Return the job of a message that Celery announces with `before_task_publish`, if a job can stand for it."""
    if name not in app.tasks or not headers or jobs.PARAMS_HEADER not in headers:
        return None
    if headers.get("eta") or headers.get("expires"):  # a job's record keeps neither
        return None
    _args, _kwargs, canvas = body
    request = Context({**headers, **canvas, "delivery_info": {"routing_key": routing_key}})
    task: JobTask = app.tasks[name]
    return task.job_of(request)
