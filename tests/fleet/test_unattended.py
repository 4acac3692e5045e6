"""Tickets that wait for a person."""

import subprocess
import sys

import pexpect
import pytest

from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.fleet.helpers import (
    ASKS,
    files,
    finish,
    follow_fix,
    in_tool,
    run,
    save,
    states,
    ticket,
    turns,
    until,
    when,
    write,
)
from tests.support import bash, calls, gate, prompts

READS = tool("Read", file_path="README.md")
POLICY = """#!/bin/sh
if grep -q guarded; then echo '{"decision": "ask"}'; else echo '{"decision": "allow"}'; fi
"""


def test_a_blocked_ticket_says_how_to_free_it_and_starves_nobody(project):
    file = save(project, ticket("asks", ASKS, timeout=30), ticket("other"))
    command = [sys.executable, "-m", "pomelo", "fleet", "submit", file, "--wait", "--concurrency", "1"]
    pipes = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, cwd=project.path, env=project.sandbox.env, **pipes) as waiting:
        assert "Bash needs an approval" in next(line for line in waiting.stderr if line.startswith("asks blocked"))
        when(project, "other", state="done")
        (blocked,) = project.client.fleet.blocked()
        assert next(waiting.stderr) == f"  $ {blocked.fix}\n"
        assert project.pom("fleet", "wait", "--timeout", "0").returncode == 2
        env = {**project.sandbox.env, "TERM": "xterm", "NO_COLOR": "1"}
        live = pexpect.spawn(command[0], [*command[1:4], "status"], cwd=project.path, env=env, dimensions=(30, 150))
        live.expect(r"asks +blocked")
        assert follow_fix(project, blocked).returncode == 0
        live.expect(r"asks +done")
        live.expect(pexpect.EOF)
        assert waiting.wait(30) == 0
    assert files(project, "pom/asks") == {"ran.txt"} and project.client.fleet.blocked() == []


def test_on_ask_deny_never_blocks(pomelo_projects):
    project, untrusted = pomelo_projects(), pomelo_projects(trusted=False)
    status = run(project, ticket("a", ASKS, write("a.txt")), on_ask="deny")
    assert status.ok and calls(turns(project, status["a"])[0])[0].is_error and files(project, "pom/a") == {"a.txt"}
    assert "trust" in run(untrusted, ticket("a"), on_ask="deny")["a"].reason


def test_a_ticket_that_was_denied_and_changed_nothing_is_not_done(project):
    denied = [
        ticket("unasked", READS, ASKS, on_ask="deny"),
        ticket("mode", READS, ASKS, permission_mode="dontAsk"),
        ticket("rule", READS, ASKS, disallowed_tools="Bash(python:*)"),
    ]
    looked = ticket("looked", READS, tool("Read", file_path="absent"))
    listed = [*denied, ticket("toolless", ASKS, tools="Read"), looked, ticket("next", after="unasked")]
    status = run(project, *listed, allow_empty=True)
    assert {status[one["id"]].reason for one in denied} == {"it changed nothing, and it was denied Bash"}
    assert list(states(status).values()) == ["failed"] * 4 + ["done", "skipped"]
    assert b"Bash" in follow_fix(project, status["unasked"]).stdout


@pytest.mark.agent("fake")
def test_a_check_that_passes_does_not_make_up_for_a_denial(project):
    checked = run(project, ticket("checked", ASKS, on_ask="deny", check="true"), allow_empty=True)["checked"]
    assert (checked.state, checked.reason) == ("failed", "it changed nothing, and it was denied Bash")


def test_a_ticket_that_changed_nothing_names_what_its_policy_denied(pomelo_projects):
    denies = POLICY.replace("ask", "deny")
    project = pomelo_projects({"pom.yml": "agents:\n  policy: ./policy.sh\n", "policy.sh": denies})
    assert "denied Write" in run(project, ticket("a", READS, write("guarded.txt")))["a"].reason


def test_a_turn_that_ends_with_a_policys_request_is_not_done_until_that_is_answered(pomelo_projects):
    project = pomelo_projects({"pom.yml": "agents:\n  policy: ./policy.sh\n", "policy.sh": POLICY})
    batch = project.client.fleet.submit([ticket("a", write("guarded.txt"))], attempts=1).batch
    assert follow_fix(project, when(project, "a", blocked_on="approval")).returncode == 0
    status = finish(project, batch)
    assert status.ok and status["a"].attempts == 1 and "guarded.txt" in files(project, "pom/a")


def test_a_call_that_was_approved_and_made_again_is_no_denial(pomelo_projects, tmp_path):
    project = pomelo_projects({"pom.yml": "agents:\n  policy: ./policy.sh\n", "policy.sh": POLICY})
    batch = project.client.fleet.submit(
        [ticket("a", bash(f"touch {tmp_path}/guarded"), allow_empty=True)], allowed_tools="Bash"
    ).batch
    assert follow_fix(project, when(project, "a", blocked_on="approval")).returncode == 0
    found = finish(project, batch)["a"]
    assert (tmp_path / "guarded").exists() and (found.state, found.reason, found.files_changed) == ("done", None, 0)


def test_a_question_is_shown_with_the_way_to_answer_it(project):
    options = [{"label": label, "description": label} for label in ("Red", "Blue")]
    question = {"question": "Which colour?", "header": "Colour", "options": options, "multiSelect": False}
    batch = project.client.fleet.submit(
        [ticket("a", tool("AskUserQuestion", questions=[question]), write("a.txt"))]
    ).batch
    blocked = when(project, "a", blocked_on="approval")
    assert blocked.reason == "it asks: Which colour?" and follow_fix(project, blocked).returncode == 0
    assert finish(project, batch).ok


def test_an_untrusted_project_blocks_until_it_is_trusted(pomelo_projects):
    project = pomelo_projects(trusted=False)
    batch = project.client.fleet.submit([ticket("a"), ticket("b")], concurrency=1).batch
    blocked = when(project, "a", blocked_on="trust")
    assert blocked.attempts == 0 and not prompts(project) and follow_fix(project, blocked).returncode == 0
    assert finish(project, batch).ok and len(prompts(project)) == 2


def test_what_a_person_adds_after_a_takeover_is_checked_too(project, tmp_path):
    check = f"test ! -f broken.txt && touch {tmp_path}/checking && {until(tmp_path / 'go')}"
    batch = project.client.fleet.submit([ticket("a", check=check, attempts=1)])
    eventually((tmp_path / "checking").exists, 60)
    handle = when(project, "a", step="check").handle
    project.client.takeover(handle)
    (tmp_path / "go").touch()
    blocked = when(project, "a", blocked_on="person")
    project.client.ask(handle, write("broken.txt"), as_person=True)
    assert follow_fix(project, blocked).returncode == 0
    assert states(finish(project, batch.batch)) == {"a": "failed"}


def test_an_interrupted_turn_is_not_done(project, tmp_path):
    batch = project.client.fleet.submit([ticket("a", gate(tmp_path / "go"), write("a.txt"))], allowed_tools="Bash")
    in_tool(project, "a")
    project.client.interrupt(when(project, "a").handle)
    blocked = when(project, "a", blocked_on="person")
    (tmp_path / "go").touch()
    assert follow_fix(project, blocked).returncode == 0
    assert finish(project, batch.batch)["a"].attempts == 1 and files(project, "pom/a") == {"a.txt"}
