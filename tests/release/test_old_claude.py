"""The last Claude Code whose hooks fail open."""

import subprocess
import sys

import pytest

from pomelo.testing.sandbox import Sandbox
from tests.support import failure, prompts, reply

SDK, VERSION = "0.2.165", "2.1.294"
POLICY = {"pom.yml": "agents: {policy: ./policy.sh}", "policy.sh": """#!/bin/sh\necho '{"decision": "allow"}'"""}
REASON = f"Claude Code {VERSION} is too old to enforce a policy"


@pytest.fixture(scope="module")
def pomelo_sandbox(pytestconfig):
    folder = pytestconfig.cache.mkdir(f"claude-{VERSION}")
    if not (claude := folder / "claude_agent_sdk/_bundled/claude").exists():
        install = ["install", "--quiet", "--no-deps", "--target", folder, f"claude-agent-sdk=={SDK}"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    with Sandbox({"POM_CLAUDE": str(claude), "POM_FLOWER_PORT": "off"}) as sandbox:
        yield sandbox


def test_doctor_names_it(pomelo_sandbox):
    checks = reply(pomelo_sandbox.pom("doctor", "--json"), 1)["checks"]
    assert [check["name"] for check in checks if not check["ok"]] == ["claude"]
    assert any(REASON in check["detail"] for check in checks)


def test_it_starts_no_session_under_a_policy_and_takes_no_turn_once_there_is_one(pomelo_sandbox):
    guarded, free = pomelo_sandbox.project(POLICY), pomelo_sandbox.project()
    assert REASON in failure(guarded.pom("agent", "start", "work", "--prompt", "refused", "--json"), 1)["message"]

    free.client.start("work")
    assert free.client.ask("work/claude", "taken").result.text == "ok"
    free.write(POLICY)
    for options in ([], ["--queue"]):
        assert REASON in failure(free.pom("agent", "send", "work/claude", "refused", *options, "--json"), 1)["message"]
    assert prompts(free) == ["taken"]
