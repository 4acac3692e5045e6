import base64
import json
import urllib.request
from contextlib import suppress

from pomelo.testing import failures
from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.support import bash, calls, events, reply, session

WORK = "work/claude"


def listening_flower(project):
    """Returns a function that reads Flower's API, once Flower hears the workers. It misses what runs before that."""
    url = reply(project.pom("up", "--json"))["flower_url"]
    login = base64.b64encode(f"pom:{project.sandbox.home.token}".encode()).decode()

    def get(path):
        request = urllib.request.Request(f"{url}/api/{path}", headers={"Authorization": f"Basic {login}"})
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    def hears_workers():
        with suppress(OSError):
            return get("workers?status=true")

    eventually(hears_workers, 90)
    return get


def test_a_reviewer_starts_in_a_new_folder_and_answers_through_celery(pomelo_projects):
    project = pomelo_projects(trusted=False)
    flower = listening_flower(project)
    words = ["feat-login", "--fresh", "--role", "reviewer", "--tools", "Read,Grep,Glob", "--trust"]
    started = reply(project.pom("agent", "start", *words, "--json"))["session"]
    assert (started["state"], started["lease"], started["driver"]) == ("idle", "orchestrator", "claude")
    project.model.on("Review the diff", tool("Read", file_path="README.md"), "::say Two confidential things")

    asked = reply(project.pom("agent", "ask", "feat-login/reviewer", "Review the diff on this branch", "--json"))

    assert (asked["schema"], asked["handle"], asked["turn"]) == ("pom.agent/v1", "feat-login/reviewer", 1)
    assert asked["wait"].items() >= {"reached": "turn-end", "stop_reason": "end_turn", "state": "idle"}.items()
    result = asked["result"]
    assert (result["origin"], result["depth"], result["prompt"]) == (
        "orchestrator",
        0,
        "Review the diff on this branch",
    )
    call, text = result["items"]
    assert (call["name"], call["is_error"], call["truncated"]) == ("Read", False, False)
    assert "# Example" in call["result"]
    assert text == {"kind": "text", "text": "Two confidential things"}
    assert result["usage"] == {"input_tokens": 200, "output_tokens": 20, "cache_read": 80, "cache_write": 14}
    offered = project.model.requests[-1].tools
    assert {name for name in offered if not name.startswith("mcp__pom__")} == {"Read", "Grep", "Glob"}
    assert len(offered) == 10

    def in_flower():
        ours = [task for task in flower("tasks").values() if "feat-login/reviewer" in str(task["args"])]
        succeeded = {task["name"] for task in ours if task["state"] == "SUCCESS"}
        return succeeded >= {"pomelo.start", "pomelo.send", "pomelo.wait"} and ours

    shown = json.dumps(eventually(in_flower))
    assert "Review the diff" not in shown and "confidential" not in shown


def test_fifty_asks_each_get_their_own_whole_reply(shared):
    first = session(shared, WORK).turn + 1
    for number in range(first, first + 50):
        asked = shared.client.ask(WORK, f"::say reply {number}")
        assert (asked.turn, [item.text for item in asked.result.items]) == (number, [f"reply {number}"])
        assert asked.result.usage.output_tokens == 10


def test_parallel_calls_count_their_message_once(shared):
    script = "::note two at once\n" + bash("echo a") + '\n::also Bash {"command": "echo b; false"}\n::say done'
    turn = shared.client.ask(WORK, script).result
    assert [item.kind for item in turn.items] == ["text", "tool_call", "tool_call", "text"]
    assert [(call.result[-1], call.is_error) for call in calls(turn)] == [("a", False), ("b", True)]
    assert turn.usage.output_tokens == 20


def test_a_subagents_tokens_count_but_its_steps_are_not_items(shared):
    turn = shared.client.ask(WORK, tool("Agent", description="look", prompt=bash("echo in") + "\n::say found")).result
    assert [call.name for call in calls(turn)] == ["Agent"]
    assert "found" in calls(turn)[0].result
    assert turn.usage.output_tokens == 40


def test_results_are_cut_on_a_character_unless_full(shared):
    asked = shared.client.ask(WORK, bash("printf x; printf 'é%.0s' $(seq 3000)"))
    (cut,) = calls(asked.result)
    assert (cut.result, cut.truncated) == ("x" + "é" * 1023, True)
    (whole,) = calls(shared.client.read(WORK, turn=asked.turn, full=True).turns[0])
    assert (whole.result, whole.truncated) == ("x" + "é" * 3000, False)


def test_a_very_large_result_comes_whole_from_disk(shared):
    (call,) = calls(shared.client.ask(WORK, bash("seq 60000"), full=True).result)
    assert call.result.split() == [str(n) for n in range(1, 60001)]
    assert not call.truncated


def test_read_picks_turns(shared):
    first = shared.client.ask(WORK, "one").turn
    shared.client.ask(WORK, "two")
    assert [turn.prompt for turn in shared.client.read(WORK).turns] == ["two"]
    assert [turn.prompt for turn in shared.client.read(WORK, since=first).turns] == ["one", "two"]
    assert reply(shared.pom("agent", "read", WORK, "--turn", "9999", "--json"))["turns"] == []


def test_an_api_error_ends_the_turn_and_the_next_works(shared):
    asked = reply(shared.pom("agent", "ask", WORK, "::error 400", "--json"), 1)
    assert (asked["wait"]["reached"], asked["wait"]["stop_reason"]) == ("turn-end", "error")
    assert failures.BAD_REQUEST.message in asked["wait"]["error"]["message"]
    assert shared.client.ask(WORK, "::error 429").wait.error.code == "rate_limit"
    assert shared.client.ask(WORK, "::say fine").result.text == "fine"


def test_watch_tells_the_story_of_a_turn(shared):
    turn = shared.client.ask(WORK, bash("true")).turn
    lines = [line for line in events(shared, "work") if line.get("turn") == turn]
    assert [(line["event"], line.get("state")) for line in lines] == [
        ("message", None),
        ("UserPromptSubmit", "thinking"),
        ("PreToolUse", "tool_use"),
        ("PostToolUse", "tool_use"),
        ("PostToolBatch", "thinking"),
        ("Stop", "idle"),
    ]
    assert lines[2].items() >= {"schema": "pom.agent/v1", "workspace": "work", "role": "claude", "tool": "Bash"}.items()


def test_watch_shows_live_text_and_ends_with_the_turn(shared, tmp_path):
    turn = shared.client.send(WORK, f"::until {tmp_path}/go\n::say first\\nsecond").turn
    watched = shared.client.watch("work", role="claude", until="turn-end", live=True)
    (tmp_path / "go").touch()
    lines = list(watched)
    assert "".join(line["delta"] for line in lines if line["event"] == "live_text") == "first\nsecond"
    assert lines[-1].items() >= {"event": "watch_end", "reached": "turn-end", "for_turn": turn}.items()
    assert shared.client.read(WORK, live=True).live.text == "first\nsecond"
    assert [line["event"] for line in shared.client.watch("work", role="claude", until="turn-end")] == ["watch_end"]


def test_output_for_people_is_readable_and_inert(shared):
    said = shared.pom(
        "agent", "ask", WORK, bash("printf 'a\\033]0;title\\007[bold]b'") + "\n::say All [red]done"
    ).stdout
    assert "• Bash" in said and "All [red]done" in said and "\x1b" not in said
    listed = shared.pom("agent", "ls", "work").stdout.splitlines()
    assert listed[0].split() == ["HANDLE", "STATE", "DRIVER", "TURN", "AGE", "HOLDER"]
    assert listed[1].split()[:3] == [WORK, "idle", "orchestrator"]
