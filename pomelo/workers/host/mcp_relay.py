"""Passes agents' MCP calls on to the API, and repeats a call that a restart of the API has cut off.

An agent CLI would report the broken call to its model, which cannot know whether a turn was sent. The host lives as
long as its agents, so the call is repeated here, under one request id that keeps the API from doing it twice.
"""

import asyncio
import uuid
from collections.abc import Iterable
from contextlib import closing, suppress

import h11

from pomelo.core.errors import Unavailable
from pomelo.workers.host import asgi
from pomelo.workers.host.registry import Registry
from pomelo.workers.http import MAX_MCP_BYTES, REQUEST_ID_HEADER

RETRY_S = 0.1
_NOT_PASSED_ON = (b"connection", b"content-length", b"transfer-encoding", b"expect", REQUEST_ID_HEADER.encode())


class McpRelay(asgi.Application):
    """Takes the calls of running sessions only.

    If an agent hangs up, its call in the API is cancelled.
    """

    def __init__(self, registry: Registry) -> None:
        super().__init__("/mcp")
        self._registry = registry

    async def answer(self, scope: asgi.Message, receive: asgi.Receive) -> asgi.Response | None:
        secret = asgi.authorization(scope).removeprefix("Bearer ")
        if self._registry.with_secret(secret) is None:
            return asgi.Response(401)
        body = await asgi.read_body(receive, MAX_MCP_BYTES)
        if body is None:
            return None
        if len(body) > MAX_MCP_BYTES:
            return asgi.Response(413)
        request_id = (REQUEST_ID_HEADER.encode(), uuid.uuid4().hex.encode())
        headers = [*_passed_on(scope["headers"]), asgi.content_length(body), request_id]
        request = h11.Request(method=scope["method"], target="/mcp", headers=headers)

        calling = asyncio.create_task(self._call_until_answered(request, body))
        hanging_up = asyncio.ensure_future(receive())
        await asyncio.wait([calling, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        hanging_up.cancel()
        if not calling.done():
            calling.cancel()
            return None
        return calling.result()

    async def _call_until_answered(self, request: h11.Request, body: bytes) -> asgi.Response:
        while True:
            with suppress(OSError, h11.RemoteProtocolError):
                response = await self._call(request, body)
                if response.status != Unavailable.http_status:
                    return response
            await asyncio.sleep(RETRY_S)

    async def _call(self, request: h11.Request, body: bytes) -> asgi.Response:
        reader, writer = await asyncio.open_unix_connection(self._registry.home.socket("api"))
        with closing(writer):
            http = h11.Connection(h11.CLIENT)
            writer.write(http.send(request) + http.send(h11.Data(body)) + http.send(h11.EndOfMessage()))
            status = 0
            headers: asgi.Headers = []
            received = bytearray()
            while True:
                event = http.next_event()
                if event is h11.NEED_DATA:
                    http.receive_data(await reader.read(1 << 20))
                elif isinstance(event, h11.Response):
                    status = event.status_code
                    headers = _passed_on(event.headers)
                elif isinstance(event, h11.Data):
                    received += event.data
                elif isinstance(event, h11.EndOfMessage):
                    return asgi.Response(status, headers, bytes(received))


def _passed_on(headers: Iterable[tuple[bytes, bytes]]) -> asgi.Headers:
    return [(name, value) for name, value in headers if name not in _NOT_PASSED_ON]
