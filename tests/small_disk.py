"""A real disk that a test can fill."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

NAMESPACE = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid())]


def run_with_small_disk(module: str, folder: Path, size: str) -> None:
    """Runs a module in a mount namespace in which the folder, its only argument, is a disk of that size."""
    mounted = [*NAMESPACE, "sh", "-c", f'mount -t tmpfs -o size={size} none "$0" && exec "$@"', folder]
    if sys.platform != "linux" or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    subprocess.run([*mounted, sys.executable, "-m", module, folder], cwd=Path(__file__).parents[1], check=True)
