import os
import uuid

import psutil
import pytest

from pomelo.core import platform
from pomelo.core.errors import Cancelled
from pomelo.runner import pooled
from pomelo.scenarios import command
from tests.clocks import hold_clock
from tests.scenarios.helpers import HIDE, gone
from tests.support import is_gone

DETACH = "import os, sys, time; os.setsid(); print(os.getpid(), flush=True); os.close(1); time.sleep(99)"


def run(script, timeout=60, stop=lambda: False, cwd="/"):
    env = {"PATH": os.environ["PATH"], pooled.RUN_MARK: uuid.uuid4().hex, "PY": psutil.Process().exe()}
    return command.run(["sh", "-c", script], str(cwd), env, timeout, stop)


@pytest.fixture
def run_briefly(tmp_path, monkeypatch):
    """Runs a script whose time is up 0.1 s after it has made the file `ready`."""
    hold_clock(monkeypatch, pooled, until=(tmp_path / "ready").exists)
    return lambda script: run(script, timeout=0.1, cwd=tmp_path)


def test_output_and_status_are_kept_and_stdin_is_closed():
    outcome = run(r"cat; printf 'caf\303\251 \377'; echo oops >&2")
    assert (outcome.stdout, outcome.stderr, outcome.exit_code, outcome.failure) == (
        "café �",
        "oops\n",
        0,
        None,
    )


@pytest.mark.parametrize(("script", "reason"), [("exit 3", "status 3"), ("kill -9 $$", "signal 9")])
def test_a_crash_is_a_failure(script, reason):
    assert reason in run(script).failure


def test_a_missing_program_is_named():
    outcome = command.run(["no-such-agent"], "/", {pooled.RUN_MARK: "x"}, 1, lambda: False)
    assert "no-such-agent: No such file" in outcome.failure


def test_a_timeout_ends_children_that_detach_drop_their_environment_or_ignore_sigterm(run_briefly):
    children = f"""("$PY" -c '{DETACH}' >> pids &); env -i "$PY" -c '{DETACH}' >> pids & sleep 99 & echo $! >> pids"""
    detached = "until [ $(wc -l < pids) -eq 3 ]; do sleep 0.02; done"
    outcome = run_briefly(f"trap '' TERM; {children}; {detached}; cat pids; : > ready; wait")
    pids = outcome.stdout.split()
    assert outcome.failure == "the agent timed out after 0.1 s"
    assert len(pids) == 3 and gone(*pids)


def test_an_agent_that_exits_0_when_told_to_stop_has_still_timed_out(run_briefly):
    assert "timed out" in run_briefly("trap 'exit 0' TERM; sleep 99 & : > ready; wait").failure


def test_what_an_agent_leaves_running_neither_holds_up_the_run_nor_survives():
    outcome = run(f"""("$PY" -c '{DETACH}' &) | head -n 1; sleep 99 & echo $!""")
    pids = outcome.stdout.split()
    assert outcome.failure is None
    assert len(pids) == 2 and gone(*pids)


def test_endless_output_keeps_its_start_and_end_and_says_so():
    outcome = run("echo first; head -c 30000000 /dev/zero; echo last")
    assert outcome.stdout.startswith("first") and outcome.stdout.endswith("last\n")
    assert len(outcome.stdout) < command.MAX_OUTPUT + 100
    assert f"{30_000_011 - command.MAX_OUTPUT:,} bytes" in outcome.notices[0]
    assert "timed out" in run("yes", timeout=0.2).failure


def test_cancelling_ends_the_agent(tmp_path):
    pid = tmp_path / "pid"
    with pytest.raises(Cancelled):
        run("echo $$ > new; mv new pid; sleep 99", stop=pid.exists, cwd=tmp_path)
    assert gone(pid.read_text())


@pytest.mark.skipif(not platform.LINUX, reason="only Linux adopts orphans")
@pytest.mark.parametrize("ending", [": > ready; sleep 99", "exit 0"])
def test_a_child_that_double_forks_detaches_and_drops_its_environment_does_not_outlive_the_run(run_briefly, ending):
    outcome = run_briefly(f"""(env -i "$PY" -c '{DETACH}' 2> /dev/null &) | head -n 1; {ending}""")
    assert gone(int(outcome.stdout))


@pytest.mark.skipif(not platform.LINUX, reason="only Linux adopts orphans")
def test_a_child_with_no_variable_descriptor_session_or_parent_of_the_run_ends_with_it():
    outcome = run(f'"$PY" -c "{HIDE}" sleep 99')
    assert is_gone(int(outcome.stdout))
