"""A set-up that cannot reach its registry is waited out, and one that is broken is not."""

import pytest

from pomelo.fleet.records import Batch
from pomelo.fleet.run import network
from pomelo.fleet.schedule import pauses
from pomelo.store.change import Change
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import finish, needs_a_registry, run, states, store_of, ticket, when, write
from tests.support import bash

pytestmark = pytest.mark.agent("fake")


def test_work_that_breaks_the_set_up_with_a_wrong_server_is_the_tickets_own_fault(pomelo_projects):
    project = pomelo_projects(needs_a_registry("[ -e a.txt ]"))
    status = run(project, ticket("a", check="true", attempts=1))
    assert (status["a"].state, status["a"].reason) == ("failed", "the set-up fails in a fresh clone of its work")


def test_a_set_up_that_followed_work_has_broken_fails_soon_and_holds_no_other_ticket_up(pomelo_projects):
    project = pomelo_projects(needs_a_registry("[ -e a.txt ]"))
    status = run(project, ticket("a"), ticket("b", after="a"), ticket("c"), concurrency=1)
    assert states(status) == {"a": "done", "b": "failed", "c": "done"}
    assert "workspace.setup in pom.yml exited with 6" in status["b"].reason


def test_a_follower_waits_for_the_registry_too(pomelo_projects, tmp_path):
    down = tmp_path / "down"
    project = pomelo_projects(needs_a_registry(f"[ -e {down} ]"))
    first = ticket("a", write("a.txt"), bash(f"touch {down}"), allowed_tools="Bash")
    batch = project.client.fleet.submit([first, ticket("b", after="a")]).batch
    when(project, "b", blocked_on="network")
    down.unlink()
    assert finish(project, batch).ok


def outlast_the_wait(project, batch):
    """Make the outage that stops the ticket `a` look as if it had had all of its tries. Return the final status."""
    node = when(project, "a", blocked_on="network").node
    store = store_of(project.sandbox)
    name = pauses.of_node(Batch.load(store, batch), node)

    def has_ended_after_a_long_pause():
        change = Change()
        long_pause = pauses.Pause(reason="it has lasted long", longest_s=0, level=network.MOST_TRIES)
        pauses.push_on(change, name, long_pause, store.now_ms())
        store.commit(change)
        return project.client.fleet.status(batch).finished

    eventually(has_ended_after_a_long_pause, 60)
    return finish(project, batch)


def test_a_server_that_never_comes_back_fails_the_ticket_in_the_end(pomelo_projects):
    project = pomelo_projects(needs_a_registry("true"))
    status = outlast_the_wait(project, project.client.fleet.submit([ticket("a")]).batch)
    assert states(status) == {"a": "failed"} and status["a"].attempts == 0
    assert "workspace.setup in pom.yml exited with 6" in status["a"].reason


def test_an_outage_that_outlasts_the_wait_before_a_check_is_not_sent_to_the_agent(pomelo_projects, tmp_path):
    down = tmp_path / "down"
    project = pomelo_projects(needs_a_registry(f"[ -e {down} ]"))
    work = ticket("a", write("a.txt"), bash(f"touch {down}"), check="true", allowed_tools="Bash")
    status = outlast_the_wait(project, project.client.fleet.submit([work], attempts=2).batch)
    assert (status["a"].state, status["a"].attempts, status["a"].files_changed) == ("failed", 1, 1)
    assert "workspace.setup in pom.yml exited with 6" in status["a"].reason
