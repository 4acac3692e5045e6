"""The web app's WebSockets. What they need loads with the first page that is opened."""

import asyncio
from contextlib import aclosing, suppress

import msgspec
from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from pomelo.api.routes import terminals
from pomelo.api.services import WithServices
from pomelo.core.errors import PomeloError
from pomelo.store.connection import RedisError, explain

router = APIRouter()


@router.websocket("/v1/app/live")
async def live(socket: WebSocket, services: WithServices) -> None:
    """Sends the messages of a `Feed`, or the JSON error that ends it."""
    from pomelo.api.feed import Feed

    await socket.accept()
    closed = asyncio.ensure_future(socket.receive())
    with suppress(WebSocketDisconnect):
        try:
            async with aclosing(Feed(services).messages()) as messages:
                async for message in messages:
                    if closed.done():
                        return
                    await socket.send_text(msgspec.json.encode(message).decode())
        except (RedisError, PomeloError) as error:
            if not closed.done():
                await socket.send_json(explain(error).to_wire())
                await socket.close()
        finally:
            closed.cancel()


@router.websocket("/v1/app/screen")
async def screen(socket: WebSocket, services: WithServices) -> None:
    """As `/v1/attach`, but output arrives as the JSON of `Screen.changes`."""
    from pomelo.api.screen import ScreenSocket

    await terminals.attach(ScreenSocket(socket), services)
