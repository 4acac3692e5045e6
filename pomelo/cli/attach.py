"""`pom agent attach`: a session's terminal in yours, with one line of status below it."""

import json
import os
import re
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect, unix_connect

from pomelo.cli.output import Json, plain
from pomelo.client.transport import Transport
from pomelo.core.errors import Invalid, PomeloError, from_wire

# Ctrl-], also as a terminal sends it once the agent has asked for an extended keyboard.
DETACH = re.compile(rb"\x1d|\x1b\[93;5u|\x1b\[27;5;93~")
ENTER_SCREEN = b"\x1b[?1049h"
# Undoes whatever the agent switched on: mouse, focus and paste reports, extended keys, a hidden
# cursor.
LEAVE_SCREEN = b"\x1b[<u\x1b[>4m\x1b[?1000;1002;1003;1004;1006;2004;2026;2031l\x1b[r\x1b[0m\x1b[?25h\x1b[?1049l"
# The end of output that stops in the middle of an escape sequence or of a character.
UNFINISHED = re.compile(rb"(\x1b(\[[0-?]*|\][^\x07\x1b]*)?|[\x80-\xff])\Z")
SCROLL_ALL_ROWS = b"\x1b[r"
# What wakes the thread that reads keys.
RESIZED = b"r"
ENDED = b"x"


def run(transport: Transport, handle: str, take: bool) -> None:
    """Show the session's terminal until the person detaches or the session ends."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Invalid("attach needs a terminal; a script uses send, read and watch")
    # Either call also starts the stack, and names a wrong handle or token.
    if take:
        handle = transport.call("/v1/agent/takeover", {"handle": handle}, private=True)["handle"]
    else:
        handle = transport.call("/v1/agent/read", {"handle": handle})["handle"]
    try:
        with _open(transport) as socket, _raw_terminal():
            socket.send(json.dumps(transport.body({"handle": handle})))
            last = _Screen(socket).run()
    except (OSError, WebSocketException) as error:
        raise PomeloError(f"the connection to the API broke ({error}); attach again") from None
    if "error" in last:
        raise from_wire(last)
    if last.get("state") == "died":
        print(f"{plain(handle)} has ended.")
    elif last.get("lease") == "person":
        print(f"Detached. A person still drives it; `pom agent release {plain(handle)}` hands it back.")
    else:
        print("Detached.")


def _open(transport: Transport) -> ClientConnection:
    if transport.url:
        address = f"ws{transport.url.removeprefix('http').rstrip('/')}/v1/attach"
        return connect(address, additional_headers=transport.headers(), max_size=None, proxy=None)
    return unix_connect(transport.home.socket("api"), "ws://pomelo/v1/attach", max_size=None)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    saved = termios.tcgetattr(0)
    tty.setraw(0)
    _write(ENTER_SCREEN)
    try:
        yield
    finally:
        _write(LEAVE_SCREEN)
        termios.tcsetattr(0, termios.TCSAFLUSH, saved)


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


class _Screen:
    """Copies keys to the session in the main thread, and its output to the terminal in another."""

    def __init__(self, socket: ClientConnection) -> None:
        self.socket = socket
        self.status: Json = {}
        self.wake_read, self.wake_write = os.pipe()
        self.failure: Exception | None = None
        self.confined: tuple[bytes, os.terminal_size] | None = None  # the scrolling region last set, and for what size

    def run(self) -> Json:
        """Return the last status, or the API's error, once the person detaches or the session ends."""
        signal.signal(signal.SIGWINCH, lambda *_: os.write(self.wake_write, RESIZED))
        os.write(self.wake_write, RESIZED)
        showing = threading.Thread(target=self._show, daemon=True)
        showing.start()
        with suppress(WebSocketException):  # `_show` has the reason
            self._send_keys()
        self.socket.close()
        showing.join()
        if self.failure:
            raise self.failure
        return self.status

    def _send_keys(self) -> None:
        while True:
            readable, _, _ = select.select([0, self.wake_read], [], [])
            if self.wake_read in readable:
                if ENDED in os.read(self.wake_read, 64):
                    return
                columns, rows = os.get_terminal_size()
                self.socket.send(json.dumps({"columns": columns, "rows": rows - 1}))
                continue
            keys, *after = DETACH.split(os.read(0, 65536), maxsplit=1)
            if keys:
                self.socket.send(keys)
            if after or not keys:
                return

    def _show(self) -> None:
        is_unfinished = False  # the status line would then corrupt the output
        try:
            for frame in self.socket:
                if isinstance(frame, str):
                    self.status = json.loads(frame)
                    if "error" in self.status or self.status["state"] == "died":
                        break
                output = frame if isinstance(frame, bytes) else b""
                if output:
                    is_unfinished = bool(UNFINISHED.search(output[-200:]))
                    output = output.replace(SCROLL_ALL_ROWS, self._scrolling_region())
                if not is_unfinished:
                    output += self._confine_scrolling() + self._status_line()
                _write(output)
        except (OSError, WebSocketException) as error:
            self.failure = error
        finally:
            os.write(self.wake_write, ENDED)

    def _scrolling_region(self) -> bytes:
        """Return the sequence that lets only the session's rows scroll, so that the status line stays below them."""
        window_rows = os.get_terminal_size().lines - 1
        rows = min(window_rows, self.status.get("rows", window_rows))
        return f"\x1b[1;{rows}r".encode()

    def _confine_scrolling(self) -> bytes:
        """Return what sets the scrolling region, if that has changed or a resize of the window has cleared it."""
        region = self._scrolling_region()
        wanted = (region, os.get_terminal_size())
        if wanted == self.confined:
            return b""
        self.confined = wanted
        return b"\x1b7" + region + b"\x1b8"

    def _status_line(self) -> bytes:
        if self.status.get("lease") == "person":
            text = "You drive this session"
        else:
            driver = "an orchestrator"
            if self.status.get("driver"):
                driver = f"the agent {self.status['driver']}"
            text = f"Watching: {driver} drives this session, so your keys are dropped (--take takes over)"
        columns, rows = os.get_terminal_size()
        line = plain(f" Ctrl-] detaches | {text} | {self.status.get('handle', '')}").ljust(columns)[: columns - 1]
        return f"\x1b7\x1b[{rows};1H\x1b[0;7m{line}\x1b[0m\x1b8".encode()
