"""The loopback HTTP server that the hooks of agent CLIs call.

Any answer but a 200 blocks a prompt or a tool call.
"""

import asyncio
from contextlib import suppress

from pomelo.core.background import spawn
from pomelo.store.change import Change
from pomelo.store.connection import RedisError
from pomelo.store.metrics import Tally
from pomelo.workers.host import asgi
from pomelo.workers.host.registry import Registry

TALLY_S = 2
_JSON = [(b"content-type", b"application/json")]
_REFUSAL = asgi.Response(401, _JSON, b"{}")


class HookListener(asgi.Application):
    """Passes each hook to the conversation whose secret it carries."""

    def __init__(self, registry: Registry) -> None:
        super().__init__("/hook")
        self._registry = registry
        self._tally = Tally()

    async def answer(self, scope: asgi.Message, receive: asgi.Receive) -> asgi.Response | None:
        running = self._registry.with_secret(asgi.authorization(scope))
        if running is None or running.conversation.hooks is None:
            return _REFUSAL
        body = await asgi.read_body(receive)
        if body is None:
            return None
        if not running.session.alive:
            return _REFUSAL
        reply = await running.conversation.hooks.answer(body, hung_up=receive)
        if reply is None:
            return _REFUSAL
        if reply.seconds is not None:
            self._count(reply.seconds)
        return asgi.Response(200, _JSON, reply.body)

    def _count(self, seconds: float) -> None:
        """Count a hook's time in memory at first, so that no hook waits for Redis."""
        if not self._tally:
            spawn(self._store_tally())
        self._tally.observe("hook_seconds", seconds)

    async def _store_tally(self) -> None:
        await asyncio.sleep(TALLY_S)
        with suppress(RedisError):
            await self._registry.store.commit(self._tally.add_to(Change()))
