"""Running a project's own commands: set-up, teardown, checks, git's hooks, pushes and the fleet's commands.

Each has a deadline and capped output. What it leaves running belongs to its owner, a name that the caller chooses, and
`end` ends all of that.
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
from pathlib import Path

import psutil

from pomelo.core import processes
from pomelo.core.settings import SECRET_VARIABLES
from pomelo.core.stopwatch import POLL_S, Stopwatch
from pomelo.vcs.git import LOCATION_VARIABLES
from pomelo.workspaces import keeper

COMMAND_MARK = "POM_COMMAND"  # set for these commands and all that they start; its value stands for their owner
_LAST_WORDS_S = 5


@dataclass
class Finished:
    status: int
    timed_out: bool
    output: str  # the start and the end of stdout and stderr
    seconds: float = 0  # less those for which the machine slept
    left_processes: bool = True  # some that it started may still run

    def __str__(self) -> str:
        if self.timed_out:
            return "timed out"
        return f"exited with {self.status}"


def child_environment(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in (*SECRET_VARIABLES, *LOCATION_VARIABLES)}


def never() -> bool:
    return False


def run(
    command: str,
    folder: str | Path,
    env: dict[str, str],
    timeout: float,
    *,
    stdin: bytes = b"",
    owner: str | None = None,
    is_unwanted: Callable[[], bool] = never,
) -> Finished:
    """Runs a shell command. At the timeout, or once `is_unwanted`, it is killed with all that it started.

    A server that the command leaves behind does not hold it up. It runs until `end(owner)`, and without an owner it
    ends now.
    """
    name = owner or uuid.uuid4().hex
    mark = {COMMAND_MARK: _mark(name)}
    order = {
        "command": command,
        "folder": str(folder),
        "env": child_environment(env) | mark,
        "stdin": base64.b64encode(stdin).decode(),
    }
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", keeper.__name__],
        env=child_environment(dict(os.environ)) | mark,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()
    finished = _await_report(process, order, timeout, is_unwanted)
    if owner is None and finished.left_processes:  # finding them means reading every process of the machine
        end(name)
    return finished


def end(owner: str) -> None:
    """Ends every process that the owner's commands have left, also if another worker ran them."""
    mark = _mark(owner)
    processes.end_trees([pid for pid in psutil.pids() if processes.variable(pid, COMMAND_MARK) == mark])


def shorten(output: str, most_chars: int) -> str:
    """Keeps the start of a command's output, where the first error is, and its end, where the summary is."""
    if len(output) <= most_chars:
        return output
    half = most_chars // 2
    return output[:half] + keeper.GAP + output[-half:]


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _mark(owner: str) -> str:
    return hashlib.sha256(os.fsencode(owner)).hexdigest()[:24]


def _await_report(
    process: subprocess.Popen[bytes], order: object, timeout: float, is_unwanted: Callable[[], bool]
) -> Finished:
    assert process.stdin and process.stdout
    stopwatch = Stopwatch()
    timed_out = False
    with process.stdout, selectors.PollSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        with suppress(BrokenPipeError), process.stdin:  # closing it has the keeper end a command that still runs
            process.stdin.write(json.dumps(order).encode() + b"\n")
            process.stdin.flush()
            while not selector.select(min(POLL_S, timeout - stopwatch.elapsed())):
                timed_out = stopwatch.elapsed() >= timeout
                if timed_out or is_unwanted():
                    break
        if not selector.select(_LAST_WORDS_S):
            processes.end_trees([process.pid])
        report = process.stdout.read()
    try:
        outcome = json.loads(report)
    except ValueError:  # the keeper itself was killed
        return Finished(-signal.SIGKILL, timed_out, "", stopwatch.elapsed())
    return Finished(**outcome, timed_out=timed_out and outcome["status"] != 0, seconds=stopwatch.elapsed())
