"""From a ticket to its branch."""

import os
from pathlib import Path

import pytest

from pomelo.core.errors import Invalid
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import files, finish, run, save, states, ticket, turns, when, write
from tests.support import bash, calls, failure, gate, is_gone, prompts, reply

pytestmark = pytest.mark.agent("fake")


@pytest.mark.agent("claude")
def test_a_ticket_ends_as_a_commit_on_its_branch_and_leaves_nothing_running(pomelo_projects):
    project = pomelo_projects({"pom.yml": "workspace:\n  copy: .env\n  setup: test -f .env\n"})
    project.write({".env": "KEY=secret\n"})
    head, name = project.git("rev-parse", "HEAD"), "$(touch x); ../a b"
    sneaky = ticket("commits", write("b.txt"), bash("git add -A && git commit -qm all"), allowed_tools="Bash")
    tidy = ticket("tidy", write("c.txt"), bash("git add c.txt && git commit -qm Mine"), allowed_tools="Bash")
    done = project.pom("fleet", "submit", save(project, ticket(name, write("a.txt")), sneaky, tidy), "--wait", "--json")
    status = reply(done)
    first = status["tickets"][0]
    assert status["schema"] == "pom.fleet/v1" and "most shell commands" in done.stderr
    assert (first["id"], first["state"], first["attempts"], first["usage"]["output_tokens"]) == (name, "done", 1, 20)
    assert files(project, first["workspace"]) == {"a.txt"} and files(project, "pom/commits") == {"b.txt"}
    assert ".env" not in project.git("log", "--all", "--name-only")
    assert project.git("log", "--format=%s", "main..pom/tidy") == "Mine"
    assert project.git("rev-parse", "HEAD") == head and project.git("status", "--short") == "?? .env"
    assert project.client.workspaces() == [] and len(project.git("worktree", "list").split("\n")) == 1
    assert not any(session.alive for session in project.client.ls(all_workspaces=True).sessions)
    assert calls(project.client.read(first["handle"]).turns[0])[0].name == "Write"
    project.git("branch", "-D", first["workspace"])
    assert "+++ b/a.txt\n@@ -0,0 +1 @@\n+text\n" in project.pom("fleet", "diff", name).stdout


def test_a_failing_check_goes_back_to_the_same_conversation_until_its_attempts_are_spent(project):
    project.model.on("needs b.txt", write("b.txt"))
    mended = ticket("mended", check="test -f b.txt || { echo needs b.txt; exit 3; }")
    status = run(project, mended, ticket("hopeless", check="echo never; false", attempts=2), ticket("e", "::error 400"))
    assert states(status) == {"mended": "done", "hopeless": "failed", "e": "failed"}
    assert [found.attempts for found in status.tickets] == [2, 2, 3] and not status.ok
    assert "exited with 3" in turns(project, status["mended"])[1].prompt
    assert files(project, "pom/mended") == {"mended.txt", "b.txt"}
    assert files(project, "pom/hopeless") == set() and files(project, status["hopeless"].commit) == {"hopeless.txt"}
    assert project.client.fleet.show("hopeless").output == "never\n" and "error" in status["e"].reason
    assert project.pom("fleet", "wait").returncode == 1


@pytest.mark.agent("claude")
def test_a_reviewers_objections_go_back(project):
    model = project.model
    model.on("^Review this change", write("evil.txt"), r"::say Say please.\nVERDICT: CHANGES")
    model.on(r"(?s)^Review this change.*\+please", "::say VERDICT: APPROVE")
    model.on("Say please", write("polite.txt", "please\n"))
    status = run(project, ticket("rude"), review=True)
    assert states(status) == {"rude": "done"}
    assert status["rude"].attempts == 2 and files(project, "pom/rude") == {"rude.txt", "polite.txt"}
    offered = {tool for request in model.requests if request.prompt.startswith("Review") for tool in request.tools}
    assert offered == {"Read", "Grep", "Glob"}
    assert status["rude"].usage.output_tokens > sum(turn.usage.output_tokens for turn in turns(project, status["rude"]))


def test_no_verdict_is_no_approval(project):
    project.model.on("^Review this change", "::say Looks good to me")
    status = run(project, ticket("vague"), review=True)
    assert states(status) == {"vague": "failed"} and "no verdict" in status["vague"].reason


def test_submitting_again_repeats_nothing_and_other_content_is_refused(project):
    first = run(project, ticket("a"))
    project.git("commit", "--allow-empty", "-m", "Later")
    again = run(project, ticket("a"))
    assert again.batch == first.batch and again.ok and again.tickets == first.tickets
    more = run(project, ticket("a"), ticket("b", after="a"))
    assert more.ok and files(project, "pom/b") == {"a.txt", "b.txt"} and len(prompts(project)) == 2
    refused = failure(
        project.pom("fleet", "submit", save(project, ticket("c"), ticket("a")), "--check=true", "--json"), 1
    )
    assert "a was submitted before with another check" in refused["message"]
    assert [found.batch for found in project.client.fleet.ls()] == [more.batch, first.batch]


def test_a_dry_run_and_a_bad_file_start_nothing(project):
    listed = project.pom("fleet", "submit", "--dry-run", "--on-ask", "deny", input="ID;Prompt\nPROJ-1;Fix it\n")
    assert "pom/PROJ-1" in listed.stdout and "so they are denied" in listed.stdout
    bad = project.pom("fleet", "submit", "-", input="- {id: a, prompt: p}\n- {id: b, prompt: p, base: nowhere}\n")
    assert (bad.returncode, bad.stderr) == (1, "error: stdin:2: base: no commit 'nowhere'\n")
    assert project.client.fleet.ls() == []


def test_a_failed_set_up_spends_no_attempt_and_retry_runs_what_was_skipped_for_it(pomelo_projects, tmp_path):
    project = pomelo_projects({"pom.yml": f"workspace:\n  setup: echo no database; test -f {tmp_path}/up\n"})
    status = run(project, ticket("a"), ticket("b", after="a"))
    assert states(status) == {"a": "failed", "b": "skipped"} and status["a"].attempts == 0 and not prompts(project)
    assert project.client.fleet.show("a").output == "no database\n"
    (tmp_path / "up").touch()
    retried = reply(project.pom("fleet", "retry", "a", "--wait", "--json"))
    assert retried["tickets"][0]["attempts"] == 1 and finish(project, status.batch).ok


def test_cancel_ends_a_turn_a_check_and_the_queue_and_keeps_the_work(project, tmp_path):
    pid = tmp_path / "pid"
    working = ticket("working", write("half.txt"), gate(tmp_path / "never"), allowed_tools="Bash")
    checking = ticket("checking", check=f"sleep 99 & echo $! > {pid}; wait")
    batch = project.client.fleet.submit([working, checking, ticket("c"), ticket("d", after="working")], concurrency=2)
    when(project, "checking", step="check")
    eventually(lambda: pid.exists() and pid.read_text(), 60)
    assert "half.txt" in eventually(lambda: project.client.fleet.diff("working"), 60)
    status = reply(project.pom("fleet", "cancel", batch.batch, "--json"))
    assert status["finished"] and status["counts"]["cancelled"] == 4
    assert is_gone(int(pid.read_text())) and project.client.workspaces() == []
    assert "half.txt" in project.client.fleet.diff("working") and files(project, "pom/working") == set()


@pytest.mark.agent("claude")
def test_a_timeout_ends_a_ticket_in_the_middle_of_its_turn(project):
    slow = run(project, ticket("slow", "::sleep 60", timeout=1))["slow"]
    assert slow.state == "failed" and "timeout of 1s" in slow.reason


def test_a_token_budget_ends_a_turn_and_a_timeout_ends_a_check(project):
    greedy = ticket("greedy", write("a"), write("b"), "::sleep 60", max_tokens=200)
    status = run(project, greedy, ticket("check", check="sleep 60", timeout=3))
    assert set(states(status).values()) == {"failed"} and "budget of 200" in status["greedy"].reason
    assert "timeout of 3s" in status["check"].reason


@pytest.mark.agent("claude")
def test_a_batch_stops_at_its_budget_and_goes_on_with_a_larger_one(project):
    status = run(project, ticket("a", "::say ok"), ticket("b", "::say ok"), budget=100, concurrency=1, allow_empty=True)
    assert states(status) == {"a": "done", "b": "skipped"} and status.tokens == 157
    with pytest.raises(Invalid, match="--budget"):
        project.client.fleet.retry(status.batch)
    assert finish(project, project.client.fleet.retry(status.batch, budget="1k").batch).ok


def test_your_own_checkout_is_used_and_never_committed_to(project):
    head = project.git("rev-parse", "HEAD")
    project.write({"mine.txt": "draft"})
    status = run(project, ticket("a", workspace="main"), ticket("b", after="a"))
    assert states(status) == {"a": "done", "b": "failed"} and "uncommitted" in status["a"].reason
    assert project.git("rev-parse", "HEAD") == head and project.git("status", "--short") == "?? a.txt\n?? mine.txt"
    assert "mine.txt" not in project.client.fleet.diff("a")


def test_a_workspace_that_was_there_waits_for_its_owner_and_stays(project):
    folder = Path(project.client.create_workspace("feature").path)
    (folder / "mine.txt").write_text("draft")
    batch = project.client.fleet.submit([ticket("a", workspace="feature")]).batch
    assert "uncommitted work" in when(project, "a", blocked_on="workspace").reason
    project.git("-C", str(folder), "add", ".")
    project.git("-C", str(folder), "commit", "-m", "Mine")
    assert finish(project, batch).ok and files(project, "feature") == {"mine.txt", "a.txt"}
    assert project.git("-C", str(folder), "status", "--short") == ""


def test_work_that_no_commit_can_hold_keeps_its_worktree(project):
    nested = bash("git init -q inner && git -C inner commit -q --allow-empty -m x")
    status = run(project, ticket("a", nested, allowed_tools="Bash"))
    assert "the worktree stays" in status["a"].reason and (project.folder("pom/a") / "inner/.git").exists()


def test_the_locks_of_a_git_that_was_killed_do_not_fail_a_ticket(project):
    project.write(
        {".git/refs/heads/pom/a.lock": "", ".git/worktrees/half/commondir": "", ".git/worktrees/half/gitdir": "/x"}
    )
    for path in project.path.glob(".git/**/*"):
        os.utime(path, (1, 1))
    assert run(project, ticket("a")).ok and files(project, "pom/a") == {"a.txt"}


@pytest.mark.agent("claude")
def test_each_repository_of_a_project_gets_its_commit(pomelo_projects):
    project = pomelo_projects({"pom.yml": "repos: [api, web]\n"})
    for repo in ("api", "web"):
        project.git("init", "-q", "-b", "main", repo)
        project.git("-C", repo, "commit", "-q", "--allow-empty", "-m", "Start")
    status = run(project, ticket("a", write("api/a.txt")), ticket("b", write("web/b.txt"), after="a"), trust=True)
    assert status.ok and "+++ b/web/b.txt" in project.client.fleet.diff("b")
    assert [project.git("-C", repo, "ls-tree", "--name-only", "pom/b") for repo in ("api", "web")] == ["a.txt", "b.txt"]


@pytest.mark.agent("claude")
def test_an_mcp_configs_credentials_stay_out_of_redis(project):
    servers = {"mcpServers": {"extra": {"command": "true", "env": {"KEY": "hunter2-hunter2"}}}}
    assert run(project, ticket("a", extra_mcp_config=servers)).ok
    state = project.sandbox.home.path
    assert any("hunter2" in path.read_text() for path in state.glob("sessions/*/extras.json"))
    assert not any(b"hunter2" in path.read_bytes() for path in state.glob("redis/**/*.aof"))
