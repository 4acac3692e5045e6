import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import redis

from pomelo.store.connection import Store
from pomelo.testing.sandbox import eventually


def is_listening(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@pytest.fixture(scope="session")
def redis_server_url():
    """A plain redis-server that keeps nothing on disk."""
    folder = Path(tempfile.mkdtemp(prefix="pom-"))  # pytest's own folders are too long for a socket
    path = folder / "redis.sock"
    command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", "", "--dir", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: is_listening(path))
            yield f"unix://{path}"
        finally:
            server.kill()
            shutil.rmtree(folder)


@pytest.fixture
def redis_url(redis_server_url):
    """The address of an empty Redis."""
    with redis.Redis.from_url(redis_server_url) as client:
        client.flushall()
    return redis_server_url


@pytest.fixture
def redis_store(redis_url):
    """A store on an empty Redis, with no worker behind it."""
    return Store(redis_url)
