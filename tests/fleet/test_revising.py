"""Sending a ticket that has ended back to its agent."""

import json

import pytest

from pomelo.core.errors import Invalid
from tests.fleet.helpers import files, finish, run, says, states, ticket, turns, until, when, with_remote, write
from tests.realistic import commit
from tests.support import STALL, bash, prompts, reply

pytestmark = pytest.mark.agent("fake")


def revise(project, name, *steps):
    return finish(project, project.client.fleet.revise(name, "\n".join(["Please change it", *steps])).batch)[name]


@pytest.mark.agent("claude")
def test_a_revision_goes_on_in_the_conversation_with_what_a_person_has_added(project, tmp_path):
    with_remote(project, tmp_path / "origin")
    project.model.on("^Review this change", "::say VERDICT: APPROVE")
    first = ticket("a", write("a.txt"), "::say The first words.", check=f"ls >> {tmp_path}/seen", review=True)
    assert run(project, first, push=True).ok
    project.git("switch", "-q", "pom/a")
    commit(project, {"theirs.txt": ""}, "By hand")
    project.git("push", "-q", "origin", "pom/a")
    project.git("reset", "-q", "--hard", "HEAD~")  # only origin has it
    project.git("switch", "-q", "main")

    text = "\n".join(["Add another file", write("more.txt"), "::say The later words."])
    [found] = reply(project.pom("fleet", "revise", "a", "--file", "-", "--wait", "--json", input=text))["tickets"]
    assert (found["state"], found["revisions"], found["summary"]) == ("done", 1, "The later words.")
    assert files(project, "origin/pom/a") == {"a.txt", "theirs.txt", "more.txt"} and found["pushed"]
    assert {"theirs.txt", "more.txt"} <= set((tmp_path / "seen").read_text().split())
    asked = next(body for body in project.model.bodies if "Add another file" in body)
    assert "The first words." in asked and "Add another file" in prompts(project)[-1]


def test_a_revision_of_a_landed_ticket_lands_as_a_further_commit(project):
    assert run(project, ticket("a", write("a.txt", "one\n")), land="main", allowed_tools="Bash").ok
    commit(project, {"a.txt": "two\n"}, "By hand")
    found = revise(project, "a", bash("echo three >> a.txt"))
    assert found.state == "done" and found.landed == project.git("rev-parse", "main")
    assert project.git("show", "main:a.txt") == "two\nthree" and project.git("rev-list", "--count", "main") == "4"


def test_a_failed_ticket_is_revised_from_the_work_that_it_left(pomelo_projects, tmp_path):
    project = pomelo_projects({"pom.yml": json.dumps({"fleet": {"on_failed": f"cat >> {tmp_path}/failed"}})})
    status = run(project, ticket("a", write("a.txt"), "::say Half of it.", check="test -f b.txt", attempts=1))
    event = json.loads((tmp_path / "failed").read_text())
    assert (event["event"], event["ticket"]["summary"]) == ("failed", "Half of it.") and not status.ok
    found = revise(project, "a", write("b.txt"))
    assert found.state == "done" and files(project, "pom/a") == {"a.txt", "b.txt"} and len(turns(project, found)) == 2
    assert project.git("log", "--format=%s", "main..pom/a") == "a: Ticket a"


@pytest.mark.parametrize("step", ["::say I would rather not.", write("bad.txt")])
def test_a_revision_that_changes_nothing_or_is_red_fails_and_leaves_the_branch_as_it_was(project, step):
    passed = run(project, ticket("a", check="! test -f bad.txt", attempts=1))["a"].commit
    assert revise(project, "a", step).state == "failed" and project.git("rev-parse", "pom/a") == passed
    assert finish(project, project.client.fleet.land("a", onto="main").batch).ok
    assert files(project, "main") == {"a.txt"}


def test_work_that_lands_after_a_red_revision_has_its_own_message(project):
    assert run(project, ticket("a", write("a.txt"), "::say I wrote it.", check="! test -f bad.txt", attempts=1)).ok
    assert revise(project, "a", write("bad.txt"), "::say I added bad.txt.").state == "failed"
    assert finish(project, project.client.fleet.land("a", onto="main").batch).ok
    assert project.git("log", "-1", "--format=%b", "main").startswith("I wrote it.")


def test_a_follower_lands_although_the_revision_of_what_it_follows_has_failed(project, tmp_path):
    follower = ticket("b", f"::until {tmp_path}/go", write("b.txt"), after="a")
    batch = project.client.fleet.submit([ticket("a"), follower], land="main").batch
    when(project, "b", step="turn")
    project.client.fleet.revise("a", "::say I would rather not.")
    when(project, "a", state="failed")
    (tmp_path / "go").touch()
    assert finish(project, batch)["b"].state == "done" and files(project, "main") == {"a.txt", "b.txt"}


def test_only_a_ticket_that_has_ended_with_work_can_be_revised(project):
    batch = project.client.fleet.submit([ticket("a", STALL), ticket("b", after="a")]).batch
    when(project, "a", step="turn")
    with pytest.raises(Invalid, match="has not ended"):
        project.client.fleet.revise("a", "More")
    project.client.fleet.cancel(batch)
    with pytest.raises(Invalid, match="pom fleet retry"):
        project.client.fleet.revise("b", "More")


def test_the_tickets_that_were_skipped_for_a_failed_one_run_after_its_revision(project):
    failing = {"check": "test -f mended.txt", "attempts": 1}
    followers = [ticket("b", after="a"), ticket("c", after="b"), ticket("both", after=["a", "other"])]
    status = run(project, ticket("a", **failing), ticket("other", **failing), *followers, land="main")
    assert status.counts["skipped"] == 3
    accepted = project.client.fleet.revise("a", write("mended.txt"))
    assert "3 tickets that follow are no longer skipped" in accepted.notices
    status = finish(project, status.batch)
    assert states(status) == {"a": "done", "b": "done", "c": "done", "other": "failed", "both": "skipped"}
    assert status["both"].reason == "it follows other, which failed"
    assert files(project, "main") == {"a.txt", "mended.txt", "b.txt", "c.txt"}


def test_a_ticket_that_failed_to_land_is_landed_by_hand_and_its_follower_runs(project, tmp_path):
    project.model.on("^Your work cannot land", "::say I cannot.")
    first = ticket("a", write("a.txt", "theirs\n"), base="HEAD~", attempts=1)
    commit(project, {"a.txt": "mine\n"}, "By hand")
    status = run(project, first, ticket("b", after="a"), land="main")
    assert states(status) == {"a": "failed", "b": "skipped"}
    shown = project.pom("fleet", "show", "a").stdout
    assert "had passed before is on the branch pom/a" in shown and f"pom fleet retry {status.batch} a" in shown

    project.git("switch", "-q", "pom/a")
    project.git("merge", "-q", "--no-edit", "--strategy-option", "ours", "main")
    project.git("switch", "-q", "main")
    assert "b is no longer skipped" in project.client.fleet.land("a").notices
    assert finish(project, status.batch).ok and files(project, "main") == {"a.txt", "b.txt"}


def test_a_failed_revision_does_not_hide_the_work_that_has_landed(project):
    landed = run(project, ticket("a", write("a.txt"), "::say I wrote it."), land="main")["a"].landed
    for _ in range(2):
        assert revise(project, "a", "::say I would rather not.").state == "failed"
    assert "had passed before has landed on main" in project.client.fleet.show("a").location
    found = finish(project, project.client.fleet.land("a").batch)["a"]
    assert (found.state, found.landed, found.summary, found.files_changed) == ("done", landed, "I wrote it.", 1)


def test_a_retry_does_not_repeat_why_the_queue_was_paused(project, tmp_path):
    assert run(project, ticket("a")).ok
    check = f"if ls {tmp_path}/mended; then {until(tmp_path / 'go')}; else false; fi"
    batch = project.client.fleet.land(onto="main", check=check).batch
    says(project, batch, "main is red by itself")
    (tmp_path / "mended").touch()
    retried = project.client.fleet.retry(batch)
    (tmp_path / "go").touch()
    assert retried.landing.paused is None and not retried.notices
    assert finish(project, batch).ok
