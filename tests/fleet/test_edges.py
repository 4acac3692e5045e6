"""Branches that were there before, agents that use git in their own way, and the commands that a ticket prints."""

import json
import re
import subprocess

import pytest

from pomelo.core.errors import Invalid
from tests.fleet.helpers import files, finish, follow_fix, run, states, ticket, when, with_remote, write
from tests.support import bash, prompts

pytestmark = pytest.mark.agent("fake")


def test_branches_that_only_the_remote_has_are_met_and_a_join_is_pushed(project, tmp_path):
    pushed = with_remote(project, tmp_path / "origin.git")
    project.write({"theirs.txt": "text\n"})
    project.git("add", ".")
    project.git("commit", "-m", "Theirs")
    project.git("push", "-q", "origin", "HEAD:refs/heads/feature", "HEAD:refs/heads/pom/b")
    project.git("reset", "--hard", "HEAD~")
    listed = [ticket("a", workspace="feature"), ticket("b"), ticket("join", "::say Fine", after="a b")]
    status = run(project, *listed, ticket("idle", "::say Fine"), push=True, allow_empty=True)
    assert status.ok and pushed() == ["feature", "pom/b", "pom/b.2", "pom/join"]
    assert files(project, "origin/feature") == {"theirs.txt", "a.txt"} and files(project, "pom/b.2") == {"b.txt"}
    assert files(project, "origin/pom/join") == {"theirs.txt", "a.txt", "b.txt"}


def test_a_branch_that_cannot_be_made_or_pushed_is_refused_at_submit(project, tmp_path):
    def refusal(*tickets, **options):
        with pytest.raises(Invalid) as raised:
            project.client.fleet.submit(tickets, **options)
        return raised.value.message

    assert "needs a remote named origin" in refusal(ticket("a"), push=True, dry_run=True)
    assert "needs a remote named origin" in refusal(ticket("a"), push=True)
    assert "x beside another ticket's branch x/y" in refusal(ticket("a", workspace="x"), ticket("b", workspace="x/y"))
    project.git("branch", "pom")
    assert "ticket 1: git cannot have its branch pom/a beside the branch pom;" in refusal(ticket("a"))
    project.git("branch", "-m", "pom", "pom/a/x")
    assert "ticket 2: git cannot have its branch pom/a beside the branch pom/a/x;" in refusal(ticket("b"), ticket("a"))
    with_remote(project, tmp_path / "origin.git")
    project.git("push", "-q", "origin", "HEAD:refs/heads/pom")
    assert "beside origin's branch pom;" in refusal(ticket("b"), push=True)
    assert project.client.fleet.ls() == [] and run(project, ticket("b")).ok


@pytest.mark.agent("claude")
def test_a_printed_fix_does_not_start_what_was_cancelled(pomelo_projects, tmp_path):
    project = pomelo_projects({"pom.yml": f"fleet:\n  on_done: test -f {tmp_path}/up\n"}, trusted=False)
    batch = project.client.fleet.submit([ticket("-a"), ticket("b"), ticket("unwanted", after="b")]).batch
    project.client.fleet.cancel(batch, "unwanted")
    when(project, "b", blocked_on="trust")
    assert follow_fix(project, when(project, "-a", blocked_on="trust")).returncode == 0
    fixes = re.findall(r"^  \$ (.*)", project.pom("fleet", "wait", batch, "--timeout=90").stdout, re.MULTILINE)
    (tmp_path / "up").touch()
    subprocess.run(" && ".join(fixes), shell=True, cwd=project.path, env=project.sandbox.env, check=True)
    status = finish(project, batch)
    assert states(status) == {"-a": "done", "b": "done", "unwanted": "cancelled"} and not status.errands


def follow_printed(project, batch, words):
    """Runs the first fix that `wait` prints with these words, and returns how the batch then ends."""
    fixes = re.findall(r"^  \$ (.*)", project.pom("fleet", "wait", batch, "--timeout=90").stdout, re.MULTILINE)
    fix = next(fix for fix in fixes if words in fix)
    subprocess.run(fix, shell=True, cwd=project.path, env=project.sandbox.env, check=True)
    return finish(project, batch)


def test_the_fix_for_a_spent_budget_or_a_failed_command_starts_nothing_else(pomelo_projects, tmp_path):
    project = pomelo_projects({"pom.yml": f"fleet:\n  on_end: test -f {tmp_path}/up\n"})
    bad = ticket("bad", "::say ok", check=f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; false", attempts=1)
    listed = [bad, ticket("a", "::say ok", allow_empty=True), ticket("unwanted")]
    batch = project.client.fleet.submit(listed, budget=10, concurrency=1).batch
    project.client.fleet.cancel(batch, "unwanted")
    (tmp_path / "go").touch()
    assert finish(project, batch)["a"].cause == "budget"
    status = follow_printed(project, batch, "--budget")
    assert states(status) == {"bad": "failed", "a": "done", "unwanted": "cancelled"} and status.errands
    (tmp_path / "up").touch()
    mended = follow_printed(project, batch, "errands")
    assert mended.tickets == status.tickets and not mended.errands and len(prompts(project)) == 2


@pytest.mark.parametrize("cause", [pytest.param("trust", marks=pytest.mark.agent("claude")), "login"])
def test_the_fix_for_what_failed_with_nobody_to_ask_starts_nothing_else(pomelo_projects, tmp_path, cause):
    setup = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; [ $POM_WORKSPACE != pom/bad ]"
    project = pomelo_projects({"pom.yml": json.dumps({"workspace": {"setup": setup}})}, trusted=cause != "trust")
    project.model.failing = 401 if cause == "login" else None
    listed = [ticket("bad"), ticket("a"), ticket("b"), ticket("c", after="b"), ticket("unwanted", after="b")]
    batch = project.client.fleet.submit(listed, on_ask="deny").batch
    project.client.fleet.cancel(batch, "unwanted")
    (tmp_path / "go").touch()
    before = finish(project, batch)
    project.model.failing, before["a"].fix = None, before["a"].fix.removeprefix("claude auth login && ")
    assert before["a"].cause == cause and follow_fix(project, before["a"]).returncode == 0
    status = finish(project, batch)
    assert list(states(status).values()) == ["failed", "done", "done", "done", "cancelled"]
    assert status["bad"] == before["bad"]


def test_a_ticket_that_is_not_done_leaves_its_branch_where_it_was(project):
    project.git("branch", "mine")
    bad = ticket("bad", workspace="mine", after="a", check="false", attempts=1)
    astray = ticket("astray", write("kept.txt"), bash("git add . && git commit -qm Kept && git checkout -q HEAD~"))
    status = run(project, ticket("a"), bad, astray, allowed_tools="Bash")
    assert states(status) == {"a": "done", "bad": "failed", "astray": "failed"}
    assert files(project, "mine") == set() and files(project, status["bad"].commit) == {"a.txt", "bad.txt"}
    kept = project.git("log", "--all", "--format=%H", "--", "kept.txt")
    assert kept and kept[:12] in status["astray"].reason


def test_a_conflicts_fix_can_be_run_again_from_where_it_stopped(project):
    both = [ticket(name, write("same.txt", f"{name}\n")) for name in "ab"]
    batch = project.client.fleet.submit([*both, ticket("c", after="a, b")]).batch
    blocked = when(project, "c", blocked_on="conflict")
    assert follow_fix(project, blocked).returncode
    project.write({"same.txt": "merged\n"})
    project.git("commit", "-am", "Merge")
    assert follow_fix(project, blocked).returncode == 0 and project.git("branch", "--show-current") == "main"
    assert finish(project, batch).ok


def test_putting_a_workspaces_work_aside_spares_its_copied_files(pomelo_projects):
    project = pomelo_projects({"pom.yml": "workspace:\n  copy: .env\n"})
    project.write({".env": "KEY=hunter2\n"})
    project.pom("ws", "create", "mine")
    (project.folder("mine") / "draft.txt").write_text("draft\n")
    batch = project.client.fleet.submit([ticket("a", workspace="mine", check="test -f .env")]).batch
    assert follow_fix(project, when(project, "a", blocked_on="workspace")).returncode == 0
    assert finish(project, batch).ok and files(project, "stash^3") == {"draft.txt"}
