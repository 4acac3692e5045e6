"""uvicorn, as a part of a supervised process."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn

from pomelo.core import asgi
from pomelo.core.settings import MAX_PROMPT_BYTES

MAX_MCP_BYTES = 8 * MAX_PROMPT_BYTES
REQUEST_ID_HEADER = "pom-request-id"  # the same for each repeat of one MCP call


class Server(uvicorn.Server):
    """A server that ends at once on a signal, and uses no CPU while it is idle."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # no graceful shutdown: it would cancel the callers' waits, where they can simply call again

    async def main_loop(self) -> None:
        await asyncio.Future()  # uvicorn's own wakes ten times a second


async def serve_agents(application: Any, listener: socket.socket) -> None:
    """Serve a bare ASGI application to agents, until cancelled."""
    await Server(asgi.config_for_agents(application, access_log=False)).serve([listener])
