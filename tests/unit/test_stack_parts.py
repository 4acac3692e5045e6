"""The vault, the mending of an append-only file, and the watch for stopped processes."""

import os

import psutil
import pytest

from pomelo.core import platform
from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home
from pomelo.testing.sandbox import eventually
from pomelo.workers import private_redis
from pomelo.workers.redis_checks import redis_server
from pomelo.workers.supervisor import vault
from pomelo.workers.supervisor.children import STOPPED_CHECKS, Children
from pomelo.workers.supervisor.home_files import HomeFiles
from pomelo.workers.supervisor.listeners import Listeners
from pomelo.workers.supervisor.standby import Standby
from pomelo.workers.supervisor.vault import Vault

COMMIT = b"*1\r\n$5\r\nMULTI\r\n*3\r\n$3\r\nSET\r\n$1\r\na\r\n$1\r\nb\r\n*1\r\n$4\r\nEXEC\r\n"


@pytest.mark.skipif(not platform.LINUX, reason="needs a file in memory")
def test_a_vault_hands_its_latest_entries_to_the_next_one(monkeypatch):
    monkeypatch.setattr(vault, "MOST_ENTRIES", 3)
    memory_file = platform.memory_file("test")
    first = Vault(memory_file)
    used = first.stash("key", {"n": "used"})
    for number in range(20):
        last = first.stash("key", {"n": number})
        first.fetch(used)
    assert len(first.entries) == 3 and os.fstat(memory_file).st_size < 400
    os.pwrite(memory_file, b'["cut sho', os.fstat(memory_file).st_size)

    later = Vault(memory_file).stash("key", {"n": "later"})
    third = Vault(memory_file)
    assert [third.fetch(name) for name in (last, later, "unknown")] == [{"n": 19}, {"n": "later"}, {}]
    assert first.fetch(used) == {"n": "used"}
    os.close(memory_file)


def test_a_file_that_is_cut_anywhere_in_its_last_commit_loses_only_that(tmp_path):
    path = tmp_path / "appendonly.aof"
    for length in range(1, len(COMMIT)):
        path.write_bytes(damaged := COMMIT + COMMIT[:length] + bytes(length % 2 * 100))
        assert private_redis.mend(redis_server(), tmp_path).read_bytes() == damaged
        assert path.read_bytes() == COMMIT
    assert private_redis.mend(redis_server(), tmp_path) is None
    path.write_bytes(bytes(4096))
    assert private_redis.mend(redis_server(), tmp_path) and path.read_bytes() == b""


def test_damage_ahead_of_whole_commits_is_refused_and_left_as_it_is(tmp_path):
    path = tmp_path / "appendonly.aof"
    path.write_bytes(damaged := COMMIT + bytes(10) + COMMIT)
    with pytest.raises(PomeloError, match=f"damaged at byte {len(COMMIT)}"):
        private_redis.mend(redis_server(), tmp_path)
    assert path.read_bytes() == damaged


def test_a_process_that_stays_stopped_is_continued(tmp_path):
    home = Home(tmp_path)
    children = Children(home, None, HomeFiles(home, "id", lock=-1), Listeners(home, {}), Standby(home))
    with psutil.Popen(["sleep", "60"]) as process:
        try:
            children.running["worker"] = process
            process.suspend()
            eventually(lambda: platform.is_stopped(process.pid))
            for _ in range(STOPPED_CHECKS - 1):
                children.continue_stopped()
            assert platform.is_stopped(process.pid)
            children.continue_stopped()
            eventually(lambda: not platform.is_stopped(process.pid))
        finally:
            process.kill()
