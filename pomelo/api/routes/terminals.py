"""A session's terminal over a WebSocket.

The client first sends the JSON of a `requests.Target`. After that a binary frame is keys, and a text frame is
`{"columns", "rows"}`. It gets output as binary frames, and as text frames a status or the JSON error.
"""

import asyncio
import base64
import uuid
from contextlib import suppress
from typing import Any

import msgspec
from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from pomelo.api.services import Services, WithServices
from pomelo.core import requests
from pomelo.core.errors import Died, Invalid, PomeloError
from pomelo.core.records import Address
from pomelo.sessions.verbs import Verbs
from pomelo.store import channels, sessions
from pomelo.store.connection import OUTAGES, RedisError, explain
from pomelo.store.terminals import OUTPUT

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
        except (PomeloError, RedisError, ValueError, KeyError, TypeError) as error:
            known = isinstance(error, PomeloError | RedisError)
            await socket.send_json((explain(error) if known else Invalid(f"bad message: {error}")).to_wire())
            await socket.close()


class _Relay:
    def __init__(self, socket: WebSocket, services: Services, address: Address) -> None:
        self.socket, self.services, self.address = socket, services, address
        self.viewer, self.node = uuid.uuid4().hex, ""

    async def run(self) -> None:
        await self._check_alive()
        async with self.services.hub.listen(channels.viewer(self.viewer)) as frames:
            await frames.get()  # subscribed
            await self._tell("attach")
            both = [asyncio.ensure_future(self._show(frames)), asyncio.ensure_future(self._listen())]
            try:
                for finished in (await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED))[0]:
                    finished.result()
            finally:
                for task in both:
                    task.cancel()
                await asyncio.shield(self._tell("detach"))

    async def _check_alive(self) -> None:
        session = await self.services.call(sessions.get, self.services.store, self.address)
        if not session.alive:
            raise Died(f"{session.handle} has died ({session.cause}); `pom agent takeover {session.handle}` reopens it")
        self.node = session.node

    async def _tell(self, operation: str, **fields: Any) -> None:
        message = {"viewer": self.viewer, "op": operation, "session": self.address.key, **fields}
        with suppress(*OUTAGES):
            await self.services.hub.publish(channels.terminals(self.node), msgspec.json.encode(message))

    async def _show(self, frames: asyncio.Queue[tuple[str, bytes | None]]) -> None:
        while True:
            try:
                frame = (await asyncio.wait_for(frames.get(), RECHECK_S))[1]
            except TimeoutError:
                with suppress(*OUTAGES):
                    await self._check_alive()
                await self._tell("stay")
                continue
            if frame is None:
                await self._tell("attach")
            elif frame.startswith(OUTPUT):
                await self.socket.send_bytes(frame[1:])
            else:
                await self.socket.send_text(frame[1:].decode())

    async def _listen(self) -> None:
        while (message := await self.socket.receive())["type"] == "websocket.receive":
            if message.get("bytes") is not None:
                await self._tell("keys", data=base64.b64encode(message["bytes"]).decode())
            else:
                size = msgspec.json.decode(message["text"])
                await self._tell("resize", columns=int(size["columns"]), rows=int(size["rows"]))
