"""Creating and deleting workspaces, on their node's slow queue."""

from pomelo.core import stack, wire
from pomelo.core.records import Workspace
from pomelo.tasks.base import Run, task
from pomelo.workspaces import lifecycle, unsaved


@task("pomelo.create_workspace")
def create(run: Run) -> wire.Created:
    env = stack.environment(run.home, run.params["vault"])
    workspace = lifecycle.create(run.store, run.home, Workspace(**run.params["workspace"]), env, run.params["base"])
    return wire.Created(workspace=workspace.view())


@task("pomelo.delete_workspace")
def delete(run: Run) -> wire.Deleted:
    workspace, force = Workspace(**run.params["workspace"]), run.params["force"]
    if not force:  # before any agent is stopped for it
        unsaved.refuse_loss(workspace)
    run.host("stop_workspace", project=workspace.project, workspace=workspace.name)
    lifecycle.delete(run.store, run.home, workspace, stack.environment(run.home, run.params["vault"]), force)
    return wire.Deleted(deleted=workspace.name)
