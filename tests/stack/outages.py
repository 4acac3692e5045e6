"""Ways to hang or kill a part of the stack, and a Redis that is not the stack's own."""

import os
import signal
import subprocess
from concurrent import futures
from contextlib import contextmanager, suppress

import psutil

from pomelo.core import platform, stack
from pomelo.store.connection import Store
from pomelo.testing.proxy import free_port
from pomelo.testing.sandbox import eventually
from pomelo.workers.redis_checks import redis_server
from tests.support import is_gone

TICK_S = 0.1


def pid_of(sandbox, name):
    return stack.recorded_processes(sandbox.home)[name].pid


def signal_all(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@contextmanager
def frozen(*pids):
    signal_all(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        signal_all(pids, signal.SIGCONT)


@contextmanager
def stopped(sandbox, name):
    """The block begins once the signal has taken effect."""
    pid = pid_of(sandbox, name)
    with frozen(pid):
        eventually(lambda: platform.is_stopped(pid))
        yield pid


def standby_of(sandbox):
    """The pid of the supervisor's standby, once it has one."""

    def look():
        for child in psutil.Process(pid_of(sandbox, "supervisor")).children():
            if "pom-standby" in platform.command_line(child.pid):
                return child.pid

    return eventually(look)


def kill_supervisor(sandbox):
    pid = pid_of(sandbox, "supervisor")
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: is_gone(pid))


def kill_supervisor_and_standby(sandbox):
    standby = standby_of(sandbox)
    with stopped(sandbox, "supervisor"):
        os.kill(standby, signal.SIGKILL)
        eventually(lambda: is_gone(standby))
        kill_supervisor(sandbox)


def timed(work, *arguments, **options):
    """The seconds that the work took, and its result or its error.

    The seconds are counted in ticks, so a stall of this process, in which no call could return, counts as one tick.
    """
    ticks = 1
    with futures.ThreadPoolExecutor(1) as pool:
        working = pool.submit(work, *arguments, **options)
        while futures.wait([working], TICK_S).not_done:
            ticks += 1
    return ticks * TICK_S, working.exception() or working.result()


@contextmanager
def external_redis(folder, *options):
    """Yields its port. It also listens on `folder`/s."""
    port = free_port()
    command = [redis_server(), "--bind", "127.0.0.1", "--port", str(port), "--unixsocket", "s", "--save", "", *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            Store(f"redis://127.0.0.1:{port}", patient=True).now_ms()
            yield port
        finally:
            server.kill()
