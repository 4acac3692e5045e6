"""Running a project's own commands: set-up, teardown, checks."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pomelo.core.settings import SECRET_VARIABLES
from pomelo.workspaces.git import LOCATION_VARIABLES

COMMAND_MARK = "POM_COMMAND"  # set for these commands and all that they start
TAIL_BYTES = 32 * 1024


@dataclass
class Finished:
    status: int
    timed_out: bool
    output: str  # the end of stdout and stderr

    def __str__(self) -> str:
        return "timed out" if self.timed_out else f"exited with {self.status}"


def child_environment(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in (*SECRET_VARIABLES, *LOCATION_VARIABLES)}


def run(
    command: str,
    folder: str | Path,
    env: dict[str, str],
    timeout: float,
    stdin: bytes = b"",
    started: Callable[[int], None] = lambda group: None,
) -> Finished:
    """At the timeout the whole process group ends. A server that the command leaves behind does not hold it up."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as source:
        source.write(stdin)
        source.seek(0)
        process = subprocess.Popen(
            ["/bin/sh", "-c", command],
            cwd=folder,
            env={**child_environment(env), COMMAND_MARK: "1"},
            stdin=source,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        started(process.pid)
        expired = threading.Event()

        def end() -> None:
            expired.set()
            kill_group(process.pid)

        timer = threading.Timer(timeout, end)
        timer.start()
        process.wait()
        timer.cancel()
        output.seek(max(0, output.seek(0, os.SEEK_END) - TAIL_BYTES))
        return Finished(process.returncode, expired.is_set(), output.read(TAIL_BYTES).decode(errors="replace"))


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
