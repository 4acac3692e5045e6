"""Starting the local stack, and the supervisor's vault."""

import fcntl
import json
import os
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from pomelo.core import rpc
from pomelo.core.errors import PomeloError, Unavailable
from pomelo.core.settings import SUPERVISOR, Home

MIN_FREE_BYTES = 1024 * 1024


def status(home: Home) -> dict[str, Any] | None:
    """None when the stack is down."""
    try:
        answer: dict[str, Any] = rpc.call(home, "supervisor", "status")
    except Unavailable:
        return None
    return answer


def ensure_up(home: Home, env: dict[str, str] | None = None) -> None:
    """Returns once the API's socket takes connections. Of racing callers, one starts the stack."""
    import subprocess

    home.create()
    with open(home.run / "start.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if status(home):
            return
        with open(home.logs / "supervisor.log", "ab") as log:
            # The supervisor closes its stdout when it is up; before that it can only print why it is not.
            said = subprocess.run(
                home.command(SUPERVISOR, "--detach"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=env,
            ).stdout
        if not status(home):
            raise PomeloError(os.fsdecode(said).strip() or f"the stack did not start; see {log.name}")


def wait_until_ready(home: Home) -> None:
    """Until the host answers, which it does once it has Redis. Raises if that cannot happen."""
    while True:
        with suppress(Unavailable):
            rpc.call(home, "host", "ping", 1)
            return
        check(home)


def check(home: Home) -> None:
    """Raises what keeps the local stack from working, as far as that shows from outside."""
    if (space := os.statvfs(home.path)).f_bavail * space.f_frsize < MIN_FREE_BYTES:
        raise PomeloError(f"the disk of {home.path} is full; free some space")
    if error := failing(home):
        raise error


def failing(home: Home, among: Collection[str] | None = None) -> PomeloError | None:
    """Names the most basic of the processes that die as they start."""
    names = [name for name in (status(home) or {}).get("failing", []) if among is None or name in among]
    return PomeloError(f"the {names[-1]} keeps dying; see `pom logs {names[-1]}`") if names else None


def shut_down(home: Home) -> None:
    """Returns when every process has ended, also those that a killed supervisor left."""
    state = home.path / "supervisor.json"
    if not state.exists():
        return
    if not status(home) and json.loads(state.read_text())["processes"]:
        ensure_up(home)
    if status(home):
        rpc.call(home, "supervisor", "down")
    with open(home.path / "supervisor.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def stash(home: Home, secrets: dict[str, Any]) -> str:
    """Leaves secrets in the memory of this node's supervisor. The reference is safe to store."""
    reference: str = rpc.call(home, "supervisor", "stash", secrets=secrets)
    return reference


def fetch(home: Home, reference: str | None) -> dict[str, Any]:
    """Empty on any other node, and after `pom down`."""
    return rpc.call(home, "supervisor", "fetch", reference=reference) if reference else {}


def environment(home: Home, reference: str | None) -> dict[str, str]:
    """The variables that a local caller stashed as `env`, else this node's own."""
    return fetch(home, reference).get("env") or dict(os.environ)
