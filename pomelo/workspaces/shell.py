"""The former interface of `runner.kept`, until its last caller has moved."""

from collections.abc import Callable
from pathlib import Path

from pomelo.runner import kept
from pomelo.runner.command import COMMAND_MARK, Command, child_environment, never
from pomelo.runner.kept import Finished, end
from pomelo.runner.output import shorten

__all__ = ["COMMAND_MARK", "Finished", "child_environment", "end", "never", "run", "shorten"]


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
    return kept.run(Command.shell(command, folder, env), timeout, stdin=stdin, owner=owner, is_unwanted=is_unwanted)


def kill_group(pid: int) -> None:
    import os
    from contextlib import suppress

    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, 9)
