"""Batches through the death of workers, stacks, nodes and their own command."""

import json
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pexpect
import psutil
import pytest

from pomelo import Client
from pomelo.core.errors import NotFound
from pomelo.scenarios import plan
from pomelo.store import keys, nodes
from pomelo.store import scenarios as stored
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import queues
from pomelo.store.queue.jobs import Job
from pomelo.testing.sandbox import Sandbox, eventually
from tests.scenarios.helpers import gone, lines, runs_of, workbench
from tests.scenarios.in_process import call_pom
from tests.support import kill, reply

# The first start passes at once; later ones hang until the file `go` exists.
HOLD = "echo $$ >> starts; mkdir first 2> /dev/null || [ -e go ] || { echo $$ >> held; sleep 99; }; triage"
POM = [sys.executable, "-Pm", "pomelo", "scenario"]


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox({"POM_FLOWER_PORT": "off"}, retries=True) as own:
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
    assert "PIN" in call_pom(sandbox, "scenario", "run", "--resume", batch, cwd=tmp_path).stderr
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
    _keeper, _forker, worker, *_ = psutil.Process(int(held(tmp_path, 1)[0])).parents()
    home, family = Path(worker.cmdline()[4]), [worker.parent(), *worker.parent().children(recursive=True)]
    assert home != sandbox.home.path
    command.send_signal(number)
    assert command.wait() == (143 if number == signal.SIGTERM else -9)
    assert gone(*(process.pid for process in family)) and eventually(lambda: not home.exists())
    (tmp_path / "go").touch()
    report = reply(call_pom(sandbox, "scenario", "run", "--resume", "--out", "out", "--json", cwd=tmp_path))
    assert [run["status"] for run in runs_of(report)] == ["pass"] * 3 and len(lines(tmp_path / "starts")) == 4


def test_nodes_share_a_batch_send_artifacts_home_and_cover_for_one_that_leaves(sandbox):
    url = f"unix://{sandbox.home.socket('redis')}"
    here = sandbox.project({"pom.yml": "session: spread\n"})
    workbench(here.path, "echo here; until [ -e go ]; do sleep 0.02; done; triage")
    call_pom(sandbox, "up")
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


def test_another_node_serves_a_runs_artifacts_or_says_that_their_node_is_down(sandbox, tmp_path):
    call_pom(sandbox, "up")
    reader = Client(tmp_path, home=sandbox.home.path, env=sandbox.env).scenarios
    settings = {"POM_REDIS_URL": f"unix://{sandbox.home.socket('redis')}", "POM_NODE": "away", "POM_FLOWER_PORT": "off"}
    with Sandbox(settings, sandbox.model) as away:
        there = away.project()
        batch = there.client.scenarios.run(workbench(there.path, "triage; echo done") / "s.md").batch
        detail = reader.detail(batch, 0)
        assert (detail.stdout, len(detail.twins["github"]["tape"])) == ("done\n", 2)
        assert "issue_labels" in detail.twins["github"]["diff"]
        with pytest.raises(NotFound, match="only 1 runs"):
            reader.detail(batch, 1)
        [run] = runs_of(reply(call_pom(sandbox, "scenario", "show", batch, "--json", cwd=tmp_path)))
        assert Path(run["artifacts"]).is_relative_to(tmp_path) and Path(run["artifacts"], "github/diff.json").exists()
    eventually(lambda: not nodes.is_alive(Store(settings["POM_REDIS_URL"]), "away"))
    with pytest.raises(NotFound, match="on the node away, which is down"):
        reader.detail(batch, 0)
    (tmp_path / "empty").mkdir()
    shown = call_pom(sandbox, "scenario", "show", batch, cwd=tmp_path / "empty")
    assert shown.returncode == 0 and "on the node away, which is down" in shown.stdout


def revoke(sandbox, task):
    """As Flower's Terminate does."""
    code = f"from pomelo.store.queue.celery_app import app; app.control.revoke({task!r}, terminate=True)"
    subprocess.run([sys.executable, "-c", code], env=sandbox.env, check=True, timeout=30)


def start_held(sandbox, folder):
    """A batch of three whose first run has passed and whose second hangs."""
    scenarios = Client(workbench(folder, HOLD), home=sandbox.home.path, env=sandbox.env).scenarios
    batch = scenarios.submit("s.md", runs=3, concurrency=1).batch
    return scenarios, batch, held(folder, 1), Store(f"unix://{sandbox.home.socket('redis')}")


def test_revoking_a_run_ends_its_agent_and_it_errs_while_the_batch_goes_on(sandbox, tmp_path):
    scenarios, batch, agents, store = start_held(sandbox, tmp_path)
    (tmp_path / "go").touch()
    revoke(sandbox, stored.hold(store, batch, 1).task)
    report = scenarios.wait(batch)
    assert outcomes(report) == [(1, "pass"), (2, "error"), (3, "pass")] and gone(*agents)
    assert report.scenarios[0].runs[1].error == "the run's task was revoked"


def test_a_run_that_is_revoked_before_it_begins_errs_and_starts_no_agent(sandbox, tmp_path):
    scenarios, batch, _, store = start_held(sandbox, tmp_path)
    task = str(uuid.uuid4())
    revoke(sandbox, task)
    eventually(lambda: store._redis.exists(keys.result(task)))
    change = Change()
    index = stored.take_next(store, change, batch)
    job = Job("pomelo.scenario.run", queues.slow(sandbox.home.node), "", {"batch": batch, "index": index}, task)
    store.commit(job.move(stored.assign(change, batch, index, stored.Hold(task, sandbox.home.node))))
    eventually(lambda: scenarios.status(batch).errors)
    assert outcomes(scenarios.report(batch)) == [(1, "pass"), (3, "error")] and len(lines(tmp_path / "starts")) == 2
    scenarios.cancel(batch)


def test_revoking_a_batch_cancels_it_with_nobody_waiting_and_it_can_be_resumed(sandbox, tmp_path):
    scenarios, batch, agents, store = start_held(sandbox, tmp_path)
    revoke(sandbox, stored.head(store, batch)["overseer"])
    report = tmp_path / "runs" / batch / "report.json"
    assert eventually(report.exists) and json.loads(report.read_text())["state"] == "cancelled" and gone(*agents)
    (tmp_path / "go").touch()
    scenarios.resume(batch)
    assert outcomes(scenarios.wait(batch)) == [(n, "pass") for n in (1, 2, 3)]


def test_gc_forgets_only_batches_that_have_stopped_and_they_go_on_from_their_folders(sandbox, tmp_path):
    def collect(*options):
        return reply(call_pom(sandbox, "gc", "--older-than", "0s", "--json", *options))["scenario_batches"]

    scenarios, batch, _, store = start_held(sandbox, tmp_path)
    collect()
    assert [listed.batch for listed in scenarios.ls()] == [batch]
    scenarios.cancel(batch)
    assert (collect("--dry-run"), collect(), collect()) == (1, 1, 0)
    assert store._redis.keys("pom:scenario*") == []
    assert "1 passed, 0 failed, 0 erred, 2 not run" in call_pom(sandbox, "scenario", "show", batch, cwd=tmp_path).stdout
    (tmp_path / "go").touch()
    report = reply(call_pom(sandbox, "scenario", "run", "--resume", batch, "--json", cwd=tmp_path))
    assert [run["status"] for run in runs_of(report)] == ["pass"] * 3 and len(lines(tmp_path / "starts")) == 4


def test_gc_keeps_an_old_batch_that_has_only_just_ended(sandbox, tmp_path):
    scenarios = Client(workbench(tmp_path), home=sandbox.home.path, env=sandbox.env).scenarios
    batch, _ = plan.plan([tmp_path / "s.md"], plan.Options(), tmp_path)
    scenarios.wait(scenarios.submit_batch(batch.model_copy(update={"created": 1.0})).batch)
    assert reply(call_pom(sandbox, "gc", "--older-than", "1h", "--json"))["scenario_batches"] == 0
    assert scenarios.status(batch.id).state == "done"


@pytest.mark.parametrize("in_project", [False, True])
def test_gc_leaves_nothing_of_a_hosted_run_but_its_artifacts(sandbox, tmp_path, in_project):
    scenarios = Client(
        workbench(sandbox.project().path if in_project else tmp_path), home=sandbox.home.path, env=sandbox.env
    ).scenarios
    [run] = scenarios.run("s.md", agent="claude").scenarios[0].runs
    store, workspace = Store(f"unix://{sandbox.home.socket('redis')}"), run.session["handle"].partition("/")[0]
    assert store._redis.keys(f"*{workspace}*") and list(sandbox.home.path.glob("sessions/*"))
    reply(call_pom(sandbox, "gc", "--older-than", "0s", "--json"))
    assert store._redis.keys(f"*{workspace}*") == [] and Path(run.artifacts, "result.json").exists()
    assert eventually(lambda: not list(sandbox.home.path.glob("sessions/*")))
