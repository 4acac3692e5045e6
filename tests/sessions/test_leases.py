import pytest

from pomelo.core.errors import Refused
from pomelo.testing.sandbox import eventually
from tests.support import Attached, bash, events, failure, gate, prompts, reach, reply, session


def test_a_persons_session_takes_sends_only_from_that_person_or_with_take(project, handle):
    assert failure(project.pom("agent", "send", handle, "x", "--as-person", "--json"), 6)["error"] == "lease"
    assert reply(project.pom("agent", "takeover", handle, "--json"))["lease"] == "person"
    project.client.takeover(handle)
    for words in (["send", handle, "x"], ["send", handle, "x", "--queue"], ["interrupt", handle]):
        assert failure(project.pom("agent", *words, "--json"), 6)["error"] == "lease"
    assert project.client.ask(handle, "mine", as_person=True).result.origin == "human"
    assert session(project, handle).lease == "person"
    assert project.client.ask(handle, "taken", take=True).result.origin == "orchestrator"
    changes = [(e["from"], e["from_class"], e["to"], e["to_class"]) for e in events(project, "work", "lease")]
    assert changes == [("operator", "orchestrator", "person", "human"), ("person", "human", "operator", "orchestrator")]


def test_a_takeover_holds_queued_turns_until_release(project, handle, tmp_path):
    project.client.send(handle, gate(tmp_path / "go"))
    project.client.send(handle, "held", queue=True, detach=True)
    project.client.takeover(handle)
    (tmp_path / "go").touch()
    project.client.wait(handle, turn=1)
    assert project.client.ask(handle, "the person first", as_person=True).turn == 2
    assert project.client.wait(handle, turn=3, timeout=0.5).reached == "timeout"
    assert reply(project.pom("agent", "release", handle, "--json"))["lease"] == "orchestrator"
    project.client.wait(handle, turn=3)
    assert prompts(project)[1:] == ["the person first", "held"]


def test_takeover_reopens_a_conversation_with_its_limits(project):
    started = project.client.start("work", role="reviewer", fresh=True, tools="Read", prompt="earlier").session
    project.client.wait(started.handle)
    project.client.stop(started.handle)
    project.client.start("work", role="reviewer", fresh=True)
    project.client.stop(started.handle)
    words = ["work", "--session-id", started.session_id, "--settings", '{"disableAllHooks": true}']
    assert reply(project.pom("agent", "takeover", *words, "--json"))["handle"] == started.handle
    assert project.client.ask(started.handle, "back", as_person=True).turn == 2
    assert "earlier" in project.model.bodies[-1] and "Bash" not in project.model.requests[-1].tools


def test_a_watcher_sees_the_screen_at_once_and_its_keys_are_dropped(project, handle):
    project.client.ask(handle, "::say something from before")
    with Attached(project, handle) as terminal:
        terminal.shows("something from before")
        terminal.shows("Watching: an orchestrator drives")
        terminal.child.send("dropped\r")
        project.client.ask(handle, "::say seen live")
        terminal.shows("seen live")
        assert "dropped" not in terminal.text().replace("keys are dropped", "")
    assert terminal.child.exitstatus == 0
    assert len(prompts(project)) == 2


def test_a_person_types_a_turn_cancels_another_and_resizes_over_tcp(project, handle):
    remote = {"POM_URL": reply(project.pom("status", "--json"))["api_url"], "POM_TOKEN": project.sandbox.home.token}
    with Attached(project, handle, "--take", env=remote) as terminal:
        terminal.shows("You drive")
        terminal.type("::say typed by hand")
        project.client.wait(handle, turn=1)
        turn = project.client.read(handle).turns[0]
        assert (turn.origin, turn.prompt, turn.text) == ("human", "::say typed by hand", "typed by hand")
        terminal.child.setwinsize(30, 90)
        terminal.screen.resize(90, 30)
        eventually(lambda: max(line.count("─") for line in terminal.text().splitlines()) == 90)
        terminal.type("::sleep 30")
        reach(project, handle, "thinking")
        terminal.child.send("\x1b")
        assert project.client.wait(handle, turn=2, timeout=10).stop_reason == "cancelled"


@pytest.mark.parametrize("leftover", ["half a line", "!echo half", "/he"])
def test_what_a_person_left_in_the_box_is_not_sent(project, handle, leftover):
    with Attached(project, handle, "--take") as terminal:
        for key in leftover:
            terminal.child.send(key)
        terminal.shows(leftover[1:])
    project.client.release(handle)
    assert project.client.ask(handle, "touch x").result.prompt == "touch x"
    assert prompts(project) == ["touch x"]
    assert not (project.folder("work") / "x").exists()


def test_a_person_answers_the_agents_prompt_in_its_terminal(project):
    handle = project.client.start("work").session.handle
    assert project.client.ask(handle, bash("touch made")).wait.reached == "awaiting_input"
    with Attached(project, handle, "--take") as terminal:
        with pytest.raises(Refused, match="as-person"):
            project.client.approve(handle)
        terminal.shows("Do you want to proceed?")
        eventually(lambda: terminal.child.send("\r") and project.client.wait(handle, timeout=1).reached == "turn-end")
    assert (project.folder("work") / "made").exists()
    assert session(project, handle).pending_permission is None


def test_what_a_person_typed_ahead_never_answers_the_next_send(project, handle):
    with Attached(project, handle, "--take") as terminal:
        terminal.type("::sleep 1.5")
        reach(project, handle, "thinking")
        terminal.type("::sleep 2.5")
    project.client.release(handle)
    asked = project.client.ask(handle, "::say mine", queue=True, timeout=30)
    assert (asked.turn, asked.result.text) == (3, "mine")
    theirs = project.client.read(handle, turn=2).turns[0]
    assert (theirs.origin, theirs.prompt, theirs.text) == ("human", "::sleep 2.5", "ok")


def test_a_persons_shell_line_is_a_turn_that_sends_wait_for(project, handle):
    with Attached(project, handle, "--take") as terminal:
        terminal.child.send("!")
        terminal.shows("shell mode")
        terminal.type("touch began; until [ -e go ]; do sleep 0.05; done")
        eventually((project.folder("work") / "began").exists)
    project.client.release(handle)
    assert failure(project.pom("agent", "send", handle, "too early", "--json"), 6)["error"] == "busy"
    (project.folder("work") / "go").touch()
    assert project.client.ask(handle, "::say mine", queue=True, timeout=30).result.text == "mine"
    assert [turn.origin for turn in project.client.read(handle, since=1).turns] == ["human", "orchestrator"]


def test_a_compaction_that_fails_leaves_the_session_idle(project, handle):
    project.client.ask(handle, "something to compact")
    project.model.failing = 400
    with Attached(project, handle, "--take") as terminal:
        terminal.type("/compact")
        terminal.shows("Error during compaction")
    project.model.failing = None
    assert project.client.ask(handle, "::say next", queue=True, take=True, timeout=20).result.text == "next"


def test_a_takeovers_settings_end_with_its_launch(project):
    handle = project.client.start("work").session.handle
    project.client.stop(handle)
    project.client.takeover(handle, settings={"permissions": {"allow": ["Bash"]}})
    assert project.client.ask(handle, bash("touch one"), as_person=True).wait.reached == "turn-end"
    project.client.stop(handle)
    project.client.start("work")
    assert project.client.ask(handle, bash("touch two")).wait.reached == "awaiting_input"
