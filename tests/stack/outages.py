"""Ways to hang a part of the stack, and a Redis that is not the stack's own."""

import os
import select
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

from pomelo.core import stack
from pomelo.store.connection import Store
from pomelo.workers.children import redis_server
from tests.support import free_port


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


class Proxy:
    """Forwards TCP connections to a port on loopback, until it is told to swallow what they carry."""

    def __init__(self, target):
        self._target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.swallows_new = False
        self._generation = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def swallow_open_connections(self):
        """They stay open, and nothing passes through them ever again."""
        self._generation += 1

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                generation = None if self.swallows_new else self._generation
                threading.Thread(target=self._forward, args=(client, generation), daemon=True).start()

    def _forward(self, client, generation):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select([client, server], [], [])[0]:
                    data = source.recv(1 << 16)
                    if not data:
                        return
                    if generation == self._generation:
                        (server if source is client else client).sendall(data)
