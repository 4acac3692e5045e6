"""`pom ws` over HTTP."""

import asyncio

from fastapi import APIRouter

from pomelo.api.services import WithServices
from pomelo.core import requests, wire
from pomelo.core.errors import Invalid, NotFound
from pomelo.fleet import occupants
from pomelo.sessions import scopes
from pomelo.store import workspaces
from pomelo.workspaces import placing

router = APIRouter(prefix="/v1/ws", tags=["workspace"])
LOOK_AGAIN_S = 0.1


@router.post("/ls")
def ls(asked: requests.Scope, services: WithServices) -> wire.Workspaces:
    project = scopes.locate(services.store, services.home.node, asked).project
    found = [
        workspace.view() for workspace in workspaces.of_project(services.store, project) if workspace.status == "ready"
    ]
    return wire.Workspaces(project=project, workspaces=found)


@router.post("/create")
async def create(asked: requests.CreateWorkspace, services: WithServices) -> wire.Created:
    """Creating one that exists returns it."""
    store, node = services.store, services.home.node
    place = await services.call(scopes.locate, store, node, asked)
    await services.call(place.register, store, node)
    workspace = await services.call(placing.place, store, place.project, asked.name, node)
    if workspace.status == "ready" and asked.base not in (None, workspace.base):
        raise Invalid(f"the workspace {asked.name} exists, and is based on {workspace.base}")
    params = {"workspace": workspace.model_dump(), "base": asked.base, "vault": await services.stash(env=asked.env)}
    return wire.Created(
        **await services.run("create_workspace", workspace.node, asked.name, asked.request_id, params, slow=True)
    )


@router.post("/delete")
async def delete(asked: requests.DeleteWorkspace, services: WithServices) -> wire.Deleted:
    """Stops its sessions and removes its worktree. The branch and the turns stay. `force` cancels its ticket."""
    project = (await services.call(scopes.locate, services.store, services.home.node, asked)).project
    workspace, _ = await services.call(workspaces.snapshot, services.store, project, asked.name)
    if workspace is None:
        raise NotFound(f"no workspace {asked.name}; `pom ws ls` lists them")
    while await services.call(occupants.evict, services.store, workspace, asked.force):
        await asyncio.sleep(LOOK_AGAIN_S)
    workspace, _ = await services.call(workspaces.snapshot, services.store, project, asked.name)
    if workspace is None or workspace.status == "deleted":
        return wire.Deleted(deleted=asked.name)
    params = {"workspace": workspace.model_dump(), "force": asked.force, "vault": await services.stash(env=asked.env)}
    return wire.Deleted(
        **await services.run("delete_workspace", workspace.node, asked.name, asked.request_id, params, slow=True)
    )
