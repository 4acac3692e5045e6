"""What a start waits for, what it never holds up, and what Claude Code is kept from doing by itself."""

import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import product
from pathlib import Path

import psutil
import pytest

from pomelo.core import names, stack
from pomelo.testing import failures
from pomelo.testing.sandbox import eventually
from tests.sessions.helpers import give_home
from tests.support import Attached, bash, gate, prompts, session

WORK = "work/claude"
SLOW_SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("slow_server.py"))], "alwaysLoad": True}


def test_the_first_turn_has_the_tools_of_a_slow_server_and_a_broken_one_is_named(project):
    servers = {"slow": SLOW_SERVER, "broken": {"command": "false"}}
    started = project.client.start("work", prompt="hello", extra_mcp_config={"mcpServers": servers})
    project.client.wait(WORK)
    assert "mcp__slow__dawdle" in project.model.requests[0].tools
    assert started.notice == "the MCP server broken did not connect, so work/claude lacks its tools"


def test_claude_does_not_go_on_by_itself_when_a_usage_limit_resets(project, tmp_path):
    login = {"accessToken": "dummy", "expiresAt": 4e12, "scopes": ["user:inference"], "subscriptionType": "max"}
    files = {".credentials.json": {"claudeAiOauth": login}, "settings.json": {"autoContinueAtUsageLimit": True}}
    give_home(project, tmp_path, files)
    del project.client.env["ANTHROPIC_AUTH_TOKEN"]
    project.client.start("work")
    project.model.failing = failures.subscription_limit(int(time.time()) + 600)
    assert project.client.ask(WORK, "first").wait.stop_reason == "error"
    with Attached(project, WORK) as terminal:  # Claude offers to go on, where it would else say that it will
        terminal.shows("Stop and wait for limit to reset")
        assert "Continuing automatically" not in terminal.text()
    project.model.failing = None
    assert project.client.ask(WORK, "::say second").result.text == "second"
    assert prompts(project) == ["first", "::say second"]


def test_a_schedule_in_the_checkout_starts_no_turn(pomelo_projects):
    due = datetime.fromtimestamp(time.time() - 3600)
    task = {"id": "a1b2c3d4", "cron": f"{due.minute} {due.hour} * * *", "prompt": "scheduled", "recurring": True}
    tasks = {"tasks": [{**task, "createdAt": int(time.time() - 3 * 86400) * 1000}]}
    project = pomelo_projects({".claude/scheduled_tasks.json": json.dumps(tasks)})
    project.client.start("work")
    assert project.client.wait(WORK, timeout=4).reached == "timeout"
    assert prompts(project) == []


@pytest.mark.agent("fake")
def test_a_start_that_waits_for_a_frozen_supervisor_holds_up_no_other_agent(project, handle, tmp_path):
    project.client.start("other")
    project.client.stop("other/claude")
    project.client.send(handle, gate(tmp_path / "go") + "\n" + bash(f"touch {tmp_path}/after"))
    supervisor = psutil.Process(project.sandbox.pid("worker")).ppid()
    project.client.env = {}  # so that the host is the first to need the supervisor, for the earlier environment
    with ThreadPoolExecutor() as pool:
        os.kill(supervisor, signal.SIGSTOP)
        try:
            resuming = pool.submit(project.client.start, "other")
            eventually(lambda: _waits_for_supervisor(project.sandbox))
            (tmp_path / "go").touch()
            eventually((tmp_path / "after").exists, stack.STOPPED_S / 2)  # before the host gives the supervisor up
            assert not resuming.done()
        finally:
            os.kill(supervisor, signal.SIGCONT)
        assert resuming.result().session.state == "idle"


def _waits_for_supervisor(sandbox):
    """A connection that nobody has accepted yet is listed under the socket's path, beside the listener."""
    return Path("/proc/net/unix").read_text().count(str(sandbox.home.socket("supervisor"))) > 1


@pytest.mark.agent("fake")
def test_sessions_of_like_named_workspaces_have_holders_of_their_own(project):
    holders = {project.client.start(name).session.holder for name in ("a/b", "a_b")}
    assert len(holders) == 2 and session(project, "a/b/claude").holder.endswith("-a_b-claude-raw")


def test_no_two_handles_share_a_holder():
    words = ["a", "claude", "raw", "fixer", "agent", "codex", "side", "ask", "1"]
    tails = ["-".join(parts) for count in (1, 2, 3) for parts in product(words, repeat=count)]
    roles = [tail for tail in tails if tail[0] != "1"]
    workspaces = ["w", "w/a", "w_a", "w/a_b", "w_a/b", *(f"w-{tail}" for tail in tails if tail.count("-") < 2)]
    holders = {names.holder("p", workspace, role) for workspace in workspaces for role in roles}
    assert len(holders) == len(workspaces) * len(roles)
