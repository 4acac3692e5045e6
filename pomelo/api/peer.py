"""The pid of a caller on the unix socket, which ASGI does not carry."""

import asyncio
import socket
from contextlib import suppress

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pomelo.core import platform


class PeerProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        connection = transport.get_extra_info("socket")
        if connection.family == socket.AF_UNIX:
            with suppress(OSError):  # then it needs the token, like any other
                self.app_state = {**self.app_state, "peer": platform.peer_pid(connection)}
