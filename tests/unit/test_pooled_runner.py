"""The pool of keepers for scenarios' commands: reuse, its end, and the death of each of its processes."""

import itertools
import os
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from pomelo.core import platform, processes
from pomelo.core.settings import Home
from pomelo.runner import pool, pooled
from pomelo.runner.command import Command, never
from pomelo.testing.sandbox import eventually
from pomelo.workers import identity
from tests.clocks import hold_clock
from tests.support import is_gone
from tests.unit.test_runner import DETACHED, ENV, left_in

linux_only = pytest.mark.skipif(not platform.LINUX, reason="only Linux adopts orphans")
UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture(autouse=True)
def own_pool(monkeypatch):
    """A new pool, which does not end for being idle while the test runs."""
    monkeypatch.setattr(pooled, "_pool", pool.Pool())
    hold_clock(monkeypatch, pool, until=never)


def shell(line, folder, **variables):
    return Command.shell(line, str(folder), {**ENV, pooled.RUN_MARK: uuid.uuid4().hex, **variables})


def run(line, folder="/", timeout=60, is_unwanted=never, **variables):
    return pooled.run(shell(line, folder, **variables), timeout, 1000, is_unwanted)


def keeper_pid():
    return int(run("echo $PPID").stdout.text())


def test_a_keeper_is_reused_and_the_idle_pool_leaves_no_process(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_S", 0.2)
    keeper = keeper_pid()
    forker = psutil.Process(keeper).ppid()
    assert keeper_pid() == keeper
    hold_clock(monkeypatch, pool, until=lambda: True)
    eventually(lambda: is_gone(keeper) and is_gone(forker))
    assert keeper_pid() != keeper


@pytest.mark.parametrize("with_forker", [False, True])
def test_an_idle_keeper_that_was_killed_is_replaced(with_forker):
    victims = [keeper_pid()]
    if with_forker:
        victims.append(psutil.Process(victims[0]).ppid())
    for pid in victims:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: all(map(is_gone, victims)))
    assert keeper_pid() not in victims


@linux_only
def test_the_end_of_a_run_spares_the_orphans_of_another(tmp_path):
    with ThreadPoolExecutor() as threads:
        longer = threads.submit(run, f"{DETACHED}; {UNTIL_GO}", tmp_path)
        orphan = left_in(tmp_path)
        other_orphan = int(run("env -i setsid sh -c 'sleep 300 & echo $!'").stdout.text())
        fates = (is_gone(orphan), is_gone(other_orphan))
        (tmp_path / "go").touch()
        assert (fates, longer.result().status, is_gone(orphan)) == ((False, True), 0, True)


@linux_only
def test_an_orphan_that_exits_is_collected_while_the_command_runs(tmp_path):
    line = f"{DETACHED}; kill $(cat pid); while kill -0 $(cat pid); do sleep 0.02; done"
    assert run(line, tmp_path, timeout=60).status == 0


@linux_only
def test_a_command_and_its_orphans_end_when_their_keeper_is_killed(tmp_path):
    line = f"{DETACHED}; echo $$ > command; {UNTIL_GO}; kill -9 $PPID; sleep 300"
    assert run(line, tmp_path, is_unwanted=(tmp_path / "go").touch).status == -signal.SIGKILL
    eventually(lambda: is_gone(left_in(tmp_path)) and is_gone(left_in(tmp_path, "command")))
    assert run("true").status == 0


@linux_only
def test_orphans_and_keepers_end_when_their_caller_is_killed(tmp_path):
    command = shell(f"{DETACHED}; sleep 300", tmp_path)
    code = f"from pomelo.runner.pooled import Command, run; run({command!r}, 300, 1000, bool)"
    with subprocess.Popen([sys.executable, "-c", code]) as caller:
        orphan = left_in(tmp_path)
        family = [orphan, *(process.pid for process in psutil.Process(caller.pid).children(recursive=True))]
        caller.kill()
    eventually(lambda: all(map(is_gone, family)))


def test_a_command_has_time_to_answer_sigterm(tmp_path, monkeypatch):
    hold_clock(monkeypatch, pooled, until=(tmp_path / "ready").exists)
    monkeypatch.setattr(pooled, "_GRACE_S", pooled._GRACE_S * 60)
    captured = run("trap 'sleep 0.1; echo bye; exit 7' TERM; sleep 300 & : > ready; wait", tmp_path, timeout=0.1)
    assert (captured.timed_out, captured.status, captured.stdout.text()) == (True, 7, "bye\n")


def test_output_that_is_unread_when_the_command_exits_is_kept_however_slow_the_caller_is(monkeypatch):
    hours = itertools.count(step=3600)
    monkeypatch.setattr(pooled, "time", SimpleNamespace(monotonic=lambda: next(hours)))
    monkeypatch.setattr(pooled, "_read_until_exit", lambda keeper, *_: keeper.wait(60))
    assert run("echo last words").stdout.text() == "last words\n"


def test_an_environment_that_is_larger_than_a_sockets_buffer_arrives_whole():
    variables = {f"V{number}": "x" * 100_000 for number in range(5)}
    assert run("echo ${#V0} ${#V4}", **variables).stdout.text() == "100000 100000\n"


def test_a_command_that_cannot_start_says_why(tmp_path):
    with pytest.raises(pooled.CannotStart, match="absent: No such file"):
        run("true", tmp_path / "absent")
    with pytest.raises(ValueError, match="null byte"):
        run("true", WORD="a\0b")


def test_what_runs_under_a_stacks_keeper_is_inside_the_stack_without_its_worker(tmp_path, monkeypatch):
    home = Home(tmp_path)
    (tmp_path / "id").write_text(uuid.uuid4().hex)
    monkeypatch.setenv(processes.STACK_MARK, home.id)
    assert identity.is_inside([keeper_pid()], home)
