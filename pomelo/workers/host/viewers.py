"""People who watch a session's screen. Their keys count only while a person holds the lease.

A terminal has one size: that of the viewer who typed last, or else of the one who has watched longest. So a viewer who
joins changes nothing for the others. One whose window is smaller gets the screen cropped.
"""

import asyncio
import re
import time
from contextlib import suppress

import msgspec

from pomelo.agents import terminal
from pomelo.agents.conversation import Screen
from pomelo.core.background import spawn
from pomelo.core.errors import Invalid
from pomelo.core.records import Session
from pomelo.store import channels
from pomelo.store.connection import RedisError
from pomelo.store.hub import Hub
from pomelo.store.terminals import OUTPUT, STATUS, ViewerMessage
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.running import RunningSession

BACKLOG = 2000  # frames; a viewer who is further behind gets the whole screen instead
MIN_COLUMNS = 40
MIN_ROWS = 10
MAX_SIZE = 500
REDRAW_EVERY_S = 0.05
SETTLING_S = 3  # after a resize, the agent may still be drawing for the old size
# What a terminal sends with no key pressed: the mouse, the focus, and answers to queries.
_REPORTS = re.compile(rb"(\x1b\[(<[\d;]+[Mm]|[IO]|[?>][\d;$]*[a-z])|\x1b[P\]][^\x07\x1b]*(\x07|\x1b\\))+")
NO_WRAP = b"\x1b[?7l"
WRAP = b"\x1b[?7h"
_DETACHED = b""  # the frame that ends a viewer's stream


def no_screen(session: Session) -> Invalid:
    """Return the error for attaching to, or taking over, a session whose agent CLI has no screen."""
    return Invalid(
        f"{session.handle} runs {session.cli}, which has no screen to attach to or take over; "
        f"see what it does with `pom agent read {session.handle}`"
    )


class Viewer:
    """One attached window, and the frames that it has yet to be sent."""

    def __init__(self, running: RunningSession, screen: Screen) -> None:
        self.running = running
        self.screen = screen
        self.frames: asyncio.Queue[bytes] = asyncio.Queue()
        self.size: tuple[int, int] | None = None  # of its window, if it has said so
        self.typed_at = 0.0
        self._last_status = b""
        self._redraw_is_due = False
        self._settled_at = 0.0

    @property
    def is_cropped(self) -> bool:
        if self.size is None:
            return False
        columns, rows = self.screen.terminal.size
        return self.size[0] < columns or self.size[1] < rows

    def resize(self, columns: int, rows: int) -> None:
        columns = min(max(columns, MIN_COLUMNS), MAX_SIZE)
        rows = min(max(rows, MIN_ROWS), MAX_SIZE)
        if self.size not in (None, (columns, rows)):
            self._settled_at = time.monotonic() + SETTLING_S
        self.size = (columns, rows)

    def note_typing(self) -> None:
        self.typed_at = time.monotonic()

    def send_output(self, data: bytes) -> None:
        """Pass the agent's output on. What it has drawn for another size would garble the window, which is redrawn."""
        if self.frames.qsize() > BACKLOG:
            while not self.frames.empty():
                self.frames.get_nowait()
            self.refresh()
        elif not self.is_cropped and not self._redraw_is_due and time.monotonic() >= self._settled_at:
            self.frames.put_nowait(OUTPUT + data)
        elif not self._redraw_is_due:
            self._redraw_is_due = True
            asyncio.get_running_loop().call_later(REDRAW_EVERY_S, self._redraw)

    def send_status(self) -> None:
        """Send the session's status, if it differs from the last one sent."""
        session = self.running.session
        columns, rows = self.screen.terminal.size
        fields = {
            "handle": session.handle,
            "state": session.state,
            "lease": session.lease.driver,
            "columns": columns,
            "rows": rows,
            "driver": session.lease.role,
        }
        status = msgspec.json.encode(fields)
        if status != self._last_status:
            self._last_status = status
            self.frames.put_nowait(STATUS + status)

    def refresh(self) -> None:
        """Send the status and the whole screen."""
        self._last_status = b""
        self.send_status()
        self._redraw()

    def _redraw(self) -> None:
        """In a smaller window, long lines end at its edge and the top of the screen scrolls out of it."""
        self._redraw_is_due = False
        output = self.screen.terminal.redraw()
        if self.is_cropped:
            output = NO_WRAP + output.replace(WRAP, b"") + WRAP
        self.frames.put_nowait(OUTPUT + output)


class Viewers:
    """Serves the viewers of this node's sessions. `store/terminals.py` describes the messages."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._hub = Hub(registry.home.redis_url)
        self._viewers: dict[str, Viewer] = {}  # by the names that they give themselves

    async def run(self) -> None:
        spawn(self._hub.run())
        async with self._hub.listen(channels.terminals(self._registry.home.node)) as heard:
            while True:
                _, message = await heard.get()
                if message:
                    self._obey(msgspec.json.decode(message, type=ViewerMessage))

    def _obey(self, message: ViewerMessage) -> None:
        name = message.viewer
        operation = message.op
        viewer = self._viewers.get(name)
        if viewer is None:
            if operation in ("attach", "stay"):
                self._attach(name, message.session)
        elif operation == "attach":
            viewer.refresh()
        elif operation == "keys":
            self._press(viewer, message.data)
        elif operation == "resize":
            viewer.resize(message.columns, message.rows)
            if not self._fit(viewer):
                viewer.refresh()
        elif operation == "detach":
            viewer.frames.put_nowait(_DETACHED)

    def _attach(self, name: str, session_key: str) -> None:
        running = self._registry.with_key(session_key)
        if running is None:
            return
        screen = running.conversation.screen
        if screen is None:
            spawn(self._refuse(name, no_screen(running.session)))
            return
        viewer = Viewer(running, screen)
        self._viewers[name] = viewer
        spawn(self._serve(name, viewer))
        viewer.refresh()

    async def _refuse(self, name: str, error: Invalid) -> None:
        with suppress(RedisError):  # the viewer asks again when Redis is back
            await self._hub.publish(channels.viewer(name), STATUS + msgspec.json.encode(error.to_wire()))

    async def _serve(self, name: str, viewer: Viewer) -> None:
        viewer.screen.terminal.add_listener(viewer.send_output)
        viewer.running.waiter.watch(viewer.send_status)
        try:
            with suppress(RedisError):  # the viewer attaches again when Redis is back
                await self._publish_frames(name, viewer)
        finally:
            viewer.screen.terminal.remove_listener(viewer.send_output)
            viewer.running.waiter.unwatch(viewer.send_status)
            del self._viewers[name]
            self._fit(viewer)

    async def _publish_frames(self, name: str, viewer: Viewer) -> None:
        """Publish until the viewer detaches or no longer listens, or has seen the session die."""
        while True:
            frame = await viewer.frames.get()
            if frame == _DETACHED or not await self._hub.publish(channels.viewer(name), frame):
                return
            if not viewer.running.session.alive and viewer.frames.empty():
                return

    def _fit(self, changed: Viewer) -> bool:
        """Give the terminal that this viewer watched the size of the one who decides it.

        False if it has that.
        """
        viewers = [viewer for viewer in self._viewers.values() if viewer.running is changed.running]
        size = (terminal.COLUMNS, terminal.ROWS)
        if viewers:
            deciding = max(viewers, key=lambda viewer: viewer.typed_at)  # of equals, the first
            size = deciding.size or size
        if size == changed.screen.terminal.size:
            return False
        changed.screen.terminal.resize(*size)
        for viewer in viewers:
            viewer.refresh()
        return True

    def _press(self, viewer: Viewer, pressed: bytes) -> None:
        if not viewer.running.person_drives or viewer.running.delivery:
            return
        viewer.screen.before_keys()
        if not _REPORTS.fullmatch(pressed):
            viewer.note_typing()
            self._fit(viewer)
        viewer.screen.press(pressed)
