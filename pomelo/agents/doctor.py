"""What the checks of `pom doctor` share, those of an agent CLI and Pomelo's own."""

import os

from pomelo.runner import direct
from pomelo.runner.command import Command

TIMEOUT_S = 30


def output_of(*argv: str) -> str:
    """Run a short command, such as one that prints a version, and return what it printed.

    Raise OSError if it cannot start or does not end in time.
    """
    captured = direct.run(Command(argv, None, os.environ), TIMEOUT_S)
    if captured.timed_out:
        raise TimeoutError(f"Command '{argv}' timed out after {TIMEOUT_S} seconds")
    return captured.stdout.text().strip()
