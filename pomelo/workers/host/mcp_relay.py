"""Passes agents' MCP calls on to the API, and repeats a call that a restart of the API has cut off.

Claude would report the broken call to its model, which cannot know whether a turn was sent. The host lives as long as
its agents, so the call is repeated here, under one request id that keeps the API from doing it twice.
"""

import asyncio
import socket
import uuid
from collections.abc import Awaitable, Callable, Container
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import h11

from pomelo.core.errors import Unavailable
from pomelo.core.settings import Home
from pomelo.workers.http import MAX_MCP_BYTES, REQUEST_ID_HEADER, serve_agents

Message = dict[str, Any]
Headers = list[tuple[bytes, bytes]]
Receive = Callable[[], Awaitable[Message]]
RETRY_S = 0.1
_NOT_PASSED_ON = (b"connection", b"content-length", b"transfer-encoding", b"expect", REQUEST_ID_HEADER.encode())


@dataclass
class Answer:
    status: int
    headers: Headers = field(default_factory=list)
    body: bytes = b""


class McpRelay:
    def __init__(self, home: Home, secrets: Container[str]) -> None:
        """`secrets` are those of the sessions that run now."""
        self._home, self._secrets = home, secrets
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/mcp"

    async def run(self) -> None:
        await serve_agents(self, self._socket)

    async def __call__(self, scope: Message, receive: Receive, send: Callable[[Message], Awaitable[None]]) -> None:
        answer = await self._answer(scope, receive)
        if answer:
            headers = _with_length(answer.headers, answer.body)
            await send({"type": "http.response.start", "status": answer.status, "headers": headers})
            await send({"type": "http.response.body", "body": answer.body})

    async def _answer(self, scope: Message, receive: Receive) -> Answer | None:
        """None if the agent hangs up, which also cancels the call in the API."""
        authorization = dict(scope["headers"]).get(b"authorization", b"").decode("latin-1")
        if authorization.removeprefix("Bearer ") not in self._secrets:
            return Answer(401)
        body, more = bytearray(), True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message["body"]
            more = message["more_body"]
            if len(body) > MAX_MCP_BYTES:
                return Answer(413)
        headers = [*_with_length(scope["headers"], body), (REQUEST_ID_HEADER.encode(), uuid.uuid4().hex.encode())]
        request = h11.Request(method=scope["method"], target="/mcp", headers=headers)
        calling = asyncio.create_task(self._call_until_answered(request, bytes(body)))
        hanging_up = asyncio.ensure_future(receive())
        await asyncio.wait([calling, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        hanging_up.cancel()
        if calling.cancel():
            return None
        return calling.result()

    async def _call_until_answered(self, request: h11.Request, body: bytes) -> Answer:
        while True:
            with suppress(OSError, h11.RemoteProtocolError):
                answer = await self._call(request, body)
                if answer.status != Unavailable.http_status:
                    return answer
            await asyncio.sleep(RETRY_S)

    async def _call(self, request: h11.Request, body: bytes) -> Answer:
        reader, writer = await asyncio.open_unix_connection(self._home.socket("api"))
        with closing(writer):
            http = h11.Connection(h11.CLIENT)
            writer.write(http.send(request) + http.send(h11.Data(body)) + http.send(h11.EndOfMessage()))
            answer = Answer(0)
            while not isinstance(event := http.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    http.receive_data(await reader.read(1 << 20))
                elif isinstance(event, h11.Response):
                    answer = Answer(event.status_code, list(event.headers))
                elif isinstance(event, h11.Data):
                    answer.body += event.data
            return answer


def _with_length(headers: Headers, body: bytes | bytearray) -> Headers:
    kept = [(name, value) for name, value in headers if name not in _NOT_PASSED_ON]
    return [*kept, (b"content-length", str(len(body)).encode())]
