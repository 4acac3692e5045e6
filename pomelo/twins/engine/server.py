"""Serves twins on loopback: one event loop for the process, and one port for each twin."""

import asyncio
import socket
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import uvicorn
import uvloop
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from pomelo.core import asgi
from pomelo.core.errors import Unavailable
from pomelo.twins.engine.twin import Twin
from pomelo.twins.engine.wire import MAX_BODY_BYTES, Request

T = TypeVar("T")

_starting = threading.Lock()


@contextmanager
def listening(twin: Twin, port: int = 0) -> Iterator[None]:
    """Serve the twin in this block.

    After it every connection is closed, so the twin cannot change.
    """
    # A whole `uvicorn.Server` takes a tenth of a second to stop, so only its protocol is used.
    state = ServerState()
    shared = {"twin": twin}
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=512)
    except (OSError, OverflowError) as error:
        raise Unavailable(f"cannot serve the {twin.service.name} twin on port {port}: {error}") from None
    twin.origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with _starting:
        loop, config = _runtime()

    def protocol() -> asyncio.Protocol:
        connection = HttpToolsProtocol(config, state, shared, loop)
        connection.access_log = False  # `Config(access_log=False)` would silence every server in the process
        return connection

    async def close() -> None:
        # An agent may send a request and exit without waiting. It takes the loop a few turns to
        # accept, read and run that, and leaving it out would hide the call from the verdict.
        for _ in range(8):
            await asyncio.sleep(0)
        server.close()
        shared.clear()
        for connection in list(state.connections):
            connection.transport.abort()

    def wait(work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    server = wait(loop.create_server(protocol, sock=listener, backlog=512))
    try:
        yield
    finally:
        wait(close())


@cache
def _runtime() -> tuple[asyncio.AbstractEventLoop, uvicorn.Config]:
    config = asgi.config_for_agents(_app, access_log=True)  # each connection turns it off for itself
    config.load()
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="twins", daemon=True).start()
    return loop, config


async def _app(scope: Any, receive: Any, send: Any) -> None:
    body = bytearray()
    more = True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            return
        if len(body) <= MAX_BODY_BYTES:
            body += message["body"]
        more = message["more_body"]
    request = Request(
        scope["method"],
        scope["raw_path"].decode(errors="replace"),
        scope["query_string"].decode(errors="replace"),
        {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]},
        bytes(body),
    )
    reply = scope["state"]["twin"].handle(request)
    headers = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
    headers.append((b"content-length", b"%d" % len(reply.body)))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})
