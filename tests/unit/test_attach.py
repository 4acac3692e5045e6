"""What `pom agent attach` shows in a window, beside what the session's own terminal shows."""

import json
import os

import pyghostty
import pytest

from pomelo.cli import attach

COLUMNS = 60
ROWS = 10
LINES = b"\r\n".join(b"line %d" % number for number in range(25))
OUTPUTS = {
    "line feeds": [LINES, b"\r\nlast"],
    "scrolling up": [LINES, b"\x1b[3S"],
    "a line that is too long": [LINES, b"\x1b[H\x1b[40B" + b"-" * 200],
    "after a region of its own": [LINES, b"\x1b[2;5r\x1b[1S", b"\x1b[r", b"\x1b[3S"],
}


def rows_of(output, height):
    terminal = pyghostty.Terminal(COLUMNS, height, scrollback=0)
    terminal.feed(output)
    rows = [row.rstrip() for row in terminal.text().splitlines()]
    return rows + [""] * (height - len(rows))


@pytest.mark.parametrize("height", [ROWS + 1, ROWS + 6])
@pytest.mark.parametrize("frames", OUTPUTS.values(), ids=OUTPUTS)
def test_output_that_scrolls_never_mixes_with_the_status_line(frames, height, monkeypatch, capsysbinary):
    monkeypatch.setattr(os, "get_terminal_size", lambda *_: os.terminal_size((COLUMNS, height)))
    status = {"handle": "w/claude", "state": "idle", "lease": "person", "columns": COLUMNS, "rows": ROWS}
    attach._Screen([json.dumps(status), *frames])._show()
    shown = rows_of(capsysbinary.readouterr().out, height)
    assert shown[:ROWS] == rows_of(b"".join(frames), ROWS)
    assert not any(shown[ROWS:-1]) and "You drive this session" in shown[-1]
