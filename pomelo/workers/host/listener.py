"""The loopback HTTP server that Claude's hooks call. Any answer but a 200 blocks a prompt or a tool call."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from pomelo.agents.claude import files
from pomelo.agents.claude.hooks import Hook
from pomelo.store.change import Change
from pomelo.store.connection import RedisError
from pomelo.store.metrics import Tally
from pomelo.workers.host import hook_answers
from pomelo.workers.host.agent import Agent, spawn
from pomelo.workers.host.registry import Registry
from pomelo.workers.http import serve_agents

Message = dict[str, Any]
TALLY_S = 2


class HookListener:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._tally = registry, Tally()
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/hook"

    async def run(self) -> None:
        await serve_agents(self, self._socket)

    async def __call__(
        self, scope: Message, receive: Callable[[], Awaitable[Message]], send: Callable[[Message], Awaitable[None]]
    ) -> None:
        agent = self._registry.by_secret.get(dict(scope["headers"]).get(b"authorization", b"").decode("latin-1"))
        status, answer = 401, b"{}"
        if agent:
            parts = [await receive()]
            while parts[-1].get("more_body"):
                parts.append(await receive())
            if parts[-1]["type"] == "http.disconnect":
                return
            hook = Hook.model_validate(files.loads(b"".join(part["body"] for part in parts)))
            if agent.session.alive and (hook.hook_event_name != "PreToolUse" or await self._may_act(agent)):
                began = time.perf_counter()
                status, answer = 200, msgspec.json.encode(await hook_answers.answer(agent, hook, receive))
                if hook.hook_event_name not in ("PermissionRequest", "Elicitation"):  # those wait for a person
                    self._count(time.perf_counter() - began)
        headers = [(b"content-type", b"application/json"), (b"content-length", str(len(answer)).encode())]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": answer})

    async def _may_act(self, agent: Agent) -> bool:
        """Waits while its ticket may be another node's. False if that turns out to be so."""
        await agent.until(lambda: not self._registry.is_cut_off(agent), None)
        return agent.session.alive and not agent.cause

    def _count(self, seconds: float) -> None:
        """In memory at first, so that no hook waits for Redis."""
        if not self._tally:
            spawn(self._store_tally())
        self._tally.observe("hook_seconds", seconds)

    async def _store_tally(self) -> None:
        await asyncio.sleep(TALLY_S)
        with suppress(RedisError):
            await self._registry.store.commit(self._tally.add_to(Change()))
