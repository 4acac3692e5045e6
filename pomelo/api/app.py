"""The FastAPI application."""

import asyncio
import gc
import importlib
import pkgutil
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from pomelo import __version__
from pomelo.api import routes
from pomelo.api.gate import Gate, credential, error_response
from pomelo.api.services import Services
from pomelo.core import requests
from pomelo.core.errors import Invalid, NotFound, PomeloError, Refused
from pomelo.core.settings import Home
from pomelo.store.connection import RedisError, explain


def create(home: Home) -> FastAPI:
    """Return the application, with the `router` of every module in `api/routes/`."""
    services = Services(home)
    mcp = McpEndpoint(services)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        background = [asyncio.create_task(work) for work in (services.hub.run(), services.hear_results(), mcp.run())]
        yield
        for task in background:
            task.cancel()

    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(title="Pomelo", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.services = services
    for module in pkgutil.iter_modules(routes.__path__):
        app.include_router(importlib.import_module(f"{routes.__name__}.{module.name}").router)
    app.add_route("/mcp", mcp, methods=["POST"], include_in_schema=False)  # type: ignore[arg-type]
    app.add_middleware(Gate, home=home)
    for kind in (PomeloError, RedisError, RequestValidationError, HTTPException, OSError):
        app.add_exception_handler(kind, _render)
    return app


async def _render(request: Request, error: Exception) -> Response:
    await request.app.state.services.count_refusal(error)
    return error_response(_as_pomelo_error(request, error))


def _as_pomelo_error(request: Request, error: Exception) -> PomeloError:
    if isinstance(error, PomeloError | RedisError):
        return explain(error)
    if isinstance(error, RequestValidationError):
        return requests.invalid(error.errors()[0])
    if isinstance(error, HTTPException):
        kind = NotFound if error.status_code == 404 else Invalid
        converted = kind(f"{request.method} {request.url.path}: {error.detail}")
        converted.http_status = error.status_code
        return converted
    return PomeloError(str(error))


class McpEndpoint:
    """Admits a call by its session's secret, and holds it until the SDK has loaded."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._loaded = asyncio.Event()
        self._manager: Any = None

    async def run(self) -> None:
        """Load the SDK, and keep its handler running until cancelled."""
        module = await asyncio.to_thread(importlib.import_module, "pomelo.api.mcp_server")
        self._manager = module.manager(self._services)
        gc.freeze()  # all is loaded now, and scanning it would stall whichever request meets a full collection
        async with self._manager.run():
            self._loaded.set()
            await asyncio.Future()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "origin" in Request(scope).headers:
            raise Refused("no web page may call the MCP server", "origin")
        secret = credential(scope)
        scope["state"]["caller"] = await self._services.call(self._services.host.session_of_secret, secret)
        scope["state"]["secret"] = secret
        await self._loaded.wait()
        await self._manager.handle_request(scope, receive, send)
