"""Clocks for tests of timeouts, on which a slow machine uses up no time."""

import asyncio
import selectors
import time
from types import SimpleNamespace


def hold_clock(monkeypatch, module, until):
    """Let no time pass on the module's monotonic clock until `until` returns true."""
    released_at = None

    def monotonic():
        nonlocal released_at
        if released_at is None:
            if not until():
                return 0.0
            released_at = time.monotonic()
        return time.monotonic() - released_at

    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=monotonic, sleep=time.sleep))


class _CountingSelector(selectors.DefaultSelector):
    waited = 0.0

    def select(self, timeout=None):
        ready = super().select(timeout)
        if timeout and not ready:
            self.waited += timeout
        return ready


class _SteadyLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._counting = _CountingSelector()
        super().__init__(self._counting)

    def time(self):
        return self._counting.waited


def run_steadily(coroutine):
    """Like `asyncio.run`, but the loop's time passes only while it waits for a timer, and not while code runs."""
    with asyncio.Runner(loop_factory=_SteadyLoop) as runner:
        return runner.run(coroutine)
