"""Running git, or another tool that Pomelo trusts, as a plain child of the caller.

This is the cheapest way to run a command. A daemon that the tool starts on purpose, such as a signing agent, is left
alone unless the deadline passes.
"""

import os
import selectors
import subprocess
import tempfile
from dataclasses import dataclass

from pomelo.core.stopwatch import POLL_S, Stopwatch
from pomelo.runner.command import Command
from pomelo.runner.output import Output

MOST_ERROR_BYTES = 1024 * 1024
_CHUNK_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Captured:
    """How a command ended, and what it wrote to each stream."""

    status: int  # negative for a signal
    timed_out: bool
    stdout: Output
    stderr: Output


def run(command: Command, timeout: float, stdin: bytes = b"") -> Captured:
    """Run the command to its end. At the timeout, its whole process tree is killed.

    All of stdout is kept, since it is the data that the caller asked for. Raises OSError if the command cannot start.
    """
    stdout = Output()
    stderr = Output(MOST_ERROR_BYTES)
    # stderr is a file, because a daemon that a hook or a signing program starts would keep a pipe open.
    with tempfile.TemporaryFile() as input_file, tempfile.TemporaryFile() as error_file:
        input_file.write(stdin)
        input_file.seek(0)
        with subprocess.Popen(
            command.command_line(),
            cwd=command.folder,
            env=command.env,
            stdin=input_file,
            stdout=subprocess.PIPE,
            stderr=error_file,
        ) as process:
            timed_out = not _read_to_end(process, stdout, timeout)
            if timed_out:
                _end_tree(process.pid)
        error_file.seek(0)
        stderr.add(error_file.read())
    return Captured(process.returncode, timed_out, stdout, stderr)


def _read_to_end(process: subprocess.Popen[bytes], output: Output, timeout: float) -> bool:
    """Collect the process's stdout, and return whether it was complete within the timeout."""
    assert process.stdout
    stopwatch = Stopwatch()
    with selectors.PollSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while stopwatch.elapsed() < timeout:
            if selector.select(POLL_S):
                chunk = os.read(process.stdout.fileno(), _CHUNK_BYTES)
                if not chunk:
                    return True
                output.add(chunk)
            elif process.poll() is not None and not selector.select(0):
                return True  # it has exited, and a daemon of its holds the pipe
    return False


def _end_tree(pid: int) -> None:
    from pomelo.core import processes  # a client loads this module too, and seldom needs psutil

    processes.end_trees([pid])
