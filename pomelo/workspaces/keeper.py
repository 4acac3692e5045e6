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
from typing import IO

from pomelo.core import platform

KEPT_BYTES = 16 * 1024  # of each end of the output
GAP = "\n[Pomelo left out the middle of this output.]\n"
_CHUNK_BYTES = 64 * 1024
_MOST_PENDING_CHUNKS = 16  # the largest pipe holds no more


class CappedOutput:
    """The start and the end of a stream of any length."""

    def __init__(self) -> None:
        self._start = b""
        self._end = b""
        self._is_cut = False

    def add(self, data: bytes) -> None:
        room = KEPT_BYTES - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        if len(self._end) > KEPT_BYTES:
            self._end = self._end[-KEPT_BYTES:]
            self._is_cut = True

    def text(self) -> str:
        if self._is_cut:
            return self._start.decode(errors="replace") + GAP + self._end.decode(errors="replace")
        return (self._start + self._end).decode(errors="replace")


def main() -> None:
    order = json.loads(sys.stdin.buffer.readline())
    platform.adopt_orphans()
    output_pipe, output_end = os.pipe()
    try:
        command = subprocess.Popen(
            ["/bin/sh", "-c", order["command"]],
            cwd=order["folder"],
            env=order["env"],
            stdin=subprocess.PIPE,
            stdout=output_end,
            stderr=output_end,
            start_new_session=True,
        )
    except OSError as error:
        return _report(127, str(error))
    os.close(output_end)
    threading.Thread(target=_feed, args=(command.stdin, base64.b64decode(order["stdin"])), daemon=True).start()
    ended_pipe, ended_end = os.pipe()
    reaper = threading.Thread(target=_reap, args=(command.pid, ended_end))
    reaper.start()
    output = _collect(command.pid, output_pipe, ended_pipe)
    _report(int(os.read(ended_pipe, 16)), output.text())
    while os.read(output_pipe, _CHUNK_BYTES):  # a server that it left would die of writing to a closed pipe
        pass
    reaper.join()


def _collect(pid: int, output_pipe: int, ended_pipe: int) -> CappedOutput:
    """Reads the output until the command has ended."""
    output = CappedOutput()
    lifeline = sys.stdin.fileno()
    watched = [output_pipe, ended_pipe, lifeline]
    while True:
        ready = select.select(watched, [], [])[0]
        if ended_pipe in ready:
            break
        if lifeline in ready:
            watched.remove(lifeline)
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
    """Collects children until there is none, and passes the command's own exit status on."""
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == command:
                os.write(ended_end, b"%d" % os.waitstatus_to_exitcode(status))


def _may_have_descendants() -> bool:
    if not platform.LINUX:  # orphans go elsewhere
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _report(status: int, output: str) -> None:
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "w") as report:
        json.dump({"status": status, "output": output, "left_processes": _may_have_descendants()}, report)


if __name__ == "__main__":
    main()
