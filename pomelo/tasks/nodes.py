"""The tasks of `pom doctor`."""

from functools import partial
from typing import Any

from pomelo.core import stack
from pomelo.core.errors import PomeloError
from pomelo.sessions import health
from pomelo.store import nodes, workspaces
from pomelo.tasks.base import Run, task


@task("pomelo.ping")
def ping(run: Run) -> None:
    """Its result shows that a worker takes tasks."""


@task("pomelo.doctor")
def doctor(run: Run) -> list[dict[str, Any]]:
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
    return health.run({**health.TOOLS, **of_projects, "stack": processes})
