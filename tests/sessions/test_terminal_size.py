"""Whose size a session's terminal has."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cache

from websockets.sync.client import unix_connect

from pomelo.testing.sandbox import eventually
from tests.support import Attached, session

WORK = "work/claude"


@contextmanager
def viewer(project, handle, columns, rows):
    """Attached, with its size on the way to the host."""
    with unix_connect(project.sandbox.home.socket("api"), "ws://pomelo/v1/attach", max_queue=None) as socket:
        socket.send(json.dumps(project.client.body({"handle": handle})))
        socket.recv(60)
        socket.send(json.dumps({"columns": columns, "rows": rows}))
        yield socket


@cache
def terminal_of(pid):
    # psutil lists the machine's terminals once in a process, so a newer one is unknown to it.
    ask = "import psutil, sys; print(psutil.Process(int(sys.argv[1])).terminal())"
    return subprocess.check_output([sys.executable, "-c", ask, str(pid)], text=True).strip()


def size(project, handle):
    descriptor = os.open(terminal_of(session(project, handle).pid), os.O_RDONLY | os.O_NOCTTY)
    try:
        return tuple(os.get_terminal_size(descriptor))
    finally:
        os.close(descriptor)


def test_watching_changes_nothing_for_others_and_typing_takes_the_size(shared):
    with viewer(shared, WORK, 120, 40) as desktop:
        eventually(lambda: size(shared, WORK) == (120, 40))
        with viewer(shared, WORK, 45, 20) as phone:
            phone.send(b"dropped")
            shared.client.ask(WORK, "hello")
            assert size(shared, WORK) == (120, 40)
            shared.client.takeover(WORK)
            assert size(shared, WORK) == (120, 40)
            phone.send(b"a")
            eventually(lambda: size(shared, WORK) == (45, 20))
            desktop.send(b"b")
            eventually(lambda: size(shared, WORK) == (120, 40))
            phone.send(b"c")
            eventually(lambda: size(shared, WORK) == (45, 20))
        eventually(lambda: size(shared, WORK) == (120, 40))
    eventually(lambda: size(shared, WORK) == (160, 48))


def test_a_smaller_watcher_sees_the_screen_cropped(shared):
    with viewer(shared, WORK, 200, 60):
        eventually(lambda: size(shared, WORK) == (200, 60))
        with Attached(shared, WORK) as smaller:
            shared.client.ask(WORK, "\n".join([*["filler"] * 40, "::say the last reply"]))
            smaller.shows("● the last reply")
            assert size(shared, WORK) == (200, 60)
            eventually(lambda: [len(row) for row in smaller.text().splitlines() if row.startswith("───")] == [140, 140])
