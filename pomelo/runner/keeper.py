"""The parent of one of a project's commands. It lives for as long as any process that the command started.

It adopts the command's orphans, so ending the keeper's tree ends them all, whatever session or environment they have
moved to. It reads one line of JSON, runs the command that this describes, and prints the outcome as JSON. If its stdin
closes before the command has ended, its caller is gone, and it ends the command.
"""

import base64
import json
import os
import select
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, TYPE_CHECKING, TypedDict

from pomelo.core import platform
from pomelo.runner.output import Output

if TYPE_CHECKING:  # a keeper is started for each command, so it loads little
    from pomelo.runner.command import Command

MOST_OUTPUT_BYTES = 32 * 1024
_CHUNK_BYTES = 64 * 1024
_MOST_PENDING_CHUNKS = 16  # the largest pipe holds no more


class Request(TypedDict):
    """A command as it travels to a keeper, be that this program or one of the pool."""

    argv: list[str]
    folder: str
    env: dict[str, str]


def request_for(command: "Command") -> Request:
    """Return what a keeper needs to start the command."""
    return Request(argv=command.command_line(), folder=str(command.folder or os.curdir), env=dict(command.env))


def start(request: Request, stdin: int, stdout: int, stderr: int) -> subprocess.Popen[bytes]:
    """Start the command in a session of its own.

    Raises OSError if it cannot start, or ValueError for what no process can be given, such as a null byte.
    """
    return subprocess.Popen(
        request["argv"],
        cwd=request["folder"],
        env=request["env"],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    platform.adopt_orphans()
    output_pipe, output_end = os.pipe()
    try:
        command = start(request, subprocess.PIPE, output_end, output_end)
    except (OSError, ValueError) as error:
        _report(127, str(error))
        return
    os.close(output_end)
    stdin = base64.b64decode(request["stdin"])
    threading.Thread(target=_feed, args=(command.stdin, stdin), daemon=True).start()
    ended_pipe, ended_end = os.pipe()
    reaper = threading.Thread(target=_reap, args=(command.pid, ended_end))
    reaper.start()
    output = _collect(command.pid, output_pipe, ended_pipe)
    status = int(os.read(ended_pipe, 16))
    _report(status, output.text())
    # A server that the command left would die of writing to a closed pipe.
    while os.read(output_pipe, _CHUNK_BYTES):
        pass
    reaper.join()


def _collect(pid: int, output_pipe: int, ended_pipe: int) -> Output:
    """Read the command's output until it has ended. End it if the keeper's caller goes away."""
    output = Output(MOST_OUTPUT_BYTES)
    caller_pipe = sys.stdin.fileno()
    watched = [output_pipe, ended_pipe, caller_pipe]
    while True:
        ready = select.select(watched, [], [])[0]
        if ended_pipe in ready:
            break
        if caller_pipe in ready:
            watched.remove(caller_pipe)
            _end_command(pid)
        if output_pipe in ready:
            data = os.read(output_pipe, _CHUNK_BYTES)
            output.add(data)
            if not data:
                watched.remove(output_pipe)
    for _ in range(_MOST_PENDING_CHUNKS):
        if select.select([output_pipe], [], [], 0)[0]:
            output.add(os.read(output_pipe, _CHUNK_BYTES))
    return output


def _end_command(pid: int) -> None:
    from pomelo.core import processes  # psutil takes longer to load than most commands take to run

    processes.end_trees([pid, *platform.children(os.getpid())])


def _feed(stdin: IO[bytes], data: bytes) -> None:
    with suppress(BrokenPipeError), stdin:
        stdin.write(data)


def _reap(command: int, ended_end: int) -> None:
    """Collect children until there is none, and write the command's own exit status to `ended_end`."""
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == command:
                os.write(ended_end, b"%d" % os.waitstatus_to_exitcode(status))


def may_have_descendants() -> bool:
    """Return False if it is certain that this process, which adopts orphans, has no descendant."""
    if not platform.LINUX:  # orphans go elsewhere
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _report(status: int, output: str) -> None:
    report = {"status": status, "output": output, "left_processes": may_have_descendants()}
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "w") as stdout:
        json.dump(report, stdout)


if __name__ == "__main__":
    main()
