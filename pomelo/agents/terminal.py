"""One child in a pseudo-terminal, with its emulated screen."""

import asyncio
import os
import re
import signal
from collections.abc import Callable

import pyghostty
from pyghostty import ffi, lib

from pomelo.runner import terminal
from pomelo.runner.command import Command

COLUMNS = 160
ROWS = 48
_LEAVE_FULL_SCREEN = b"\x1b[?1049l"
_FULL_SCREEN_MODE = 1049
_RESET_SCREEN = b"\x1b[0m\x1b[H\x1b[2J"
_ASK_ATTRIBUTES = b"\x1b[c"
_ATTRIBUTES = b"\x1b[?62;22c"  # a VT220 with colours


class Terminal:
    """A `Process` with a screen. `closed` is called when the child has closed its output."""

    def __init__(self, command: Command, closed: Callable[[], None]) -> None:
        self._closed = closed
        self._listeners: set[Callable[[bytes], None]] = set()
        self._unwritten = bytearray()
        self._text: str | None = None  # of the screen, until it changes
        self._left_behind = ""  # the full screen that the child last left
        self._screen = pyghostty.Terminal(COLUMNS, ROWS, scrollback=0)
        env = {**command.env, "TERM": "xterm-256color", "COLORTERM": "truecolor", "PWD": str(command.folder)}
        self._child = terminal.start(Command(command.argv, command.folder, env), COLUMNS, ROWS)
        self.pid: int = self._child.ptyproc.pid
        self._fd: int = self._child.child_fd  # -1 once it is closed
        os.set_blocking(self._fd, False)
        os.set_inheritable(self._fd, False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._fd, self._read)  # a child freezes if its output is not drained

    def add_listener(self, listener: Callable[[bytes], None]) -> None:
        """Pass each piece of the child's output to `listener`."""
        self._listeners.add(listener)

    def remove_listener(self, listener: Callable[[bytes], None]) -> None:
        self._listeners.discard(listener)

    def write(self, keys: bytes) -> None:
        """Send keys to the child. What it cannot take yet is kept, and sent in order."""
        if self._fd >= 0:
            self._unwritten += keys
            self._flush()

    @property
    def size(self) -> tuple[int, int]:
        """The terminal's columns and rows."""
        columns, rows = self._screen.size
        return columns, rows

    def resize(self, columns: int, rows: int) -> None:
        if self._fd >= 0 and (columns, rows) != self.size:
            self._screen.resize(columns, rows)
            self._text = None
            self._child.setwinsize(rows, columns)

    def text(self) -> str:
        """Return what the screen shows now."""
        if self._text is None:
            self._text = str(self._screen.text())
        return self._text

    def last_screen(self) -> str:
        """Return the text without runs of blank lines, after the full screen that an exiting child has just left."""
        text = self.text()
        if not self._screen.mode(_FULL_SCREEN_MODE):
            text = f"{self._left_behind}\n{text}"
        lines = "\n".join(line.rstrip() for line in text.splitlines())
        return re.sub(r"\n{3,}", "\n\n", lines).strip("\n")

    def last_words(self) -> str:
        """Return a sentence for an error message that quotes the screen's last lines.

        It is empty for a blank one.
        """
        lines = []
        for line in self.text().splitlines():
            if any(char.isalnum() for char in line):
                lines.append(" ".join(line.split()))
        if not lines:
            return ""
        quoted = " | ".join(lines[-4:])
        return f"It shows: {quoted[:400]}"

    def redraw(self) -> bytes:
        """Return the bytes that put another terminal in this one's state."""
        options = ffi.new("GhosttyFormatterTerminalOptions*")
        for part in (options[0], options.extra, options.extra.screen):
            part.size = ffi.sizeof(part)
        options.emit = lib.GHOSTTY_FORMATTER_FORMAT_VT
        options.extra.modes = True
        options.extra.screen.cursor = True
        options.extra.screen.style = True
        formatter = ffi.new("GhosttyFormatter*")
        size = ffi.new("size_t*")
        lib.ghostty_formatter_terminal_new(ffi.NULL, formatter, self._screen._t[0], options[0])
        lib.ghostty_formatter_format_buf(formatter[0], ffi.NULL, 0, size)  # only measures
        buffer = ffi.new("uint8_t[]", size[0] + 1)
        lib.ghostty_formatter_format_buf(formatter[0], buffer, size[0] + 1, size)
        lib.ghostty_formatter_free(formatter[0])
        return _RESET_SCREEN + bytes(ffi.buffer(buffer, size[0]))

    def exit_status(self) -> int | None:
        """Return None while the child runs, and the negated number of a signal that ended it."""
        process = self._child.ptyproc
        if process.isalive():
            return None
        if process.signalstatus:
            return -int(process.signalstatus)
        return process.exitstatus or 0

    def terminate(self) -> None:
        if self.exit_status() is None:
            os.kill(self.pid, signal.SIGTERM)

    def close(self) -> None:
        """Read the last output of a child that has exited, and close the terminal."""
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
            self._closed()
            return
        self._feed(output)
        self._answer_queries(output)
        for listener in list(self._listeners):
            listener(output)

    def _answer_queries(self, output: bytes) -> None:
        """Answer the one query that every terminal answers, unless a listener's own terminal may do so.

        A program sends it after its other queries, to learn that no more answers will come. Claude Code waits a
        quarter of a second for that answer when it exits.
        """
        if not self._listeners:
            for _ in range(output.count(_ASK_ATTRIBUTES)):
                self.write(_ATTRIBUTES)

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
            written = os.write(self._fd, self._unwritten)
        except BlockingIOError:
            written = 0
        except OSError:  # the child is gone
            written = len(self._unwritten)
        del self._unwritten[:written]
        if self._unwritten:
            self._loop.add_writer(self._fd, self._flush)
        else:
            self._loop.remove_writer(self._fd)
