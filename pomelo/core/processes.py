"""Finding and ending what an agent started, even after it detached."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from pomelo.core import platform

# Set for each launch of an agent. It finds orphans where they cannot be adopted, and proves nothing by itself.
AGENT_MARK = "POM_AGENT_RUN"
STACK_MARK = "POM_STACK"  # the home's id, in the environment of each process that a supervisor starts


def variable(pid: int, name: str) -> str | None:
    try:
        return psutil.Process(pid).environ().get(name)
    except (psutil.Error, OSError):
        return None


def with_variable(name: str, value: str) -> list[int]:
    """Return the processes whose environment has that value. This reads every process of the machine."""
    return [pid for pid in psutil.pids() if variable(pid, name) == value]


def has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return True


def find(pid: int, started: float, home_id: str | None = None) -> psutil.Process | None:
    """The running process that has this pid and began at about that time. A pid alone may have been reused.

    Setting the clock shifts the time at which a process seems to have begun, so the mark of that home counts too.
    """
    try:
        process = psutil.Process(pid)
        is_same = abs(process.create_time() - started) < 2 or (home_id and variable(pid, STACK_MARK) == home_id)
        if is_same and is_running(process):
            return process
    except psutil.Error:
        pass
    return None


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def send_signal(process: psutil.Process, number: int) -> None:
    with suppress(psutil.Error):
        process.send_signal(number)


def marked(prefix: str) -> list[int]:
    return [pid for pid in psutil.pids() if (variable(pid, AGENT_MARK) or "").startswith(prefix)]


def freeze(roots: Iterable[int]) -> list[psutil.Process]:
    """Each process is stopped before its children are listed, so none can fork out of reach."""
    waiting, frozen = list(roots), []
    while waiting:
        with suppress(psutil.Error):
            process = psutil.Process(waiting.pop())
            process.suspend()
            frozen.append(process)
            waiting += platform.children(process.pid)
    return frozen


def thaw(frozen: list[psutil.Process]) -> None:
    for process in reversed(frozen):
        with suppress(psutil.Error):
            process.resume()


def end_trees(roots: Iterable[int]) -> None:
    for process in freeze(roots):
        with suppress(psutil.Error):
            process.kill()


def ask_trees_to_end(roots: Iterable[int]) -> list[psutil.Process]:
    """Sends SIGTERM. Returns who got it, since they leave the tree as their parents exit."""
    frozen = freeze(roots)
    for process in frozen:
        with suppress(psutil.Error):
            process.terminate()
    thaw(frozen)
    return frozen
