"""`wait --until settled`, `on_settled` and the report, on a running stack."""

import json

import pytest

from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import ASKS, files, finish, follow_fix, save, states, ticket, write
from tests.support import reply


def told(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def settle(project, batch):
    status = project.client.fleet.wait(batch, until="settled", timeout=90)
    assert status.settled, status.model_dump_json(indent=1)
    return status


def test_a_night_with_a_blocked_ticket_settles_and_its_report_says_what_to_do(pomelo_projects, tmp_path):
    project = pomelo_projects({"pom.yml": json.dumps({"fleet": {"on_settled": f"cat >> {tmp_path}/told"}})})
    check = "test -f mended || { echo 'mended is missing'; exit 2; }"
    listed = [ticket("asks", ASKS), ticket("follows", after="asks"), ticket("red", check=check, attempts=1)]
    status = reply(project.pom("fleet", "submit", save(project, *listed), "--until", "settled", "--json"), 3)
    assert (status["settled"], status["finished"]) == (True, False)
    [event] = told(tmp_path / "told")
    assert (event["event"], event["finished"], event["counts"]) == ("settled", False, status["counts"])

    report = project.client.fleet.report()
    [waiting], [failed] = report.waiting, report.failed
    assert (report.settled, report.queued.count, failed.output) == (True, 1, "mended is missing")
    shown = project.pom("fleet", "report").stdout
    assert f"  red: its check exited with 2\n    | mended is missing\n    $ {failed.fix}\n" in shown

    assert follow_fix(project, waiting).returncode == 0
    assert states(settle(project, report.batch)) == {"asks": "done", "follows": "done", "red": "failed"}
    assert project.pom("fleet", "wait", "--until", "settled").returncode == 1
    events = told(tmp_path / "told")
    assert [(event["finished"], event["outcome"]) for event in events] == [(False, "unfinished"), (True, "failed")]


def test_a_batch_in_a_folder_that_is_not_trusted_settles_once(pomelo_projects, tmp_path):
    settings = {"pom.yml": json.dumps({"fleet": {"on_settled": f"cat >> {tmp_path}/told"}})}
    project = pomelo_projects(settings, trusted=False)
    batch = project.client.fleet.submit([ticket("a"), ticket("b")], concurrency=1).batch
    tries = len(settle(project, batch)["a"].spans)
    eventually(lambda: len(project.client.fleet.status(batch)["a"].spans) > tries, 90)
    assert settle(project, batch)["a"].blocked_on == "trust" and len(told(tmp_path / "told")) == 1
    project.client.fleet.cancel(batch)


@pytest.mark.agent("fake")
def test_a_queue_that_is_paused_on_a_red_tip_settles_and_waits_for_a_person(project):
    batch = project.client.fleet.submit([ticket("a")]).batch
    finish(project, batch)
    report = project.client.fleet.report(batch)
    assert (report.unlanded.count, report.land_command) == (1, f"pom fleet land {batch} --onto main")

    project.client.fleet.land(batch, onto="main", check="test -f mended")
    assert not settle(project, batch).finished
    report = project.client.fleet.report(batch)
    [paused] = report.waiting
    assert (paused.kind, paused.count, report.running.count) == ("landing", 1, 0) and "red by itself" in paused.reason

    project.write({"mended": ""})
    project.git("add", "mended")
    project.git("commit", "-m", "Mend")
    project.client.fleet.retry(batch)
    assert settle(project, batch).ok and files(project, "main") == {"mended", "a.txt"}
    report = project.client.fleet.report(batch)
    assert ([each.landed for each in report.landed.tickets], report.waiting) == ([project.git("rev-parse", "main")], [])


@pytest.mark.agent("fake")
def test_a_batch_whose_folder_is_gone_settles_though_its_commands_cannot_run(pomelo_projects, tmp_path):
    project = pomelo_projects({"pom.yml": json.dumps({"fleet": {"on_settled": "true", "on_blocked": "true"}})})
    project.client.post("/v1/node/drain", {})
    try:
        batch = project.client.fleet.submit([ticket("a", write("a.txt"))]).batch
        assert states(settle(project, batch)) == {"a": "queued"}
        project.path.rename(tmp_path / "away")
    finally:
        project.client.post("/v1/node/drain", {"undo": True})
    try:
        status = project.client.post("/v1/fleet/wait", {"batch": batch, "until": "settled", "timeout": 90})
        assert status["settled"] and status["tickets"][0]["blocked_on"] == "project"
    finally:
        (tmp_path / "away").rename(project.path)
    assert finish(project, batch).ok
