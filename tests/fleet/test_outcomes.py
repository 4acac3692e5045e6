"""What a batch and its tickets say of their end, and retrying only a part of them."""

import pytest

from tests.fleet.helpers import finish, follow_fix, run, states, ticket
from tests.support import reply

pytestmark = pytest.mark.agent("fake")


def test_failed_and_cancelled_tickets_are_told_apart_and_only_the_failed_are_retried(project, tmp_path):
    fleet = project.client.fleet
    check = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; test -e {tmp_path}/mended"
    listed = [
        ticket("bad", check=check, attempts=1),
        ticket("follower", after="bad"),
        ticket("unwanted", after="bad"),
        ticket("its-follower", after="unwanted"),
    ]
    batch = fleet.submit(listed).batch
    assert fleet.cancel(batch, "unwanted").outcome == "cancelled"
    assert fleet.status(batch).outcome == "unfinished"
    (tmp_path / "go").touch()
    assert finish(project, batch).outcome == "failed"

    bad = fleet.show("bad")
    assert bad.can_retry and not fleet.show("follower").can_retry
    assert bad.ticket.commit[:12] in bad.location and "on no branch" in bad.location
    assert follow_fix(project, bad.ticket).returncode == 0
    finish(project, batch)

    (tmp_path / "mended").touch()
    status = reply(project.pom("fleet", "retry", batch, "--only", "failed", "--wait", "--json"), 1)
    assert status["outcome"] == "cancelled"
    assert list(states(fleet.status(batch)).values()) == ["done", "done", "cancelled", "skipped"]
    assert "on the branch pom/bad" in fleet.show("bad").location


def test_batches_are_listed_a_page_at_a_time(project):
    fleet = project.client.fleet
    batches = [fleet.submit([ticket(name)]).batch for name in "abc"]
    for batch in batches:
        fleet.cancel(batch)
    page = reply(project.pom("fleet", "ls", "--limit", "1", "--skip", "1", "--json"))
    assert [found["batch"] for found in page["batches"]] == [batches[1]] and page["total"] == 3
    assert [found.batch for found in fleet.ls(skip=2)] == [batches[0]]
    for batch in batches:
        finish(project, batch)


@pytest.mark.agent("claude")
def test_a_ticket_says_that_its_mcp_server_did_not_connect(project):
    servers = {"mcpServers": {"tracker": {"command": "false"}}}
    status = run(project, ticket("a", extra_mcp_config=servers))
    assert "tracker" in status["a"].notice
    assert "tracker" in project.pom("fleet", "status", status.batch).stdout
