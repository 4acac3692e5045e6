"""A resumed session is the one that it was, or the start says why not."""

import os
import signal

import pytest

from pomelo.core.errors import Invalid
from tests.agents import fake_stack
from tests.sessions.helpers import give_home
from tests.support import calls, mcp, reach, session

WORK = "work/claude"


def test_a_conversation_in_another_configuration_folder_is_named_and_kept(project, handle, tmp_path):
    project.client.ask(WORK, "remember the walrus")
    project.client.stop(WORK)
    give_home(project, tmp_path)
    for options in ({}, {"side": "ask"}):
        with pytest.raises(Invalid, match=f"is in {project.sandbox.user_home}/.claude.*CLAUDE_CONFIG_DIR"):
            project.client.start("work", **options)

    project.client.env = project.sandbox.env
    assert project.client.start("work").notice is None
    project.client.ask(WORK, "and now?")
    assert "walrus" in project.model.bodies[-1]

    project.client.stop(WORK)
    (transcript,) = project.sandbox.user_home.glob(f".claude/projects/*/{session(project, WORK).session_id}.jsonl")
    transcript.unlink()
    assert "does not remember" in project.client.start("work").notice


@pytest.mark.agent("fake")
def test_a_session_that_an_agent_started_keeps_its_driver(project, handle):
    project.client.ask(WORK, mcp("agent_start", role="helper"))
    os.kill(session(project, "work/helper").pid, signal.SIGKILL)
    reach(project, "work/helper", "died")
    resumed = project.client.start("work", role="helper").session
    assert (resumed.lease, resumed.driven_by) == ("agent", session(project, WORK).holder)
    (call,) = calls(project.client.ask(WORK, mcp("agent_ask", role="helper", text="::say still yours")).result)
    assert not call.is_error and "still yours" in call.result


def test_a_lost_environment_is_told():
    with fake_stack.sandbox() as sandbox:
        sandbox.env["POM_FLOWER_PORT"] = "off"
        project = sandbox.project()
        project.client.start("work")

        def resume_without_environment():
            project.client.stop(WORK)
            project.client.env = {}
            return project.client.start("work").notice

        assert resume_without_environment() is None
        assert [sandbox.pom(verb).returncode for verb in ("down", "up")] == [0, 0]
        assert "environment of its node" in resume_without_environment()
