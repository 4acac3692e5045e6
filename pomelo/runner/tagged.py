"""Running a scenario's command, and leaving none of its processes behind.

A batch starts hundreds of these in a second, so there is no keeper. The command does not adopt its orphans either:
that takes a fork of the whole worker, where this takes a vfork. It inherits a descriptor and a variable that name its
run, and a process that has detached is found by either.
"""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache

import psutil

from pomelo.core import platform, processes
from pomelo.core.errors import Cancelled
from pomelo.core.settings import Home
from pomelo.runner.command import Command
from pomelo.runner.direct import Captured
from pomelo.runner.output import Output

RUN_MARK = "POME_RUN_ID"
_POLL_S = 0.1
_GRACE_S = 1.0
_CHUNK_BYTES = 64 * 1024
# The process sessions of the commands that are running. Most new processes are theirs, and need no closer look.
_running_sessions: set[int] = set()


class CannotStart(Exception):
    """The command's program or folder is missing or unusable. The message names it and says why."""


def run(command: Command, timeout: float, most_bytes: int, is_unwanted: Callable[[], bool]) -> Captured:
    """Run the command, whose environment must hold `RUN_MARK`, and keep `most_bytes` of each of its streams.

    Raises `CannotStart`, or `Cancelled` soon after `is_unwanted` returns true. However this ends, the
    command's processes are gone.
    """
    run_id = command.env[RUN_MARK]
    older_pids = _pids_in_second(int(time.monotonic()))
    stdout = Output(most_bytes)
    stderr = Output(most_bytes)
    try:
        process = _start(command, run_id)
    except OSError as error:
        raise CannotStart(f"{error.filename or command.argv[0]}: {error.strerror}") from None
    with process, selectors.PollSelector() as streams:
        assert process.stdout and process.stderr
        streams.register(process.stdout, selectors.EVENT_READ, stdout)
        streams.register(process.stderr, selectors.EVENT_READ, stderr)
        _running_sessions.add(process.pid)
        try:
            exited = _read_until_exit(process, streams, timeout, is_unwanted)
        finally:
            _running_sessions.discard(process.pid)
            _end_tree(process)
            if _may_have_strays(older_pids):
                end_strays(run_id, older_pids)
        _read_the_rest(streams)
    return Captured(process.returncode, not exited, stdout, stderr)


def end_strays(run_id: str, older_pids: Iterable[int] = ()) -> None:
    """Kill every process that carries this run's variable or tag, with its children. `older_pids` are skipped."""
    seen = set(older_pids)
    # A process that forks during one round leaves a child for the next.
    while True:
        new = set(psutil.pids()) - seen
        seen |= new
        strays = [pid for pid in new if _is_stray(pid, run_id)]
        if not strays:
            return
        processes.end_trees(strays)


@lru_cache(maxsize=1)
def _pids_in_second(_second: int) -> set[int]:
    """Return the processes that are older than a run. The runs that start in one second share a listing."""
    return set(psutil.pids())


def _start(command: Command, run_id: str) -> subprocess.Popen[bytes]:
    with platform.tag(run_id) as tag:
        return subprocess.Popen(
            command.command_line(),
            cwd=command.folder,
            env=command.env,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            pass_fds=tag,
        )


def _read_until_exit(
    process: subprocess.Popen[bytes],
    streams: selectors.BaseSelector,
    timeout: float,
    is_unwanted: Callable[[], bool],
) -> bool:
    """Collect the process's output, and return whether it exited within the timeout."""
    deadline = time.monotonic() + timeout
    while process.poll() is None:
        wait_s = min(_POLL_S, deadline - time.monotonic())
        if wait_s <= 0:
            return False
        if is_unwanted():
            raise Cancelled("the run was cancelled")
        if streams.get_map():
            _read_once(streams, wait_s)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(wait_s)
    return True


def _read_the_rest(streams: selectors.BaseSelector) -> None:
    deadline = time.monotonic() + _GRACE_S
    while _read_once(streams, 0):
        if time.monotonic() >= deadline:
            return


def _read_once(streams: selectors.BaseSelector, wait_s: float) -> bool:
    """Add a chunk of each ready stream to its `Output`, and return whether any was ready."""
    ready = streams.select(wait_s)
    for key, _ in ready:
        chunk = os.read(key.fd, _CHUNK_BYTES)
        if chunk:
            key.data.add(chunk)
        else:
            streams.unregister(key.fileobj)
    return bool(ready)


def _end_tree(process: subprocess.Popen[bytes]) -> None:
    """End the process's tree and its group. If it still runs, SIGTERM comes first."""
    if process.poll() is None:
        tree = processes.ask_trees_to_end([process.pid])
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
        processes.end_trees(member.pid for member in tree if member.is_running())
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _may_have_strays(older_pids: set[int]) -> bool:
    """Return False if it is certain, without reading every process of the machine, that the command left nothing.

    A worker's supervisor adopts what a command leaves, so it would have a new child.
    """
    parent = os.getppid()
    if not platform.LINUX or not Home.served_by(parent):
        return True
    return not older_pids.issuperset(platform.children(parent))


def _is_stray(pid: int, run_id: str) -> bool:
    with suppress(OSError):
        if os.getsid(pid) in _running_sessions:
            return False
        # A child that another thread is starting holds every tag of the worker, until its exec.
        if platform.has_tag(pid, run_id) and pid not in platform.children(os.getpid()):
            return True
        return processes.variable(pid, RUN_MARK) == run_id
    return False
