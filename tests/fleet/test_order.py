"""Which ticket runs when, and from what."""

from itertools import pairwise

import pytest

from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import files, finish, follow_fix, run, states, ticket, when, write
from tests.support import prompts

pytestmark = pytest.mark.agent("fake")


def most_at_once(status):
    spans = [span for found in status.tickets for span in found.spans]
    return max(sum(other.started_ms <= span.started_ms < other.ended_ms for other in spans) for span in spans)


def test_a_ticket_starts_from_all_that_it_follows_and_is_skipped_if_one_failed(project):
    joined = ticket("joined", after=["a", "b"], check="test -f a.txt && test -f b.txt")
    bad = [ticket("bad", check="false", attempts=1), ticket("c", after=["a", "bad"]), ticket("d", after="c")]
    status = run(project, joined, ticket("a"), ticket("b"), *bad)
    assert list(states(status).values()) == ["done", "done", "done", "failed", "skipped", "skipped"]
    assert files(project, "pom/joined") == {"a.txt", "b.txt", "joined.txt"} and status["joined"].files_changed == 1
    assert status["c"].reason == "it follows bad, which failed"
    later = run(project, bad[0], ticket("e", after="bad"))
    assert later["e"].state == "skipped"


def test_a_conflict_blocks_until_a_person_has_merged(project):
    both = [ticket(name, write("same.txt", f"{name}\n")) for name in "ab"]
    batch = project.client.fleet.submit([*both, ticket("c", after="a, b")]).batch
    blocked = when(project, "c", blocked_on="conflict")
    assert "a and b conflicts in same.txt" in blocked.reason and len(prompts(project)) == 2
    assert b"CONFLICT" in follow_fix(project, blocked).stdout
    project.write({"same.txt": "merged\n"})
    project.git("commit", "-am", "Merge")
    project.git("switch", "main")
    assert follow_fix(project, blocked).returncode == 0
    assert finish(project, batch).ok and project.git("show", "pom/c:same.txt") == "merged"


def test_tickets_of_one_workspace_take_turns_and_a_failed_one_leaves_no_trace(project):
    status = run(project, ticket("a"), ticket("bad", check="false", attempts=1), ticket("c"), workspace="shared")
    assert states(status) == {"a": "done", "bad": "failed", "c": "done"} and most_at_once(status) == 1
    assert project.git("log", "--format=%s", "main..shared") == "c: Ticket c\na: Ticket a"
    assert files(project, "shared") == {"a.txt", "c.txt"}
    assert [found.usage.output_tokens for found in status.tickets] == [20, 20, 20]


def test_priority_orders_the_queue_and_the_base_is_pinned_at_submit(project):
    project.git("branch", "pom/low")
    listed = [ticket("low", priority=-1), ticket("plain"), ticket("high", priority="High")]
    batch = project.client.fleet.submit(listed, concurrency=1, base="main").batch
    project.write({"later.txt": ""})
    project.git("add", ".")
    project.git("commit", "-m", "Later")
    status = finish(project, batch)
    spans = [status[name].spans[0] for name in ("high", "plain", "low")]
    assert all(first.ended_ms <= second.started_ms for first, second in pairwise(spans))
    assert status["low"].workspace == "pom/low.2" and files(project, "pom/low.2") == {"low.txt"}


def test_twenty_tickets_run_on_one_repository_at_once(project, tmp_path):
    listed = [ticket(f"t{number}", write(f"t{number}.txt"), f"::until {tmp_path}/go") for number in range(20)]
    batch = project.client.fleet.submit(listed, concurrency=20).batch
    eventually(lambda: project.client.fleet.status(batch).counts["running"] == 20, 60)
    (tmp_path / "go").touch()
    status = finish(project, batch)
    assert status.ok and most_at_once(status) == 20 and len(prompts(project)) == 20
    assert all(files(project, found.workspace) == {f"{found.id}.txt"} for found in status.tickets)
    log = (project.sandbox.home.logs / "scenario-worker.log").read_text()
    assert not [line for line in log.split("\n") if "tries again" in line and status.batch in line]
