"""The little of ASGI that the host's two HTTP servers need.

A framework would slow every hook down.
"""

import math
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from pomelo.workers.http import serve_agents

Message = dict[str, Any]
Headers = list[tuple[bytes, bytes]]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


@dataclass(frozen=True)
class Response:
    status: int
    headers: Headers = field(default_factory=list)  # without Content-Length
    body: bytes = b""


class Application(ABC):
    """A server for agents on a loopback port of its own. It listens from its construction on."""

    def __init__(self, path: str) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}{path}"

    @abstractmethod
    async def answer(self, scope: Message, receive: Receive) -> Response | None:
        """Return the response to one request, or None if its caller has hung up."""

    async def run(self) -> None:
        await serve_agents(self, self._socket)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        response = await self.answer(scope, receive)
        if response is None:
            return
        headers = [*response.headers, content_length(response.body)]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})


def authorization(scope: Message) -> str:
    """Return the request's Authorization header, or an empty string."""
    value: bytes = dict(scope["headers"]).get(b"authorization", b"")
    return value.decode("latin-1")


async def read_body(receive: Receive, limit: float = math.inf) -> bytes | None:
    """Return the request's body, or None if the caller hangs up.

    Reading stops once it is longer than `limit`.
    """
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            return None
        body += message["body"]
        if len(body) > limit or not message.get("more_body"):
            return bytes(body)


def content_length(body: bytes) -> tuple[bytes, bytes]:
    return b"content-length", str(len(body)).encode()
