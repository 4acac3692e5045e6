"""Where a retried ticket starts: at the present tip of what its base named."""

import pytest

from pomelo.core.errors import Invalid
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store.change import Change
from tests.fleet.helpers import files, finish, run, save, states, store_of, ticket, with_remote
from tests.support import reply

pytestmark = pytest.mark.agent("fake")
NEEDS_MEND = {"check": "test -f mended", "attempts": 1}


def add(project, name):
    """Commit an empty file on the present branch, and return that commit."""
    project.write({name: ""})
    project.git("add", name)
    project.git("commit", "-m", f"Add {name}")
    return project.git("rev-parse", "HEAD")


def test_each_ticket_starts_over_from_where_its_base_is_now(project):
    red = project.git("rev-parse", "HEAD")
    for branch in ("release", "gone", "theirs"):
        project.git("branch", branch)
    listed = [
        ticket("head"),
        ticket("branch", base="release"),
        ticket("commit", base=red),
        ticket("deleted", base="gone"),
        ticket("existing", workspace="theirs"),
        ticket("first", workspace="shared", check="true"),
        ticket("second", workspace="shared", after="first"),
    ]
    batch = run(project, *listed, **NEEDS_MEND).batch
    mended = add(project, "mended")
    project.git("switch", "release")  # and HEAD stays here, which is not where it was at submit
    project.git("merge", "main")
    add(project, "release.txt")
    project.git("branch", "-D", "gone")

    notices = project.client.fleet.retry(batch).notices
    assert f"2 tickets are starting from main, now at {mended[:12]}" in notices
    assert f"1 ticket is starting from {red[:12]} again, since gone is gone" in notices
    status = finish(project, batch)
    assert [name for name, state in states(status).items() if state != "done"] == ["commit", "deleted", "existing"]
    assert files(project, "pom/head") == {"mended", "head.txt"} and status["head"].files_changed == 1
    assert files(project, "pom/branch") == {"mended", "release.txt", "branch.txt"}
    assert files(project, "shared") == {"mended", "first.txt", "second.txt"} and status["second"].files_changed == 1


def test_a_stated_base_replaces_the_tickets_own_also_for_later_retries(project):
    batch = run(project, ticket("a"), **NEEDS_MEND).batch
    with pytest.raises(Invalid, match="--base: no commit 'mian'"):
        project.client.fleet.retry(batch, base="mian")
    assert project.client.fleet.status(batch)["a"].state == "failed"

    project.git("switch", "-c", "mend")
    add(project, "half")
    status = reply(project.pom("fleet", "retry", "--base", "mend", "--wait", "--json"), 1)
    assert files(project, status["tickets"][0]["commit"]) == {"half", "a.txt"}
    add(project, "mended")
    project.git("switch", "main")
    assert finish(project, project.client.fleet.retry(batch).batch).ok
    assert files(project, "pom/a") == {"half", "mended", "a.txt"}


def test_a_ticket_that_lands_starts_over_from_the_branch_that_it_lands_on(project):
    project.git("branch", "night")
    batch = run(project, ticket("a"), land="night", **NEEDS_MEND).batch
    project.git("switch", "night")
    add(project, "mended")
    project.git("switch", "main")
    add(project, "must-not-land")
    assert finish(project, project.client.fleet.retry(batch).batch).ok
    assert files(project, "night") == {"mended", "a.txt"}


def test_tickets_that_kept_no_name_of_their_base_follow_the_branch_that_has_it(project):
    project.git("branch", "release")
    status = run(project, ticket("head"), ticket("branch", base="release"), **NEEDS_MEND)
    store = store_of(project.sandbox)
    for row in TicketRow.many(store, Batch.load(store, status.batch).project, ["head", "branch"]):
        row.progress.git.named_base = None  # as release 0.1.0 stored it
        assert store.commit(row.put(Change()))
    add(project, "mended")
    project.git("switch", "-C", "release")
    add(project, "release.txt")
    assert finish(project, project.client.fleet.retry(status.batch).batch).ok
    assert files(project, "pom/head") == {"mended", "head.txt"}
    assert files(project, "pom/branch") == {"mended", "release.txt", "branch.txt"}


def test_submit_says_when_a_base_is_behind_its_upstream(project, tmp_path):
    def notices(*words):
        status = reply(project.pom("fleet", "submit", save(project, ticket("a")), "--dry-run", "--json", *words))
        return [notice for notice in status["notices"] if "behind" in notice]

    with_remote(project, tmp_path / "origin.git")
    add(project, "one")
    add(project, "two")
    project.git("push", "--set-upstream", "origin", "main")
    assert notices() == []
    project.git("reset", "--hard", "HEAD~2")
    behind = ["the base main is 2 commits behind origin/main, and tickets start without those"]
    assert notices() == notices("--land", "main") == behind
    assert notices("--base", "origin/main") == notices("--land", "main", "--push") == []
