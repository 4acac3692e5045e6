"""Every call that only Linux has, each with its portable path beside it."""

import errno
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

# POM_PORTABLE=1 takes the portable paths on Linux, to test them.
LINUX = sys.platform == "linux" and not os.environ.get("POM_PORTABLE")
_PR_SET_CHILD_SUBREAPER = 36
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2
OPEN_FILES = 10_240  # the most that macOS allows
# Failures to read /proc that say nothing about the process.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def lineage(pid: int) -> Iterator[int]:
    """Yield `pid`, its parent and so on. Raises ProcessLookupError if one of them is gone."""
    while pid > 0:
        yield pid
        if pid == 1:
            return
        pid = _parent(pid)


def command_line(pid: int) -> list[str]:
    """Return the process's arguments, which are empty if it is gone or hidden."""
    if LINUX:
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                return os.fsdecode(file.read()).split("\0")[:-1]
        except OSError as error:
            if error.errno in _SHORTAGES:
                raise
            return []
    import psutil

    try:
        return psutil.Process(pid).cmdline()
    except psutil.Error:
        return []


def children(pid: int) -> list[int]:
    """Return the process's own children, including those that have exited and are not collected yet."""
    if LINUX and os.path.exists(f"/proc/{pid}/task/{pid}/children"):
        found: list[int] = []
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as file:
                    found += map(int, file.read().split())
        return found
    import psutil

    try:
        return [child.pid for child in psutil.Process(pid).children()]
    except psutil.Error:
        return []


def is_stopped(pid: int) -> bool:
    """Return whether a signal or a debugger keeps the process from running."""
    import psutil

    try:
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    except psutil.Error:
        return False


def is_out_of_files(pid: int) -> bool:
    """Return whether the process has next to no descriptor left. Only Linux tells another process's limit."""
    if not LINUX:
        return False
    import psutil

    try:
        process = psutil.Process(pid)
        soft_limit, _ = process.rlimit(psutil.RLIMIT_NOFILE)
        return bool(soft_limit - process.num_fds() < 8)
    except (psutil.Error, OSError):
        return False


def raise_file_limit() -> None:
    """Raise the limit of open files. Each waiting caller takes one, and a shell's limit can be as low as 256."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def keep_alive(connection: socket.socket) -> None:
    """Make a TCP connection fail within a minute once its other end has vanished."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # macOS calls the idle time TCP_KEEPALIVE.
    options = {"TCP_KEEPIDLE": 20, "TCP_KEEPALIVE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}
    for name, value in options.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def memory_file(name: str) -> int | None:
    """Return the descriptor of a file that is on no disk and that a child can inherit, where the system has such."""
    if not LINUX:
        return None
    descriptor = os.memfd_create(name)
    os.fchmod(descriptor, 0)  # so that it cannot simply be opened through /proc
    return descriptor


def peer_pid(connection: socket.socket) -> int:
    """Return the pid of the process at the other end of a unix socket."""
    if sys.platform == "darwin":
        return connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, _uid, _gid = struct.unpack("3i", credentials)
    return int(pid)


def adopt_orphans() -> None:
    """Keep detached descendants under this process, also after an exec. Off Linux they are known only by a mark."""
    if LINUX:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def exit_descriptor(pid: int) -> int | None:
    """Return a descriptor that becomes readable when the process exits, or None if the system has no such thing."""
    if not LINUX or not hasattr(os, "pidfd_open"):
        return None
    try:
        return os.pidfd_open(pid)
    except OSError:
        return None


def open_files(pid: int) -> dict[int, str]:
    """Return what each of the process's descriptors refers to. Only Linux tells, so elsewhere this is empty."""
    found = {}
    if LINUX:
        with suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    found[int(number)] = os.readlink(f"/proc/{pid}/fd/{number}")
    return found


def memory_limit() -> int | None:
    """Return the bytes that this process's container may use, if it is limited."""
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as file:
        return int(file.read())
    return None


def release_memory() -> None:
    """Give freed memory back to the system. glibc keeps it otherwise, in a pool for each thread."""
    if LINUX:
        import ctypes

        with suppress(AttributeError):  # not glibc
            ctypes.pythonapi.malloc_trim(0)


def _parent(pid: int) -> int:
    if LINUX:
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                after_name = file.read().rpartition(b")")[2]
            _state, parent, _ = after_name.split(maxsplit=2)
            return int(parent)
        except OSError as error:
            if error.errno in _SHORTAGES:
                raise
            # /proc can hide other users' processes, and none of those is ours.
            return _parent_of_unreadable(pid)
    import psutil

    try:
        return psutil.Process(pid).ppid()
    except psutil.Error:
        return _parent_of_unreadable(pid)


def _parent_of_unreadable(pid: int) -> int:
    """Return 0, for no parent, if the unreadable process is another user's. Otherwise it is gone, which raises."""
    try:
        os.kill(pid, 0)
    except PermissionError:
        return 0
    raise ProcessLookupError(pid)
