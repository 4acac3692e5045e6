"""Celery signatures do what the same verbs do over HTTP, and a chain goes on only after a turn that succeeded."""

from contextlib import ExitStack
from functools import cache

import pytest

from pomelo.testing.sandbox import Project, eventually
from pomelo.testing.script import tool
from tests.signatures import Signatures
from tests.support import STALL, bash, gate, prompts, reach, session

pytestmark = pytest.mark.agent("fake")

POLICY = """#!/bin/sh
echo '{"decision": "ask", "reason": "a person decides"}'
"""
WITH_POLICY = {"pom.yml": "agents:\n  policy: ./policy.sh\n  policy_timeout_sec: 60\n", "policy.sh": POLICY}


@pytest.fixture(scope="module")
def program_for():
    """Gives a sandbox's one program, which its tests share."""
    with ExitStack() as started:
        yield cache(lambda sandbox: started.enter_context(Signatures(sandbox)))


@pytest.fixture
def celery(program_for, project):
    return program_for(project.sandbox)


def pending(project, handle):
    eventually(lambda: any(found.handle == handle for found in project.client.ls(all_workspaces=True).sessions), 60)
    return eventually(lambda: session(project, handle).pending_permission, 60)


@pytest.mark.agent("claude")
def test_a_chord_waits_through_approvals_and_its_files_exist(project, celery):
    for role in ("speed", "safety"):
        project.model.on(f"^Write {role}", tool("Write", file_path=f"{role}.md", content=role))
    project.client.start("work")
    celery.begin(
        project,
        "chord([chain(tasks.start.si('work', role=role, fresh=True), tasks.send.s(f'Write {role}'), tasks.wait.s())"
        " for role in ('speed', 'safety')], tasks.ask.si('work/claude', 'Sum up'))",
    )
    requests = {role: pending(project, f"work/{role}") for role in ("speed", "safety")}
    assert "Sum up" not in prompts(project)
    for role, request in requests.items():
        project.client.approve(f"work/{role}", request.id)
    assert celery.result()["stop_reason"] == "end_turn"
    assert [(project.folder("work") / f"{role}.md").read_text() for role in requests] == ["speed", "safety"]
    summary = project.client.read("work/claude").turns[0]
    assert all(project.client.read(f"work/{role}").turns[0].ended_at <= summary.started_at for role in requests)


def test_a_signature_waits_for_the_answer_to_a_policys_request(pomelo_projects, celery):
    project = pomelo_projects(WITH_POLICY)
    handle = project.client.start("work").session.handle
    project.client.ask(handle, tool("Read", file_path="README.md"))
    request = pending(project, handle)
    timed_out = celery.run(project, "tasks.wait.s('work/claude', timeout=0.3)")
    assert (timed_out["raised"], request.id in timed_out["message"]) == ("TimedOut", True)
    assert celery.run(project, "tasks.wait.s('work/claude', until='awaiting_input')")["reached"] == "awaiting_input"
    celery.begin(project, "tasks.wait.s('work/claude')")
    project.client.deny(handle, request.id)
    assert celery.result()["reached"] == "turn-end"


@pytest.mark.agent("claude")
def test_a_chain_does_not_go_on_without_a_call_that_the_policy_held_back(pomelo_projects, celery):
    project = pomelo_projects(WITH_POLICY)
    handle = project.client.start("work").session.handle
    for name, always in (("once.md", False), ("always.md", True)):
        script = tool("Write", file_path=name, content=name)
        celery.begin(project, f"chain(tasks.ask.si('work/claude', {script!r}), tasks.stop.s())")
        request = pending(project, handle)
        reach(project, handle, "idle")
        project.client.approve(handle, request.id, always=always)
        outcome = celery.result()
        assert (outcome["raised"], request.id in outcome["message"]) == ("PomeloError", True)
        project.client.ask(handle, script)
        assert (project.folder("work") / name).exists()
        assert celery.run(project, f"tasks.wait.s('work/claude', turn={request.turn})")["stop_reason"] == "end_turn"


@pytest.mark.parametrize(
    ("trouble", "raised"),
    [("error", "PomeloError"), ("timeout", "TimedOut"), ("interrupt", "Cancelled"), ("stop", "Died")],
)
def test_a_turn_that_does_not_succeed_fails_its_chain(project, handle, celery, trouble, raised):
    script = "::error 400" if trouble == "error" else bash("sleep 600")
    timeout = 3 if trouble == "timeout" else None
    first = f"tasks.ask.si('work/claude', {script!r}, timeout={timeout})"
    celery.begin(project, f"chain({first}, tasks.send.si('work/claude', 'next', queue=True))")
    if trouble in ("interrupt", "stop"):
        eventually(lambda: session(project, handle).state == "tool_use", 60)
        getattr(project.client, trouble)(handle)
    outcome = celery.result()
    assert (outcome["raised"], "work/claude" in outcome["message"]) == (raised, True)
    was_withdrawn = trouble == "timeout" and "withdrawn" in outcome["message"]  # a slow machine had not typed it yet
    if not was_withdrawn:
        eventually(lambda: prompts(project))
    assert set(prompts(project)) == (set() if was_withdrawn else {script})


def test_a_signature_never_takes_the_previous_turn_for_its_own(project, handle, celery):
    project.client.ask(handle, "earlier")
    refused = celery.run(project, "tasks.ask.s('work/claude', 'x', queue=True, detach=True)")
    assert (refused["raised"], "--detach goes with send" in refused["message"]) == ("Invalid", True)
    assert prompts(project) == ["earlier"]
    project.client.send(handle, STALL)
    chained = celery.run(project, "chain(tasks.send.s('work/claude', 'x', queue=True, detach=True), tasks.wait.s())")
    assert (chained["raised"], "detached send" in chained["message"]) == ("Invalid", True)


def test_a_queued_signature_is_withdrawn_after_thirty_minutes(project, handle, celery, tmp_path):
    project.client.send(handle, gate(tmp_path / "open"))
    task_id = celery.begin(project, "tasks.send.s('work/claude', 'later', queue=True)")
    assert 29 * 60 < celery.seconds_until_due(task_id) <= 30 * 60
    (tmp_path / "open").touch()
    assert celery.result()["turn"] == 2


def test_a_start_from_a_second_clone_meets_the_same_guard(pomelo_projects, celery):
    origin = pomelo_projects()
    first, second = (Project(origin.sandbox, origin.path.with_name(f"{origin.path.name}-{n}")) for n in "ab")
    for clone in (first, second):
        origin.git("clone", "--quiet", str(origin.path), str(clone.path))
    first.client.create_workspace("main")
    over_http = second.pom("agent", "start", "main").stderr
    refused = celery.run(second, "tasks.start.s('main')")
    assert refused["raised"] == "Invalid"
    assert "belongs to another copy" in refused["message"]
    assert refused["message"] in " ".join(over_http.split())
