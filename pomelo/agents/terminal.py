"""One child in a pseudo-terminal, with its emulated screen."""

import asyncio
import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pexpect
import pyghostty
from pyghostty import ffi, lib

from pomelo.core import platform

COLUMNS, ROWS = 160, 48
_LEAVE_FULL_SCREEN = b"\x1b[?1049l"
_FULL_SCREEN_MODE = 1049


class Terminal:
    def __init__(self, command: list[str], cwd: str, env: dict[str, str], closed: Callable[[], None]) -> None:
        self.listeners: set[Callable[[bytes], None]] = set()
        self._closed = closed
        self._unwritten = bytearray()
        self._text: str | None = None  # of the screen, until it changes
        self._left_behind = ""  # the full screen that the child last left
        self._screen = pyghostty.Terminal(COLUMNS, ROWS, scrollback=0)
        spawn: Any = pexpect.spawn  # its stubs lack `ptyproc`
        self._child = spawn(
            command[0],
            command[1:],
            cwd=cwd,
            env={**env, "TERM": "xterm-256color", "COLORTERM": "truecolor", "PWD": cwd},
            dimensions=(ROWS, COLUMNS),
            use_poll=True,
            preexec_fn=platform.adopt_orphans,
        )
        self._child.ptyproc.delayafterclose = 0
        self.pid: int = self._child.ptyproc.pid
        self._fd: int = self._child.child_fd
        os.set_blocking(self._fd, False)
        os.set_inheritable(self._fd, False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._fd, self._read)  # Claude freezes if its output is not drained

    def write(self, keys: bytes) -> None:
        if self._fd >= 0:
            self._unwritten += keys
            self._flush()

    @property
    def size(self) -> tuple[int, int]:
        columns, rows = self._screen.size
        return columns, rows

    def resize(self, columns: int, rows: int) -> None:
        if self._fd >= 0 and (columns, rows) != self.size:
            self._screen.resize(columns, rows)
            self._text = None
            self._child.setwinsize(rows, columns)

    def text(self) -> str:
        if self._text is None:
            self._text = str(self._screen.text())
        return self._text

    def last_screen(self) -> str:
        """Its text without runs of blank lines. A child that exits leaves its full screen first, so that counts too."""
        text = self.text()
        if not self._screen.mode(_FULL_SCREEN_MODE):
            text = f"{self._left_behind}\n{text}"
        lines = "\n".join(line.rstrip() for line in text.splitlines())
        return re.sub(r"\n{3,}", "\n\n", lines).strip("\n")

    def redraw(self) -> bytes:
        """The bytes that put another terminal in this one's state."""
        options = ffi.new("GhosttyFormatterTerminalOptions*")
        for part in (options[0], options.extra, options.extra.screen):
            part.size = ffi.sizeof(part)
        options.emit = lib.GHOSTTY_FORMATTER_FORMAT_VT
        options.extra.modes = options.extra.screen.cursor = options.extra.screen.style = True
        formatter, size = ffi.new("GhosttyFormatter*"), ffi.new("size_t*")
        lib.ghostty_formatter_terminal_new(ffi.NULL, formatter, self._screen._t[0], options[0])
        lib.ghostty_formatter_format_buf(formatter[0], ffi.NULL, 0, size)
        buffer = ffi.new("uint8_t[]", size[0] + 1)
        lib.ghostty_formatter_format_buf(formatter[0], buffer, size[0] + 1, size)
        lib.ghostty_formatter_free(formatter[0])
        return b"\x1b[0m\x1b[H\x1b[2J" + bytes(ffi.buffer(buffer, size[0]))

    def exit_status(self) -> int | None:
        """None while it runs; negative for a signal."""
        if self._child.ptyproc.isalive():
            return None
        return -(self._child.ptyproc.signalstatus or 0) or self._child.ptyproc.exitstatus or 0

    def terminate(self) -> None:
        if self.exit_status() is None:
            os.kill(self.pid, signal.SIGTERM)

    def close(self) -> None:
        """Once the child has exited."""
        self._read()
        self._loop.remove_reader(self._fd)
        self._loop.remove_writer(self._fd)
        self._fd = -1
        self._child.close()

    def _read(self) -> None:
        try:
            output = os.read(self._fd, 65536)
        except BlockingIOError:
            return
        except OSError:
            output = b""
        if not output:
            self._loop.remove_reader(self._fd)
            return self._closed()
        self._feed(output)
        for listener in list(self.listeners):
            listener(output)

    def _feed(self, output: bytes) -> None:
        before, leaving, after = output.partition(_LEAVE_FULL_SCREEN)
        self._screen.feed(before)
        if leaving:
            if self._screen.mode(_FULL_SCREEN_MODE):
                self._left_behind = str(self._screen.text())
            self._screen.feed(leaving + after)
        self._text = None

    def _flush(self) -> None:
        try:
            with suppress(BlockingIOError):
                del self._unwritten[: os.write(self._fd, self._unwritten)]
        except OSError:
            self._unwritten.clear()
        if self._unwritten:
            self._loop.add_writer(self._fd, self._flush)
        else:
            self._loop.remove_writer(self._fd)
