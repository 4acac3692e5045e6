"""Whether a session's processes run, are frozen or are ending, and why they end."""

import asyncio
from collections.abc import Coroutine
from typing import Any

import psutil

from pomelo.core import processes, wire
from pomelo.core.background import spawn


class Lifetime:
    """What the host knows of a session's end before it records the death."""

    def __init__(self) -> None:
        self.cause: wire.Cause | None = None  # if it is known before the process exits
        self.why: str | None = None  # the host ended it
        self.start_failure: str | None = None
        self.ending: asyncio.Task[None] | None = None  # ends the processes and records the death
        self._frozen: list[psutil.Process] = []

    @property
    def is_frozen(self) -> bool:
        return bool(self._frozen)

    def freeze(self, pid: int) -> None:
        """Stop the process and all that it runs, until `thaw`."""
        self._frozen = processes.freeze([pid])

    def thaw(self) -> None:
        processes.thaw(self._frozen)
        self._frozen = []

    def expect(self, cause: wire.Cause | None) -> None:
        """Note why the process is about to exit, unless a cause is known already."""
        if self.cause is None:
            self.cause = cause

    def decide(self, cause: wire.Cause, why: str | None) -> None:
        """Note that the host ends the process itself. This cause replaces any other."""
        self.cause = cause
        self.why = why

    def fail_start(self, why: str) -> None:
        self.start_failure = why

    def begin_ending(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.ending = spawn(work)
        return self.ending
