"""What only the app asks about fleets: a diff by file, the landing queue's order, and its form for a new ticket."""

import hashlib
from typing import Any

import msgspec
from fastapi import APIRouter, Response

from pomelo.api import patches
from pomelo.api.routes import fleet
from pomelo.api.services import WithServices
from pomelo.core.errors import NotFound
from pomelo.fleet import requests, views
from pomelo.fleet.verbs import Verbs
from pomelo.store import landing, workspaces

router = APIRouter(prefix="/v1/app", include_in_schema=False)


class Changes(requests.Select):
    known: str | None = None  # the `version` that the page has


class Submit(requests.Submit):
    variables_of: str | None = None  # a batch; without one, the ticket gets the node's own variables


@router.post("/changes")
async def changes(asked: Changes, services: WithServices) -> Response:
    """One ticket's diff as a list of `patches.FileChange`. There are no `files` if the page has that version."""
    patch = (await fleet.diff(asked, services)).diff
    reply: dict[str, Any] = {"version": hashlib.sha256(patch.encode()).hexdigest()}
    if reply["version"] != asked.known:
        reply["files"] = await services.call(patches.files, patch)
    return Response(msgspec.json.encode(reply), media_type="application/json")


@router.post("/queue")
def queue(asked: requests.Select, services: WithServices) -> dict[str, Any]:
    """A batch's landing queue, if it has one, and the ids of the tickets in it, in its order."""
    store = services.store
    batch, _ = Verbs(store, services.home).select(asked)
    if batch.landing is None:
        return {"landing": None, "order": []}
    summary = views.summarise(store, batch, batch.listing(store))
    return {"landing": summary.landing, "order": landing.waiting(store, batch.id)}


@router.post("/branches")
def branches(asked: requests.Select, services: WithServices) -> dict[str, Any]:
    """The branches of a batch's clone, or else of a project's folder on this node."""
    from pomelo.api import ticket_form

    store = services.store
    node = services.home.node
    if asked.batch:
        batch, _ = Verbs(store, services.home).select(asked)
        return ticket_form.branches(batch.root_on(store, node))
    folder = workspaces.project_folders(store, asked.project or "").get(node)
    if folder is None:
        raise NotFound(f"the node {node} does not have the project {asked.project}")
    return ticket_form.branches(folder)


@router.post("/projects")
def projects(services: WithServices) -> dict[str, Any]:
    from pomelo.api import ticket_form

    node = services.home.node
    return {"node": node, "projects": ticket_form.projects(services.store, node)}


@router.post("/submit")
def submit(asked: Submit, services: WithServices) -> Response:
    """Does as `/v1/fleet/submit`, for a caller that has no variables of its own."""
    from pomelo.api import ticket_form

    if asked.variables_of:
        asked.env = ticket_form.variables_of(services.store, services.home, asked.project, asked.variables_of)
    return fleet.submit(asked, services)
