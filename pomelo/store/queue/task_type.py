"""How a Celery task is declared, so that those who submit it and the function in `tasks/` agree on its types."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pomelo.core.wire import Model
from pomelo.store.queue import queues
from pomelo.store.queue.jobs import Job

ParamsT = TypeVar("ParamsT", bound=Model)
ResultT = TypeVar("ResultT")


class NoParams(Model):
    """The parameters of a task that takes none."""


def no_result(stored: object) -> None:
    """The `parse_result` of a task whose result no caller reads."""


@dataclass(frozen=True)
class TaskType(Generic[ParamsT, ResultT]):
    """A task's name, the model of its parameters, and how a caller reads its result.

    A task that an earlier release queued must still load, so a field of `params` keeps its stored name, if need be as
    an alias, and a new field has a default.
    """

    name: str
    params: type[ParamsT]
    parse_result: Callable[[Any], ResultT]

    def job(self, params: ParamsT, queue: str, label: str, task_id: str | None = None) -> Job:
        """Return a job of this task, which `Job.submit` publishes. `label` is all that Flower shows of it."""
        job = Job(self.name, queue, label, params.model_dump(mode="json"))
        if task_id is not None:
            job.id = task_id
        return job


@dataclass
class TaskCall(Generic[ParamsT, ResultT]):
    """A task that a caller of the API waits for: its parameters, and where it runs."""

    type: TaskType[ParamsT, ResultT]
    params: ParamsT
    label: str  # all that Flower shows of it
    node: str | None = None  # None for any node
    slow: bool = False  # it runs on the node's slow worker
    timeout: float | None = None  # the caller's, in seconds

    @property
    def queue(self) -> str:
        if self.node is None:
            return queues.SHARED
        if self.slow:
            return queues.slow(self.node)
        return queues.of_node(self.node)
