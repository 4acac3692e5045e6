"""What the tests of sessions and of the stack share."""

import json
import os
import signal
import sys

import pexpect
import psutil
import pyghostty

from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool

STALL = "::sleep 600"  # a step that holds the turn for longer than any test may take


def bash(command, **more):
    return tool("Bash", command=command, **more)


def mcp(name, **arguments):
    return tool(f"mcp__pom__{name}", **arguments)


def gate(path):
    """A step that holds the turn until the file exists."""
    return bash(f"until [ -e '{path}' ]; do sleep 0.05; done")


def calls(turn):
    return [item for item in turn.items if item.kind == "tool_call"]


def session(project, handle):
    workspace = handle.rpartition("/")[0]
    return next(found for found in project.client.ls(workspace).sessions if found.handle == handle)


def reach(project, handle, state):
    eventually(lambda: session(project, handle).state == state)


def events(project, workspace, name=None):
    return [e for e in project.client.watch(workspace, from_start=True, timeout=0) if name in (None, e["event"])]


def prompts(project):
    """What the model was asked, one entry for each turn."""
    return [request.prompt.rstrip() for request in project.model.requests if request.calls == 0]


def reply(done, status=0):
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def failure(done, status):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    body = json.loads(done.stderr)
    assert body["schema"] == "pom.agent/v1"
    return body


def kill(sandbox, process):
    """Returns once the supervisor has replaced it."""
    pid = eventually(lambda: sandbox.pid(process))
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: sandbox.pid(process) not in (None, pid))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Attached:
    """`pom agent attach` in a terminal of its own."""

    def __init__(self, project, *words, env=None):
        command = ["-Pm", "pomelo", "agent", "attach", *words]
        env = {**project.sandbox.env, "TERM": "xterm-256color", **(env or {})}
        self.child = pexpect.spawn(sys.executable, command, cwd=project.path, env=env, dimensions=(40, 140))
        self.screen = pyghostty.Terminal(140, 40)

    def text(self):
        try:
            while True:
                self.screen.feed(self.child.read_nonblocking(65536, 0.02))
        except (pexpect.TIMEOUT, pexpect.EOF):
            return self.screen.text()

    def shows(self, words):
        try:
            eventually(lambda: words in self.text())
        except AssertionError:
            raise AssertionError(f"{words!r} is not on the screen:\n{self.text()}") from None

    def type(self, words, enter=True):
        self.child.send(words)
        self.shows(words)
        if enter:
            self.child.send("\r")

    def __enter__(self):
        self.shows("Ctrl-] detaches")
        return self

    def __exit__(self, *error):
        if not any(error) and self.child.isalive():
            self.child.send("\x1d")
            self.child.expect(pexpect.EOF)
        self.child.close(force=True)
