"""Parts of the stack are killed in the middle of a turn."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pomelo.core import stack
from pomelo.core.errors import Died, PomeloError
from pomelo.store import keys
from pomelo.store.connection import Store
from pomelo.store.queue import queues
from pomelo.store.queue.jobs import Job, claim
from pomelo.testing.sandbox import Sandbox, eventually
from tests.support import bash, calls, gate, is_gone, kill, mcp, prompts, reach, reply, session


@pytest.fixture(scope="module")
def pomelo_sandbox():
    with Sandbox({"POM_FLOWER_PORT": "off"}, retries=True) as sandbox:
        yield sandbox


@pytest.fixture
def project(pomelo_sandbox):
    pomelo_sandbox.model.reset()
    project = pomelo_sandbox.project()
    yield project
    project.stop_all()


def redis(project):
    return Store(project.sandbox.home.redis_url, patient=True)._redis


def queue_length(project):
    return sum(redis(project).llen(key) for key in redis(project).keys("pom:queue:*"))


@pytest.mark.parametrize("victim", ["worker", "api", "redis"])
def test_a_turn_and_its_queue_outlive(project, handle, tmp_path, victim):
    pid, seen = session(project, handle).pid, []
    watched = project.client.watch("work")

    def collect():
        for line in watched:
            seen.append(line)
            if line["event"] == "Stop" and line["turn"] == 4:
                return

    watcher = threading.Thread(target=collect, daemon=True)
    watcher.start()
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(project.client.ask, handle, gate(tmp_path / "go") + "\n::say survived")
        reach(project, handle, "tool_use")
        queued = []
        for number in range(3):
            queued.append(pool.submit(project.client.send, handle, f"queued {number}", queue=True))
            eventually(lambda: queue_length(project) == len(queued))
        old = project.sandbox.pid(victim)
        os.kill(old, signal.SIGSTOP)  # so that the turn ends while it is away
        (tmp_path / "go").touch()
        eventually(lambda: any(request.calls for request in project.model.requests))
        kill(project.sandbox, victim)
        assert asking.result(30).result.text == "survived"
        assert [send.result(30).turn for send in queued] == [2, 3, 4]
    watcher.join(20)
    assert prompts(project)[1:] == ["queued 0", "queued 1", "queued 2"]
    assert len(project.model.requests) == 5
    assert [line["seq"] for line in seen] == list(range(seen[0]["seq"], seen[0]["seq"] + len(seen)))
    assert [line["turn"] for line in seen if line["event"] == "Stop"] == [1, 2, 3, 4]
    assert session(project, handle).pid == pid
    eventually(lambda: not redis(project).zcard(keys.JOBS) and not redis(project).keys("pom:topic:*"))


def test_a_task_that_is_delivered_twice_types_once(project, handle):
    body = project.client.body({"handle": handle, "text": "only once"})
    first = project.client.post("/v1/agent/send", body)
    project.client.wait(handle)
    redis(project).delete(*redis(project).keys(f"celery-task-meta-*{body['request_id']}*"))
    assert project.client.post("/v1/agent/send", body) == first
    assert prompts(project) == ["only once"]


def test_changes_that_redis_forgot_are_stored_again(project, handle):
    project.client.ask(handle, "::say one")
    (aof,) = (project.sandbox.home.path / "redis").rglob("*.aof")
    size = aof.stat().st_size
    project.client.ask(handle, "::say two")
    os.kill(project.sandbox.pid("redis"), signal.SIGSTOP)
    os.truncate(aof, size)
    kill(project.sandbox, "redis")
    eventually(lambda: [turn.text for turn in project.client.read(handle, since=1).turns] == ["one", "two"])


def test_a_killed_host_leaves_no_process_and_its_sessions_resume(project, handle, tmp_path):
    project.client.ask(handle, "before the crash")
    detach = f"(env -i setsid sh -c 'echo $$ > {tmp_path}/pid; exec sleep 999' >/dev/null 2>&1 &); sleep 999"
    project.client.send(handle, bash(detach))
    eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    pids = [process.pid for process in psutil.Process(project.sandbox.pid("host")).children(recursive=True)]
    assert int((tmp_path / "pid").read_text()) in pids
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(project.client.wait, handle)
        kill(project.sandbox, "host")
        assert (waiting.result(20).reached, waiting.result().cause) == ("died", "crashed")
    eventually(lambda: all(map(is_gone, pids)))
    project.client.start("work")
    assert project.client.ask(handle, "::say resumed").turn == 3
    assert "before the crash" in project.model.bodies[-1]


def test_a_killed_host_ends_the_wait_for_a_queued_turn_and_keeps_a_detached_one(project, handle):
    project.client.send(handle, "::sleep 30")
    project.client.send(handle, "detached", queue=True, detach=True)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(project.client.send, handle, "awaited", queue=True, timeout=20)
        eventually(lambda: queue_length(project) == 2)
        kill(project.sandbox, "host")
        with pytest.raises(Died, match="crashed"):
            sending.result()
    project.client.start("work")
    project.client.wait(handle, until="idle", timeout=20)
    assert [turn.prompt for turn in project.client.read(handle, since=2).turns] == ["detached"]


def test_an_abandoned_wait_does_not_stay_parked(project, handle):
    with pytest.raises(Exception, match="timed out"):
        project.pom("agent", "wait", handle, "--turn", "9", timeout=1.5)
    eventually(lambda: not redis(project).zcard(keys.JOBS))


def test_restart_renews_all_but_the_host(project, handle, tmp_path):
    before = {name: project.sandbox.pid(name) for name in ("api", "worker", "scenario-worker", "redis", "host")}
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(project.client.ask, handle, gate(tmp_path / "go"))
        reach(project, handle, "tool_use")
        reply(project.pom("restart", "--json"))
        (tmp_path / "go").touch()
        assert asking.result(30).wait.stop_reason == "end_turn"
    assert [name for name, pid in before.items() if project.sandbox.pid(name) == pid] == ["host"]


def test_agents_outlive_their_supervisor(project, handle):
    pid, supervisor = session(project, handle).pid, stack.status(project.sandbox.home)["supervisor_pid"]
    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: is_gone(supervisor))
    project.client.start("other")
    turn = project.client.ask(handle, mcp("agent_list") + "\n::say still here").result
    assert turn.text == "still here" and not calls(turn)[0].is_error
    assert session(project, handle).pid == pid


def test_down_stops_everything_and_up_keeps_turns_and_the_queue(project, handle):
    project.client.ask(handle, "::say kept")
    project.client.send(handle, "::sleep 30")
    project.client.send(handle, "::say queued", queue=True, detach=True)
    pids = [session(project, handle).pid, *(p["pid"] for p in stack.status(project.sandbox.home)["processes"])]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(project.client.wait, handle, turn=9)
        eventually(lambda: redis(project).zcard(keys.JOBS))
        reply(project.pom("down", "--json"))
        with pytest.raises(PomeloError, match="was stopped"):
            waiting.result(20)
    assert all(map(is_gone, pids))
    assert reply(project.pom("status", "--json"))["running"] is False

    assert session(project, handle).cause == "killed"
    project.client.start("work")
    project.client.wait(handle, turn=3, timeout=20)
    turns = project.client.read(handle, since=1).turns
    assert [(turn.stop_reason, turn.text) for turn in turns] == [
        ("end_turn", "kept"),
        ("died", ""),
        ("end_turn", "queued"),
    ]


def test_a_full_redis_is_a_clear_error_and_loses_nothing(project, handle):
    project.client.ask(handle, "::say stored")
    redis(project).config_set("maxmemory", 1)
    try:
        with pytest.raises(PomeloError, match="Redis is full"):
            project.client.send(handle, "refused")
        assert project.client.read(handle).turns[0].text == "stored"
    finally:
        redis(project).config_set("maxmemory", 0)
    assert project.client.ask(handle, "again", timeout=30).turn == 2


def test_a_worker_and_its_running_tasks_outlive_redis(pomelo_sandbox, tmp_path):
    setup = f"echo began >> {tmp_path}/$POM_WORKSPACE; until [ -e {tmp_path}/$POM_WORKSPACE.go ]; do sleep 0.05; done"
    project = pomelo_sandbox.project({"pom.yml": f"workspace:\n  setup: {setup}"})
    with ThreadPoolExecutor() as pool:
        creating = {name: pool.submit(project.client.create_workspace, name) for name in ("short", "long")}
        try:
            eventually(lambda: all((tmp_path / name).exists() for name in creating))
            worker = pomelo_sandbox.pid("scenario-worker")
            kill(pomelo_sandbox, "redis")
            for name in ("short", "later", "last"):
                (tmp_path / f"{name}.go").touch()
                pool.submit(project.client.create_workspace, name).result(20)
        finally:
            (tmp_path / "long.go").touch()
        creating["long"].result(20)
    assert (pomelo_sandbox.pid("scenario-worker"), (tmp_path / "long").read_text()) == (worker, "began\n")


def test_a_signature_that_is_delivered_again_after_its_end_does_not_run(project):
    project.client.ls()
    store = Store(project.sandbox.home.redis_url)
    job = Job("pomelo.stop", queues.SHARED, "work/claude", {})
    store._redis.set(keys.result(job.id), "{}")
    assert not claim(store, job, "worker", recorded=False)
