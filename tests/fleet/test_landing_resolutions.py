"""An agent that resolves a conflict with the branch that it lands on loses nobody's work."""

import pytest

from tests.fleet.helpers import finish, run, ticket
from tests.realistic import commit
from tests.support import bash

pytestmark = pytest.mark.agent("fake")


def takes(side):
    return bash(f"git checkout --{side} README.md; git add README.md")


@pytest.fixture
def conflicting(project):
    """A project with a done ticket `a`, whose line in README.md conflicts with one that main has gained."""
    work = ticket("a", bash("echo ticket >> README.md; touch a.txt"))
    assert run(project, work, allowed_tools="Bash", attempts=2).ok
    commit(project, {"README.md": "# Example\ncolleague\n"}, "By hand")
    return project


def outcome(project, accepted):
    return finish(project, accepted.batch)["a"], project.git("show", "main:README.md").split()[2:]


@pytest.mark.parametrize("side", ["ours", "theirs"])
def test_a_resolution_that_drops_one_side_goes_back_to_the_agent(conflicting, side):
    conflicting.model.on("^Your work cannot land", takes(side))
    conflicting.model.on("README.md has lost", bash(r"printf '# Example\ncolleague\nticket\n' > README.md"))
    found, lines = outcome(conflicting, conflicting.client.fleet.land(onto="main"))
    assert (found.state, found.attempts, lines) == ("done", 3, ["colleague", "ticket"])


def test_a_loss_does_not_land_at_a_retry_either_but_a_person_can_decide_on_it(conflicting):
    fleet = conflicting.client.fleet
    conflicting.model.on("^Your work cannot land", takes("theirs"))
    for call in (lambda: fleet.land(onto="main"), lambda: fleet.retry("a")):
        found, lines = outcome(conflicting, call())
        assert (found.state, lines) == ("failed", ["colleague"]) and "README.md has lost" in found.reason
    found, lines = outcome(conflicting, fleet.revise("a", "Your line replaces the other one."))
    assert (found.state, lines) == ("done", ["ticket"])


@pytest.mark.parametrize(("side", "state"), [("ours", "done"), ("theirs", "failed")])
def test_a_revision_may_drop_only_the_tickets_own_side(project, side, state):
    work = ticket("a", bash("echo ticket >> README.md; touch a.txt"), check="test -f mended.txt", attempts=1)
    assert not run(project, work, allowed_tools="Bash", land="main").ok
    commit(project, {"README.md": "# Example\ncolleague\n"}, "By hand")
    found, lines = outcome(project, project.client.fleet.revise("a", f"{takes(side)}\n{bash('touch mended.txt')}"))
    assert (found.state, lines) == (state, ["colleague"])
    if state == "failed":
        found, lines = outcome(project, project.client.fleet.retry("a"))
        assert (found.state, lines) == ("failed", ["colleague"]) and "README.md has lost" in found.reason
