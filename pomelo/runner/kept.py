"""Running a project's own commands under a keeper: set-up, teardown, checks, git's hooks, pushes and `on_done`.

The keeper (keeper.py) is a small parent process that adopts the command's orphans. What a command leaves running
belongs to its owner, a name that the caller chooses, and `end` ends all of that.
"""

import base64
import hashlib
import json
import os
import selectors
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pomelo.core import processes
from pomelo.core.stopwatch import POLL_S, Stopwatch
from pomelo.runner import keeper, shared_ssh
from pomelo.runner.command import COMMAND_MARK, Command, child_environment, never

_REPORT_WAIT_S = 5  # for a keeper that was told to end its command


@dataclass
class Finished:
    """How a project's command ended."""

    status: int  # negative for a signal
    timed_out: bool
    output: str  # the start and the end of stdout and stderr together
    seconds: float = 0  # less those for which the machine slept
    left_processes: bool = True  # some that it started may still have been running when it ended

    def __str__(self) -> str:
        if self.timed_out:
            return "timed out"
        return f"exited with {self.status}"


def run(
    command: Command,
    timeout: float,
    *,
    stdin: bytes = b"",
    owner: str | None = None,
    is_unwanted: Callable[[], bool] = never,
    keep_shared_ssh: bool = False,
) -> Finished:
    """Run the command to its end. At the timeout, or once `is_unwanted`, it is killed with all that it started.

    A server that the command leaves behind does not hold it up. The server runs until `end(owner)`, and without an
    owner it ends now. With `keep_shared_ssh`, an SSH connection that other programs may be using is left running. A
    command that cannot start has the status 127.
    """
    name = owner or uuid.uuid4().hex
    mark = {COMMAND_MARK: _mark(name)}
    request = keeper.request_for(command)
    request["env"].update(mark)
    line = json.dumps({**request, "stdin": base64.b64encode(stdin).decode()})
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", keeper.__name__],
        env=child_environment(os.environ) | mark,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()
    finished = _await_report(process, line, timeout, is_unwanted)
    if owner is None and finished.left_processes:  # finding them means reading every process of the machine
        if keep_shared_ssh:
            _end_all_but_shared_ssh(name, process.pid)
        else:
            end(name)
    return finished


def end(owner: str) -> None:
    """End every process that the owner's commands have left, also if another worker ran them."""
    processes.end_trees(processes.with_variable(COMMAND_MARK, _mark(owner)))


def _end_all_but_shared_ssh(owner: str, keeper_pid: int) -> None:
    left = processes.freeze(processes.with_variable(COMMAND_MARK, _mark(owner)))
    spared = shared_ssh.connections(left)
    if spared:
        spared.add(keeper_pid)  # under which they count as the stack's, and end with it
    processes.kill(process for process in left if process.pid not in spared)
    processes.thaw([process for process in left if process.pid in spared])


def _mark(owner: str) -> str:
    return hashlib.sha256(os.fsencode(owner)).hexdigest()[:24]


def _await_report(
    process: subprocess.Popen[bytes], request: str, timeout: float, is_unwanted: Callable[[], bool]
) -> Finished:
    """Give the keeper its request, and wait until it reports how the command ended."""
    assert process.stdin and process.stdout
    stopwatch = Stopwatch()
    timed_out = False
    with process.stdout, selectors.PollSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        # Closing its stdin has the keeper end a command that still runs.
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(request.encode() + b"\n")
            process.stdin.flush()
            while not selector.select(min(POLL_S, timeout - stopwatch.elapsed())):
                timed_out = stopwatch.elapsed() >= timeout
                if timed_out or is_unwanted():
                    break
        if not selector.select(_REPORT_WAIT_S):
            processes.end_trees([process.pid])
        printed = process.stdout.read()
    try:
        report = json.loads(printed)
    except ValueError:  # the keeper itself was killed
        return Finished(-signal.SIGKILL, timed_out, "", stopwatch.elapsed())
    return Finished(
        status=report["status"],
        timed_out=timed_out and report["status"] != 0,
        output=report["output"],
        seconds=stopwatch.elapsed(),
        left_processes=report["left_processes"],
    )
