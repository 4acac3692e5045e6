"""Running a short command, such as a policy, from an event loop and with no process in between."""

import asyncio
import os
import signal
from contextlib import suppress

from pomelo.core.stopwatch import POLL_S, Stopwatch
from pomelo.runner.command import COMMAND_MARK, Command


class OutputTooLong(Exception):
    """The command printed more than its caller would read, and was killed."""


async def run(command: Command, timeout: float, stdin: bytes, most_bytes: int) -> tuple[int, bytes]:
    """Run the command, and return its exit status and its stdout. Its process group is killed however it ends.

    Raises TimeoutError, OutputTooLong once it has printed `most_bytes`, or OSError or ValueError if it cannot start.
    Time in which the machine slept does not count.
    """
    task = asyncio.create_task(_communicate(command, stdin, most_bytes))
    stopwatch = Stopwatch()
    try:
        while not task.done():
            left = timeout - stopwatch.elapsed()
            if left <= 0:
                raise TimeoutError
            await asyncio.wait([task], timeout=min(left, POLL_S))
        return task.result()
    finally:
        task.cancel()


async def _communicate(command: Command, stdin: bytes, most_bytes: int) -> tuple[int, bytes]:
    process = await asyncio.create_subprocess_exec(
        *command.command_line(),
        cwd=command.folder,
        env={**command.env, COMMAND_MARK: "1"},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    try:
        with suppress(RuntimeError):  # it has answered without reading
            process.stdin.write(stdin)
        process.stdin.close()
        try:
            await process.stdout.readexactly(most_bytes)
        except asyncio.IncompleteReadError as whole_output:
            return await process.wait(), whole_output.partial
        raise OutputTooLong
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
