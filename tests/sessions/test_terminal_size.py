"""Whose size a session's terminal has."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from websockets.sync.client import unix_connect

from pomelo.testing.sandbox import eventually
from tests.support import Attached, session


@contextmanager
def viewer(project, handle, columns, rows):
    """Attached, and the host has heard its size."""
    with unix_connect(project.sandbox.home.socket("api"), "ws://pomelo/v1/attach", max_queue=None) as socket:
        socket.send(json.dumps(project.client.body({"handle": handle})))
        socket.recv(20)
        socket.send(json.dumps({"columns": columns, "rows": rows}))
        yield socket


def size(project, handle):
    # psutil lists the machine's terminals once in a process, so a newer one is unknown to it.
    ask = "import psutil, sys; print(psutil.Process(int(sys.argv[1])).terminal())"
    path = subprocess.check_output([sys.executable, "-c", ask, str(session(project, handle).pid)], text=True)
    descriptor = os.open(path.strip(), os.O_RDONLY | os.O_NOCTTY)
    try:
        return tuple(os.get_terminal_size(descriptor))
    finally:
        os.close(descriptor)


def test_watching_changes_nothing_for_others_and_typing_takes_the_size(project, handle):
    with viewer(project, handle, 120, 40) as desktop:
        eventually(lambda: size(project, handle) == (120, 40))
        with viewer(project, handle, 45, 20) as phone:
            phone.send(b"dropped")
            project.client.ask(handle, "hello")
            assert size(project, handle) == (120, 40)
            project.client.takeover(handle)
            assert size(project, handle) == (120, 40)
            phone.send(b"a")
            eventually(lambda: size(project, handle) == (45, 20))
            desktop.send(b"b")
            eventually(lambda: size(project, handle) == (120, 40))
            phone.send(b"c")
            eventually(lambda: size(project, handle) == (45, 20))
        eventually(lambda: size(project, handle) == (120, 40))
    eventually(lambda: size(project, handle) == (160, 48))


def test_a_smaller_watcher_sees_the_screen_cropped(project, handle):
    with viewer(project, handle, 200, 60), Attached(project, handle) as smaller:
        project.client.ask(handle, "\n".join([*["filler"] * 40, "::say the last reply"]))
        smaller.shows("● the last reply")
        assert size(project, handle) == (200, 60)
        rules = [line for line in smaller.text().splitlines() if line.startswith("───")]
        assert [len(rule) for rule in rules] == [140, 140]
