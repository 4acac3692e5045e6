"""Running a scenario's command under a keeper from a pool, and leaving none of its processes behind.

On Linux the keeper adopts every orphan of the command, and kills them all when the command exits. Elsewhere, and after
a crash, a process that has detached is found by the variable that names its run.
"""

import os
import selectors
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack

import psutil

from pomelo.core import platform, processes
from pomelo.core.errors import Cancelled
from pomelo.runner.command import Command
from pomelo.runner.direct import Captured
from pomelo.runner.output import Output
from pomelo.runner.pool import Keeper, Pool

RUN_MARK = "POME_RUN_ID"
_POLL_S = 0.1
_GRACE_S = 1.0
_CHUNK_BYTES = 64 * 1024
_LAST_CHUNKS = 16  # a pipe holds at most 1 MiB
_pool = Pool()


class CannotStart(Exception):
    """The command's program or folder is missing or unusable. The message names it and says why."""


def run(command: Command, timeout: float, most_bytes: int, is_unwanted: Callable[[], bool]) -> Captured:
    """Run the command, whose environment must hold `RUN_MARK`, and keep `most_bytes` of each of its streams.

    Raises `CannotStart`, or `Cancelled` soon after `is_unwanted` returns true. However this ends, the
    command's processes are gone.
    """
    older_pids = [] if platform.LINUX else psutil.pids()
    stdout = Output(most_bytes)
    stderr = Output(most_bytes)
    with ExitStack() as until_end, selectors.PollSelector() as streams:
        try:
            keeper = until_end.enter_context(_pool.borrow())
            with ExitStack() as until_started:
                write_ends = []
                for output in (stdout, stderr):
                    read_end, write_end = os.pipe()
                    until_end.callback(os.close, read_end)
                    until_started.callback(os.close, write_end)
                    streams.register(read_end, selectors.EVENT_READ, output)
                    write_ends.append(write_end)
                pid = keeper.start(command, write_ends)
        except OSError as error:
            raise CannotStart(f"{error.filename or command.argv[0]}: {error.strerror}") from None
        exited = False
        try:
            exited = _read_until_exit(keeper, streams, timeout, is_unwanted)
        finally:
            if not exited:
                _end_gently(keeper, pid)
            status = keeper.read_status()
            if status is None or not platform.LINUX:
                end_strays(command.env[RUN_MARK], older_pids)
        _read_the_rest(streams)
    if status is None:
        status = -signal.SIGKILL
    return Captured(status, not exited, stdout, stderr)


def end_strays(run_id: str, older_pids: Iterable[int] = ()) -> None:
    """Kill every process that carries this run's variable, with its children. `older_pids` are skipped."""
    seen = set(older_pids)
    # A process that forks during one round leaves a child for the next.
    while True:
        new = set(psutil.pids()) - seen
        seen |= new
        strays = [pid for pid in new if processes.variable(pid, RUN_MARK) == run_id]
        if not strays:
            return
        processes.end_trees(strays)


def _read_until_exit(
    keeper: Keeper, streams: selectors.BaseSelector, timeout: float, is_unwanted: Callable[[], bool]
) -> bool:
    """Collect the command's output, and return whether it exited within the timeout."""
    deadline = time.monotonic() + timeout
    exit_key = streams.register(keeper.status_pipe, selectors.EVENT_READ)
    while True:
        wait_s = min(_POLL_S, deadline - time.monotonic())
        ready = [key for key, _ in streams.select(wait_s)]
        if exit_key in ready or wait_s <= 0:
            streams.unregister(keeper.status_pipe)
            return exit_key in ready
        for key in ready:
            _read_chunk(streams, key)
        if is_unwanted():
            raise Cancelled("the run was cancelled")


def _read_the_rest(streams: selectors.BaseSelector) -> None:
    """Collect what the pipes still hold. The limit is for a stray process that goes on writing."""
    for _ in range(_LAST_CHUNKS):
        ready = streams.select(0)
        if not ready:
            return
        for key, _ in ready:
            _read_chunk(streams, key)


def _read_chunk(streams: selectors.BaseSelector, key: selectors.SelectorKey) -> None:
    """Add a chunk of a stream that is ready to its `Output`."""
    chunk = os.read(key.fd, _CHUNK_BYTES)
    if chunk:
        key.data.add(chunk)
    else:
        streams.unregister(key.fileobj)


def _end_gently(keeper: Keeper, pid: int) -> None:
    """Send SIGTERM to the command's tree, and kill what is left of it once the command has exited or had its time."""
    tree = processes.ask_trees_to_end([pid])
    keeper.wait(_GRACE_S)
    processes.end_trees(member.pid for member in tree if member.is_running())
