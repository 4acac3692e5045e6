"""Starting a command in a pseudo-terminal."""

from typing import Any

import pexpect

from pomelo.core import platform
from pomelo.runner.command import Command


def start(command: Command, columns: int, rows: int) -> Any:
    """Start the command, and return its `pexpect.spawn`, whose stubs are too incomplete to name here.

    The child adopts its own orphans, so ending its tree ends all that it started. The caller reads its output and
    decides when it ends. Raises OSError or ValueError if it cannot start.
    """
    program, *arguments = command.command_line()
    spawn: Any = pexpect.spawn
    try:
        child = spawn(
            program,
            arguments,
            cwd=command.folder,
            env=dict(command.env),
            dimensions=(rows, columns),
            use_poll=True,
            preexec_fn=platform.adopt_orphans,
        )
    except pexpect.ExceptionPexpect as error:
        raise OSError(str(error)) from None
    child.ptyproc.delayafterclose = 0
    return child
