"""How long the client waits for the stack. The command line imports this: keep it light."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from pomelo.core import deadlines, durations
from pomelo.core.errors import Invalid

MAX_SOCKET_TIMEOUT_S = 1e6
_shared: ContextVar["Deadline | None"] = ContextVar("deadline", default=None)


class Deadline:
    """When a caller's timeout ends, and when the client stops waiting for the stack to say so."""

    def __init__(self, timeout: float | None) -> None:
        began = time.monotonic()
        limit = deadlines.limit(timeout, deadlines.CLIENT_GRACE_S)
        self._timeout_at = math.inf if timeout is None else began + timeout
        self._give_up_at = math.inf if limit is None else began + limit

    @classmethod
    def of_call(cls, path: str, body: dict[str, Any]) -> "Deadline":
        """Return the deadline of a call: the shared one, else that of a session verb's own timeout."""
        timeout = body.get("timeout") if path.startswith("/v1/agent/") else None
        return _shared.get() or cls(_seconds(timeout))

    @classmethod
    @contextmanager
    def shared(cls, timeout: float | str | None) -> Iterator[None]:
        """Give all the calls inside the block one deadline."""
        token = _shared.set(cls(_seconds(timeout)))
        try:
            yield
        finally:
            _shared.reset(token)

    @property
    def is_set(self) -> bool:
        return self._give_up_at != math.inf

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self._give_up_at

    def patience(self, at_least: float = 0.01) -> float | None:
        """Return the timeout for a socket. It is capped, since a socket refuses a huge one."""
        if not self.is_set:
            return None
        left = self._give_up_at - time.monotonic()
        return min(max(left, at_least), MAX_SOCKET_TIMEOUT_S)

    def allow(self, seconds: float) -> None:
        """Give up no sooner than that many seconds from now."""
        self._give_up_at = max(self._give_up_at, time.monotonic() + seconds)

    def shorten(self, body: dict[str, Any]) -> dict[str, Any]:
        """Return the body for a repeat of the call, whose timeout does not begin anew."""
        timeout = _seconds(body.get("timeout"))
        if timeout is None:
            return body
        left = max(0, self._timeout_at - time.monotonic())
        return {**body, "timeout": min(timeout, left)}


def _seconds(timeout: object) -> float | None:
    """Return a timeout in seconds. Return None for none, and for a value that the API will refuse."""
    if isinstance(timeout, str):
        with suppress(Invalid):
            return durations.parse(timeout)
    if isinstance(timeout, int | float) and 0 <= timeout < 1e12:
        return timeout
    return None
