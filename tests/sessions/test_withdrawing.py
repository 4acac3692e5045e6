"""A send that is given up never runs, and one that ran is never reported as given up."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pomelo.core.errors import Cancelled, Died, PomeloError, TimedOut
from pomelo.core.records import Address
from pomelo.store import keys, sessions
from pomelo.store.connection import Store
from pomelo.testing.sandbox import eventually
from tests.support import STALL, Attached, events, gate, prompts, reach, session

WORK = "work/claude"


@pytest.fixture
def held(project, tmp_path):
    """A session whose own SessionStart hook holds the first prompt until the returned file exists."""
    go, home = tmp_path / "go", tmp_path / "home"
    hook = {"type": "command", "command": f"until [ -e {go} ]; do sleep 0.05; done"}
    (home / ".claude").mkdir(parents=True)
    (home / ".claude.json").write_text((project.sandbox.user_home / ".claude.json").read_text())
    (home / ".claude/settings.json").write_text(json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}))
    project.client.env = {**project.sandbox.env, "HOME": str(home)}
    project.client.start("work")
    yield go
    go.touch()


def parked_send(project):
    """The id of the task of the one queued send, once it waits."""
    redis = Store(project.sandbox.home.redis_url)._redis

    def look():
        sends = [task for task in redis.zrange(keys.JOBS, 0, -1) if task.endswith(".send")]
        return next((task for task in sends if redis.hget(keys.job(task), "state") == "parked"), None)

    return eventually(look)


def until_host_types(project):
    """A send parks before the host has taken it from the queue."""
    address = Address(project=session(project, WORK).project, workspace="work", role="claude")
    store = Store(project.sandbox.home.redis_url)
    eventually(lambda: sessions.get(store, address).typing)


def revoke(project, task):
    code = (
        f"from pomelo.store.queue.celery_app import app; app.control.revoke({task!r}, reply=True, limit=2, timeout=120)"
    )
    subprocess.run([sys.executable, "-c", code], env=project.sandbox.env, check=True)


@pytest.mark.parametrize("queue", [False, True])
def test_a_timeout_is_kept_while_a_start_hook_holds_the_prompt(project, held, queue):
    with pytest.raises(TimedOut, match="withdrawn"):  # a client that gives up on a late stack says otherwise
        project.client.ask(WORK, "::say once", timeout=3, queue=queue)
    with ThreadPoolExecutor() as pool:
        again = pool.submit(project.client.ask, WORK, "::say once", timeout=120)
        time.sleep(1)  # either order must work; this makes the harder one likely
        held.touch()
        assert (again.result().turn, again.result().result.text) == (1, "once")
    assert project.client.ask(WORK, "::say next").turn == 2
    assert prompts(project) == ["::say once", "::say next"]


def test_an_interrupt_withdraws_a_held_prompt(project, held):
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(project.client.send, WORK, "never", queue=True, timeout=120)
        parked_send(project)
        until_host_types(project)
        assert project.client.interrupt(WORK).interrupted
        assert isinstance(sending.exception(), Cancelled)
    held.touch()
    assert project.client.ask(WORK, "next").turn == 1
    assert prompts(project) == ["next"]


def test_a_revoke_withdraws_a_held_prompt(project, held):
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(project.client.send, WORK, "never", queue=True, timeout=120)
        revoke(project, parked_send(project))
        assert isinstance(sending.exception(), Cancelled)
    held.touch()
    assert project.client.ask(WORK, "next").turn == 1
    assert prompts(project) == ["next"]


@pytest.mark.agent("fake")
def test_a_revoke_that_comes_after_the_delivery_gives_the_turn(project, handle, tmp_path):
    project.client.send(handle, gate(tmp_path / "go"))
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(project.client.send, handle, "delivered", queue=True, timeout=120)
        task, worker = parked_send(project), project.sandbox.pid("worker")
        assert session(project, handle).queued == 1
        os.kill(worker, signal.SIGSTOP)  # the other worker hears the revoke
        try:
            (tmp_path / "go").touch()
            eventually(lambda: "delivered" in prompts(project))
            code = f"from pomelo.store.queue.celery_app import app; app.control.revoke({task!r}, reply=True, limit=1)"
            subprocess.run([sys.executable, "-c", code], env=project.sandbox.env, check=True)
        finally:
            os.kill(worker, signal.SIGCONT)
        assert sending.result().turn == 2


@pytest.mark.agent("fake")
@pytest.mark.parametrize("queue", [False, True])
def test_a_send_that_timed_out_behind_a_frozen_host_does_not_run_later(project, handle, queue):
    host = project.sandbox.pid("host")
    os.kill(host, signal.SIGSTOP)
    try:
        with pytest.raises(TimedOut):
            project.client.send(handle, "too late", timeout=1, queue=queue)
    finally:
        os.kill(host, signal.SIGCONT)
    eventually(lambda: events(project, "work", "send_failed"))
    reach(project, handle, "idle")
    assert project.client.ask(handle, "next", queue=True).turn == 1
    assert prompts(project) == ["next"]


@pytest.mark.agent("fake")
def test_a_crash_fails_an_awaited_send_and_keeps_a_detached_one(project, handle):
    project.client.send(handle, STALL)
    project.client.send(handle, "detached", queue=True, detach=True)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(project.client.send, handle, "awaited", queue=True, timeout=120)
        parked_send(project)
        os.kill(session(project, handle).pid, signal.SIGKILL)
        assert isinstance(sending.exception(), Died)
    assert session(project, handle).queued == 1
    project.client.start("work")
    project.client.wait(handle, until="idle", timeout=120)
    assert [turn.prompt for turn in project.client.read(handle, since=2).turns] == ["detached"]


def test_the_prompt_of_a_start_that_failed_runs_once_when_the_start_is_repeated(project, tmp_path):
    project.client.env = {**project.sandbox.env, "HOME": str(tmp_path)}
    with pytest.raises(PomeloError, match="has not been set up"):
        project.client.start("work", prompt="first")
    project.client.env = project.sandbox.env
    assert project.client.start("work", prompt="first").turn == 1
    project.client.wait(WORK, until="idle", timeout=120)
    assert prompts(project) == ["first"]


@pytest.mark.agent("fake")
def test_an_entry_whose_send_is_gone_holds_up_no_other(project, handle):
    address = Address(project=session(project, handle).project, workspace="work", role="claude")
    Store(project.sandbox.home.redis_url)._redis.rpush(keys.queue(address), "forgotten")
    assert project.client.ask(handle, "::say behind it", queue=True, timeout=120).result.text == "behind it"


def test_a_stalled_agent_is_named_and_opens_an_editor_only_for_a_person(project, tmp_path):
    opened = tmp_path / "opened"
    project.client.env = {**project.sandbox.env, "EDITOR": f"touch {opened}"}
    project.client.start("work")
    project.client.ask(WORK, "first")
    pid = session(project, WORK).pid
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(TimedOut, match="it was withdrawn"):
            project.client.send(WORK, "a tab\tneeds the editor", timeout=0)
        doctor = project.pom("doctor")
    finally:
        os.kill(pid, signal.SIGCONT)
    assert doctor.returncode == 1 and f"{WORK} is stopped by a signal; run `kill -CONT {pid}`" in doctor.stdout
    with Attached(project, WORK):  # the late key is read while this starts
        assert project.client.ask(WORK, "::say second").result.text == "second"
    assert set(prompts(project)) == {"first", "::say second"} and not opened.exists()
    with Attached(project, WORK, "--take") as terminal:
        terminal.child.send("\x07")
        eventually(opened.exists)
