"""People who watch a terminal. Their keys count only while a person holds the lease.

A terminal has one size: that of the viewer who typed last, or else of the one who has watched longest. So a viewer who
joins changes nothing for the others. One whose window is smaller gets the screen cropped.
"""

import asyncio
import base64
import re
import time
from contextlib import suppress
from typing import Any

import msgspec

from pomelo.agents import terminal
from pomelo.agents.claude import launch
from pomelo.store import keys
from pomelo.store.connection import RedisError
from pomelo.store.hub import Hub
from pomelo.store.terminals import OUTPUT, STATUS
from pomelo.workers.host import held_hooks, turns
from pomelo.workers.host.agent import Agent, spawn
from pomelo.workers.host.registry import Registry

BACKLOG = 2000
MIN_COLUMNS, MIN_ROWS, MAX_SIZE = 40, 10, 500
CROPPED_FRAME_S = 0.05
# What a terminal sends with no key pressed: the mouse, the focus, and answers to queries.
_REPORTS = re.compile(rb"(\x1b\[(<[\d;]+[Mm]|[IO]|[?>][\d;$]*[a-z])|\x1b[P\]][^\x07\x1b]*(\x07|\x1b\\))+")
NO_WRAP, WRAP = b"\x1b[?7l", b"\x1b[?7h"


class Viewer:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.frames: asyncio.Queue[bytes] = asyncio.Queue()
        self.size: tuple[int, int] | None = None  # of its window, if it has said so
        self.typed_at = 0.0
        self._status = b""
        self._redraw_is_due = False

    @property
    def is_cropped(self) -> bool:
        columns, rows = self.agent.terminal.size
        return self.size is not None and (self.size[0] < columns or self.size[1] < rows)

    def output(self, data: bytes) -> None:
        if self.frames.qsize() > BACKLOG:
            while not self.frames.empty():
                self.frames.get_nowait()
            self.refresh()
        elif not self.is_cropped:
            self.frames.put_nowait(OUTPUT + data)
        elif not self._redraw_is_due:
            self._redraw_is_due = True
            asyncio.get_running_loop().call_later(CROPPED_FRAME_S, self._redraw)

    def refresh(self) -> None:
        self._status = b""
        self.status()
        self._redraw()

    def _redraw(self) -> None:
        """In a smaller window, long lines end at its edge and the top of the screen scrolls out of it."""
        self._redraw_is_due = False
        screen = self.agent.terminal.redraw()
        if self.is_cropped:
            screen = NO_WRAP + screen.replace(WRAP, b"") + WRAP
        self.frames.put_nowait(OUTPUT + screen)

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
            self._type(viewer, base64.b64decode(message["data"]))
        elif operation == "resize":
            columns, rows = max(message["columns"], MIN_COLUMNS), max(message["rows"], MIN_ROWS)
            viewer.size = min(columns, MAX_SIZE), min(rows, MAX_SIZE)
            if not self._fit(viewer.agent):
                viewer.refresh()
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
            self._fit(agent)

    def _fit(self, agent: Agent) -> bool:
        """Gives the terminal the size of the viewer who decides it. False if it has that already."""
        viewers = [viewer for viewer in self._viewers.values() if viewer.agent is agent]
        size = terminal.COLUMNS, terminal.ROWS
        if viewers:
            size = max(viewers, key=lambda viewer: viewer.typed_at).size or size  # of equals, the first
        if size == agent.terminal.size:
            return False
        agent.terminal.resize(*size)
        for viewer in viewers:
            viewer.refresh()
        return True

    def _type(self, viewer: Viewer, pressed: bytes) -> None:
        agent = viewer.agent
        if agent.session.lease.driver != "person" or agent.typing:
            return
        held_hooks.before_keys(agent)
        agent.dirty, agent.keys_at, agent.abandoned = True, time.monotonic(), None
        if not _REPORTS.fullmatch(pressed):
            viewer.typed_at = agent.keys_at
            self._fit(agent)
        with suppress(OSError):  # the key still counts on a full disk
            (agent.run_folder / launch.PERSON_FILE).touch()
        agent.terminal.write(pressed)
        if agent.reader and (pressed in (b"\x1b", b"\x03") or pressed.startswith((b"\x1b[27", b"\x1b[99;5"))):
            spawn(turns.after_escape(agent))
