"""How a ticket waits for the model's API or for its project, and how it then goes on, whatever its agent."""

import time

import pytest

from pomelo.fleet.records import Batch
from pomelo.fleet.run import prompts as fleet_prompts
from pomelo.store.change import Change
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import files, finish, in_tool, run, says, states, store_of, ticket, turns, until, when, write
from tests.support import gate, prompts

pytestmark = pytest.mark.agent("fake")


def test_an_outage_during_a_review_fails_nothing(project):
    project.model.on("^Review this", "::error 402")
    batch = project.client.fleet.submit([ticket("a")], review=True, attempts=1).batch
    eventually(lambda: sum(prompt.startswith("Review this") for prompt in prompts(project)) >= 3, 60)
    project.model.on("^Review this", "::say VERDICT: APPROVE")
    status = finish(project, batch)
    assert status.ok and status["a"].attempts == 1


def test_an_outage_that_ends_between_a_turn_and_the_test_of_the_api_spends_no_attempt(project):
    once = '::error 403 {"times": 1}'  # for each text, and a repeated prompt has another text than the first
    project.model.on(fleet_prompts.API_TEST, once)
    status = run(project, ticket("a", once, write("a.txt")), attempts=1)
    assert status.ok and prompts(project).count(fleet_prompts.API_TEST) == 2
    assert [turn.stop_reason for turn in turns(project, status["a"])] == ["error", "error", "end_turn"]


def test_an_outage_never_sends_the_tickets_prompt_again_after_someone_elses_turn(project, tmp_path):
    go = tmp_path / "go"
    project.model.on("^use SQLite", "::error 402")
    added = {"theirs": "use SQLite instead", "ours": "use Redis instead"}
    listed = [ticket("theirs", write("a.txt"), gate(go)), ticket("ours", write("a.txt"), gate(go), "::error 402")]
    batch = project.client.fleet.submit(listed, allowed_tools="Bash", attempts=1).batch
    for name, text in added.items():
        in_tool(project, name)
        project.client.send(f"pom/{name}/claude", text, queue=True, detach=True)
    go.touch()
    status = finish(project, batch)
    assert status.ok
    for name, text in added.items():
        assert [turn.prompt for turn in turns(project, status[name])][1:] == [text, fleet_prompts.GO_ON]


def test_tickets_wait_for_a_repository_that_was_moved_away(project, tmp_path):
    away, go = project.path.with_name("away"), tmp_path / "go"
    listed = [
        ticket("turn", gate(go), write("a.txt"), check="git status && test -f a.txt"),
        ticket("check", check=f"touch {tmp_path}/checking; {until(go)}; git log -1"),
        ticket("queued"),
        ticket("unwanted"),
    ]
    options = {"attempts": 1, "concurrency": 2, "allowed_tools": "Bash", "on_ask": "deny"}
    batch = project.client.fleet.submit(listed, **options).batch
    in_tool(project, "turn")
    eventually((tmp_path / "checking").exists, 40)
    project.path.rename(away)
    try:
        go.touch()
        says(project, batch, f"{project.path} is gone")
        # The running turn's next call first waits 20 s for the project.
        eventually(lambda: project.client.fleet.status(batch).counts["blocked"] == 2, 90)
        assert project.client.fleet.cancel(batch, "unwanted").outcome == "cancelled"
        time.sleep(4)  # they try again meanwhile
        assert project.client.fleet.status(batch).counts["failed"] == 0
    finally:
        away.rename(project.path)
    status = finish(project, batch)
    assert list(states(status).values()) == ["done", "done", "done", "cancelled"], status
    assert files(project, "pom/turn") == {"a.txt"}


def test_tickets_wait_while_pom_yml_cannot_be_read(project, tmp_path):
    listed = [ticket("a", check=until(tmp_path / "go")), ticket("b")]
    batch = project.client.fleet.submit(listed, concurrency=1, on_ask="deny").batch
    when(project, "a", step="check")
    project.write({"pom.yml": "<<<<<<< HEAD\nagents: [\n"})
    (tmp_path / "go").touch()

    def blocked():  # by its batch, since a ticket's name needs the project
        return [found for found in project.client.fleet.status(batch).tickets if found.blocked_on == "project"]

    found = eventually(blocked, 40)[0]
    assert found.id == "a" and "pom.yml" in found.reason
    (project.path / "pom.yml").unlink()
    assert finish(project, batch).ok


def test_a_ticket_says_so_when_a_batch_with_no_record_of_its_variables_has_lost_them(project, tmp_path):
    listed = [ticket("a", gate(tmp_path / "go"), write("a.txt"))]
    batch = project.client.fleet.submit(listed, allowed_tools="Bash").batch
    in_tool(project, "a")
    store = store_of(project.sandbox)
    as_in_format_1 = Batch.load(store, batch).model_copy(update={"environment": None, "vault": "lost"})
    assert store.commit(as_in_format_1.put(Change()))
    (tmp_path / "go").touch()
    done = finish(project, batch)["a"]
    assert done.state == "done"
    assert "a restart lost the submitter's" in done.notice
