"""A copy of a session's screen on disk, since a host that crashes cannot tell what it showed."""

import os
from contextlib import suppress
from pathlib import Path

from pomelo.agents.terminal import Terminal


class KeptScreen:
    """The copy lies in the conversation's folder while its agent runs."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "screen"
        self._written = ""  # the terminal's text at the last write

    def update(self, terminal: Terminal) -> None:
        """Write the screen if it has changed."""
        if terminal.text() == self._written:
            return
        self._written = terminal.text()
        # Written in place: replacing or emptying a file makes some file systems write it out, and hooks would wait.
        with suppress(OSError):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            with open(descriptor, "wb") as file:
                file.write(terminal.last_screen().encode(errors="replace"))
                file.truncate()

    def take(self) -> str | None:
        """Remove the copy, and return what it held."""
        try:
            screen = self._path.read_text(encoding="utf-8", errors="replace")
            self._path.unlink()
        except OSError:
            return None
        return screen or None
