"""What a node needs in order to run agents. Each check returns what it found, or raises with the mend."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pomelo.agents.claude import binary
from pomelo.core.errors import PomeloError
from pomelo.workspaces import projects

Check = Callable[[], str]


def run(checks: dict[str, Check]) -> list[dict[str, Any]]:
    results = []
    for name, check in checks.items():
        try:
            results.append({"name": name, "ok": True, "detail": check()})
        except (PomeloError, OSError, subprocess.SubprocessError) as error:
            results.append({"name": name, "ok": False, "detail": str(error)})
    return results


def output_of(*command: str) -> str:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30).stdout.strip()


def git() -> str:
    if not shutil.which("git"):
        raise PomeloError("git was not found; install it with `sudo apt-get install git` or `brew install git`")
    return output_of("git", "--version")


def claude() -> str:
    program = binary.find(os.environ)
    version = output_of(program, "--version")
    if reason := binary.unfit_for_policy(version.partition(" ")[0]):
        raise PomeloError(f"{program}: {reason}")
    return f"{version} at {program}"


def login() -> str:
    try:
        status = json.loads(output_of(binary.find(os.environ), "auth", "status"))
    except (ValueError, PomeloError):
        raise PomeloError("unknown until Claude Code works") from None
    if not status.get("loggedIn"):
        raise PomeloError("Claude Code is not logged in; run `claude auth login`")
    return f"by {status.get('authMethod')}"


def project(folder: str | Path) -> str:
    found = projects.find(folder)
    if found.policy == "missing":
        raise PomeloError(
            f"the policy of {found.root} cannot run, so every call is denied; create it and `chmod +x` it"
        )
    return f"{found.id} in {found.root}, with {'a' if found.policy == 'ready' else 'no'} policy"


TOOLS: dict[str, Check] = {"git": git, "claude": claude, "login": login}
