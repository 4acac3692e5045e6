"""Finding, freezing and ending processes and their trees. A process that is already gone is never an error."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from pomelo.core import platform

# Set for each launch of an agent. It finds orphans where they cannot be adopted, and proves nothing by itself.
AGENT_MARK = "POM_AGENT_RUN"
# Set to the home's id for each process that a supervisor starts.
STACK_MARK = "POM_STACK"
# What the host's parent process runs; see workers/supervisor/anchor.py.
ANCHOR_COMMAND_LINE = ["sleep", str(2**31 - 1)]


def variable(pid: int, name: str) -> str | None:
    """Return the value of a variable in the process's environment, if it has one that can be read."""
    try:
        return psutil.Process(pid).environ().get(name)
    except (psutil.Error, OSError):
        return None


def with_variable(name: str, value: str) -> list[int]:
    """Return the processes whose environment has that value. This reads every process of the machine."""
    return [pid for pid in psutil.pids() if variable(pid, name) == value]


def marked(prefix: str) -> list[int]:
    """Return the processes whose `AGENT_MARK` has that prefix. This reads every process of the machine."""
    return [pid for pid in psutil.pids() if (variable(pid, AGENT_MARK) or "").startswith(prefix)]


def find(pid: int, started: float, home_id: str | None = None) -> psutil.Process | None:
    """Return the running process that has this pid and began at about that time. A pid alone may have been reused.

    Setting the clock shifts the time at which a process seems to have begun, so the mark of that home counts too.
    """
    try:
        process = psutil.Process(pid)
        began_then = abs(process.create_time() - started) < 2
    except psutil.Error:
        return None
    if not is_running(process):
        return None
    if began_then or (home_id and variable(pid, STACK_MARK) == home_id):
        return process
    return None


def is_running(process: psutil.Process) -> bool:
    """Return whether the process has not exited. Unlike `has_ended`, this is not misled by a reused pid."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def has_ended(pid: int) -> bool:
    """Return whether the process has exited, even if its parent has not collected it yet."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return True


def send_signal(process: psutil.Process, number: int) -> None:
    with suppress(psutil.Error):
        process.send_signal(number)


def freeze(roots: Iterable[int]) -> list[psutil.Process]:
    """Stop the processes with all their descendants, and return those that were stopped.

    Each is stopped before its children are listed, so none can fork out of reach.
    """
    waiting = list(roots)
    frozen = []
    while waiting:
        with suppress(psutil.Error):
            process = psutil.Process(waiting.pop())
            process.suspend()
            frozen.append(process)
            waiting += platform.children(process.pid)
    return frozen


def thaw(frozen: list[psutil.Process]) -> None:
    """Continue the processes that `freeze` returned, children first."""
    for process in reversed(frozen):
        with suppress(psutil.Error):
            process.resume()


def kill(doomed: Iterable[psutil.Process]) -> None:
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()


def end_trees(roots: Iterable[int]) -> None:
    """Kill the processes with all their descendants."""
    kill(freeze(roots))


def ask_trees_to_end(roots: Iterable[int]) -> list[psutil.Process]:
    """Send SIGTERM to the processes and their descendants. Returns them, since they leave the tree as parents exit."""
    frozen = freeze(roots)
    for process in frozen:
        with suppress(psutil.Error):
            process.terminate()
    thaw(frozen)
    return frozen
