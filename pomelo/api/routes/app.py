"""The web app's files, its sign-in, and the few reads that no other client needs."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from pomelo.api import gate, pages
from pomelo.api.services import WithServices
from pomelo.core import passes, requests, rpc
from pomelo.core.errors import NotFound, Unauthorized
from pomelo.sessions import scopes
from pomelo.store import overview, sessions

router = APIRouter(include_in_schema=False)


@router.get("/")
async def index(code: str | None = None) -> HTMLResponse:
    page = pages.index() if code is None else pages.sign_in()
    return HTMLResponse(page, headers=pages.headers(page))


@router.get("/app/{name}")
async def file(name: str) -> Response:
    if name not in pages.sources():
        raise NotFound(f"the app has no file {name}")
    return Response(pages.sources()[name], headers=pages.headers(), media_type=pages.TYPES[name.rpartition(".")[2]])


@router.post("/v1/app/link")
def link(services: WithServices) -> dict[str, str | None]:
    """A code that signs one browser in, to the app or to Flower."""
    status = rpc.call(services.home, "supervisor", "status")
    return {"code": passes.issue(services.home, "link"), "app": status["api_url"], "flower": status["flower_url"]}


@router.post(gate.SIGN_IN)
def sign_in(request: Request, response: Response, services: WithServices) -> dict[str, str]:
    """Trades a link's code, the token or an earlier pass for a new pass."""
    home, given = services.home, gate.credential(request.scope)
    if passes.is_valid(home, "link", given) and not overview.use_link(services.store, given):
        raise Unauthorized("that link was already used")
    lifetime = passes.LIFETIMES_S["files"]
    response.set_cookie(passes.cookie_name(home), passes.issue(home, "files"), lifetime, httponly=True)
    return {"pass": passes.issue(home, "app")}


@router.post("/v1/app/session")
def session(asked: requests.Target, services: WithServices) -> dict[str, Any]:
    from pomelo.api import feed_parts

    store = services.store
    return feed_parts.session(
        store, sessions.get(store, scopes.address(store, services.home.node, asked, asked.handle))
    )


@router.post("/v1/app/workspace")
def workspace(asked: requests.Scope, services: WithServices) -> list[dict[str, Any]]:
    """The sessions of a workspace; without a project, of every workspace with that name."""
    from pomelo.api import feed_parts

    store, name = services.store, asked.workspace or ""
    projects = [asked.project] if asked.project else overview.projects_with(store, name)
    return [
        feed_parts.session(store, found)
        for project in projects
        for found in sessions.of_workspaces(store, project, [name])
    ]


@router.post("/v1/app/dismiss")
def dismiss(asked: requests.Target, services: WithServices) -> dict[str, bool]:
    """Takes a death off the list of what needs a person."""
    overview.dismiss(services.store, scopes.address(services.store, services.home.node, asked, asked.handle))
    return {"ok": True}
