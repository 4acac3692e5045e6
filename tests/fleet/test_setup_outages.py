"""A set-up that cannot reach its registry is waited out, and one that is broken is not."""

import json

from pomelo.fleet.records import Batch
from pomelo.fleet.run import network
from pomelo.fleet.schedule import pauses
from pomelo.store.change import Change
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import finish, run, states, store_of, ticket, when, write
from tests.support import bash, prompts

FAILS = "{ echo 'curl: (6) Could not resolve host: registry.example'; exit 6; }"


def project_that_needs_a_registry(pomelo_projects, is_down):
    setup = f"if {is_down}; then {FAILS}; fi"
    return pomelo_projects({"pom.yml": json.dumps({"workspace": {"setup": setup}})})


def test_a_batch_waits_for_the_registry_before_a_turn_and_before_a_check(pomelo_projects, tmp_path):
    down = tmp_path / "down"
    down.touch()
    project = project_that_needs_a_registry(pomelo_projects, f"[ -e {down} ]")
    second_outage = ticket("a", write("a.txt"), bash(f"touch {down}"), check="true", allowed_tools="Bash")
    batch = project.client.fleet.submit([second_outage, ticket("b")], attempts=1, concurrency=1, on_ask="deny").batch

    blocked = when(project, "a", blocked_on="network", attempts=0)
    assert blocked.reason == (
        "the set-up cannot reach a server that it needs, and is tried again for half an hour or more: "
        "curl: (6) Could not resolve host: registry.example"
    )
    assert any(blocked.reason in notice for notice in project.client.fleet.status(batch).notices)
    assert "registry.example" in project.client.fleet.show("a").output and not prompts(project)
    down.unlink()
    when(project, "a", blocked_on="network", attempts=1)
    down.unlink()

    status = finish(project, batch)
    assert status.ok and not status.notices
    assert [found.attempts for found in status.tickets] == [1, 1] and len(prompts(project)) == 2


def test_work_that_breaks_the_set_up_with_a_wrong_server_is_the_tickets_own_fault(pomelo_projects):
    project = project_that_needs_a_registry(pomelo_projects, "[ -e a.txt ]")
    status = run(project, ticket("a", check="true", attempts=1))
    assert (status["a"].state, status["a"].reason) == ("failed", "the set-up fails in a fresh clone of its work")


def test_a_set_up_that_followed_work_has_broken_fails_soon_and_holds_no_other_ticket_up(pomelo_projects):
    project = project_that_needs_a_registry(pomelo_projects, "[ -e a.txt ]")
    status = run(project, ticket("a"), ticket("b", after="a"), ticket("c"), concurrency=1)
    assert states(status) == {"a": "done", "b": "failed", "c": "done"}
    assert "workspace.setup in pom.yml exited with 6" in status["b"].reason


def test_a_follower_waits_for_the_registry_too(pomelo_projects, tmp_path):
    down = tmp_path / "down"
    project = project_that_needs_a_registry(pomelo_projects, f"[ -e {down} ]")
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
    project = project_that_needs_a_registry(pomelo_projects, "true")
    status = outlast_the_wait(project, project.client.fleet.submit([ticket("a")]).batch)
    assert states(status) == {"a": "failed"} and status["a"].attempts == 0
    assert "workspace.setup in pom.yml exited with 6" in status["a"].reason


def test_an_outage_that_outlasts_the_wait_before_a_check_is_not_sent_to_the_agent(pomelo_projects, tmp_path):
    down = tmp_path / "down"
    project = project_that_needs_a_registry(pomelo_projects, f"[ -e {down} ]")
    work = ticket("a", write("a.txt"), bash(f"touch {down}"), check="true", allowed_tools="Bash")
    status = outlast_the_wait(project, project.client.fleet.submit([work], attempts=2).batch)
    assert (status["a"].state, status["a"].attempts, status["a"].files_changed) == ("failed", 1, 1)
    assert "workspace.setup in pom.yml exited with 6" in status["a"].reason
