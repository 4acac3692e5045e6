"""Whatever Claude Code waits for is a request that can be answered, and that ends when a person answers it."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from pomelo.agents.claude.files import ConfigFolder
from pomelo.core.errors import Invalid, Stale
from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.support import Attached, bash, calls, reach, session

WORK = "work/claude"

SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("asking_server.py"))], "alwaysLoad": True}
FIELDS = {
    "region": {"type": "string", "enum": ["eu", "us"]},
    "replicas": {"type": "integer", "title": "How many replicas", "minimum": 1},
    "public": {"type": "boolean"},
    "note": {"type": "string"},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": ["region", "replicas"]}
FORM = tool("mcp__forms__ask", message="Where to deploy?", requestedSchema=SCHEMA)


def start_with_forms(project, **options):
    config = {"mcpServers": {"forms": SERVER}}
    return project.client.start("work", allowed_tools=["mcp__forms"], extra_mcp_config=config, **options).session.handle


def what_the_server_got(project, handle):
    assert project.client.wait(handle).stop_reason == "end_turn"
    return json.loads(calls(project.client.read(handle).turns[0])[0].result)


def say_yes(terminal, has_begun):
    terminal.shows("Do you want to proceed")
    time.sleep(1)  # a dialog ignores keys just after it has opened
    terminal.child.send("\r")
    return eventually(has_begun)


def test_an_mcp_servers_question_is_answered_or_declined(project):
    handle = start_with_forms(project)
    waited = project.client.ask(handle, FORM).wait
    request = waited.pending_permission
    assert (waited.reached, waited.state) == ("awaiting_input", "awaiting_input")
    assert request.tool_name == "Elicitation" and "Where to deploy?" in request.summary
    assert [option["label"] for option in request.questions[0]["options"]] == ["eu", "us"]
    for wrong, named in [(["eu"], "4 question"), (["mars", "3", "", ""], "eu, us"), (["eu", "", "", ""], "replicas")]:
        with pytest.raises(Invalid, match=named):
            project.client.approve(handle, request.id, answers=wrong)
    project.client.approve(handle, request.id, answers=["eu", "3", "no", ""])
    content = {"region": "eu", "replicas": 3, "public": False}
    assert what_the_server_got(project, handle) == {"action": "accept", "content": content}

    project.client.ask(handle, FORM)
    project.client.deny(handle)
    assert what_the_server_got(project, handle) == {"action": "decline"}

    project.client.ask(handle, FORM)
    assert project.client.interrupt(handle).interrupted
    assert session(project, handle).pending_permission is None

    project.client.ask(handle, FORM)
    with Attached(project, handle, "--take") as terminal:
        terminal.shows("requests your input")
        reach(project, handle, "awaiting_input")
        terminal.child.send("\x1b")
        reach(project, handle, "idle")
    assert what_the_server_got(project, handle) == {"action": "cancel"}


def test_an_mcp_servers_question_is_declined_when_nobody_is_asked(project):
    handle = start_with_forms(project, on_ask="deny")
    project.client.send(handle, FORM)
    assert what_the_server_got(project, handle) == {"action": "decline"}


def test_a_dialog_with_no_hook_is_shown_and_answered(project, tmp_path):
    """Auto mode opens one when its check cannot reach the API's classifier."""
    handle = project.client.start("work", permission_mode="auto").session.handle
    request = project.client.ask(handle, bash(f"chmod 750 {tmp_path}")).wait.pending_permission
    assert request.tool_name == "Dialog" and "Auto mode can't check" in request.summary
    project.client.approve(handle, request.id)
    following = project.client.wait(handle).pending_permission
    assert following.tool_name == "Dialog" and "Do you want to proceed" in following.tool_input["screen"]
    with pytest.raises(Invalid, match="no choice 'Maybe'"):
        project.client.approve(handle, following.id, answers=["Maybe"])
    project.client.approve(handle, following.id, answers=["Yes"])
    assert project.client.wait(handle).stop_reason == "end_turn"
    assert tmp_path.stat().st_mode & 0o777 == 0o750


def test_a_dialog_with_no_hook_is_closed_when_nobody_is_asked(project, tmp_path):
    handle = project.client.start("work", permission_mode="auto", on_ask="deny").session.handle
    waited = project.client.ask(handle, bash(f"touch {tmp_path}/made; chmod 700 {tmp_path}")).wait
    assert waited.error.code == "dialog_declined" and "Auto mode can't check" in waited.error.message
    assert project.client.ask(handle, "::say next").result.text == "next"
    assert not (tmp_path / "made").exists()


def test_a_persons_yes_ends_the_request_at_once(manual, tmp_path):
    command = bash(f"touch {tmp_path}/began; sleep 600")
    request = manual.client.ask(WORK, command).wait.pending_permission
    with Attached(manual, WORK, "--take") as terminal:
        say_yes(terminal, (tmp_path / "began").exists)
        with pytest.raises(Stale):
            manual.client.deny(WORK, request.id, as_person=True)
    assert session(manual, WORK).state == "tool_use"
    manual.client.interrupt(WORK, as_person=True)


def test_a_persons_yes_ends_only_the_request_that_was_showing(project, tmp_path):
    handle = project.client.start("work").session.handle
    for name in ("one", "two"):
        project.model.on(f"^Subagent {name}", bash(f"touch {tmp_path}/{name}; sleep 600"))
    first, second = (tool("Agent", description=name, prompt=f"Subagent {name}") for name in ("one", "two"))
    project.client.send(handle, first + "\n" + second.replace("::tool", "::also"))

    def asked():
        lines = project.client.watch("work", from_start=True, timeout=0)
        return [line["detail"] for line in lines if line["event"] == "permission_request"]

    eventually(lambda: len(asked()) == 2)
    with Attached(project, handle, "--take") as terminal:
        (began,) = say_yes(terminal, lambda: list(tmp_path.iterdir()))
        answered, waiting = sorted(asked(), key=lambda detail: str(began) not in detail["input"]["command"])
        with pytest.raises(Stale):
            project.client.deny(handle, answered["request"], as_person=True)
        assert project.client.deny(handle, waiting["request"], as_person=True).scope == "deny"


def test_a_request_ends_when_the_users_own_hook_allows_the_call(project, tmp_path):
    allow = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
    hook = {
        "type": "command",
        "command": f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo '{json.dumps(allow)}'",
    }
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude.json").write_text((project.sandbox.user_home / ".claude.json").read_text())
    (tmp_path / ".claude/settings.json").write_text(json.dumps({"hooks": {"PermissionRequest": [{"hooks": [hook]}]}}))
    project.client.env = {**project.sandbox.env, "HOME": str(tmp_path)}
    handle = project.client.start("work").session.handle
    request = project.client.ask(handle, bash(f"touch {tmp_path}/began; sleep 600")).wait.pending_permission
    (tmp_path / "go").touch()
    eventually((tmp_path / "began").exists)
    reach(project, handle, "tool_use")
    with pytest.raises(Stale):
        project.client.deny(handle, request.id)


def test_an_answered_prompt_that_is_slow_to_close_is_no_new_request(manual):
    pid = session(manual, WORK).pid
    request = manual.client.ask(WORK, bash("touch made")).wait.pending_permission
    status = ConfigFolder(manual.sandbox.env).status
    eventually(lambda: status(pid).get("status") == "waiting")
    os.kill(pid, signal.SIGSTOP)
    try:
        manual.client.approve(WORK, request.id)
        assert manual.client.wait(WORK, timeout=4).reached == "timeout"
    finally:
        os.kill(pid, signal.SIGCONT)
    assert manual.client.wait(WORK).stop_reason == "end_turn"
