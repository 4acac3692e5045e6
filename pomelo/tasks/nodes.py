"""The tasks of `pom doctor`."""

from functools import partial
from typing import Any

from pomelo.core import stack
from pomelo.core.errors import PomeloError
from pomelo.sessions import health, task_types
from pomelo.store import nodes, workspaces
from pomelo.store.queue.task_type import NoParams
from pomelo.tasks.base import Run, implements


@implements(task_types.PING)
def ping(run: Run, params: NoParams) -> None:
    """Do nothing. The result shows that a worker takes tasks."""


@implements(task_types.DOCTOR)
def doctor(run: Run, params: NoParams) -> list[dict[str, Any]]:
    """Check this node's tools, projects and processes. Each outcome has the fields of `task_types.HealthCheck`."""

    def project(project_id: str, folder: str) -> str:
        found = health.project(folder)
        if run.home.node not in nodes.with_project(run.store, project_id):
            raise PomeloError(f"{folder} lacks the policy that other nodes have, so it gets no work; commit pom.yml")
        return found

    def processes() -> str:
        stack.check(run.home)
        return "up"

    folders = workspaces.folders_of_node(run.store, run.home.node).items()
    of_projects = {name: partial(project, name, folder) for name, folder in folders}
    return health.run({**health.program_checks(), **of_projects, "stack": processes})
