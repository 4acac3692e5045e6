"""Running an agent's command once, within a time limit, and leaving none of its processes behind."""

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
from pomelo.scenarios.results import Outcome

MAX_OUTPUT = 1024 * 1024  # of each stream; half from its start and half from its end
MARK = "POME_RUN_ID"  # inherited by all that an agent starts, so it finds the detached ones
_TICK = 0.1
_GRACE = 1.0
_sessions: set[int] = set()  # of the agents that are running; most new processes are theirs, and need no closer look


class Capped:
    """A stream's start and end."""

    def __init__(self) -> None:
        self.kept = bytearray()
        self.dropped = 0

    def add(self, data: bytes) -> None:
        self.kept += data
        if len(self.kept) > 2 * MAX_OUTPUT:
            self._trim()

    def text(self) -> str:
        self._trim()
        half = MAX_OUTPUT // 2
        gap = f"\n[{self.dropped:,} bytes left out]\n".encode() if self.dropped else b""
        return (self.kept[:half] + gap + self.kept[half:]).decode(errors="replace")

    def _trim(self) -> None:
        extra = max(0, len(self.kept) - MAX_OUTPUT)
        del self.kept[MAX_OUTPUT // 2 : MAX_OUTPUT // 2 + extra]
        self.dropped += extra


def run(argv: list[str], cwd: str, env: dict[str, str], timeout: float, stop: Callable[[], bool]) -> Outcome:
    """Raises `Cancelled`, with the agent gone, soon after `stop` returns true. `env` must hold `MARK`."""
    elders = _elders(int(time.monotonic()))
    try:
        process = _start(argv, cwd, env)
    except OSError as error:
        return Outcome(failure=f"the agent did not start: {error.filename or argv[0]}: {error.strerror}")
    _sessions.add(process.pid)
    out, err = Capped(), Capped()
    with process, selectors.PollSelector() as streams:
        for stream, kept in ((process.stdout, out), (process.stderr, err)):
            assert stream
            streams.register(stream, selectors.EVENT_READ, kept)
        try:
            exited = _follow(process, streams, timeout, stop)
        finally:
            _sessions.discard(process.pid)
            _end_tree(process, env[MARK], elders)
        deadline = time.monotonic() + _GRACE
        while _read(streams, 0) and time.monotonic() < deadline:
            pass
    outcome = Outcome(out.text(), err.text(), process.returncode if exited else None)
    outcome.failure = _failure(process.returncode) if exited else timed_out(timeout)
    outcome.notices = [
        f"{kept.dropped:,} bytes were left out of the middle of the agent's {name}"
        for name, kept in (("stdout", out), ("stderr", err))
        if kept.dropped
    ]
    return outcome


def timed_out(timeout: float) -> str:
    return f"the agent timed out after {timeout:g} s"


def end_strays(run_id: str, elders: Iterable[int] = ()) -> None:
    """Kills every process that carries this run's mark or tag, and their children. `elders` are not looked at."""
    seen = set(elders)
    # One that forks while we look leaves a child for the next round.
    while True:
        new = set(psutil.pids()) - seen
        seen |= new
        if not (strays := [pid for pid in new if _is_stray(pid, run_id)]):
            return
        processes.end_trees(strays)


@lru_cache(maxsize=1)
def _elders(_second: int) -> set[int]:
    """Processes that are older than a run. The runs that start in one second share a listing."""
    return set(psutil.pids())


def _start(argv: list[str], cwd: str, env: dict[str, str]) -> subprocess.Popen[bytes]:
    """It is tagged, not made to adopt its orphans: that takes a fork of the whole worker, where this takes a vfork."""
    with platform.tag(env[MARK]) as tag:
        return subprocess.Popen(
            argv,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
            env=env,
            start_new_session=True,
            pass_fds=tag,
        )


def _follow(
    process: subprocess.Popen[bytes], streams: selectors.BaseSelector, timeout: float, stop: Callable[[], bool]
) -> bool:
    """Collects output until the process exits (true) or its time is up."""
    deadline = time.monotonic() + timeout
    while process.poll() is None:
        left = min(_TICK, deadline - time.monotonic())
        if left <= 0:
            return False
        if stop():
            raise Cancelled("the run was cancelled")
        if streams.get_map():
            _read(streams, left)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(left)
    return True


def _read(streams: selectors.BaseSelector, wait: float) -> bool:
    ready = streams.select(wait)
    for key, _ in ready:
        if data := os.read(key.fd, 1 << 16):
            key.data.add(data)
        else:
            streams.unregister(key.fileobj)
    return bool(ready)


def _end_tree(process: subprocess.Popen[bytes], run_id: str, elders: set[int]) -> None:
    if process.poll() is None:
        tree = processes.ask_trees_to_end([process.pid])
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
        processes.end_trees(member.pid for member in tree if member.is_running())
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    if _may_have_strays(elders):
        end_strays(run_id, elders)


def _may_have_strays(elders: set[int]) -> bool:
    """A worker's supervisor adopts what an agent leaves, and its children are far fewer than the machine's."""
    parent = os.getppid()
    return not (platform.LINUX and Home.served_by(parent) and elders.issuperset(platform.children(parent)))


def _is_stray(pid: int, run_id: str) -> bool:
    with suppress(OSError):
        if os.getsid(pid) in _sessions:
            return False
        # A child that another thread is starting holds every tag of the worker, until its exec.
        tagged = platform.has_tag(pid, run_id) and pid not in platform.children(os.getpid())
        return tagged or processes.variable(pid, MARK) == run_id
    return False


def _failure(code: int) -> str | None:
    if code < 0:
        return f"the agent was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"the agent exited with status {code}" if code else None
