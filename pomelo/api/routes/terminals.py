"""A session's terminal over a WebSocket.

The client first sends the JSON of a `requests.Target`. After that a binary frame is keys, and a text frame is
`{"columns", "rows"}`. It gets output as binary frames, and as text frames a status or the JSON error.
"""

import asyncio
import uuid
from contextlib import suppress

import msgspec
from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from pomelo.api.services import Services, WithServices
from pomelo.core import requests
from pomelo.core.errors import Died, Invalid, PomeloError
from pomelo.core.records import Address
from pomelo.sessions.verbs import Verbs
from pomelo.store import channels, sessions
from pomelo.store.connection import OUTAGES, RedisError, explain
from pomelo.store.hub import Heard
from pomelo.store.terminals import OUTPUT, ViewerMessage, ViewerOperation

router = APIRouter()
RECHECK_S = 2


@router.websocket("/v1/attach")
async def attach(socket: WebSocket, services: WithServices) -> None:
    await socket.accept()
    with suppress(WebSocketDisconnect):
        try:
            asked = requests.parse(requests.Target, await socket.receive_json())
            address = await services.call(Verbs(services.store, services.home).session_to_read, asked)
            await _Relay(socket, services, address).run()
        except (PomeloError, RedisError) as error:
            await _end_with(socket, explain(error))
        except (ValueError, KeyError, TypeError) as error:
            await _end_with(socket, Invalid(f"bad message: {error}"))


async def _end_with(socket: WebSocket, error: PomeloError) -> None:
    await socket.send_json(error.to_wire())
    await socket.close()


class _Relay:
    """Passes keys and output between one WebSocket and the host of its session, on any node."""

    def __init__(self, socket: WebSocket, services: Services, address: Address) -> None:
        self.socket = socket
        self.services = services
        self.address = address
        self.viewer = uuid.uuid4().hex
        self.node = ""  # the session's, as last read

    async def run(self) -> None:
        """Relay until the client goes away. Raise Died when the session does."""
        await self._check_alive()
        async with self.services.hub.listen(channels.viewer(self.viewer)) as frames:
            await frames.get()  # subscribed
            await self._tell("attach")
            both = [asyncio.ensure_future(self._show(frames)), asyncio.ensure_future(self._listen())]
            try:
                finished, _ = await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
                for task in finished:
                    task.result()
            finally:
                for task in both:
                    task.cancel()
                await asyncio.shield(self._tell("detach"))

    async def _check_alive(self) -> None:
        session = await self.services.call(sessions.get, self.services.store, self.address)
        if not session.alive:
            raise Died(f"{session.handle} has died ({session.cause}); `pom agent takeover {session.handle}` reopens it")
        self.node = session.node

    async def _tell(self, operation: ViewerOperation, data: bytes = b"", columns: int = 0, rows: int = 0) -> None:
        message = ViewerMessage(self.viewer, operation, self.address.key, data, columns, rows)
        with suppress(*OUTAGES):
            await self.services.hub.publish(channels.terminals(self.node), msgspec.json.encode(message))

    async def _show(self, frames: asyncio.Queue[Heard]) -> None:
        """Send the host's frames to the client."""
        while True:
            try:
                _, frame = await asyncio.wait_for(frames.get(), RECHECK_S)
            except TimeoutError:
                with suppress(*OUTAGES):
                    await self._check_alive()
                await self._tell("stay")
                continue
            if frame is None:  # pub/sub has connected again, so output may be missing
                await self._tell("attach")
            elif frame.startswith(OUTPUT):
                await self.socket.send_bytes(frame[1:])
            else:
                await self.socket.send_text(frame[1:].decode())

    async def _listen(self) -> None:
        """Send the client's keys and sizes to the host, until the client disconnects."""
        while True:
            message = await self.socket.receive()
            if message["type"] != "websocket.receive":
                return
            if message.get("bytes") is not None:
                await self._tell("keys", data=message["bytes"])
            else:
                size = msgspec.json.decode(message["text"])
                await self._tell("resize", columns=int(size["columns"]), rows=int(size["rows"]))
