"""Tasks that users put in their own chains and chords, called with a handle instead of a resolved order."""

import os
from functools import cache
from typing import Any, TypeVar

from pomelo.core import mcp_configs, requests, stack
from pomelo.core.errors import Invalid
from pomelo.core.settings import Home
from pomelo.store import jobs
from pomelo.store.connection import Store
from pomelo.tasks.base import PomeloTask, Run
from pomelo.workspaces import projects

R = TypeVar("R", bound=requests.Scope)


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


def request_of(run: Run, kind: type[R], *positional: str) -> R:
    """A leading result of the task before it supplies the handle, and for a wait the turn, when none is given."""
    args, fields = list(run.params["args"]), dict(run.params["kwargs"])
    before = args.pop(0) if args and not isinstance(args[0], str) else None
    if (
        isinstance(before, dict)
        and "handle" not in fields
        and len(args) + len(fields.keys() & positional) < len(positional)
    ):
        earlier = before.get("session", before)
        args.insert(0, earlier.get("handle" if positional[0] == "handle" else "workspace"))
        if kind is requests.Wait and before.get("turn"):
            fields.setdefault("turn", before["turn"])
    if len(args) > len(positional):
        raise Invalid(f"{run.job.name} takes {', '.join(positional)}; give the rest by name")
    return requests.parse(kind, {**dict(zip(positional, args, strict=False)), **fields, "request_id": run.id})


def _scoped(kwargs: dict[str, Any] | None) -> dict[str, Any]:
    kwargs = dict(kwargs or {})
    if "env" in kwargs:
        raise Invalid("a signature passes through Redis, so it takes no env; its agent gets the node's own variables")
    mcp_configs.refuse_credentials(kwargs.get("extra_mcp_config"))
    return kwargs if "project" in kwargs else {**_scope(kwargs.pop("cwd", None) or os.getcwd()), **kwargs}


@cache
def _scope(folder: str) -> dict[str, str]:
    project, home = projects.find(folder), Home.find()
    if not os.environ.get("POM_REDIS_URL"):
        stack.ensure_up(home)
    if stack.status(home):
        projects.register(Store(home.redis_url, patient=True), home.node, project)
    return {"project": project.id, "here": projects.current_branch(project, folder)}
