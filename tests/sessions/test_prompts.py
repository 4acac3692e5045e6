import subprocess
import sys

import pytest

from tests.support import failure, prompts, reply, session

WORK = "work/claude"


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ("!touch x", "!touch x"),
        ("/help me", "\\/help me"),
        ("  /clear", "\\/clear"),
        ("\u200b/clear", "\\/clear"),
        ("/tmp/file is broken", "/tmp/file is broken"),
        ("/a/b", "/a/b"),
        ("exit", "\\exit"),
        (" :q ", "\\:q"),
        ("C:\\dir\\", "C:\\dir\\"),
        ("see a.png", "see a.png"),
        ("-v is broken", "-v is broken"),
        ("nice :smile", "nice :smile"),
        ("ask @", "ask @"),
        ("?", "?"),
        ("one\r\ntwo", "one\ntwo"),
        ("\x1b[31mred\x1b[0m \x1b[201~text", "red text"),
        ("zero\u200bwidth", "zerowidth"),
        ("로그인\u3164수정", "로그인수정"),
    ],
)
def test_a_prompt_is_one_ordinary_turn(shared, sent, received):
    before = session(shared, WORK).turn
    asked = shared.client.ask(WORK, sent)
    assert (asked.turn, asked.result.prompt) == (before + 1, sent)
    assert prompts(shared) == [received]
    assert not (shared.folder("work") / "x").exists()


@pytest.mark.agent("fake")
@pytest.mark.parametrize("sent", ["-v is broken", " \u200b/clear\r\n\x1b[31m로그인\u3164 C:\\dir\\ "])
def test_the_command_line_hands_a_prompt_on_as_it_is(shared, sent):
    assert reply(shared.pom("agent", "ask", WORK, "--json", "--", sent))["result"]["prompt"] == sent


def test_a_long_prompt_arrives_unwrapped_while_the_cores_are_busy(shared):
    text = "\n".join(f"{n}\t漢字とかな\tline." for n in range(200))
    burners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        reply(shared.pom("agent", "ask", WORK, "--file", "-", "--json", input=text))
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()
    assert prompts(shared) == [text]


def test_a_file_with_a_bom_and_crlf_gives_the_same_prompt(shared, tmp_path):
    (tmp_path / "p.txt").write_bytes("\ufeffcafé\r\nsecond\r\n".encode())
    reply(shared.pom("agent", "ask", WORK, "--file", str(tmp_path / "p.txt"), "--json"))
    assert prompts(shared) == ["café\nsecond"]


def test_a_prompt_at_the_limit_is_typed_and_one_past_it_refused(project, handle):
    text = "word " * (1024 * 1024 // 5) + "x"
    assert project.client.ask(handle, text).wait.stop_reason == "end_turn"
    assert prompts(project)[0] == text
    assert (
        "1 MiB"
        in failure(project.pom("agent", "send", handle, "--file", "-", "--json", input=text + "y"), 1)["message"]
    )


def test_the_same_key_types_nothing(shared):
    first = shared.client.ask(WORK, "once", key="ticket-7")
    again = shared.client.send(WORK, "once", key="ticket-7")
    assert (again.turn, again.repeated) == (first.turn, True)
    assert prompts(shared) == ["once"]


def test_compact_runs_only_as_a_command(shared):
    before = shared.client.ask(WORK, "something to compact").turn
    watched = shared.client.watch("work", role="claude", timeout=120)
    asked = reply(shared.pom("agent", "ask", WORK, "--command", "/compact", "--json"))
    assert (asked["turn"], asked["wait"]["stop_reason"]) == (before + 1, "end_turn")
    assert next(line for line in watched if line["event"] == "PreCompact")["state"] == "compacting"
    assert shared.client.ask(WORK, "::say after").result.text == "after"


def test_commands_that_open_a_dialog_or_clear_leave_the_session_usable(shared):
    before = shared.client.ask(WORK, "first")
    old_id = session(shared, WORK).session_id
    for command in ("/cost", "/nosuch", "/clear"):
        assert shared.client.ask(WORK, command, command=True).wait.reached == "turn-end"
    after = shared.client.ask(WORK, "::say still here")
    assert (after.turn, after.result.text) == (before.turn + 4, "still here")
    assert session(shared, WORK).session_id != old_id
    assert prompts(shared) == ["first", "::say still here"]
