"""A policy, a ban or a budget that held at submit holds to the end, for every session of a ticket."""

import json

import pytest

from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.fleet.helpers import files, finish, in_tool, run, states, ticket, turns, when, write
from tests.support import bash, calls, gate, prompts

POLICY = """#!/bin/sh
if grep -q forbidden; then echo '{"decision": "deny"}'; else echo '{"decision": "allow"}'; fi
"""
ALLOW_ALL = """#!/bin/sh
echo '{"decision": "allow"}'
"""
GUARDED = {"pom.yml": "agents:\n  policy: ./policy.sh\n", "policy.sh": POLICY}
APPROVE = "::say VERDICT: APPROVE"


def tries_forbidden(name, *first):
    return ticket(name, *first, write("forbidden.txt"), write(f"{name}.txt"))


def make_branch(project, name, written, removed=()):
    project.git("switch", "-q", "-c", name)
    project.write(written)
    for path in removed:
        project.git("rm", "-q", path)
    project.git("add", ".")
    project.git("commit", "-qm", name)
    project.git("switch", "-q", "main")


@pytest.mark.agent("fake")
def test_a_batch_keeps_its_policy_when_the_checkout_switches_branch(pomelo_projects, tmp_path):
    project = pomelo_projects(GUARDED)
    make_branch(project, "without", {}, removed=GUARDED)
    make_branch(project, "looser", {"policy.sh": ALLOW_ALL})
    listed = [
        tries_forbidden("a", gate(tmp_path / "a")),
        tries_forbidden("b", gate(tmp_path / "b")),
        tries_forbidden("c"),
    ]
    batch = project.client.fleet.submit(listed, concurrency=1, attempts=1).batch
    in_tool(project, "a")
    project.git("switch", "-q", "without")
    project.client.fleet.submit(listed, concurrency=1, attempts=1)
    (tmp_path / "a").touch()
    in_tool(project, "b")
    project.git("switch", "-q", "looser")
    project.client.fleet.retry(batch)
    (tmp_path / "b").touch()
    assert finish(project, batch).ok
    for name in "abc":
        assert files(project, f"pom/{name}") == {"policy.sh", f"{name}.txt"}


@pytest.mark.agent("fake")
def test_a_retry_on_the_same_branch_takes_a_mended_policy(pomelo_projects):
    project = pomelo_projects(GUARDED)
    status = run(project, ticket("a", write("forbidden.txt")))
    assert states(status) == {"a": "failed"}
    project.write({"policy.sh": ALLOW_ALL})
    project.client.fleet.retry(status.batch)
    assert finish(project, status.batch).ok


def test_another_branch_loosens_neither_the_permission_mode_nor_the_deny_rules(pomelo_projects, tmp_path):
    settings = json.dumps({"permissions": {"deny": ["Edit(./migrations/**)"]}})
    project = pomelo_projects({".claude/settings.json": settings})
    loose = {"pom.yml": "agents:\n  permission_mode: bypassPermissions\n"}
    make_branch(project, "loose", loose, removed=[".claude/settings.json"])
    first = ticket("first", check=f"until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    later = ticket("later", bash('python -c \'open("ran.txt", "w")\''), write("migrations/1.sql"), write("later.txt"))
    batch = project.client.fleet.submit([first, later], concurrency=1, on_ask="deny").batch
    project.git("switch", "-q", "loose")
    (tmp_path / "go").touch()
    assert finish(project, batch).ok
    assert files(project, "pom/later") == {".claude/settings.json", "later.txt"}


def test_the_reviewer_has_the_tickets_bans(pomelo_projects):
    project = pomelo_projects({"secrets/key": "hunter2\n"})
    reads = [tool("Read", file_path="secrets/key"), tool("Grep", pattern="hunter", output_mode="content")]
    project.model.on("^Review this", *reads, tool("Read", file_path="README.md"), APPROVE)
    assert run(project, ticket("a"), review=True, disallowed_tools="Read(./secrets/**)").ok
    secret, search, readme = calls(project.client.read("pom/a/ticket-reviewer").turns[0])
    assert secret.is_error and "hunter2" not in search.result and "Example" in readme.result


def test_the_reviewer_is_told_what_others_told_the_agent(project, tmp_path):
    options = [{"label": label, "description": label} for label in ("Crimson", "Blue")]
    question = {"question": "Which colour?", "header": "Colour", "options": options, "multiSelect": False}
    project.model.on("^Review this", APPROVE)
    project.model.on("^The check failed", write("second.txt"))
    asking = ticket("a", tool("AskUserQuestion", questions=[question]), write("a.txt"), check="test -f second.txt")
    batch = project.client.fleet.submit([asking], review=True).batch
    handle = when(project, "a", blocked_on="approval").handle
    assert project.pom("agent", "send", handle, "--queue", "--detach", "use SQLite instead").returncode == 0
    assert project.pom("agent", "approve", handle, "--answer", "Purple").returncode == 0
    assert finish(project, batch).ok
    (review,) = [prompt for prompt in prompts(project) if prompt.startswith("Review this")]
    assert review.index("Purple") < review.index("> use SQLite instead")
    assert "The check failed" not in review


def test_a_subagents_tokens_count_as_it_spends_them(project):
    read = tool("Read", file_path="README.md")
    steps = [*[read] * 4, "::sleep 15", *[read] * 21]  # a real model is slower than the ticket that watches it
    project.model.on("^Spend", '::usage {"input_tokens": 50000}', *steps)
    delegates = [write("a.txt"), tool("Agent", description="spend", prompt="Spend", subagent_type="general-purpose")]
    own = run(project, ticket("own", *delegates), max_tokens="100k")
    shared = run(project, ticket("shared", *delegates), ticket("next", after="shared"), budget="100k")
    assert "its budget of 100,000" in own["own"].reason and shared["shared"].cause == "budget"
    assert states(shared) == {"shared": "failed", "next": "skipped"}
    assert 100_000 <= own.tokens < 1_000_000 and 100_000 <= shared.tokens < 1_000_000


def test_a_running_tickets_tokens_show_without_a_budget(project, tmp_path):
    batch = project.client.fleet.submit(
        [ticket("a", write("a.txt"), gate(tmp_path / "go"))], allowed_tools="Bash"
    ).batch
    eventually(lambda: project.client.fleet.status(batch).tokens, 40)
    found = when(project, "a", step="turn")
    assert found.usage.output_tokens and turns(project, found)[0].stop_reason == "running"
    assert project.client.fleet.cancel(batch)["a"].state == "cancelled"
