"""`pom ws` over HTTP."""

import asyncio

from fastapi import APIRouter

from pomelo.api.services import WithServices
from pomelo.core import requests, wire
from pomelo.core.errors import Invalid, NotFound
from pomelo.fleet import control
from pomelo.sessions import scopes, task_types
from pomelo.store import workspaces
from pomelo.store.queue.task_type import TaskCall
from pomelo.workspaces import placing

router = APIRouter(prefix="/v1/ws", tags=["workspace"])
LOOK_AGAIN_S = 0.1


@router.post("/ls")
def ls(asked: requests.Scope, services: WithServices) -> wire.Workspaces:
    project = scopes.locate(services.store, services.home.node, asked).project
    every = workspaces.of_project(services.store, project)
    ready = [workspace.view() for workspace in every if workspace.status == "ready"]
    return wire.Workspaces(project=project, workspaces=ready)


@router.post("/create")
async def create(asked: requests.CreateWorkspace, services: WithServices) -> wire.Created:
    """Creating one that exists returns it."""
    store = services.store
    node = services.home.node
    place = await services.call(scopes.locate, store, node, asked)
    await services.call(place.register, store, node)
    workspace = await services.call(placing.place, store, place.project, asked.name, node)
    if workspace.status == "ready" and asked.base not in (None, workspace.base):
        raise Invalid(f"the workspace {asked.name} exists, and is based on {workspace.base}")
    vault = await services.stash_env(asked.env)
    params = task_types.CreateWorkspaceParams(workspace=workspace, base=asked.base, vault=vault)
    call = TaskCall(task_types.CREATE_WORKSPACE, params, asked.name, workspace.node, slow=True)
    return await services.run(call, asked.request_id)


@router.post("/delete")
async def delete(asked: requests.DeleteWorkspace, services: WithServices) -> wire.Deleted:
    """Stops its sessions and removes its worktree. The branch and the turns stay. `force` cancels its ticket."""
    place = await services.call(scopes.locate, services.store, services.home.node, asked)
    workspace, _ = await services.call(workspaces.snapshot, services.store, place.project, asked.name)
    if workspace is None:
        raise NotFound(f"no workspace {asked.name}; `pom ws ls` lists them")
    while await services.call(control.evict, services.store, workspace, asked.force):
        await asyncio.sleep(LOOK_AGAIN_S)
    workspace, _ = await services.call(workspaces.snapshot, services.store, place.project, asked.name)
    if workspace is None or workspace.status == "deleted":
        return wire.Deleted(deleted=asked.name)
    vault = await services.stash_env(asked.env)
    params = task_types.DeleteWorkspaceParams(workspace=workspace, force=asked.force, vault=vault)
    call = TaskCall(task_types.DELETE_WORKSPACE, params, asked.name, workspace.node, slow=True)
    return await services.run(call, asked.request_id)
