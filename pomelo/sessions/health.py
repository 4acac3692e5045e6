"""The checks of `pom doctor` for what a node needs in order to run agents."""

import shutil
from pathlib import Path
from typing import Any

from pomelo.agents import doctor, registry
from pomelo.agents.cli import DoctorCheck
from pomelo.core.errors import PomeloError
from pomelo.sessions import setups
from pomelo.workspaces import projects


def run(checks: dict[str, DoctorCheck]) -> list[dict[str, Any]]:
    """Run the checks in order, and return the `name`, `ok` and `detail` of each."""
    results = []
    for name, check in checks.items():
        try:
            results.append({"name": name, "ok": True, "detail": check()})
        except (PomeloError, OSError) as error:
            results.append({"name": name, "ok": False, "detail": str(error)})
    return results


def program_checks() -> dict[str, DoctorCheck]:
    """Return the checks of the programs that every node needs: git, and the default agent CLI."""
    return {"git": _git, **registry.default().doctor_checks()}


def _git() -> str:
    if not shutil.which("git"):
        raise PomeloError("git was not found; install it with `sudo apt-get install git` or `brew install git`")
    return doctor.output_of("git", "--version")


def project(folder: str | Path) -> str:
    """Check that the folder is in a project whose policy, if it names one, can run, and whose set-up can load."""
    found = projects.find(folder)
    if found.policy == "missing":
        raise PomeloError(
            f"the policy of {found.root} cannot run, so every call is denied; create it and `chmod +x` it"
        )
    policy = "a policy" if found.policy == "ready" else "no policy"
    detail = f"{found.id} in {found.root}, with {policy}"
    left_out = setups.notice(found.root)
    if left_out:
        return f"{detail}; {left_out}"
    return detail
