"""`scripts/test --live`, tried against a loopback model and a loopback judge."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pomelo.testing.model import ScriptedModel
from pomelo.testing.script import tool
from tests.scenarios.loopback_judge import LoopbackJudge, verdict

ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(tmp_path):
    """Runs a copy of `scripts/test` that installs nothing, with none of this machine's keys."""
    (tmp_path / "scripts").mkdir()
    shutil.copy(ROOT / "scripts" / "test", tmp_path / "scripts")
    setup = (ROOT / "scripts" / "setup.sh").read_text()
    idle = [f"{name}() {{ :; }}" for name in re.findall(r"^(need_\w+)\(\)", setup, re.MULTILINE)]
    (tmp_path / "scripts" / "setup.sh").write_text("\n".join([setup, *idle]))
    (tmp_path / ".venv").symlink_to(sys.prefix)
    for name in ("tests", "pyproject.toml"):
        (tmp_path / name).symlink_to(ROOT / name)

    def run(*words, **variables):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **variables}
        return subprocess.run([tmp_path / "scripts" / "test", *words], env=env, capture_output=True, text=True)

    return run


def test_without_a_key_it_says_what_it_needs(script):
    done = script("-q", "--live")
    assert (done.returncode, done.stdout) == (2, "") and "ANTHROPIC_API_KEY" in done.stderr


def test_a_key_alone_collects_no_live_test(script):
    done = script("tests/live", "--collect-only", "-q", ANTHROPIC_API_KEY="dummy-key")
    assert done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED


def test_it_runs_a_turn_a_ticket_and_a_judged_run_on_the_endpoints_that_it_is_given(script):
    model, judge = ScriptedModel(), LoopbackJudge()
    issue = {"method": "update", "owner": "shop", "repo": "till", "issue_number": 1}
    model.on("Reply with this word", "::say Pomelo")
    model.on("Create greeting.txt", tool("Write", file_path="greeting.txt", content="hello\n"))
    model.on("label issue #1", tool("mcp__github__issue_write", **issue, labels=["bug"], assignees=["owner"]))
    judge.answers = [lambda question: verdict("label" in question["criterion"])]
    try:
        key = "sk-ant-dummy-0123456789-0123456789"
        done = script("--live", "-q", ANTHROPIC_API_KEY=key, ANTHROPIC_BASE_URL=model.url, **judge.env)
    finally:
        model.close()
        judge.close()
    assert done.returncode == 0 and "3 passed" in done.stdout, done.stdout + done.stderr
    assert len(judge.requests) == 2
