"""Creating and deleting workspaces, on their node's slow queue."""

from pomelo.core import stack, wire
from pomelo.core.records import Workspace
from pomelo.tasks.base import Run, task
from pomelo.vcs import git, worktrees
from pomelo.workspaces import lifecycle, unsaved


@task("pomelo.create_workspace")
def create(run: Run) -> wire.Created:
    env = stack.environment(run.home, run.params["vault"])
    workspace = lifecycle.create(run.store, run.home, Workspace(**run.params["workspace"]), env, run.params["base"])
    return wire.Created(workspace=workspace.view())


@task("pomelo.delete_workspace")
def delete(run: Run) -> wire.Deleted:
    workspace, force = Workspace(**run.params["workspace"]), run.params["force"]
    env = stack.environment(run.home, run.params["vault"])
    with git.environment(lambda: env):
        for checkout in workspace.checkouts:
            worktrees.carry_branch(checkout, workspace.name)
        if not force:  # before any agent is stopped for it
            unsaved.refuse_loss(workspace)
        run.host("stop_workspace", project=workspace.project, workspace=workspace.name)
        lifecycle.delete(run.store, run.home, workspace, env, force)
    return wire.Deleted(deleted=workspace.name)
