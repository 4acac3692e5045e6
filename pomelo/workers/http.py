"""uvicorn, as a part of a supervised process."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from pomelo.core.settings import MAX_PROMPT_BYTES

MAX_MCP_BYTES = 8 * MAX_PROMPT_BYTES
REQUEST_ID_HEADER = "pom-request-id"  # the same for each repeat of one MCP call


class Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # no graceful shutdown: it would cancel the callers' waits, where they can simply call again

    async def main_loop(self) -> None:
        await asyncio.Future()  # uvicorn's own wakes ten times a second
