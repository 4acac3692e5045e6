"""Every call that only Linux has, each with its portable path beside it."""

import errno
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# POM_PORTABLE=1 takes the portable paths on Linux, to test them.
LINUX = sys.platform == "linux" and not os.environ.get("POM_PORTABLE")
_PR_SET_CHILD_SUBREAPER = 36
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2
OPEN_FILES = 10_240  # the most that macOS allows
# Failures to read /proc that say nothing about the process.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def lineage(pid: int) -> Iterator[int]:
    """`pid`, its parent and so on. Raises ProcessLookupError if one of them is gone."""
    while pid > 0:
        yield pid
        pid = _parent(pid) if pid > 1 else 0


def command_line(pid: int) -> list[str]:
    """Empty if the process is gone or hidden."""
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
    """Whether a signal or a debugger keeps the process from running."""
    import psutil

    try:
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    except psutil.Error:
        return False


def is_out_of_files(pid: int) -> bool:
    """Whether the process has next to no descriptor left. Only Linux tells another process's limit."""
    if not LINUX:
        return False
    import psutil

    try:
        process = psutil.Process(pid)
        return bool(process.rlimit(psutil.RLIMIT_NOFILE)[0] - process.num_fds() < 8)
    except (psutil.Error, OSError):
        return False


def raise_file_limit() -> None:
    """Each waiting caller takes a descriptor, and a shell's soft limit can be as low as 256."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def keep_alive(connection: socket.socket) -> None:
    """Makes a TCP connection fail within a minute once its other end has vanished."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # macOS calls the idle time TCP_KEEPALIVE.
    for name, value in {"TCP_KEEPIDLE": 20, "TCP_KEEPALIVE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def memory_file(name: str) -> int | None:
    """The descriptor of a file that is on no disk and that a child can inherit. None where there is no such thing."""
    if not LINUX:
        return None
    descriptor = os.memfd_create(name)
    os.fchmod(descriptor, 0)  # so that it cannot simply be opened through /proc
    return descriptor


def peer_pid(connection: socket.socket) -> int:
    """The process at the other end of a unix socket."""
    if sys.platform == "darwin":
        return connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
    pid: int = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    return pid


def adopt_orphans() -> None:
    """Keeps detached descendants under this process. It survives exec. Elsewhere they are known by a mark."""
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


@contextmanager
def tag(name: str) -> Iterator[list[int]]:
    """Descriptors for a child to inherit. They stay with its descendants through setsid and a new environment."""
    if LINUX:
        with open(os.memfd_create(name), "rb", 0) as file:
            yield [file.fileno()]
    else:
        yield []


def has_tag(pid: int, name: str) -> bool:
    """Return whether the process has inherited the descriptor that `tag(name)` made."""
    return f"/memfd:{name} (deleted)" in open_files(pid).values()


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
    """The bytes that this process's container may use, if it is limited."""
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as file:
        return int(file.read())
    return None


def release_memory() -> None:
    """Gives freed memory back to the system. glibc keeps it otherwise, in a pool for each thread."""
    if LINUX:
        import ctypes

        with suppress(AttributeError):  # not glibc
            ctypes.pythonapi.malloc_trim(0)


def _parent(pid: int) -> int:
    if LINUX:
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                return int(file.read().rpartition(b")")[2].split()[1])
        except OSError as error:
            if error.errno in _SHORTAGES:
                raise
            # /proc can hide other users' processes, and none of those is ours.
            return _foreign(pid)
    import psutil

    try:
        return psutil.Process(pid).ppid()
    except psutil.Error:
        return _foreign(pid)


def _foreign(pid: int) -> int:
    try:
        os.kill(pid, 0)
    except PermissionError:
        return 0
    raise ProcessLookupError(pid)
