"""Finding and ending the processes that agents and their policies leave behind."""

import asyncio
import os
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Protocol

import psutil

from pomelo.core import platform, processes
from pomelo.core.settings import Home

POLICY_MARK = "POM_POLICY_RUN"  # holds a session's mark, in its policy and in all that the policy starts
REAP_S = 1


class Marked(Protocol):
    """A running session: its own process, and the mark that its descendants carry."""

    @property
    def pid(self) -> int: ...

    @property
    def mark(self) -> str: ...


Sessions = Callable[[], Iterable[Marked]]  # returns those that run at that moment


def mark_prefix(home: Home) -> str:
    """Return how the mark of every session of that home begins."""
    return f"{zlib.crc32(os.fsencode(home.path)):08x}-"


def end_all(home: Home) -> None:
    """Kill all that is left of the sessions of an earlier host."""
    processes.end_trees(_marked(mark_prefix(home)))


async def end_those_of(dead: Marked, sessions: Sessions) -> None:
    """Kill what a session has left, and return once none is left.

    An orphan that exits can leave a new one.
    """
    for _ in range(200):
        found = _orphans(dead, sessions)
        if not found:
            return
        await asyncio.sleep(0.005)  # a policy shows no mark while it starts a program, so look twice
        processes.end_trees(found & _orphans(dead, sessions))


async def reap_forever(sessions: Sessions) -> None:
    """Collect the exited orphans that the host has adopted.

    Each is left alone for one round, in which the event loop collects the children that are its own.
    """
    ended: set[int] = set()
    while True:
        await asyncio.sleep(REAP_S)
        if not platform.LINUX:
            continue
        children = _other_children(sessions)
        for pid in ended & children:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
        ended = {pid for pid in children if processes.has_ended(pid)}


def _orphans(dead: Marked, sessions: Sessions) -> set[int]:
    """While an agent lives it adopts its own orphans, so those that the host has adopted are a dead agent's."""
    if not platform.LINUX:
        return set(_marked(dead.mark))
    live_marks = {session.mark for session in sessions() if session is not dead}
    found = set()
    for pid in _other_children(sessions):
        if processes.has_ended(pid) or _is_hosts_own(pid):
            continue
        if processes.variable(pid, POLICY_MARK) not in live_marks:
            found.add(pid)
    return found


def _other_children(sessions: Sessions) -> set[int]:
    """Return the host's children that are no session's own process."""
    return set(platform.children(os.getpid())) - {session.pid for session in sessions()}


def _is_hosts_own(pid: int) -> bool:
    """Whether the host runs it for itself, as it does git.

    Agents and policies leave the host's process session.
    """
    try:
        return os.getsid(pid) == os.getsid(0)
    except ProcessLookupError:
        return False


def _marked(prefix: str) -> list[int]:
    """Return the processes of the sessions whose mark has that prefix, and of their policies."""
    found = processes.marked(prefix)
    for pid in psutil.pids():
        mark = processes.variable(pid, POLICY_MARK) or ""
        if mark.startswith(prefix):
            found.append(pid)
    return found
