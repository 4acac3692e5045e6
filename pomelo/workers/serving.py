"""The server side of `core/rpc.py`, and the logging of a node's processes."""

import asyncio
import json
import logging
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from pomelo.core import platform
from pomelo.core.errors import PomeloError

MAX_LINE_BYTES = 64 * 1024 * 1024
Handler = Callable[[int, str, dict[str, Any]], Awaitable[Any]]
log = logging.getLogger(__name__)


def start_logging() -> None:
    """Send this process's log to stderr, which the supervisor has pointed at its log file."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")


async def serve(listener: socket.socket, handle: Handler) -> asyncio.Server:
    """Answer calls on a unix socket. `handle` gets the caller's pid, the operation's name and its arguments."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            line = await reader.readline()
            if line:
                pid = platform.peer_pid(writer.get_extra_info("socket"))
                operation, arguments = json.loads(line)
                reply = await _reply(handle, pid, operation, arguments)
                writer.write(json.dumps(reply).encode() + b"\n")
                await writer.drain()
        except (OSError, ValueError, RuntimeError) as error:
            log.info("a caller went away: %s", error)
        finally:
            writer.close()

    return await asyncio.start_unix_server(answer, sock=listener, limit=MAX_LINE_BYTES, backlog=1024)


async def _reply(handle: Handler, pid: int, operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"result": await handle(pid, operation, arguments)}
    except PomeloError as error:
        return error.to_wire()
    except OSError as error:
        return PomeloError(f"{operation} failed: {error}").to_wire()
    except Exception as error:
        log.exception("%s failed", operation)
        return PomeloError(f"{operation} failed with {type(error).__name__}; see `pom logs`").to_wire()
