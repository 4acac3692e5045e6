"""Creating and deleting workspaces, on their node's slow queue."""

from pomelo.core import stack, wire
from pomelo.sessions import task_types
from pomelo.tasks.base import Run, implements
from pomelo.vcs import git, worktrees
from pomelo.workspaces import lifecycle, unsaved


@implements(task_types.CREATE_WORKSPACE)
def create(run: Run, params: task_types.CreateWorkspaceParams) -> wire.Created:
    env = stack.environment(run.home, params.vault)
    workspace = lifecycle.create(run.store, run.home, params.workspace, env, params.base)
    return wire.Created(workspace=workspace.view())


@implements(task_types.DELETE_WORKSPACE)
def delete(run: Run, params: task_types.DeleteWorkspaceParams) -> wire.Deleted:
    workspace = params.workspace
    env = stack.environment(run.home, params.vault)
    with git.environment(lambda: env):
        for checkout in workspace.checkouts:
            worktrees.carry_branch(checkout, workspace.name)
        if not params.force:  # before any agent is stopped for it
            unsaved.refuse_loss(workspace)
        run.host.stop_workspace(workspace.project, workspace.name)
        lifecycle.delete(run.store, run.home, workspace, env, params.force)
    return wire.Deleted(deleted=workspace.name)
