"""Waiting for something to become true of a running session."""

import asyncio
import math
from collections.abc import Callable

FROZEN_POLL_S = 0.1
LONGEST_PAUSE_S = 3600


class Waiter:
    """Wakes whoever waits on one session. The host and the session's conversation share it."""

    def __init__(self, is_alive: Callable[[], bool], is_frozen: Callable[[], bool]) -> None:
        self._is_alive = is_alive
        self._is_frozen = is_frozen
        self._watchers: set[Callable[[], None]] = set()

    def watch(self, watcher: Callable[[], None]) -> None:
        """Call `watcher` at each change of the session."""
        self._watchers.add(watcher)

    def unwatch(self, watcher: Callable[[], None]) -> None:
        self._watchers.discard(watcher)

    def notify(self) -> None:
        """Tell the watchers, and every `until`, that something has changed."""
        for watcher in list(self._watchers):
            watcher()

    async def pause(self, seconds: float) -> None:
        """Let that much time pass in which the session is not frozen."""
        await self.until(lambda: False, seconds)

    async def until(self, condition: Callable[[], object], timeout: float | None, poll: float | None = None) -> bool:
        """Wait for the condition. Return False if the timeout passes or the session dies first.

        The condition is tested at each `notify`, and every `poll` seconds for what only a file or a screen shows.
        The timeout begins anew for as long as the session's processes are frozen.
        """
        loop = asyncio.get_running_loop()
        deadline = math.inf if timeout is None else loop.time() + timeout
        changed = asyncio.Event()
        self.watch(changed.set)
        try:
            while not condition():
                pause = poll or LONGEST_PAUSE_S
                if timeout is not None and self._is_frozen():
                    deadline = loop.time() + timeout
                    pause = FROZEN_POLL_S
                left = deadline - loop.time()
                if left <= 0 or not self._is_alive():
                    return False
                timer = loop.call_later(min(left, pause), changed.set)
                await changed.wait()
                timer.cancel()
                changed.clear()
            return True
        finally:
            self.unwatch(changed.set)
