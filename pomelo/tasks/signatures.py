"""Tasks that users put in their own chains and chords, called with a handle instead of a resolved order."""

import os
from functools import cache
from typing import Any, TypeVar

from pomelo.core import mcp_configs, requests, stack
from pomelo.core.errors import Invalid
from pomelo.core.settings import Home
from pomelo.sessions.verbs import TaskCall
from pomelo.store import keys, nodes
from pomelo.store.connection import Store
from pomelo.store.queue import jobs
from pomelo.tasks.base import PomeloTask, Run
from pomelo.workspaces import projects

R = TypeVar("R", bound=requests.Scope)
MADE_IN = "made_in"  # the keyword argument that holds the node and the folder in which a signature was made


class SignatureTask(PomeloTask):
    def signature(self, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any) -> Any:
        """The project is that of the folder in which the signature is made, unless `project` names one."""
        return super().signature(args, _scoped(kwargs), *rest, **options)

    def apply_async(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        """Moves the arguments, which hold prompts, to where Flower does not look."""
        params: dict[str, Any] = {"args": list(args or ()), "kwargs": _scoped(kwargs)}
        first = next((arg.get("handle") if isinstance(arg, dict) else arg for arg in params["args"]), None)
        options["headers"] = {**(options.get("headers") or {}), jobs.PARAMS_HEADER: params}
        label = str(params["kwargs"].get("handle") or first or "")[:300]
        return super().apply_async((), {}, **{**options, "argsrepr": label, "kwargsrepr": "{}"})


def is_signature(run: Run) -> bool:
    return "args" in run.params


def become(run: Run, call: TaskCall) -> None:
    """Gives a signature the parameters with which the API would have published its task."""
    run.params.update(call.params.model_dump())


def request_of(run: Run, kind: type[R], *positional: str) -> R:
    """The signature's arguments as a request. The result of the task before it supplies what they leave out."""
    args = list(run.params["args"])
    fields = dict(run.params["kwargs"])
    fields.pop(MADE_IN, None)
    before = None
    if args and not isinstance(args[0], str):
        before = args.pop(0)
    given = len(args) + len(fields.keys() & positional)
    if isinstance(before, dict) and positional[0] not in fields and given < len(positional):
        args.insert(0, before.get("session", before).get(positional[0]))
        if kind is requests.Wait:
            _wait_for_turn_of(before, fields)
    if len(args) > len(positional):
        raise Invalid(f"{run.job.name} takes {', '.join(positional)}; give the rest by name")
    return requests.parse(kind, {**dict(zip(positional, args, strict=False)), **fields, "request_id": run.id})


def from_its_folder(run: Run, asked: requests.Start) -> requests.Start:
    """The request as `pom` would make it in the signature's folder. The task first moves to the node that has it."""
    made_in = run.params["kwargs"].get(MADE_IN)
    if made_in is None:
        return asked
    if made_in["node"] != run.home.node:
        if run.lost_node or not nodes.is_alive(run.store, made_in["node"]):
            return asked
        run.move_to(keys.node_queue(made_in["node"]))
    return asked.model_copy(update={"project": None, "workspace": asked.workspace or asked.here, "cwd": made_in["cwd"]})


def _wait_for_turn_of(before: dict[str, Any], fields: dict[str, Any]) -> None:
    """A wait means the turn that the task before it sent or waited for."""
    if turn := before.get("for_turn") or before.get("turn"):
        fields.setdefault("turn", turn)
    elif "turn" in before and "reached" not in before and not fields.keys() & {"turn", "until"}:
        raise Invalid("a detached send has no turn yet for this wait; leave out detach, since a wait holds no thread")


def _scoped(kwargs: dict[str, Any] | None) -> dict[str, Any]:
    kwargs = dict(kwargs or {})
    if "env" in kwargs:
        raise Invalid("a signature passes through Redis, so it takes no env; its agent gets the node's own variables")
    mcp_configs.refuse_credentials(kwargs.get("extra_mcp_config"))
    if "project" in kwargs:
        return kwargs
    if os.environ.get("POM_PROJECT"):
        return {"project": os.environ["POM_PROJECT"], **kwargs}
    return {**_scope(os.path.abspath(kwargs.pop("cwd", None) or ".")), **kwargs}


def _scope(folder: str) -> dict[str, Any]:
    project = projects.find(folder)
    scope: dict[str, Any] = {"project": project.id, "here": projects.current_branch(project, folder)}
    if node := _local_node(folder):
        scope[MADE_IN] = {"node": node, "cwd": folder}
    else:
        scope["policy"] = project.policy != "none"
    return scope


@cache
def _local_node(folder: str) -> str | None:
    """This machine's node, which learns of the project. Without a shared Redis, the stack is started."""
    home = Home.find()
    if not os.environ.get("POM_REDIS_URL"):
        stack.ensure_up(home)
    if not stack.status(home):
        return None
    projects.register(Store(home.redis_url, patient=True), home.node, projects.find(folder))
    return home.node
