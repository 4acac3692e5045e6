"""Branches that were there before, agents that use git in their own way, and the commands that a ticket prints."""

import re
import subprocess

from tests.fleet.helpers import files, finish, follow_fix, run, states, ticket, when, write
from tests.fleet.test_results import with_remote
from tests.support import bash


def test_branches_that_only_the_remote_has_are_met_and_a_join_is_pushed(project, tmp_path):
    pushed = with_remote(project, tmp_path / "origin.git")
    project.write({"theirs.txt": "text\n"})
    project.git("add", ".")
    project.git("commit", "-m", "Theirs")
    project.git("push", "-q", "origin", "HEAD:refs/heads/feature", "HEAD:refs/heads/pom/b")
    project.git("reset", "--hard", "HEAD~")
    listed = [ticket("a", workspace="feature"), ticket("b"), ticket("join", "::say Fine", after="a b")]
    status = run(project, *listed, ticket("idle", "::say Fine"), push=True)
    assert status.ok and pushed() == ["feature", "pom/b", "pom/b.2", "pom/join"]
    assert files(project, "origin/feature") == {"theirs.txt", "a.txt"} and files(project, "pom/b.2") == {"b.txt"}
    assert files(project, "origin/pom/join") == {"theirs.txt", "a.txt", "b.txt"}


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
