"""Calls to the supervisor and the host: one JSON line each way over a unix socket."""

import json
import socket
from typing import Any

from pomelo.core.errors import Unavailable, from_wire
from pomelo.core.settings import Home


class NoAnswer(Unavailable):
    """The process has its socket open, but did not answer in time."""


def call(home: Home, process: str, operation: str, patience_s: float | None = None, /, **arguments: Any) -> Any:
    """Call an operation of one of the node's processes, and return its result as parsed JSON.

    Raise the process's own error, or Unavailable if it did not answer. `SupervisorClient` and `HostClient` give the
    operations their types.
    """
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(patience_s)
            connection.connect(home.socket(process))
            connection.sendall(json.dumps([operation, arguments]).encode() + b"\n")
            with connection.makefile("rb") as replies:
                reply = json.loads(replies.readline())
    except (OSError, ValueError) as error:
        # With a timeout, a full backlog shows as BlockingIOError.
        kind = NoAnswer if isinstance(error, TimeoutError | BlockingIOError) else Unavailable
        raise kind(f"the {process} does not answer; see `pom doctor` and `pom logs {process}`") from None
    if "error" in reply:
        raise from_wire(reply)
    return reply["result"]
