"""A network between a node and its Redis that can lose all that it carries."""

import select
import socket
import threading
from contextlib import suppress


def free_port() -> int:
    """Return a port for a server that sets SO_REUSEADDR, as nearly all do.

    A connection is left lingering on it, so for the next minute the system gives the port to nobody else.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port)):
            listener.accept()[0].close()
    return port


class Proxy:
    """Forwards TCP connections to a port on loopback, until it is told to swallow what they carry."""

    def __init__(self, target: int) -> None:
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.swallows_new = False
        self._generation = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def swallow_open_connections(self) -> None:
        """Leave the present connections open, but let nothing pass through them ever again."""
        self._generation += 1

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                generation = None if self.swallows_new else self._generation
                threading.Thread(target=self._forward, args=(client, generation), daemon=True).start()

    def _forward(self, client: socket.socket, generation: int | None) -> None:
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select([client, server], [], [])[0]:
                    data = source.recv(1 << 16)
                    if not data:
                        return
                    if generation == self._generation:
                        destination = server if source is client else client
                        destination.sendall(data)
