"""Tasks that users put in their own chains and chords.

A user calls such a task with a handle and options, as they would the command line. In its first delivery the task turns
those into a request, and gets its parameters from the same verb as the API would.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pomelo.core import mcp_configs, requests, stack
from pomelo.core.errors import Invalid
from pomelo.core.settings import Home
from pomelo.store import nodes
from pomelo.store.connection import Store
from pomelo.store.queue import queues
from pomelo.store.queue.task_type import ParamsT, TaskType
from pomelo.tasks import base
from pomelo.tasks.base import Run
from pomelo.workspaces import projects

RequestT = TypeVar("RequestT", bound=requests.Scope)
MADE_IN = "made_in"  # the keyword argument that holds the node and the folder in which a signature was made
MAX_LABEL_LENGTH = 300


class SignatureTask(base.PomeloTask):
    def signature(self, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any) -> Any:
        """Make a signature for the project of the current folder, unless `project` names one."""
        return super().signature(args, _with_scope(kwargs), *rest, **options)

    def apply_async(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        """Publish the task so that Flower shows its handle, and not its arguments, which hold prompts."""
        args = list(args or ())
        kwargs = _with_scope(kwargs)
        return self.publish({"args": args, "kwargs": kwargs}, _label(args, kwargs), options)


def implements(
    task_type: TaskType[ParamsT, Any],
    resolve: Callable[[Run], ParamsT],
    withdraw: Callable[[Run, ParamsT], bool] | None = None,
    revoked: Callable[[Run, ParamsT], None] | None = None,
) -> Callable[[Callable[[Run, ParamsT], object]], Any]:
    """Make the decorated function a task that also serves as a signature. See `base.Implementation`."""
    return lambda work: base.register(base.Implementation(task_type, work, revoked, withdraw, resolve), SignatureTask)


def is_signature(run: Run) -> bool:
    """Return whether a user's signature published the task, and not the API."""
    return "args" in run.job.params


def request_of(run: Run, model: type[RequestT], *positional: str) -> RequestT:
    """Return the signature's arguments as a request. `positional` names the fields that can be given by position.

    In a chain, Celery passes the result of the task before as the first argument. That supplies the first of those
    fields if the signature leaves it out.
    """
    args = list(run.job.params["args"])
    fields = dict(run.job.params["kwargs"])
    fields.pop(MADE_IN, None)
    earlier_result = None
    if args and not isinstance(args[0], str):
        earlier_result = args.pop(0)
    given = len(args) + len(fields.keys() & positional)
    if isinstance(earlier_result, dict) and positional[0] not in fields and given < len(positional):
        session = earlier_result.get("session", earlier_result)
        args.insert(0, session.get(positional[0]))
        if model is requests.Wait:
            _wait_for_turn_of(earlier_result, fields)
    if len(args) > len(positional):
        raise Invalid(f"{run.job.name} takes {', '.join(positional)}; give the rest by name")
    by_position = dict(zip(positional, args, strict=False))
    return requests.parse(model, {**by_position, **fields, "request_id": run.id})


def from_its_folder(run: Run, asked: requests.Start) -> requests.Start:
    """Return the request as `pom` would make it in the signature's folder. The task first moves to that node."""
    made_in = run.job.params["kwargs"].get(MADE_IN)
    if made_in is None:
        return asked
    if made_in["node"] != run.home.node:
        if run.lost_node or not nodes.is_alive(run.store, made_in["node"]):
            return asked
        run.move_to(queues.of_node(made_in["node"]))
    workspace = asked.workspace or asked.here
    return asked.model_copy(update={"project": None, "workspace": workspace, "cwd": made_in["cwd"]})


def _wait_for_turn_of(earlier_result: dict[str, Any], fields: dict[str, Any]) -> None:
    """Make a wait's `fields` mean the turn that the task before it sent or waited for."""
    turn = earlier_result.get("for_turn") or earlier_result.get("turn")
    if turn:
        fields.setdefault("turn", turn)
        return
    follows_detached_send = "turn" in earlier_result and "reached" not in earlier_result
    if follows_detached_send and "turn" not in fields and "until" not in fields:
        raise Invalid("a detached send has no turn yet for this wait; leave out detach, since a wait holds no thread")


def _label(args: list[Any], kwargs: dict[str, Any]) -> str:
    """Return the handle or the workspace that a signature is about."""
    subject = kwargs.get("handle")
    if not subject and args:
        subject = args[0].get("handle") if isinstance(args[0], dict) else args[0]
    return str(subject or "")[:MAX_LABEL_LENGTH]


def _with_scope(kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """Return a signature's keyword arguments with the project added. Raise if they would put a secret in Redis."""
    kwargs = dict(kwargs or {})
    if "env" in kwargs:
        raise Invalid("a signature passes through Redis, so it takes no env; its agent gets the node's own variables")
    mcp_configs.refuse_credentials(kwargs.get("extra_mcp_config"))
    if "project" in kwargs:
        return kwargs
    if os.environ.get("POM_PROJECT"):
        return {"project": os.environ["POM_PROJECT"], **kwargs}
    folder = os.path.abspath(kwargs.pop("cwd", None) or ".")
    return {**_scope_of(folder), **kwargs}


def _scope_of(folder: str) -> dict[str, Any]:
    project = projects.find(folder)
    scope: dict[str, Any] = {"project": project.id, "here": projects.current_branch(project, folder)}
    node = _local_node(folder)
    if node:
        scope[MADE_IN] = {"node": node, "cwd": folder}
    else:
        scope["policy"] = project.policy != "none"
    return scope


@cache
def _local_node(folder: str) -> str | None:
    """Return this machine's node, if it has one, and tell that of the folder's project.

    Without a shared Redis, the local stack is started first.
    """
    home = Home.find()
    if not os.environ.get("POM_REDIS_URL"):
        stack.ensure_up(home)
    if not stack.status(home):
        return None
    projects.register(Store(home.redis_url, patient=True), home.node, projects.find(folder))
    return home.node
