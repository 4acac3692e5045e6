"""Batches through the death of workers, stacks, nodes and their own command."""

import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import psutil
import pytest

from pomelo import Client
from pomelo.store import nodes
from pomelo.store.connection import Store
from pomelo.testing.sandbox import Sandbox, eventually
from tests.scenarios.helpers import gone, lines, runs_of, workbench
from tests.support import kill, reply

# The first start passes at once; later ones hang until the file `go` exists.
HOLD = "echo $$ >> starts; mkdir first 2> /dev/null || [ -e go ] || { echo $$ >> held; sleep 99; }; triage"
POM = [sys.executable, "-Pm", "pomelo", "scenario"]


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox({"POM_FLOWER_PORT": "off"}) as own:
        yield own


def held(folder, count):
    eventually(lambda: len(lines(folder / "held")) == count)
    return lines(folder / "held")


def outcomes(report):
    return [(run.number, run.status) for run in report.scenarios[0].runs]


@pytest.mark.parametrize("blow", ["kill", "restart", "down"])
def test_runs_lost_with_their_worker_run_again_and_count_once(sandbox, tmp_path, blow):
    scenarios = Client(workbench(tmp_path, HOLD), home=sandbox.home.path, env=sandbox.env).scenarios
    batch = scenarios.submit("s.md", runs=4, concurrency=2).batch
    agents = held(tmp_path, 2)
    (tmp_path / "go").touch()
    if blow == "kill":
        kill(sandbox, "scenario-worker")
    else:
        assert sandbox.pom(blow).returncode == 0
    assert outcomes(scenarios.wait(batch)) == [(n, "pass") for n in range(1, 5)]
    assert gone(*agents) and len(lines(tmp_path / "starts")) == 6


def test_a_batch_whose_variables_are_gone_pauses_instead_of_running_without_them(sandbox, tmp_path):
    scenarios = Client(
        workbench(tmp_path, f'[ -n "$PIN" ] || exit 1; {HOLD}'), home=sandbox.home.path, env=sandbox.env
    ).scenarios
    batch = scenarios.submit("s.md", runs=2, env=["PIN=1"]).batch
    held(tmp_path, 1)
    eventually(lambda: scenarios.status(batch).passed)
    sandbox.pom("down")
    (tmp_path / "go").touch()
    assert scenarios.wait(batch).state == "paused"
    assert "PIN" in sandbox.pom("scenario", "run", "--resume", batch, cwd=tmp_path).stderr
    scenarios.resume(batch, env=["PIN=1"])
    assert outcomes(scenarios.wait(batch)) == [(1, "pass"), (2, "pass")]


def test_a_terminal_shows_progress_and_ctrl_c_cancels(sandbox, tmp_path):
    env = {**sandbox.env, "TERM": "xterm"}
    words = [*POM[1:], "run", "s.md", "--runs", "3"]
    terminal = pexpect.spawn(POM[0], words, cwd=workbench(tmp_path, HOLD), env=env, encoding="utf-8")
    terminal.expect("1 passed")
    agents = held(tmp_path, 2)
    terminal.sendintr()
    terminal.expect("2 not run.*--resume")
    assert terminal.wait() == 130 and gone(*agents)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_ephemeral_stack_goes_with_its_command_and_its_batch_resumes_from_disk(sandbox, tmp_path, number):
    words = [*POM, "run", "s.md", "--runs", "3", "-j", "1", "--ephemeral", "--out", "out", "--json"]
    command = subprocess.Popen(words, cwd=workbench(tmp_path, HOLD), env=sandbox.env, stdout=subprocess.DEVNULL)
    worker = psutil.Process(int(held(tmp_path, 1)[0])).parent()
    home, family = Path(worker.cmdline()[4]), [worker.parent(), *worker.parent().children(recursive=True)]
    assert home != sandbox.home.path
    command.send_signal(number)
    assert command.wait() == (143 if number == signal.SIGTERM else -9)
    assert gone(*(process.pid for process in family)) and eventually(lambda: not home.exists())
    (tmp_path / "go").touch()
    report = reply(sandbox.pom("scenario", "run", "--resume", "--out", "out", "--json", cwd=tmp_path))
    assert [run["status"] for run in runs_of(report)] == ["pass"] * 3 and len(lines(tmp_path / "starts")) == 4


def test_nodes_share_a_batch_send_artifacts_home_and_cover_for_one_that_leaves(sandbox):
    url = f"unix://{sandbox.home.socket('redis')}"
    here = sandbox.project({"pom.yml": "session: spread\n"})
    workbench(here.path, "echo here; until [ -e go ]; do sleep 0.02; done; triage")
    sandbox.pom("up")
    with Sandbox({"POM_REDIS_URL": url, "POM_NODE": "far", "POM_FLOWER_PORT": "off"}, sandbox.model) as far:
        there = workbench(far.project({"pom.yml": "session: spread\n"}).path, f"echo there; {HOLD}")
        node = subprocess.Popen([*POM[:-1], "node", "--project", there], env=far.env, stderr=subprocess.DEVNULL)
        eventually(lambda: nodes.can_take(Store(url), "spread"))
        (here.path / "go").touch()
        (here.path / "only-here").symlink_to(sys.executable)
        alone = here.client.scenarios.run("s.md", agent="./only-here -c pass", runs=4, concurrency=1, nodes=True)
        assert (alone.summary.failed, alone.summary.errors) == (4, 0)
        assert "the node far was left out: the agent `./only-here` is not a program" in alone.notices[0]
        (here.path / "go").unlink()
        batch = here.client.scenarios.submit("s.md", runs=4, concurrency=1, nodes=True).batch
        held(there, 1)
        eventually(lambda: here.client.scenarios.status(batch).passed)
    node.wait()
    (here.path / "go").touch()
    runs = here.client.scenarios.wait(batch).scenarios[0].runs
    assert [run.status for run in runs] == ["pass"] * 4
    said = sorted((run.node == "far", Path(run.artifacts, "stdout.txt").read_text()) for run in runs)
    assert said == [(False, "here\n")] * 3 + [(True, "there\n")]
    assert all(Path(run.artifacts).is_relative_to(here.path) for run in runs)
