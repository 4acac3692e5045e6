"""How each of a node's processes is started."""

import os
import shutil
import socket
import time
from dataclasses import dataclass, field

from pomelo.core import deadlines
from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home

REDIS_ADVICE = "install it with `sudo apt-get install redis-server` or `brew install redis`, or set POM_REDIS_URL"
VOLATILE_SETTING = "POM_REDIS_VOLATILE"
# In the order in which they stop.
NAMES = ("api", "flower", "scenario-worker", "worker", "host", "redis")


@dataclass
class Child:
    command: list[str]
    sockets: list[socket.socket] = field(default_factory=list)


def redis_server() -> str:
    if program := shutil.which("redis-server") or shutil.which("valkey-server"):
        return program
    raise PomeloError(f"Redis was not found; {REDIS_ADVICE}")


def check_redis(home: Home, joining: bool = False) -> None:
    """For a Redis that is not our own."""
    from pomelo.store import nodes
    from pomelo.store.connection import RedisError, Store, explain

    try:
        store = Store(home.redis_url, timeout_s=deadlines.PROBE_S / 2)  # it tries twice
        store.check()
        if store.forgets_in_a_crash() and os.environ.get(VOLATILE_SETTING) != "1":
            raise PomeloError(
                "this Redis has no append-only file and no replica, so a crash of it would lose turns and tickets; "
                f"set `appendonly yes` in its configuration, or {VOLATILE_SETTING}=1 if that is meant"
            )
        if joining and any(n.name == home.node and n.alive and n.home != home.id for n in nodes.every(store)):
            (home.path / "node").unlink()
            raise PomeloError(f"a node named {home.node} is already up; pick another with --name or POM_NODE")
    except ValueError:
        raise PomeloError("POM_REDIS_URL must start with redis://, rediss:// or unix://") from None
    except RedisError as error:
        raise explain(error) from None


def unix_listener(home: Home, name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    if os.path.exists(home.socket(name)):
        os.unlink(home.socket(name))
    listener.bind(home.socket(name))
    listener.listen(1024)
    return listener


def tcp_listener(address: str, wanted: int, fixed: bool, patience_s: float = 0) -> socket.socket:
    """A port that is taken moves, unless the user chose it."""
    try:
        return socket.create_server((address, wanted), backlog=1024)
    except OSError as error:
        if patience_s > 0:
            time.sleep(0.05)
            return tcp_listener(address, wanted, fixed, patience_s - 0.05)
        if fixed or not wanted:
            raise PomeloError(f"cannot listen on {address}:{wanted}: {error.strerror}") from None
        return tcp_listener(address, 0, fixed)
