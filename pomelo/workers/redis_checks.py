"""Whether a node has a Redis that it can use: the program for a private one, or a fit server of the user's."""

import os
import shutil

from pomelo.core import deadlines
from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home

REDIS_ADVICE = "install it with `sudo apt-get install redis-server` or `brew install redis`, or set POM_REDIS_URL"
VOLATILE_SETTING = "POM_REDIS_VOLATILE"


def redis_server() -> str:
    """Return the path of the Redis or Valkey server. Raises if neither is installed."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise PomeloError(f"Redis was not found; {REDIS_ADVICE}")
    return program


def check_redis(home: Home, joining: bool = False) -> None:
    """Raise unless the Redis at POM_REDIS_URL answers and keeps its data.

    For a node that is `joining`, no other node that is up may have its name. If one has, the name is given up.
    """
    # A supervisor with a private Redis never loads the Redis client.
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
        if not joining:
            return
        for node in nodes.every(store):
            if node.name == home.node and node.alive and node.home != home.id:
                (home.path / "node").unlink()
                raise PomeloError(f"a node named {home.node} is already up; pick another with --name or POM_NODE")
    except ValueError:
        raise PomeloError("POM_REDIS_URL must start with redis://, rediss:// or unix://") from None
    except RedisError as error:
        raise explain(error) from None
