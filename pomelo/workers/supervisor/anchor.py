"""The host's parent process on Linux, which holds on to whatever a dead host leaves.

An orphan goes to its nearest ancestor that adopts orphans. A supervisor that has replaced a killed one is no ancestor
of the host, so the daemons of a dead host's agents would go to init. There nothing could find one that has dropped its
environment, and it would pass as an operator. Under the anchor they stay together until a supervisor ends them.

The anchor is a `sleep`, which takes next to no memory. It collects no child, so the host's exit status is still there
for the supervisor when the anchor ends.
"""

import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

from pomelo.core import platform, processes

END_WAIT_S = 2  # a process that waits for a disk cannot be killed meanwhile
# All that the anchor gets of the host's environment, which has secrets. With these it can be started and recognised.
_VARIABLES = ("PATH", "HOME", "POM_HOME", processes.STACK_MARK)


def start(launch: Callable[[], int], env: Mapping[str, str]) -> tuple[psutil.Process, int]:
    """Start an anchor that calls `launch`, and return it with the pid that `launch` returned.

    Raises OSError if the launch fails. This forks, so the caller must have no other thread.
    """
    own_env = {name: env[name] for name in _VARIABLES if name in env}
    read_end, write_end = os.pipe()
    with open(read_end) as report:
        try:
            anchor_pid = os.fork()
            if anchor_pid == 0:
                _become_anchor(launch, own_env, write_end)
        finally:
            os.close(write_end)
        pid_or_error = report.read()
    if not pid_or_error.isdigit():
        raise OSError(pid_or_error or "its parent process was killed")
    return psutil.Process(anchor_pid), int(pid_or_error)


def end(anchor: psutil.Process) -> None:
    """Kill all that runs under the anchor, and then the anchor.

    In that order, a process that forks or exits meanwhile cannot pass a child on to init.
    """
    deadline = time.monotonic() + END_WAIT_S
    while processes.is_running(anchor) and time.monotonic() < deadline:
        children = platform.children(anchor.pid)
        living = [pid for pid in children if not _has_exited(pid)]
        if not living and platform.children(anchor.pid) == children:
            break
        processes.end_trees(living)
        time.sleep(0.002)
    with suppress(psutil.Error, ChildProcessError):  # it is gone, or an earlier supervisor started it
        anchor.kill()
        os.waitpid(anchor.pid, 0)


def _become_anchor(launch: Callable[[], int], env: Mapping[str, str], report: int) -> None:
    """Run in the forked process, and never return. The launched pid, or an error, is written to `report`."""
    try:
        os.setsid()
        platform.adopt_orphans()
        try:
            pid = launch()
        except OSError as error:
            os.write(report, str(error).encode(errors="replace"))
            return
        os.write(report, b"%d" % pid)
        # Only a supervisor should end it, and not a `pkill sleep`.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        # It must not keep the supervisor's lock, its sockets, or the pipe that wakes its standby.
        null = os.open(os.devnull, os.O_RDWR)
        for standard_stream in (0, 1, 2):
            os.dup2(null, standard_stream)
        for descriptor in platform.open_files(os.getpid()):
            if descriptor > 2:
                with suppress(OSError):
                    os.close(descriptor)
        os.execvpe(processes.ANCHOR_COMMAND_LINE[0], processes.ANCHOR_COMMAND_LINE, env)
    finally:
        os._exit(1)


def _has_exited(pid: int) -> bool:
    """Return whether every thread of the process has exited. Until then, some of its children are still its own."""
    try:
        return processes.has_ended(pid) and psutil.Process(pid).num_threads() <= 1
    except psutil.Error:
        return True
