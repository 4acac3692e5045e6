"""Ways to hang a part of the stack, and a Redis that is not the stack's own."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

from pomelo.core import stack
from pomelo.store.connection import Store
from pomelo.testing.proxy import free_port
from pomelo.workers.redis_checks import redis_server


def pid_of(sandbox, name):
    return stack.recorded_processes(sandbox.home)[name].pid


@contextmanager
def stopped(sandbox, name):
    pid = pid_of(sandbox, name)
    os.kill(pid, signal.SIGSTOP)
    try:
        yield pid
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def timed(work, *arguments, **options):
    """The seconds that the work took, and its result or its error."""
    began = time.monotonic()
    try:
        outcome = work(*arguments, **options)
    except Exception as error:
        outcome = error
    return time.monotonic() - began, outcome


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
