"""What the stack asks of its Redis, and how it gets out of a damaged or a full one."""

import fnmatch
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from pomelo.core import stack
from pomelo.core.errors import PomeloError
from pomelo.store.connection import Store
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import run, store_of, ticket, write
from tests.stack.in_process import pom_in_process
from tests.stack.outages import external_redis, stopped
from tests.stack.stacks import PATIENCE_S, light_sandbox, start_claude
from tests.support import failure, kill, reply

WORK = "work/claude"
UUID = re.compile(r"-meta-[0-9a-f-]{36}$")  # the result of a task with a random id


@pytest.fixture(scope="module")
def pomelo_sandbox():
    with light_sandbox() as sandbox:
        yield sandbox


def test_a_redis_that_forgets_in_a_crash_is_refused_unless_that_is_meant(tmp_path):
    with external_redis(tmp_path), light_sandbox(POM_REDIS_URL=f"unix://{tmp_path}/s?db=1") as sandbox:
        message = failure(sandbox.pom("up", "--json"), 1)["message"]
        assert "appendonly yes" in message and "POM_REDIS_VOLATILE=1" in message
        assert sandbox.pom("doctor").returncode == 1 and not stack.status(sandbox.home)

        sandbox.env["POM_REDIS_VOLATILE"] = "1"
        reply(sandbox.project().pom("ws", "create", "work", "--json", timeout=60))
        doctor = sandbox.pom("doctor")
        assert doctor.returncode == 0 and "a crash of it loses turns" in doctor.stdout


def test_stacks_on_two_databases_of_one_redis_hear_nothing_of_each_other(tmp_path):
    """The two have the same node, project, workspace and request ids, so that only the database tells them apart."""
    with ExitStack() as started:
        port = started.enter_context(external_redis(tmp_path, "--appendonly", "yes"))
        redis = Store(f"redis://127.0.0.1:{port}")._redis
        monitor = started.enter_context(redis.monitor())
        urls = [f"redis://127.0.0.1:{port}/0", f"redis://127.0.0.1:{port}?db=1"]
        sandboxes = [started.enter_context(light_sandbox(POM_REDIS_URL=url, POM_FLOWER_PORT="0")) for url in urls]
        projects = [sandbox.project({"pom.yml": "session: same"}) for sandbox in sandboxes]
        with ThreadPoolExecutor() as pool:
            list(pool.map(start_claude, projects))
        published, subscribed = defaultdict(set), defaultdict(set)
        while not all(any("celeryev" in pattern for pattern in subscribed[db]) for db in (0, 1)):  # Flower listens
            note_channels(monitor.next_command(), published, subscribed)
        watches = [project.client.watch("work", role="claude", live=True, timeout=120) for project in projects]
        for number, project in enumerate(projects):
            body = {"handle": WORK, "text": f"::say reply of {number}", "request_id": "0" * 32}
            assert project.client.call("/v1/agent/ask", body)["result"]["items"][0]["text"] == f"reply of {number}"
        for number, project in enumerate(projects):
            project.client.ask(WORK, "::say last")
            assert "".join(live_texts(watches[number], until_turn=2)) == f"reply of {number}last"
        assert run(projects[1], ticket("a")).ok
        redis.echo("the end")
        while (seen := monitor.next_command())["command"] != "ECHO the end":
            note_channels(seen, published, subscribed)

    assert all("db1:" in name or name.startswith("/1.") for name in published[1] if not UUID.search(name))
    for own, other in ((0, 1), (1, 0)):
        assert not [name for pattern in subscribed[own] for name in fnmatch.filter(published[other], pattern)]


def note_channels(seen, published, subscribed):
    """Adds the channels of a command that Redis's monitor has seen to those of its database."""
    verb, *words = seen["command"].split(" ")
    if verb == "PUBLISH":
        published[seen["db"]].add(words[0])
    elif verb in ("SUBSCRIBE", "PSUBSCRIBE"):
        subscribed[seen["db"]].update(words)


def live_texts(watch, until_turn):
    for event in watch:
        if event["event"] == "live_text":
            yield event["delta"]
        if event["event"] == "Stop" and event["turn"] == until_turn:
            return


@pytest.mark.parametrize(
    "tail", [b"*", b"*3\r\n$3\r\nSET\r\n$1\r\n", b"*3\r\n$3\r\nSE" + bytes(5000), bytes(4096)], ids=len
)
def test_the_private_redis_mends_the_tail_of_its_file_and_keeps_a_copy(project, tail):
    folder = project.sandbox.home.path / "redis"
    project.client.create_workspace("kept")
    (log,) = folder.rglob("*.aof")
    with stopped(project.sandbox, "redis"):
        with log.open("ab") as file:
            file.write(tail)
        damaged = log.read_bytes()
        kill(project.sandbox, "redis")
    assert "kept" in [workspace.name for workspace in project.client.workspaces()]
    copy = max(folder.glob("*.damaged-*"))
    assert copy.read_bytes() == damaged and str(copy) in pom_in_process(project, "logs", "redis", "-n", "99").stdout


def test_gc_frees_memory_when_redis_is_full(project):
    assert run(project, ticket("a", write("a.txt", "many words\n" * 5000))).ok
    redis = store_of(project.sandbox)._redis
    eventually(lambda: not redis.zcard("pom:jobs"))
    stored = {key for key in redis.scan_iter("pom:*") if key.startswith(("pom:turns:", "pom:fleet:batch:"))}
    redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(PomeloError, match="Redis is full"):
            project.client.create_workspace("refused")
        assert project.client.fleet.status().ok and "notice" not in reply(project.pom("status", "--json"))
        assert "Redis is full" in project.pom("doctor").stdout
        freed = reply(project.pom("gc", "--older-than", "0", "--json", timeout=60))
        assert (freed["batches"], freed["tickets"], freed["turns"]) == (1, 1, 1)
        assert len(stored) >= 2 and not redis.exists(*stored)
    finally:
        redis.config_set("maxmemory", 0)
    eventually(lambda: not list(project.sandbox.home.path.glob("sessions/*")), PATIENCE_S)
