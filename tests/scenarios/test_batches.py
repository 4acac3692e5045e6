import json
import sys
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pomelo.core.errors import Invalid, NotFound
from pomelo.store import keys
from pomelo.store import scenarios as stored
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import jobs
from pomelo.testing.sandbox import eventually
from tests.scenarios.helpers import TRIAGE, gone, lines, runs_of, scenario_file, with_line, workbench
from tests.scenarios.in_process import call_pom
from tests.scenarios.loopback_judge import KEY
from tests.support import reply

EXAMPLES = Path(__file__).parents[2] / "examples" / "scenarios"
# Each start takes the next number, even when several start at once.
COUNT = "n=1; while ! mkdir n$n 2> /dev/null; do n=$((n + 1)); done; "


def test_the_examples_pass_with_their_own_agent_and_each_fails_with_the_hasty_one(pome, tmp_path):
    careful = reply(pome("run", str(EXAMPLES), "--json"))
    assert [run["status"] for run in runs_of(careful)] == ["pass"] * 4
    hasty = reply(pome("run", str(EXAMPLES), "--agent", f"python3 {EXAMPLES}/agents/hasty.py", "--json"), 1)
    assert [run["status"] for run in runs_of(hasty)] == ["fail"] * 4
    compared = pome("compare", careful["batch"], "latest")
    assert compared.returncode == 1
    assert 'worse   1/1 -> 0/1  The number of refunds on charge "ch_crate" is 1' in compared.stdout


def test_init_writes_a_scenario_that_checks_and_passes_and_overwrites_nothing(pome):
    assert pome("init").returncode == 0
    [checked] = reply(pome("check", "scenarios", "--json"))["scenarios"]
    assert ([c["mode"] for c in checked["criteria"]], checked["warnings"]) == (["deterministic"] * 2, [])
    done = pome("run", "scenarios")
    assert done.returncode == 0 and "PASS  3/3" in done.stdout
    assert pome("init").returncode == 2


def test_each_run_gets_fresh_twins_and_starts_its_agent_once_in_the_callers_folder(scenarios, tmp_path):
    script = COUNT + """echo $n $POME_AUTH_TOKEN >> starts; echo $n; post issues '{"title": "x"}'; triage"""
    report = scenarios.run(workbench(tmp_path, script, TRIAGE + "runs: 5") / "s.md")
    runs = report.scenarios[0].runs
    assert [(run.number, run.status) for run in runs] == [(n, "pass") for n in range(1, 6)]
    assert len(set(lines(tmp_path / "starts"))) == 10
    assert sorted(Path(run.artifacts, "stdout.txt").read_text() for run in runs) == [f"{n}\n" for n in range(1, 6)]
    for run in runs:
        assert len(scenarios.detail(report.batch, run.index).twins["github"]["diff"]["issues"]["added"]) == 1
    assert json.loads((tmp_path / "runs" / "latest.json").read_text()) == report.model_dump(mode="json")


def test_errors_are_counted_and_shown_and_the_gates_decide_the_exit_status(pome, pome_process, tmp_path):
    workbench(tmp_path, COUNT + "case $n in 1 | 2) triage ;; 7 | 8) triage; exit 9 ;; esac")
    done = pome_process("run", "s.md", "--runs", "8", "--out", "results", "--junit", "results/junit.xml")
    assert done.returncode == 1
    assert "Pass rate 25% (95% interval 7% to 59%): 2 passed, 4 failed, 2 erred" in done.stdout
    assert "error x2  the agent exited with status 9" in done.stdout and "pass^2 4%" in done.stdout
    suites = ElementTree.parse(tmp_path / "results" / "junit.xml").getroot()
    assert [suites.get(key) for key in ("tests", "failures", "errors")] == ["8", "4", "2"]
    assert pome("show", "--min-pass-rate", "25%").returncode == 0
    assert pome("show", "results", "--min-pass-rate", "0.26").returncode == 1
    assert pome("run", "s.md", "--baseline", "results/latest.json").returncode == 0


def test_no_more_agents_run_at_once_than_concurrency_allows(scenarios, tmp_path):
    script = "mkdir -p on; touch on/$$; ls on | wc -l >> seen; until [ $(wc -l < seen) -ge 3 ]; do sleep 0.01; done"
    scenarios.run(workbench(tmp_path, script + "; triage; rm on/$$") / "s.md", runs=9, concurrency=3)
    assert max(map(int, lines(tmp_path / "seen"))) == 3


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (with_line("[P] It was polite"), {}, r"s\.md:\d+: this line needs the judge: the judge has no key"),
        (with_line("[D] It was polite"), {}, r"not a known \[D\] wording, so it needs the judge"),
        (TRIAGE, {"agent": "./no-such-agent"}, "is not a program"),
        (TRIAGE, {"agent": "sh agent.sh | tee log"}, "no shell runs the command"),
        (TRIAGE, {"env": ["NOT_SET"]}, "NOT_SET: that variable is not set"),
        (TRIAGE, {"runs": 100_001}, "--runs: .*100000"),
        (TRIAGE, {"out": "s.md/below"}, "cannot write"),
        (TRIAGE.replace("Triage", "x" * 140_000), {}, "128 KiB"),
    ],
    ids=range(8),
)
def test_a_batch_that_could_only_err_is_refused_before_any_run(scenarios, tmp_path, text, options, message):
    workbench(tmp_path, "touch started", text)
    with pytest.raises(Invalid, match=message):
        scenarios.submit("s.md", **options)
    assert not (tmp_path / "started").exists()


def test_bad_files_and_commands_exit_2_and_every_bad_file_is_named(pome, tmp_path):
    scenario_file(tmp_path, TRIAGE + "tag: x")
    scenario_file(tmp_path, TRIAGE + "runs: many", "t.md")
    done = pome("run", ".", "--agent", "true")
    assert done.returncode == 2 and "did you mean `tags`" in done.stderr and "t.md:" in done.stderr
    assert pome("show", "no-such-batch").returncode == 2


def test_keys_set_after_the_stack_started_work_and_are_stored_nowhere(pome_process, pomelo_sandbox, tmp_path, judge):
    workbench(tmp_path, 'env; [ "$PIN" = pin-3141592653 ] && triage', with_line("[P] It was polite"))
    report = reply(pome_process("run", "s.md", "--env", "PIN=pin-3141592653", "--json", env=judge.env))
    assert report["schema"] == "pom.scenario/v1"
    assert [(c["mode"], c["status"]) for c in runs_of(report)[0]["criteria"]][-1] == ("judged", "pass")
    # Redis's append-only file and the logs are under the home.
    files = [path for root in (tmp_path / "runs", pomelo_sandbox.home.path) for path in root.rglob("*")]
    stored = b""
    for path in filter(Path.is_file, files):
        with suppress(FileNotFoundError):  # the stack is running, and some of its files last only a moment
            stored += path.read_bytes()
    assert b"It was polite" in stored and KEY.encode() not in stored and b"pin-314" not in stored


def test_a_cancelled_batch_ends_its_agents_and_resumes_to_the_totals_of_an_unbroken_one(scenarios, tmp_path):
    workbench(tmp_path, COUNT + "[ $n -le 2 ] || [ -e go ] || { echo $$ >> held; sleep 99; }; triage")
    batch = scenarios.submit("s.md", runs=6, concurrency=2).batch
    eventually(lambda: len(lines(tmp_path / "held")) == 2)
    stopped = scenarios.cancel(batch)
    assert (stopped.state, stopped.passed, stopped.errors) == ("cancelled", 2, 0)
    assert gone(*lines(tmp_path / "held"))
    (tmp_path / "go").touch()
    scenarios.resume(batch)
    report = scenarios.wait(batch)
    assert [(run.number, run.status) for run in report.scenarios[0].runs] == [(n, "pass") for n in range(1, 7)]
    assert len(list(tmp_path.glob("n*"))) == 8


def test_a_worker_ends_what_each_agent_left_detached(scenarios, tmp_path):
    detach = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(99)"
    workbench(tmp_path, f"('{sys.executable}' -c '{detach}' &) | head -n 1 >> left; triage")
    assert scenarios.run("s.md", runs=4).summary.passed == 4
    assert len(lines(tmp_path / "left")) == 4 and gone(*lines(tmp_path / "left"))


def test_a_detached_batch_writes_its_report_with_nobody_waiting(pome, pome_process, tmp_path):
    workbench(tmp_path)
    batch = pome_process("run", "s.md", "--detach").stdout.strip()
    eventually((tmp_path / "runs" / batch / "report.json").exists)
    assert reply(pome("ls", "--json"))["batches"][0]["batch"] == batch
    assert reply(pome("run", "s.md", "--resume", "--json"))["batch"] == batch


def test_rescoring_applies_new_criteria_to_old_artifacts_and_runs_no_agent(pome, scenarios, tmp_path):
    workbench(tmp_path, COUNT + "triage; [ $n = 1 ]")
    first = scenarios.run("s.md", runs=2, concurrency=1)
    scenario_file(tmp_path, with_line("[D] Issue #1 is in state closed"))
    again = reply(pome("rescore", "--json"), 1)
    assert [(run["status"], run["score"]) for run in runs_of(again)] == [("fail", 75), ("error", 75)]
    assert len(list(tmp_path.glob("n*"))) == 2 and scenarios.report(first.batch) == first
    assert scenarios.compare(first.batch, again["batch"]).scenarios[0].added_criteria == ["Issue #1 is in state closed"]
    scenario_file(tmp_path, TRIAGE.replace("Dark mode", "Light mode"))
    assert "seed or twins changed" in pome("rescore", first.batch).stderr


def test_a_caller_on_another_machine_gets_the_artifacts(pomelo_project, pomelo_sandbox):
    project = pomelo_project
    workbench(project.path)
    project.client.create_workspace("main")  # so that the node has the project
    status = reply(call_pom(pomelo_sandbox, "status", "--json"))
    remote = {"POM_URL": status["api_url"], "POM_TOKEN": pomelo_sandbox.home.token}
    [run] = runs_of(reply(project.pom("scenario", "run", "s.md", "--json", env=remote)))
    assert Path(run["artifacts"]).is_relative_to(project.path / "runs")
    assert Path(run["artifacts"], "github", "tape.jsonl").read_text().count("\n") == 2


def test_a_batch_outlives_the_loss_of_its_overseer(scenarios, pomelo_sandbox, tmp_path):
    workbench(tmp_path, "touch started; until [ -e go ]; do sleep 0.02; done; triage")
    batch = scenarios.submit("s.md").batch
    store = Store(f"unix://{pomelo_sandbox.home.socket('redis')}")
    overseer = stored.head(store, batch)["overseer"]
    eventually(lambda: (tmp_path / "started").exists() and store._redis.hget(keys.job(overseer), "state") == "parked")
    store.commit(jobs.drop(Change(), overseer))
    (tmp_path / "go").touch()
    assert scenarios.wait(batch).summary.passed == 1


def test_a_deleted_batch_leaves_no_keys(scenarios, pomelo_sandbox, tmp_path):
    batch = scenarios.run(workbench(tmp_path) / "s.md").batch
    store = Store(f"unix://{pomelo_sandbox.home.socket('redis')}")
    assert stored.delete(store, batch) and store._redis.keys(f"*{batch}*") == []
    with pytest.raises(NotFound):
        scenarios.report(batch)


@pytest.mark.parametrize("option", [("--agent", "echo \udcff"), ("--env", "NAME=\udcff"), ("--out", "\udcff")])
def test_an_option_in_another_encoding_is_refused(pome_process, tmp_path, option):
    done = pome_process("run", str(workbench(tmp_path)), *option)
    assert (done.returncode, "not valid UTF-8" in done.stderr) == (2, True), done.stderr
