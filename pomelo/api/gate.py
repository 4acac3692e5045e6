"""Who is calling, and whether they may. Every request passes here first."""

import asyncio
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pomelo import __version__
from pomelo.api import pages
from pomelo.core import browser_tokens
from pomelo.core.errors import Invalid, PomeloError, Unauthorized, Unavailable, not_an_operator
from pomelo.core.records import Caller
from pomelo.core.settings import Home
from pomelo.core.texts import MAX_FILE_BYTES
from pomelo.sessions.host_client import HostClient
from pomelo.workers import identity

MAX_BODY_BYTES = 8 * MAX_FILE_BYTES
OPEN_PATHS = ("/healthz", "/mcp")  # the latter checks a session's secret itself
SIGN_IN = "/v1/app/sign-in"
SUBPROTOCOL = "pom"  # a browser cannot set a WebSocket's headers, so it offers this protocol and then its pass


def error_response(error: PomeloError) -> JSONResponse:
    body: dict[str, Any] = error.to_wire()
    body["message"] = error.message.encode(errors="replace").decode()
    return JSONResponse(body, error.http_status)


def credential(scope: Scope) -> str:
    """Return the token, browser pass or MCP secret that a request carries. It is empty if there is none."""
    match scope.get("subprotocols"):
        case [name, str(given)] if name == SUBPROTOCOL:
            return given
    return Headers(scope=scope).get("authorization", "").removeprefix("Bearer ")


class Gate:
    """ASGI middleware that sets a request's `caller` or refuses it, and cancels a call whose caller has hung up."""

    def __init__(self, app: ASGIApp, home: Home) -> None:
        self.app = app
        self.home = home

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in OPEN_PATHS:
            return await self.app(scope, receive, send)
        try:
            scope["state"]["caller"] = await self._admit(scope, Headers(scope=scope))
        except PomeloError as error:
            await scope["app"].state.services.count_refusal(error)
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            return await _refusal(scope, error)(scope, receive, send)
        if scope["type"] == "websocket":
            if SUBPROTOCOL in scope["subprotocols"]:
                send = _accepting_subprotocol(send)
            return await self.app(scope, receive, send)
        return await self._until_hang_up(scope, receive, send)

    async def _admit(self, scope: Scope, headers: Headers) -> Caller:
        caller = await self._identify(scope)
        if caller and not scope["path"].startswith("/v1/agent/"):
            raise not_an_operator()
        page_origin = headers.get("origin")
        if page_origin and urlsplit(page_origin).netloc != headers.get("host"):
            raise Unauthorized("requests from another origin are refused")
        theirs = headers.get("pom-version", __version__)
        if theirs != __version__:
            raise PomeloError(
                f"the stack runs Pomelo {__version__} and this is {theirs}; run `pom restart` on its machine"
            )
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise Invalid(f"the request is larger than the limit of {MAX_BODY_BYTES >> 20} MiB")
        return caller

    async def _identify(self, scope: Scope) -> Caller:
        """Return the calling agent's session, or None for an operator. Raise for a caller that is neither."""
        peer = scope["state"].get("peer")  # the pid of a caller on the unix socket
        if peer is None:
            if not self._has_secret(HTTPConnection(scope)):
                raise Unauthorized("this API needs its token; set POM_TOKEN to what `pom token` prints on its machine")
            return None
        try:
            ancestry = identity.ancestry(peer)
            if not identity.is_inside(ancestry, self.home):
                return None
        except OSError as error:
            raise Unavailable(f"the API cannot tell who calls: {error.strerror}; raise `ulimit -Hn`") from None
        session = await asyncio.to_thread(HostClient(self.home).session_of_process, ancestry)
        if session is None:  # the stack ran it, as a check or a policy
            raise not_an_operator()
        return session

    def _has_secret(self, call: HTTPConnection) -> bool:
        home = self.home
        path = call.scope["path"]
        given = credential(call.scope)
        if browser_tokens.is_token(home, given) or browser_tokens.is_valid(home, "app", given):
            return True
        if path == SIGN_IN:
            return browser_tokens.is_valid(home, "link", given)
        if path == "/" and browser_tokens.is_valid(home, "link", call.query_params.get("code", "")):
            return True  # only the page's script uses the code up, so a chat's link preview does not
        if path == "/" or path.startswith("/app/"):
            cookie = call.cookies.get(browser_tokens.cookie_name(home), "")
            return browser_tokens.is_valid(home, "files", cookie)
        return False

    async def _until_hang_up(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a request, and cancel it if its caller goes away, so that no wait stays parked for nobody."""
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        answered = False

        async def answer(message: Message) -> None:
            nonlocal answered
            answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        async def listen() -> None:
            while True:
                message = await receive()
                inbox.put_nowait(message)
                if message["type"] == "http.disconnect":
                    break
            if not answered:
                work.cancel()

        work = asyncio.ensure_future(self.app(scope, inbox.get, answer))
        listening = asyncio.ensure_future(listen())
        await asyncio.wait([work])
        listening.cancel()
        if not work.cancelled():
            work.result()


def _refusal(scope: Scope, error: PomeloError) -> Response:
    if scope["path"] == "/" and "text/html" in Headers(scope=scope).get("accept", ""):
        return HTMLResponse(pages.sign_in(), error.http_status, pages.headers(pages.sign_in()))
    return error_response(error)


def _accepting_subprotocol(send: Send) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "websocket.accept":
            message = {**message, "subprotocol": SUBPROTOCOL}
        await send(message)

    return sending
