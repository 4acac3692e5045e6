"""Parts of the stack are killed in the middle of a turn."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pomelo.core import stack
from pomelo.core.errors import Died, PomeloError
from pomelo.store import keys
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import queues
from pomelo.store.queue.jobs import Job, claim, is_unfinished
from pomelo.testing.sandbox import eventually
from pomelo.workers.host.journal import KEEP_STORED_S
from tests.fleet.helpers import store_of
from tests.stack.outages import kill_supervisor, stopped
from tests.stack.stacks import PATIENCE_S, light_sandbox, parked_tasks, start_claude
from tests.support import STALL, bash, calls, gate, is_gone, kill, mcp, prompts, reach, reply, session


@pytest.fixture(scope="module")
def pomelo_sandbox():
    with light_sandbox() as sandbox:
        yield sandbox


def redis(project):
    return Store(project.sandbox.home.redis_url, patient=True)._redis


def until_a_wait_is_parked(project):
    store = store_of(project.sandbox)
    eventually(lambda: "pomelo.wait" in parked_tasks(store), PATIENCE_S)


@pytest.mark.parametrize(("victim", "agent"), [("worker", "fake"), ("api", "claude"), ("redis", "claude")])
def test_a_turn_and_its_queue_outlive(project, tmp_path, victim, agent):
    handle = project.client.start("work", agent=agent, allowed_tools=["Bash"]).session.handle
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
            eventually(lambda: session(project, handle).queued == len(queued))
        with stopped(project.sandbox, victim):  # so that the turn ends while it is away
            (tmp_path / "go").touch()
            eventually(lambda: any(request.calls for request in project.model.requests))
            kill(project.sandbox, victim)
        assert asking.result(PATIENCE_S).result.text == "survived"
        assert [send.result(PATIENCE_S).turn for send in queued] == [2, 3, 4]
    watcher.join(PATIENCE_S)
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
    """A crash loses only the last moments, so the turn that is cut off must be one that took no longer."""
    said = [project.client.ask(handle, "::say kept").result.text]
    (aof,) = (project.sandbox.home.path / "redis").rglob("*.aof")
    while True:
        began, size = time.monotonic(), aof.stat().st_size
        said.append(project.client.ask(handle, f"::say turn {len(said) + 1}").result.text)
        with stopped(project.sandbox, "redis"):
            if time.monotonic() - began < KEEP_STORED_S - 1:
                os.truncate(aof, size)
                kill(project.sandbox, "redis")
                break
    assert said[:2] == ["kept", "turn 2"]
    eventually(lambda: [turn.text for turn in project.client.read(handle, since=1).turns] == said)


def test_a_killed_host_leaves_no_process_and_its_sessions_resume(project, tmp_path):
    handle = start_claude(project)
    project.client.ask(handle, "before the crash")
    detach = f"(env -i setsid sh -c 'echo $$ > {tmp_path}/pid; exec sleep 999' >/dev/null 2>&1 &); sleep 999"
    project.client.send(handle, bash(detach))
    eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    pids = [process.pid for process in psutil.Process(project.sandbox.pid("host")).children(recursive=True)]
    assert int((tmp_path / "pid").read_text()) in pids
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(project.client.wait, handle)
        kill(project.sandbox, "host")
        assert (waiting.result(PATIENCE_S).reached, waiting.result().cause) == ("died", "crashed")
    eventually(lambda: all(map(is_gone, pids)))
    project.client.start("work")
    assert project.client.ask(handle, "::say resumed").turn == 3
    assert "before the crash" in project.model.bodies[-1]


def test_a_killed_host_ends_the_wait_for_a_queued_turn_and_keeps_a_detached_one(project, handle):
    project.client.send(handle, STALL)
    project.client.send(handle, "detached", queue=True, detach=True)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(project.client.send, handle, "awaited", queue=True, timeout=PATIENCE_S)
        eventually(lambda: session(project, handle).queued == 2)
        kill(project.sandbox, "host")
        with pytest.raises(Died, match="crashed"):
            sending.result()
    project.client.start("work")
    project.client.wait(handle, until="idle", timeout=PATIENCE_S)
    assert [turn.prompt for turn in project.client.read(handle, since=2).turns] == ["detached"]


def test_an_abandoned_wait_does_not_stay_parked(project, handle):
    command = [sys.executable, "-m", "pomelo", "agent", "wait", handle, "--turn", "9"]
    with subprocess.Popen(command, cwd=project.path, env=project.sandbox.env) as waiting:
        try:
            until_a_wait_is_parked(project)
        finally:
            waiting.kill()
    eventually(lambda: not redis(project).zcard(keys.JOBS))


def test_restart_renews_all_but_the_host(project, tmp_path):
    handle = start_claude(project)
    before = {name: project.sandbox.pid(name) for name in ("api", "worker", "scenario-worker", "redis", "host")}
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(project.client.ask, handle, gate(tmp_path / "go"))
        reach(project, handle, "tool_use")
        reply(project.pom("restart", "--json"))
        (tmp_path / "go").touch()
        assert asking.result(PATIENCE_S).wait.stop_reason == "end_turn"
    assert [name for name, pid in before.items() if project.sandbox.pid(name) == pid] == ["host"]


def test_agents_outlive_their_supervisor(project):
    handle = start_claude(project)
    pid = session(project, handle).pid
    kill_supervisor(project.sandbox)
    project.client.start("other")
    turn = project.client.ask(handle, mcp("agent_list") + "\n::say still here").result
    assert turn.text == "still here" and not calls(turn)[0].is_error
    assert session(project, handle).pid == pid


def test_down_stops_everything_and_up_keeps_turns_and_the_queue(project):
    handle = start_claude(project)
    project.client.ask(handle, "::say kept")
    project.client.send(handle, STALL)
    project.client.send(handle, "::say queued", queue=True, detach=True)
    pids = [session(project, handle).pid, *(p["pid"] for p in stack.status(project.sandbox.home)["processes"])]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(project.client.wait, handle, turn=9)
        until_a_wait_is_parked(project)
        reply(project.pom("down", "--json"))
        with pytest.raises(PomeloError, match="was stopped"):
            waiting.result(PATIENCE_S)
    assert all(map(is_gone, pids))
    assert reply(project.pom("status", "--json"))["running"] is False

    assert session(project, handle).cause == "killed"
    project.client.start("work")
    project.client.wait(handle, turn=3, timeout=PATIENCE_S)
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
    assert project.client.ask(handle, "again", timeout=PATIENCE_S).turn == 2


def test_a_worker_and_its_running_tasks_outlive_redis(pomelo_sandbox, tmp_path):
    setup = f"echo began >> {tmp_path}/$POM_WORKSPACE; until [ -e {tmp_path}/$POM_WORKSPACE.go ]; do sleep 0.05; done"
    project = pomelo_sandbox.project({"pom.yml": f"workspace:\n  setup: {setup}"})
    with ThreadPoolExecutor() as pool:
        creating = {name: pool.submit(project.client.create_workspace, name) for name in ("short", "long")}
        try:
            eventually(lambda: all((tmp_path / name).exists() for name in creating), PATIENCE_S)
            worker = pomelo_sandbox.pid("scenario-worker")
            kill(pomelo_sandbox, "redis")
            for name in ("short", "later", "last"):
                (tmp_path / f"{name}.go").touch()
                pool.submit(project.client.create_workspace, name).result(PATIENCE_S)
        finally:
            (tmp_path / "long.go").touch()
        creating["long"].result(PATIENCE_S)
    assert (pomelo_sandbox.pid("scenario-worker"), (tmp_path / "long").read_text()) == (worker, "began\n")


def test_a_signature_that_is_delivered_again_after_its_end_does_not_run(project):
    project.client.ls()
    store = Store(project.sandbox.home.redis_url)
    job = Job("pomelo.stop", queues.SHARED, "work/claude", {})
    store._redis.set(keys.result(job.id), "{}")
    assert not claim(store, job, "worker", recorded=False)


@pytest.mark.parametrize("was_refused", [False, True])
def test_a_task_whose_worker_died_just_after_its_result_keeps_that_result(project, handle, was_refused):
    store = store_of(project.sandbox)
    options = {"project": session(project, handle).project, "handle": handle, "text": "too late"}
    job = Job("pomelo.send", queues.SHARED, "", {"args": [], "kwargs": options})
    told = {"status": "SUCCESS", "result": {"handle": handle, "turn": None}}
    if was_refused:
        error = {"exc_type": "Died", "exc_module": Died.__module__, "exc_message": list(Died("it has ended").args)}
        told = {"status": "FAILURE", "result": error}
    store._redis.set(keys.result(job.id), json.dumps({**told, "task_id": job.id}))
    store.commit(job.move(Change()))  # as the sweep does when the claim lapses
    eventually(lambda: not is_unfinished(store, job.id))
    assert told.items() <= json.loads(store._redis.get(keys.result(job.id))).items()
    assert project.client.ask(handle, "the only one").turn == 1
