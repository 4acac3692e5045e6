"""The parents of scenarios' commands. pool.py starts this program, and is its caller.

The program starts as the forker, which forks a keeper for each request. A keeper runs one command at a time, adopts its
orphans, and kills them when it exits. It prints the command's status once all of them are gone.

The stdin of each is a socket to the caller. A request is a line of JSON with two descriptors, and its answer has the
new process's pid or why there is none. When the socket closes, each kills all of its descendants and exits.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pomelo.core import platform
from pomelo.runner import keeper

_CHUNK_BYTES = 64 * 1024


def main() -> None:
    caller = socket.socket(fileno=sys.stdin.fileno())
    try:
        with suppress(ConnectionError):
            platform.adopt_orphans()
            _fork_keepers(caller)
            platform.adopt_orphans()  # a fork does not inherit it
            exits_pipe = _pipe_of_child_exits()
            while True:
                _run_next(caller, exits_pipe)
    finally:
        _end_children()


def send(connection: socket.socket, message: Mapping[str, Any], descriptors: Sequence[int] = ()) -> None:
    """Send a request or an answer. The two sides take turns."""
    line = json.dumps(message).encode() + b"\n"
    sent = 0
    if descriptors:
        sent = socket.send_fds(connection, [line], descriptors)
    if sent < len(line):
        connection.sendall(line[sent:])


def receive(connection: socket.socket) -> tuple[Any, list[int]]:
    """Return the other side's message with its descriptors. Raises ConnectionError if that side is gone."""
    line = b""
    descriptors = []
    while not line.endswith(b"\n"):
        chunk, received, _, _ = socket.recv_fds(connection, _CHUNK_BYTES, 2)
        if not chunk:
            raise ConnectionResetError
        line += chunk
        descriptors += received
    return json.loads(line), descriptors


def _fork_keepers(caller: socket.socket) -> None:
    """Fork for each request. Only a new keeper returns, with the request's descriptors as stdin and stdout."""
    while True:
        _, (stdin, stdout) = receive(caller)
        try:
            pid = os.fork()
            if pid == 0:
                os.dup2(stdin, sys.stdin.fileno())
                os.dup2(stdout, sys.stdout.fileno())
                return
            send(caller, {"pid": pid})
        except OSError as error:
            send(caller, {"errno": error.errno, "filename": None})
        finally:
            os.close(stdin)
            os.close(stdout)


def _run_next(caller: socket.socket, exits_pipe: int) -> None:
    """Wait for a request, and run its command. Raises ConnectionError once the caller is gone."""
    request, (stdout, stderr) = receive(caller)
    try:
        command = keeper.start(request, subprocess.DEVNULL, stdout, stderr)
    except OSError as error:
        send(caller, {"errno": error.errno, "filename": error.filename})
        return
    except ValueError as error:
        send(caller, {"invalid": str(error)})
        return
    finally:
        os.close(stdout)
        os.close(stderr)
    send(caller, {"pid": command.pid})
    try:
        command.returncode = _await_exit(command.pid, caller, exits_pipe)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(command.pid, signal.SIGKILL)
    _end_children()
    os.write(sys.stdout.fileno(), b"%d" % command.returncode)


def _pipe_of_child_exits() -> int:
    """Return a pipe that becomes readable whenever a child exits."""
    pipe, end = os.pipe()
    os.set_blocking(end, False)
    signal.set_wakeup_fd(end, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return pipe


def _await_exit(command: int, caller: socket.socket, exits_pipe: int) -> int:
    """Collect the children that exit, and return the command's status once it is among them."""
    while True:
        ready = select.select([caller.fileno(), exits_pipe], [], [])[0]
        if caller.fileno() in ready:  # the caller sends nothing during a run, so it is gone
            raise ConnectionResetError
        os.read(exits_pipe, _CHUNK_BYTES)
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == command:
                return os.waitstatus_to_exitcode(status)
            if not pid:
                break


def _end_children() -> None:
    """Kill and collect this process's children, then those that it has adopted from them, and so on."""
    while keeper.may_have_descendants():
        killed = []
        for pid in platform.children(os.getpid()):
            with suppress(PermissionError):  # it has become another user's
                os.kill(pid, signal.SIGKILL)
                killed.append(pid)
        if not killed:
            return
        for pid in killed:
            os.waitpid(pid, 0)


if __name__ == "__main__":
    main()
