"""The keepers of scenarios' commands, as their caller sees them. pooled_keeper.py is the program that they run.

Python takes longer to start than many commands take to run. So it is started once, as the forker, which forks a keeper
for each command that runs at the same time. A keeper runs one command after another. The forker and its keepers are
ended once no command has run for a few seconds.
"""

import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pomelo.core import platform, processes
from pomelo.runner import pooled_keeper
from pomelo.runner.command import Command, child_environment
from pomelo.runner.keeper import request_for

IDLE_S = 2.0
_ANSWER_WAIT_S = 60.0
_STATUS_WAIT_S = 5.0  # for a keeper whose command has been killed
_STATUS_BYTES = 16


@dataclass(frozen=True)
class Keeper:
    """One keeper process. `status_pipe` becomes readable when its command is gone, or the keeper itself is."""

    pid: int
    connection: socket.socket
    status_pipe: int

    def start(self, command: Command, streams: Sequence[int]) -> int:
        """Start the command with this stdout and stderr, and return its pid. Raises as `subprocess.Popen` does."""
        return _ask_for_process(self.connection, request_for(command), streams)

    def wait(self, seconds: float) -> bool:
        """Wait for `status_pipe`, and return whether it is readable."""
        poll = select.poll()
        poll.register(self.status_pipe, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def read_status(self) -> int | None:
        """Return the status of a command that has exited or been killed, or None if the keeper is dead or stopped."""
        if self.wait(_STATUS_WAIT_S):
            printed = os.read(self.status_pipe, _STATUS_BYTES)
            if printed:
                return int(printed)
        processes.end_trees([self.pid])
        self.wait(_STATUS_WAIT_S)
        return None

    def close(self) -> None:
        self.connection.close()
        os.close(self.status_pipe)


class _Forker:
    """The process that forks keepers. It adopts the children of a keeper that is killed."""

    def __init__(self) -> None:
        self._connection, its_end = _connect()
        with its_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", pooled_keeper.__name__],
                env=child_environment(os.environ),
                stdin=its_end.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def fork_keeper(self) -> Keeper:
        connection, its_end = _connect()
        status_pipe, status_end = os.pipe()
        try:
            pid = _ask_for_process(self._connection, {}, [its_end.fileno(), status_end])
        except OSError:
            os.close(status_pipe)
            raise
        finally:
            its_end.close()
            os.close(status_end)
        return Keeper(pid, connection, status_pipe)

    def end(self) -> None:
        """Kill the forker with all of its descendants."""
        if self.process.poll() is None:
            processes.end_trees([self.process.pid])
        self.process.wait()
        self._connection.close()


class Pool:
    """The keepers of one process, for any of its threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._forker: _Forker | None = None
        self._idle: list[Keeper] = []
        self._busy: set[Keeper] = set()
        self._last_used = 0.0

    @contextmanager
    def borrow(self) -> Iterator[Keeper]:
        """Yield a keeper for one command. After an exception it is killed, since its command may still be running."""
        with self._lock:
            keeper = self._take_idle() or self._fork_keeper()
            self._busy.add(keeper)
        is_reusable = False
        try:
            yield keeper
            is_reusable = not keeper.wait(0)
        finally:
            with self._lock:
                self._busy.remove(keeper)
                self._last_used = time.monotonic()
                if is_reusable:
                    self._idle.append(keeper)
                else:
                    self._discard(keeper)

    def _take_idle(self) -> Keeper | None:
        while self._idle:
            keeper = self._idle.pop()
            if not keeper.wait(0):
                return keeper
            keeper.close()  # it has been killed
        return None

    def _fork_keeper(self) -> Keeper:
        if self._forker is None or self._forker.process.poll() is not None:
            self._forker = _Forker()
            threading.Thread(target=self._end_when_idle, args=(self._forker,), daemon=True).start()
        return self._forker.fork_keeper()

    def _discard(self, keeper: Keeper) -> None:
        """Kill the keeper's tree, and what the forker has adopted if the keeper is dead already."""
        processes.end_trees([keeper.pid])
        keeper.close()
        if self._forker is not None and self._forker.process.poll() is None:
            others = {other.pid for other in (*self._idle, *self._busy)}
            processes.end_trees(set(platform.children(self._forker.process.pid)) - others)

    def _end_when_idle(self, forker: _Forker) -> None:
        while True:
            time.sleep(IDLE_S / 2)
            with self._lock:
                if not self._busy and time.monotonic() - self._last_used >= IDLE_S:
                    while self._idle:
                        self._idle.pop().close()
                    forker.end()
                    return


def _connect() -> tuple[socket.socket, socket.socket]:
    """Return this process's end of a new connection, and the end for the forker or a keeper."""
    ours, theirs = socket.socketpair()
    ours.settimeout(_ANSWER_WAIT_S)
    return ours, theirs


def _ask_for_process(connection: socket.socket, request: Mapping[str, Any], descriptors: Sequence[int]) -> int:
    """Have the forker or a keeper start a process, and return its pid. Raises the error that prevented that."""
    try:
        pooled_keeper.send(connection, request, descriptors)
        answer, _ = pooled_keeper.receive(connection)
    except (ConnectionError, TimeoutError):
        connection.close()  # so that the other side exits, and no late answer is taken for the next one
        raise OSError(None, "its parent process was killed or does not answer") from None
    if "errno" in answer:
        raise OSError(answer["errno"], os.strerror(answer["errno"]), answer["filename"])
    if "invalid" in answer:
        raise ValueError(answer["invalid"])
    return int(answer["pid"])
