"""What the checks of `pom doctor` share, those of an agent CLI and Pomelo's own."""

import subprocess

TIMEOUT_S = 30


def output_of(*command: str) -> str:
    """Run a short command, such as one that prints a version, and return what it printed."""
    finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT_S)
    return finished.stdout.strip()
