from concurrent.futures import ThreadPoolExecutor

import pytest

from pomelo.core.errors import Refused
from pomelo.testing.sandbox import eventually
from tests.support import STALL, Attached, bash, events, failure, gate, prompts, reach, reply, session

WORK = "work/claude"


def test_a_persons_session_takes_sends_only_from_that_person_or_with_take(shared):
    earlier = len(events(shared, "work", "lease"))
    assert failure(shared.pom("agent", "send", WORK, "x", "--as-person", "--json"), 6)["error"] == "lease"
    assert reply(shared.pom("agent", "takeover", WORK, "--json"))["lease"] == "person"
    shared.client.takeover(WORK)
    for words in (["send", WORK, "x"], ["send", WORK, "x", "--queue"], ["interrupt", WORK]):
        assert failure(shared.pom("agent", *words, "--json"), 6)["error"] == "lease"
    assert shared.client.ask(WORK, "mine", as_person=True).result.origin == "human"
    assert session(shared, WORK).lease == "person"
    assert shared.client.ask(WORK, "taken", take=True).result.origin == "orchestrator"
    changes = [(e["from"], e["from_class"], e["to"], e["to_class"]) for e in events(shared, "work", "lease")]
    assert changes[earlier:] == [
        ("operator", "orchestrator", "person", "human"),
        ("person", "human", "operator", "orchestrator"),
    ]


def test_a_takeover_holds_queued_turns_until_release(shared, tmp_path):
    first = shared.client.send(WORK, gate(tmp_path / "go")).turn
    shared.client.send(WORK, "held", queue=True, detach=True)
    shared.client.takeover(WORK)
    (tmp_path / "go").touch()
    shared.client.wait(WORK, turn=first)
    assert shared.client.ask(WORK, "the person first", as_person=True).turn == first + 1
    assert shared.client.wait(WORK, turn=first + 2, timeout=0.5).reached == "timeout"
    assert reply(shared.pom("agent", "release", WORK, "--json"))["lease"] == "orchestrator"
    shared.client.wait(WORK, turn=first + 2)
    assert prompts(shared)[1:] == ["the person first", "held"]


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


def test_a_watcher_sees_the_screen_at_once_and_its_keys_are_dropped(shared):
    shared.client.ask(WORK, "::say something from before")
    with Attached(shared, WORK) as terminal:
        terminal.shows("something from before")
        terminal.shows("Watching: an orchestrator drives")
        terminal.child.send("dropped\r")
        shared.client.ask(WORK, "::say seen live")
        terminal.shows("seen live")
        assert "dropped" not in terminal.text().replace("keys are dropped", "")
    assert terminal.child.exitstatus == 0
    assert len(prompts(shared)) == 2


def test_a_person_types_a_turn_cancels_another_and_resizes_over_tcp(shared):
    before = session(shared, WORK).turn
    remote = {"POM_URL": reply(shared.pom("status", "--json"))["api_url"], "POM_TOKEN": shared.sandbox.home.token}
    with Attached(shared, WORK, "--take", env=remote) as terminal:
        terminal.shows("You drive")
        terminal.type("::say typed by hand")
        shared.client.wait(WORK, turn=before + 1)
        turn = shared.client.read(WORK).turns[0]
        assert (turn.origin, turn.prompt, turn.text) == ("human", "::say typed by hand", "typed by hand")
        terminal.child.setwinsize(30, 90)
        terminal.screen.resize(90, 30)
        eventually(lambda: max(line.count("─") for line in terminal.text().splitlines()) == 90)
        terminal.type(STALL)
        eventually(lambda: STALL in prompts(shared))
        terminal.child.send("\x1b")
        assert shared.client.wait(WORK, turn=before + 2).stop_reason == "cancelled"


@pytest.mark.parametrize("leftover", ["half a line", "!echo half", "/he"])
def test_what_a_person_left_in_the_box_is_not_sent(shared, leftover):
    with Attached(shared, WORK, "--take") as terminal:
        for key in leftover:
            terminal.child.send(key)
        terminal.shows(leftover[1:])
    shared.client.release(WORK)
    assert shared.client.ask(WORK, "touch x").result.prompt == "touch x"
    assert prompts(shared) == ["touch x"]
    assert not (shared.folder("work") / "x").exists()


def test_a_person_answers_the_agents_prompt_in_its_terminal(manual):
    assert manual.client.ask(WORK, bash("touch made")).wait.reached == "awaiting_input"
    with Attached(manual, WORK, "--take") as terminal:
        with pytest.raises(Refused, match="as-person"):
            manual.client.approve(WORK)
        terminal.shows("Do you want to proceed?")
        eventually(lambda: terminal.child.send("\r") and manual.client.wait(WORK, timeout=1).reached == "turn-end")
    assert (manual.folder("work") / "made").exists()
    assert session(manual, WORK).pending_permission is None


def test_what_a_person_typed_ahead_never_answers_the_next_send(shared, tmp_path):
    before = session(shared, WORK).turn
    shared.model.on("^their first", f"::until {tmp_path}/go")
    with Attached(shared, WORK, "--take") as terminal:
        terminal.type("their first")
        reach(shared, WORK, "thinking")
        terminal.type("::sleep 2.5")
        terminal.shows("queued")
    shared.client.release(WORK)
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(shared.client.ask, WORK, "::say mine", queue=True)
        try:
            eventually(lambda: session(shared, WORK).queued)
        finally:
            (tmp_path / "go").touch()
        asked = asking.result()
    assert (asked.turn, asked.result.text) == (before + 3, "mine")
    theirs = shared.client.read(WORK, turn=before + 2).turns[0]
    assert (theirs.origin, theirs.prompt, theirs.text) == ("human", "::sleep 2.5", "ok")


def test_a_persons_shell_line_is_a_turn_that_sends_wait_for(shared):
    before = session(shared, WORK).turn
    with Attached(shared, WORK, "--take") as terminal:
        terminal.child.send("!")
        terminal.shows("shell mode")
        terminal.type("touch began; until [ -e go ]; do sleep 0.05; done")
        eventually((shared.folder("work") / "began").exists)
    shared.client.release(WORK)
    assert failure(shared.pom("agent", "send", WORK, "too early", "--json"), 6)["error"] == "busy"
    (shared.folder("work") / "go").touch()
    assert shared.client.ask(WORK, "::say mine", queue=True).result.text == "mine"
    assert [turn.origin for turn in shared.client.read(WORK, since=before + 1).turns] == ["human", "orchestrator"]


def test_a_compaction_that_fails_leaves_the_session_idle(shared):
    shared.client.ask(WORK, "something to compact")
    shared.model.failing = 400
    with Attached(shared, WORK, "--take") as terminal:
        terminal.type("/compact")
        terminal.shows("Error during compaction")
    shared.model.failing = None
    assert shared.client.ask(WORK, "::say next", queue=True, take=True).result.text == "next"


def test_a_takeovers_settings_end_with_its_launch(manual):
    manual.client.stop(WORK)
    manual.client.takeover(WORK, settings={"permissions": {"allow": ["Bash"]}})
    assert manual.client.ask(WORK, bash("touch one"), as_person=True).wait.reached == "turn-end"
    manual.client.stop(WORK)
    manual.client.start("work")
    assert manual.client.ask(WORK, bash("touch two")).wait.reached == "awaiting_input"
