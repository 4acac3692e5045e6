"""No process outlives its owner: an agent's daemon ends with its host, and a follow-up's with the follow-up."""

import json
import signal
import sys

import pytest

from pomelo.core import platform, stack
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import run, ticket, with_remote
from tests.scenarios.helpers import HIDE, lines, workbench
from tests.stack.outages import kill_supervisor, signal_all, standby_of, stopped
from tests.stack.stacks import PATIENCE_S, light_sandbox, start_claude
from tests.support import bash, is_gone, kill, reply, session

pytestmark = pytest.mark.skipif(not platform.LINUX, reason="only Linux adopts a daemon that drops its environment")


@pytest.fixture(scope="module")
def pomelo_sandbox():
    with light_sandbox() as sandbox:
        yield sandbox


def daemon(pid_file, script="exec sleep 999"):
    """A shell line that starts a process with no parent, session or variable of ours, and waits until it runs."""
    start = f"(env -i setsid sh -c 'echo $$ > {pid_file}; {script}' > /dev/null 2>&1 &)"
    return f"{start}; until [ -s {pid_file} ]; do sleep 0.02; done"


def start_daemon_from_agent(project, pid_file, script="exec sleep 999"):
    project.client.ask(start_claude(project), bash(daemon(pid_file, script)))
    return int(pid_file.read_text())


def ask_if_inside(sandbox, folder):
    """A shell line that waits for the file `go`, writes to `inside` whether the stack ran it, and stays."""
    ask = "from pomelo.workers import identity; import os; from pomelo.core.settings import Home\n"
    ask += f"print(identity.is_inside(identity.ancestry(os.getpid()), Home({str(sandbox.home.path)!r})))"
    (folder / "ask.py").write_text(ask)
    return f"cd {folder}; until [ -e go ]; do sleep 0.05; done; {sys.executable} ask.py > inside; exec sleep 999"


def test_an_agents_daemon_ends_with_a_host_that_outlived_its_supervisor(project, tmp_path):
    pid = start_daemon_from_agent(project, tmp_path / "pid")
    kill_supervisor(project.sandbox)
    stack.status(project.sandbox.home)  # the standby has taken over
    assert not is_gone(pid)
    kill(project.sandbox, "host")
    eventually(lambda: is_gone(pid))


def test_what_a_push_or_a_command_leaves_running_ends_with_it(pomelo_projects, tmp_path):
    project = pomelo_projects({"pom.yml": json.dumps({"fleet": {"on_done": daemon(tmp_path / "of-command")}})})
    with_remote(project, tmp_path)
    project.write({".git/hooks/pre-push": f"#!/bin/sh\n{daemon(tmp_path / 'of-push')}\n"})
    status = run(project, ticket("a"), push=True)
    assert status.ok and status["a"].pushed
    pids = [int((tmp_path / name).read_text()) for name in ("of-command", "of-push")]
    eventually(lambda: all(map(is_gone, pids)))


def test_a_scenarios_daemon_is_no_operator_and_ends_with_its_run_after_the_supervisor_was_replaced(project, tmp_path):
    reply(project.pom("up", "--json"))
    kill_supervisor(project.sandbox)
    stack.status(project.sandbox.home)  # the standby has taken over
    (tmp_path / "daemon.sh").write_text(ask_if_inside(project.sandbox, tmp_path))
    agent = f'{sys.executable} -c "{HIDE}" sh daemon.sh > pid; touch go; until [ -s inside ]; do sleep 0.05; done'
    project.pom("scenario", "run", "s.md", cwd=workbench(tmp_path, agent))
    [pid] = lines(tmp_path / "pid")
    assert (lines(tmp_path / "inside"), is_gone(int(pid))) == (["True"], True)


def test_an_agents_daemon_is_no_operator_when_the_whole_stack_is_killed_and_down_ends_it(project, tmp_path):
    sandbox = project.sandbox
    script = ask_if_inside(sandbox, tmp_path)
    pid = start_daemon_from_agent(project, tmp_path / "pid", script)
    running = [process.pid for process in stack.recorded_processes(sandbox.home).values()]
    agent = session(project, "work/claude").pid
    standby = standby_of(sandbox)
    with stopped(sandbox, "supervisor"):
        signal_all([standby, *running, agent], signal.SIGKILL)
    eventually(lambda: all(map(is_gone, [*running, agent])))

    (tmp_path / "go").touch()
    inside = tmp_path / "inside"
    assert eventually(lambda: inside.exists() and inside.read_text(), PATIENCE_S) == "True\n"
    reply(project.pom("down", "--json"))
    eventually(lambda: is_gone(pid))
