"""The listening sockets of a node. The supervisor holds them, so a caller waits out the restart of a process."""

import os
import socket
import time
from collections.abc import Collection
from contextlib import suppress

from pomelo.core import stack
from pomelo.core.errors import Invalid, PomeloError
from pomelo.core.settings import Home

DEFAULT_PORTS = {"api": 7411, "flower": 5555}
BACKLOG = 1024


class Listeners:
    """A process's unix socket has the process's name, and its TCP socket has that name and `-tcp`."""

    def __init__(self, home: Home, inherited: dict[str, int]) -> None:
        self._home = home
        self._sockets = {name: socket.socket(fileno=descriptor) for name, descriptor in inherited.items()}
        self._redis_had_socket = False

    def open_unix(self, name: str) -> None:
        """Listen on a new socket file for that process, in place of any earlier one."""
        if name in self._sockets:
            self._sockets.pop(name).close()
        self.unlink(name)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self._home.socket(name))
        listener.listen(BACKLOG)
        self._sockets[name] = listener

    def open_ports(self, names: Collection[str], patience_s: float) -> None:
        """Listen on TCP for those of the named processes that have a port, waiting that long for a taken one."""
        last_ports = stack.recorded_state(self._home).get("ports", {})
        address = os.environ.get("POM_BIND", "127.0.0.1")
        for name, default in DEFAULT_PORTS.items():
            if name not in names:
                continue
            chosen = _chosen_port(name)
            if chosen:
                listener = _listen(address, chosen, patience_s, may_move=False)
            else:
                # The last port comes first, also where any will do: browsers and other machines call it.
                preferred = last_ports.get(name, default if chosen is None else 0)
                listener = _listen(address, preferred, patience_s, may_move=True)
            self._sockets[f"{name}-tcp"] = listener

    def unlink(self, name: str) -> None:
        """Delete the process's socket file, so that callers are refused instead of kept waiting."""
        with suppress(FileNotFoundError):
            os.unlink(self._home.socket(name))

    def unix(self, name: str) -> socket.socket:
        return self._sockets[name]

    def descriptors_for(self, name: str) -> list[int]:
        """Return the sockets to give to a process that is about to start: its unix one, then its TCP one."""
        # The host's is opened only now, because a host that a killed supervisor left still listens on its own.
        if name == "host" and name not in self._sockets:
            self.open_unix(name)
        return [self._sockets[key].fileno() for key in (name, f"{name}-tcp") if key in self._sockets]

    def descriptors(self) -> dict[str, int]:
        """Return every socket's descriptor, for a standby to inherit."""
        return {name: listener.fileno() for name, listener in self._sockets.items()}

    def ports(self) -> dict[str, int]:
        """Return the TCP port of each process that has one."""
        found = {}
        for name in DEFAULT_PORTS:
            if f"{name}-tcp" in self._sockets:
                found[name] = self._sockets[f"{name}-tcp"].getsockname()[1]
        return found

    def url(self, name: str) -> str | None:
        """Return the address at which this machine reaches the process over TCP, if it has a port."""
        listener = self._sockets.get(f"{name}-tcp")
        if listener is None:
            return None
        address, port = listener.getsockname()
        if address == "0.0.0.0":
            address = "127.0.0.1"
        return f"http://{address}:{port}"

    def find_deleted(self, running: Collection[str]) -> list[str]:
        """Return the names of the running processes whose socket files have been deleted, the supervisor included."""
        owners = ["supervisor", *(name for name in ("api", "host", "redis") if name in running)]
        deleted = [name for name in owners if not os.path.exists(self._home.socket(name))]
        if "redis" in owners and "redis" not in deleted:
            self._redis_had_socket = True
        if deleted == ["redis"] and not self._redis_had_socket:  # it opens its own, and is still starting
            return []
        return deleted

    def redis_ended(self) -> None:
        """Note that the next Redis will be without a socket file until it has started."""
        self._redis_had_socket = False


def _chosen_port(name: str) -> int | None:
    """Return the port that the user set for the process. 0 means any port."""
    variable = f"POM_{name.upper()}_PORT"
    text = os.environ.get(variable)
    if not text:
        return None
    if not text.isdigit() or int(text) > 65535:
        raise Invalid(f"{variable} must be a port number, not {text!r}")
    return int(text)


def _listen(address: str, port: int, patience_s: float, may_move: bool) -> socket.socket:
    """Listen on the port. If it stays taken and `may_move`, listen on any free one."""
    deadline = time.monotonic() + patience_s
    while True:
        try:
            return socket.create_server((address, port), backlog=BACKLOG)
        except OSError as error:
            if time.monotonic() < deadline:
                time.sleep(0.05)
            elif may_move and port:
                port = 0
            else:
                raise PomeloError(f"cannot listen on {address}:{port}: {error.strerror}") from None
