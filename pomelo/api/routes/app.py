"""The web app's files, its sign-in, and the few reads that no other client needs."""

import uuid
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from pomelo.api import gate, pages
from pomelo.api.services import Services, WithServices
from pomelo.core import browser_tokens, requests
from pomelo.core.errors import NotFound, Unauthorized
from pomelo.core.records import Session
from pomelo.sessions import scopes, task_types
from pomelo.store import overview, sessions, transfers
from pomelo.store.queue.task_type import TaskCall

router = APIRouter(include_in_schema=False)


class Dismiss(BaseModel):
    keys: list[str] = Field(min_length=1, max_length=overview.DEATHS_KEPT)


class OneRequest(requests.Target):
    request: str = Field(max_length=100)


class Search(BaseModel):
    text: str = Field(default="", max_length=1000)
    skip: int = Field(default=0, ge=0)
    count: int = Field(ge=1, le=200)


class TurnSearch(requests.Target, Search):
    pass


@router.get("/")
async def index(code: str | None = None) -> HTMLResponse:
    """The app, or the page that signs a browser in with a link's `code`."""
    page = pages.index() if code is None else pages.sign_in()
    return HTMLResponse(page, headers=pages.headers(page))


@router.get("/app/{name}")
async def file(name: str) -> Response:
    if name not in pages.sources():
        raise NotFound(f"the app has no file {name}")
    return Response(pages.sources()[name], headers=pages.headers(), media_type=pages.media_type(name))


@router.post("/v1/app/link")
def link(services: WithServices) -> dict[str, str | None]:
    """A code that signs one browser in, to the app or to Flower."""
    status = services.supervisor.status()
    return {
        "code": browser_tokens.issue(services.home, "link"),
        "app": status["api_url"],
        "flower": status["flower_url"],
    }


@router.post(gate.SIGN_IN)
def sign_in(request: Request, response: Response, services: WithServices) -> dict[str, str]:
    """Trades a link's code, the token or an earlier pass for a new pass."""
    home = services.home
    given = gate.credential(request.scope)
    if browser_tokens.is_valid(home, "link", given) and not overview.use_link(services.store, given):
        raise Unauthorized("that link was already used")
    lifetime = browser_tokens.LIFETIMES_S["files"]
    response.set_cookie(browser_tokens.cookie_name(home), browser_tokens.issue(home, "files"), lifetime, httponly=True)
    return {"pass": browser_tokens.issue(home, "app")}


@router.post("/v1/app/session")
def session(asked: requests.Target, services: WithServices) -> dict[str, Any]:
    from pomelo.api import feed_parts

    return feed_parts.session_detail(services.store, _session(services, asked))


@router.post("/v1/app/workspace")
def workspace(asked: requests.Scope, services: WithServices) -> dict[str, Any]:
    """A workspace's sessions and whether it exists. Without a project, it is every workspace with that name."""
    from pomelo.api import feed_parts

    store = services.store
    name = asked.workspace or ""
    projects = [asked.project] if asked.project else overview.projects_with(store, name)
    found = []
    for project in projects:
        found += sessions.of_workspaces(store, project, [name])
    exists = any(overview.has_workspace(store, project, name) for project in projects)
    return {"sessions": feed_parts.sessions(store, found), "exists": exists}


@router.post("/v1/app/dismiss")
def dismiss(asked: Dismiss, services: WithServices) -> dict[str, bool]:
    """Takes deaths off the list of what needs a person."""
    overview.dismiss(services.store, asked.keys)
    return {"ok": True}


@router.post("/v1/app/preview")
async def preview(asked: OneRequest, services: WithServices) -> Response:
    """What a Write, Edit or NotebookEdit that waits for approval would do to its file, as a `previews.Preview`."""
    found = await services.call(_session, services, asked)
    params = task_types.PreviewParams(session=found.key, request=asked.request, transfer_id=uuid.uuid4().hex)
    await services.run(TaskCall(task_types.PREVIEW, params, found.handle, found.node))
    content = await services.call(transfers.collect, services.store, params.transfer_id)
    return Response(content, media_type="application/json")


@router.post("/v1/app/fleets")
def fleets(asked: Search, services: WithServices) -> Response:
    from pomelo.api import searches

    found = searches.fleets(services.store, asked.text, asked.skip, asked.count)
    return Response(msgspec.json.encode(found), media_type="application/json")


@router.post("/v1/app/scenarios")
def scenarios(asked: Search, services: WithServices) -> dict[str, Any]:
    from pomelo.api import searches

    return searches.scenario_batches(services.store, asked.text, asked.skip, asked.count)


@router.post("/v1/app/turns")
def turns(asked: TurnSearch, services: WithServices) -> dict[str, Any]:
    from pomelo.api import searches

    return searches.turns(services.store, _session(services, asked), asked.text, asked.skip, asked.count)


def _session(services: Services, asked: requests.Target) -> Session:
    address = scopes.address(services.store, services.home.node, asked, asked.handle)
    return sessions.get(services.store, address)
