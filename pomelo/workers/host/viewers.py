"""People who watch a terminal. Their keys count only while a person holds the lease."""

import asyncio
import base64
import time
from contextlib import suppress
from typing import Any

import msgspec

from pomelo.store import keys
from pomelo.store.connection import RedisError
from pomelo.store.hub import Hub
from pomelo.store.terminals import OUTPUT, STATUS
from pomelo.workers.host import terminal, turns
from pomelo.workers.host.agent import Agent, spawn
from pomelo.workers.host.registry import Registry

BACKLOG = 2000
MIN_COLUMNS, MIN_ROWS, MAX_SIZE = 40, 10, 500


class Viewer:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.frames: asyncio.Queue[bytes] = asyncio.Queue()
        self._status = b""

    def output(self, data: bytes) -> None:
        if self.frames.qsize() > BACKLOG:
            while not self.frames.empty():
                self.frames.get_nowait()
            return self.refresh()
        self.frames.put_nowait(OUTPUT + data)

    def refresh(self) -> None:
        self._status = b""
        self.status()
        self.output(self.agent.terminal.redraw())

    def status(self) -> None:
        session, (columns, rows) = self.agent.session, self.agent.terminal.size
        fields = {"handle": session.handle, "state": session.state, "lease": session.lease.driver, "columns": columns}
        if (status := msgspec.json.encode({**fields, "rows": rows, "driver": session.lease.role})) != self._status:
            self._status = status
            self.frames.put_nowait(STATUS + status)


class Viewers:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._hub = registry, Hub(registry.home.redis_url)
        self._viewers: dict[str, Viewer] = {}

    async def run(self) -> None:
        spawn(self._hub.run())
        async with self._hub.listen(keys.terminals(self._registry.home.node)) as heard:
            while True:
                if message := (await heard.get())[1]:
                    self._obey(msgspec.json.decode(message))

    def _obey(self, message: dict[str, Any]) -> None:
        name, operation = message["viewer"], message["op"]
        agent = self._registry.agents.get(message["session"])
        if agent and operation in ("attach", "stay") and name not in self._viewers:
            operation = "attach"
            self._viewers[name] = Viewer(agent)
            spawn(self._serve(name, self._viewers[name]))
        if (viewer := self._viewers.get(name)) is None:
            return
        if operation == "attach":
            viewer.refresh()
        elif operation == "keys":
            _type(viewer.agent, base64.b64decode(message["data"]))
        elif operation == "resize":
            columns, rows = max(message["columns"], MIN_COLUMNS), max(message["rows"], MIN_ROWS)
            viewer.agent.terminal.resize(min(columns, MAX_SIZE), min(rows, MAX_SIZE))
            viewer.agent.notify()
        elif operation == "detach":
            viewer.frames.put_nowait(b"")

    async def _serve(self, name: str, viewer: Viewer) -> None:
        agent = viewer.agent
        agent.terminal.listeners.add(viewer.output)
        agent.watchers.add(viewer.status)
        try:
            with suppress(RedisError):  # the viewer attaches again when Redis is back
                while (frame := await viewer.frames.get()) and await self._hub.publish(keys.viewer(name), frame):
                    if not agent.session.alive and viewer.frames.empty():
                        break
        finally:
            agent.terminal.listeners.discard(viewer.output)
            agent.watchers.discard(viewer.status)
            del self._viewers[name]
            if not agent.terminal.listeners:
                agent.terminal.resize(terminal.COLUMNS, terminal.ROWS)


def _type(agent: Agent, pressed: bytes) -> None:
    if agent.session.lease.driver != "person" or agent.typing:
        return
    agent.dirty, agent.keys_at, agent.abandoned = True, time.monotonic(), None
    agent.terminal.write(pressed)
    if agent.reader and (pressed in (b"\x1b", b"\x03") or pressed.startswith((b"\x1b[27", b"\x1b[99;5"))):
        spawn(turns.after_escape(agent))
