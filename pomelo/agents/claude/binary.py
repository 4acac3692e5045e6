"""Claude Code's program: where it is, whether its version can enforce a policy, and whether it is logged in."""

import importlib.util
import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from pomelo.agents import doctor
from pomelo.core.errors import PomeloError

# Its release notes add `onFailure`; before it, a hook that could not be reached let the call through.
FAILS_CLOSED_SINCE = "2.1.295"
SHOWS_RUNS_SINCE = "2.1.358"  # the oldest that is known to show a mod each call as it will run
INSTALL = "install it with `npm install -g @anthropic-ai/claude-code`, or set POM_CLAUDE to its path"
LOGIN_COMMAND = "claude auth login"


def find(env: Mapping[str, str]) -> str:
    """Return the program's path: `POM_CLAUDE`, else on PATH or in an installer's folder, else the bundled copy."""
    path = env.get("PATH", os.defpath)
    named = env.get("POM_CLAUDE")
    if named:
        found = shutil.which(named, path=path)
        if not found:
            raise PomeloError(f"POM_CLAUDE names {named}, which is not a program")
        return os.path.abspath(found)

    home = env.get("HOME", "")
    folders = [path, f"{home}/.local/bin", f"{home}/.claude/local", "/opt/homebrew/bin"]
    found = shutil.which("claude", path=os.pathsep.join(folders)) or bundled()
    if not found:
        raise PomeloError(f"Claude Code was not found; {INSTALL}")
    return os.path.abspath(found)


def bundled() -> str | None:
    """Return the path of the copy inside the claude-agent-sdk package, if that is installed."""
    spec = importlib.util.find_spec("claude_agent_sdk")
    if spec is None or spec.origin is None:
        return None
    return shutil.which(f"{Path(spec.origin).parent}/_bundled/claude")


def unfit_for_policy(version: str) -> str | None:
    """Return why that version must not run under a policy, or None if it may."""
    if _numbers(version) >= _numbers(FAILS_CLOSED_SINCE):
        return None
    return (
        f"Claude Code {version or 'of this version'} is too old to enforce a policy, "
        f"which needs {FAILS_CLOSED_SINCE}; run `claude update`"
    )


def unfit_for_permission_hooks(version: str) -> str | None:
    """Return why that version must not run a user's PermissionRequest hooks under a policy, or None if it may."""
    if _numbers(version) >= _numbers(SHOWS_RUNS_SINCE):
        return None
    return (
        f"in Claude Code {version} your plugins or PermissionRequest hooks could rewrite a call past the policy, "
        f"so they need {SHOWS_RUNS_SINCE}; run `claude update`"
    )


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def check_version() -> str:
    """Check for `pom doctor` that the program is installed and new enough."""
    program = find(os.environ)
    output = doctor.output_of(program, "--version")
    version = output.partition(" ")[0]
    problem = unfit_for_policy(version)
    if problem:
        raise PomeloError(f"{program}: {problem}")
    return f"{output} at {program}"


def check_login() -> str:
    """Check for `pom doctor` that the program is logged in."""
    try:
        output = doctor.output_of(find(os.environ), "auth", "status")
        status = json.loads(output)
    except (ValueError, PomeloError):
        raise PomeloError("unknown until Claude Code works") from None
    if not status.get("loggedIn"):
        raise PomeloError(f"Claude Code is not logged in; run `{LOGIN_COMMAND}`")
    return f"by {status.get('authMethod')}"
