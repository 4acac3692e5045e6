"""What a turn's record holds when the model behaves like the real one."""

import pytest

from pomelo.testing import failures
from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.support import STALL, Attached, bash, calls, events, gate, reach, reply, session

WORK = "work/claude"
SUBAGENT = tool("Agent", description="help", prompt="Subagent, go", subagent_type="general-purpose")


@pytest.fixture
def project(shared):
    return shared


@pytest.mark.parametrize(
    ("steps", "whole"),
    [
        (["::stop max_tokens", "::say The first ha", "::say lf and the second"], "The first half and the second"),
        (["::stop max_tokens", "::say ab", "::stop max_tokens", "::think on", "::say ab", "::say ab"], "ababab"),
        (["::think Is it so?", "::pace 0.01", "::say Yes, in many small pieces"], "Yes, in many small pieces"),
    ],
)
def test_a_reply_is_whole(project, steps, whole):
    turn = project.client.ask(WORK, "\n".join(steps)).result
    assert (turn.stop_reason, turn.text) == ("end_turn", whole)
    assert [item.text for item in turn.items] == [whole]


def test_a_refusal_is_an_error_that_says_so(project):
    turn = project.client.ask(WORK, "::stop refusal\n::say I will no").result
    assert (turn.stop_reason, turn.model_stop) == ("error", "refusal")


@pytest.mark.parametrize("failure", [failures.OVERLOADED, failures.USAGE_LIMIT])
def test_a_failed_turn_has_the_status_and_type_of_the_error(project, failure):
    project.model.failing = failure
    error = project.client.ask(WORK, "hello").wait.error
    assert (error.status, error.type) == (failure.status, failure.type)
    assert failure.message in error.message


def test_a_subagents_failure_does_not_end_the_turn(project):
    project.model.on("^Subagent", "::error 400")
    turn = project.client.ask(WORK, f"{SUBAGENT}\n::sleep 2\n::say I went on").result
    assert (turn.stop_reason, turn.text) == ("end_turn", "I went on")


def test_a_subagent_counts_while_it_runs_and_only_once(project, tmp_path):
    project.model.on("^Subagent", '::usage {"input_tokens": 50000}', bash("true"), gate(tmp_path / "go"))
    before = session(project, WORK).usage.input_tokens
    project.client.send(WORK, SUBAGENT)
    try:
        eventually(lambda: session(project, WORK).usage.input_tokens - before == 100_100)
        assert project.client.read(WORK).turns[0].usage.input_tokens == 100_100
    finally:
        (tmp_path / "go").touch()
    project.client.wait(WORK)
    assert project.client.read(WORK).turns[0].usage.input_tokens == 150_200
    assert project.client.ask(WORK, "hello").result.usage.input_tokens == 100
    assert session(project, WORK).usage.input_tokens - before == 150_300


def test_an_interrupted_subagent_counts(project):
    project.model.on("^Subagent", '::usage {"input_tokens": 50000}', bash("true"), STALL)
    project.client.send(WORK, SUBAGENT)
    eventually(lambda: len(project.model.requests) == 3)
    project.client.interrupt(WORK)
    assert project.client.read(WORK).turns[0].usage.input_tokens == 50_100


def test_a_compaction_counts(project):
    project.client.ask(WORK, '::usage {"input_tokens": 50000}\n::say a long conversation')
    turn = project.client.ask(WORK, "/compact", command=True).result
    assert turn.stop_reason == "end_turn"
    assert 50_000 <= turn.usage.input_tokens < 51_000


def test_a_compaction_in_the_middle_of_a_turn_counts(pomelo_project):
    client = pomelo_project.client
    client.start("work", allowed_tools=["Bash"])
    client.ask(WORK, "hello")
    turn = client.ask(WORK, '::usage {"input_tokens": 990000}\n' + bash("true")).result
    assert events(pomelo_project, "work", "PostCompact")
    assert 2 * 990_000 <= turn.usage.input_tokens < 2_000_000


def test_a_command_that_is_unknown_or_fails_is_an_error(project):
    asked = reply(project.pom("agent", "ask", WORK, "--command", "/no-such-command", "--json"), 1)
    assert asked["wait"]["error"]["code"] == "unknown_command"
    assert "/no-such-command" in asked["wait"]["error"]["message"]
    for text in ("one", "two"):
        assert project.client.ask(WORK, f"::say {text}").result.text == text
    conversation = project.client.read(WORK).session_id
    assert project.client.ask(WORK, "/cle", command=True).wait.error.code == "unknown_command"
    assert project.client.read(WORK).session_id == conversation
    project.model.failing = failures.BAD_REQUEST
    error = project.client.ask(WORK, "/compact", command=True).wait.error
    assert error.code == "command_failed" and failures.BAD_REQUEST.message in error.message


def test_what_a_person_types_while_a_tool_runs_is_in_the_turn(project, tmp_path):
    number = project.client.send(WORK, gate(tmp_path / "go")).turn
    reach(project, WORK, "tool_use")
    with Attached(project, WORK, "--take") as terminal:
        terminal.type("use SQLite instead")
        terminal.shows("queued")
        (tmp_path / "go").touch()
        project.client.wait(WORK, turn=number)
    project.client.release(WORK)
    turn = project.client.read(WORK).turns[0]
    assert "use SQLite instead" in project.model.bodies[-1]
    assert (turn.turn, len(calls(turn))) == (number, 1)
    assert [(added.text, added.position) for added in turn.added_prompts] == [("use SQLite instead", 1)]


def test_a_turn_says_that_claude_retries_the_api(pomelo_projects):
    project = pomelo_projects()
    project.client.env = {**project.sandbox.env, "CLAUDE_CODE_MAX_RETRIES": "10"}
    project.client.start("work", allowed_tools=["Bash"])

    def retrying():
        return project.client.read(WORK).turns[0].retrying

    project.model.failing = failures.SERVER_ERROR
    project.client.send(WORK, bash("sleep 600"))
    eventually(lambda: getattr(retrying(), "status", None) == 500, 60)  # Claude shows none at its first tries
    project.model.failing = None
    eventually(lambda: session(project, WORK).state == "tool_use", 90)  # Claude's pauses between tries grow
    eventually(lambda: retrying() is None)
    project.client.interrupt(WORK)

    project.model.on("^Subagent", "::error 500")
    project.client.send(WORK, SUBAGENT)
    eventually(retrying)
    project.client.interrupt(WORK)
    assert retrying() is None
