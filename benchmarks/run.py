"""Runs every benchmark, one after another. Usage: python benchmarks/run.py [NAME ...]"""

import os
import subprocess
import sys
from pathlib import Path

NAMES = ("sessions", "interfaces", "twins", "scenarios", "fleet", "landing", "app", "scale", "chaos")

if __name__ == "__main__":
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    failed = []
    for name in sys.argv[1:] or NAMES:
        print(f"\n== {name} (load average {os.getloadavg()[0]:.1f})", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], env=env).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
