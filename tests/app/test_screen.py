"""The terminal that the API draws for a browser."""

import asyncio
import json

from starlette.websockets import WebSocket

from pomelo.api.screen import Screen, ScreenSocket
from pomelo.core.errors import Invalid


def drawn(output):
    screen = Screen()
    screen.terminal.resize(12, 2)
    screen.terminal.feed(output)
    return screen, dict(screen.changes()["lines"])


def test_styles_become_runs_and_a_wide_character_takes_two_cells():
    _, lines = drawn("a\x1b[1;31mbc\x1b[0;48;2;1;2;3m日\x1b[0me\u0301e\u0302")
    assert lines[0] == [
        ("a", None, None, "", 1),
        ("bc", 1, None, "bold", 2),
        ("日", None, "#010203", "", 2),
        ("e\u0301", None, None, "", 1),
        ("e\u0302", None, None, "", 1),
        ("     ", None, None, "", 5),
    ]


def test_titles_links_and_clipboard_writes_never_reach_the_page():
    _, lines = drawn("\x1b]0;title\x07\x1b]52;c;aGk=\x07\x1b]8;;javascript:x\x07link\x1b]8;;\x07")
    assert lines[0] == [("link        ", None, None, "", 12)]


def test_only_the_rows_that_changed_are_sent_again():
    screen, _ = drawn("one\r\ntwo")
    screen.terminal.feed("!")
    changes = screen.changes()
    assert (changes["lines"], changes["cursor"]) == ([(1, [("two!        ", None, None, "", 12)])], (4, 1))
    assert screen.changes()["lines"] == []


def test_the_refusal_of_a_session_without_a_screen_reaches_the_page():
    refusal = json.dumps(Invalid("it has no screen").to_wire())
    sent = []

    async def receive():
        return {"type": "websocket.connect"}

    async def send(message):
        sent.append(message)

    async def relay():
        socket = ScreenSocket(WebSocket({"type": "websocket"}, receive, send))
        await socket.accept()
        await socket.send_text(refusal)

    asyncio.run(relay())
    assert sent[-1]["text"] == refusal
