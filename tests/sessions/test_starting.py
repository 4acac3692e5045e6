import json
import sys
import time
from contextlib import suppress

import pytest

from pomelo.core.errors import Died, Invalid, PomeloError
from pomelo.testing.sandbox import eventually
from tests.support import Attached, bash, calls, events, failure, prompts, reach, reply, session


def test_an_untrusted_folder_is_exit_7_and_keeps_the_prompt(pomelo_projects):
    project = pomelo_projects(trusted=False)
    words = ["agent", "start", "work", "--fresh", "--role", "coder", "--prompt", "first job", "--json"]
    refusal = failure(project.pom(*words), 7)
    assert refusal["error"] == "needs_trust" and "--trust" in refusal["message"]
    listed = session(project, "work/coder")
    assert (listed.state, listed.session_id) == ("needs_trust", events(project, "work", "NeedsTrust")[0]["session_id"])

    assert reply(project.pom(*words, "--trust"))["turn"] == 1
    assert project.client.wait("work/coder", until="idle").turn == 1
    assert prompts(project) == ["first job"]


def selects_yes(terminal):
    """Presses Down once, since a second press would go back to No. A dialog that redraws falls back to No too."""
    if "❯ Yes" not in terminal.text():
        terminal.child.send("\x1b[B")
    with suppress(AssertionError):
        eventually(lambda: "❯ Yes" in terminal.text(), 10)
    time.sleep(0.5)
    return "❯ Yes" in terminal.text()


def test_a_person_can_answer_the_trust_prompt(pomelo_projects):
    project = pomelo_projects(trusted=False)
    failure(project.pom("agent", "start", "work", "--json"), 7)
    with Attached(project, "work/claude", "--take") as terminal:
        terminal.shows("No, exit")
        eventually(lambda: selects_yes(terminal), 60)
        terminal.child.send("\r")
        reach(project, "work/claude", "idle")


@pytest.mark.parametrize(
    ("config", "settings", "variables", "advice"),
    [
        ({}, "{}", {}, "run `claude` once"),
        ({"hasCompletedOnboarding": True}, "{}", {"ANTHROPIC_API_KEY": "sk-ant-dummy-0123456789abcdefghij"}, "API_KEY"),
        ({"hasCompletedOnboarding": True}, '{"permissions": 3', {}, "claude doctor"),
    ],
)
def test_other_dialogs_end_the_start_with_advice(project, tmp_path, config, settings, variables, advice):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text(settings)
    (tmp_path / ".claude.json").write_text(json.dumps(config))
    done = project.pom("agent", "start", "work", "--trust", "--json", env={"HOME": str(tmp_path), **variables})
    assert advice in failure(done, 1)["message"]
    assert not session(project, "work/claude").alive


def test_the_model_gets_the_briefing_the_repos_notes_and_the_callers_options(pomelo_projects, tmp_path):
    project = pomelo_projects({"CLAUDE.md": "Marker from the repository."})
    (tmp_path / "extra.md").write_text("Marker from the caller.")
    options = ["--system-prompt-file", str(tmp_path / "extra.md"), "--model", "claude-haiku-4-5"]
    options += ["--disallowed-tools", "WebFetch,WebSearch", "--disallowed-tools", "Write"]
    reply(project.pom("agent", "start", "feat/x", *options, "--json"))
    project.client.ask("feat/x/claude", "hello")
    body = project.model.bodies[-1]
    for expected in (
        "feat/x/claude",
        "based on main",
        "pending approval",
        "agent_ask",
        "from the repository",
        "from the caller",
    ):
        assert expected in body
    assert json.loads(body)["model"].startswith("claude-haiku-4-5")
    assert not {"WebFetch", "WebSearch", "Write", "SendMessage", "ListAgents"} & set(project.model.requests[-1].tools)


def test_an_agent_gets_its_callers_variables_but_none_of_pomelos_secrets(project):
    env = {"EXPORTED_LATER": "value-4711", "POM_TOKEN": "secret-0815", "CLAUDE_CODE_SIMPLE": "1"}
    reply(project.pom("agent", "start", "work", "--allowed-tools", "Bash", "--json", env=env))
    shown = calls(project.client.ask("work/claude", bash("env"), full=True).result)[0].result
    assert "value-4711" in shown and "secret-0815" not in shown and project.sandbox.home.token not in shown
    project.client.ask("work/claude", bash("true"))
    stored = b"".join(path.read_bytes() for path in (project.sandbox.home.path / "redis").rglob("*.aof"))
    assert b"secret-0815" not in stored


@pytest.mark.agent("fake")
def test_starting_again_reuses_the_main_agent_and_says_what_it_ignored(project, handle):
    pid = session(project, handle).pid
    again = project.client.start("work", tools="Read")
    assert again.session.pid == pid and "tools" in again.notice
    project.client.start("work", role="twin", fresh=True)
    with pytest.raises(Invalid, match="is running"):
        project.client.start("work", role="twin", fresh=True)


def test_a_stopped_session_resumes_with_its_conversation_and_limits(project):
    handle = project.client.start(
        "work", role="reviewer", fresh=True, tools="Read", prompt="remember me"
    ).session.handle
    project.client.wait(handle)
    before = session(project, handle).session_id
    assert reply(project.pom("agent", "stop", handle, "--json"))["stopped"] == handle
    assert reply(project.pom("agent", "wait", handle, "--json"), 4)["cause"] == "killed"
    assert failure(project.pom("agent", "send", handle, "x", "--json"), 4)["error"] == "died"

    assert project.client.start("work", role="reviewer").session.session_id == before
    asked = project.client.ask(handle, "::say again")
    assert (asked.turn, asked.result.text) == (2, "again")
    assert "remember me" in project.model.bodies[-1] and "Bash" not in project.model.requests[-1].tools


@pytest.mark.agent("fake")
def test_a_fresh_start_of_a_stopped_role_leaves_the_earlier_turns_readable(project):
    started = project.client.start("work", role="reviewer", fresh=True).session
    handle, before = started.handle, started.session_id
    for text in ("one", "two"):
        project.client.ask(handle, text)
    project.client.stop(handle)
    assert project.client.start("work", role="reviewer", fresh=True).session.turn == 0
    assert [turn.turn for turn in project.client.read(handle, since=1, session_id=before).turns] == [1, 2]


def test_quitting_is_user_exited(project, handle):
    project.client.send(handle, "/exit", command=True)
    reach(project, handle, "died")
    assert project.client.wait(handle).cause == "user_exited"


@pytest.mark.agent("fake")
def test_a_login_failure_ends_the_session(project, handle):
    asked = reply(project.pom("agent", "ask", handle, "::error 401", "--json"), 4)
    assert (asked["wait"]["cause"], asked["wait"]["state"]) == ("auth_failed", "died")


def test_side_agents_fork_the_main_conversation(project, handle):
    project.client.ask(handle, "the main story")
    assert project.client.start("work", side="ask").session.role == "ask-1"
    asked = project.client.ask("work/ask-1", "::say aside")
    assert (asked.turn, [item.text for item in asked.result.items]) == (1, ["aside"])
    assert "the main story" in project.model.bodies[-1]
    assert session(project, handle).turn == 1


@pytest.mark.agent("fake")
def test_side_agents_are_numbered_and_a_review_begins_by_itself(project, handle):
    project.client.ask(handle, "the main story")
    assert [project.client.start("work", side="ask").session.role for _ in range(2)] == ["ask-1", "ask-2"]
    review = project.client.start("work", side="review")
    assert (review.session.role, review.turn) == ("review-1", 1)
    assert project.client.start("work", role="fixer").session.holder.endswith("-work-fixer")
    assert session(project, handle).turn == 1


def test_another_cli_is_listed_and_attachable_but_not_drivable(project, tmp_path):
    program = tmp_path / "codex"
    program.write_text(f"#!{sys.executable}\nprint('other cli'); print('got', input()); input()\n")
    program.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{project.sandbox.env['PATH']}"}
    listed = reply(project.pom("agent", "start", "work", "--agent", "codex", "--json", env=env))["session"]
    assert (listed["driver"], listed["drivable"], listed["state"], listed["lease"]) == (
        "none",
        False,
        "unknown",
        "person",
    )
    assert failure(project.pom("agent", "send", "work/codex", "hi", "--json"), 6)["error"] == "not_drivable"
    with Attached(project, "work/codex") as terminal:
        terminal.type("hello")
        terminal.shows("got hello")


def test_a_missing_or_failing_binary_is_named(project):
    project.client.env = {**project.sandbox.env, "POM_CLAUDE": "/no/such/claude"}
    with pytest.raises(PomeloError, match="POM_CLAUDE"):
        project.client.start("work")
    project.client.env["POM_CLAUDE"] = "false"
    with pytest.raises(Died, match="exited as it started"):
        project.client.start("work")
