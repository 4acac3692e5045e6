"""Finding Claude Code, and which versions can enforce a policy."""

import importlib.util
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from pomelo.core.errors import PomeloError

# Its release notes add `onFailure`; before it, a hook that could not be reached let the call through.
FAILS_CLOSED_SINCE = "2.1.295"
INSTALL = "install it with `npm install -g @anthropic-ai/claude-code`, or set POM_CLAUDE to its path"


def find(env: Mapping[str, str]) -> str:
    """`POM_CLAUDE`, else PATH and the installer's folders, else the copy inside claude-agent-sdk."""
    path = env.get("PATH", os.defpath)
    if named := env.get("POM_CLAUDE"):
        if found := shutil.which(named, path=path):
            return os.path.abspath(found)
        raise PomeloError(f"POM_CLAUDE names {named}, which is not a program")
    home = env.get("HOME", "")
    usual = os.pathsep.join([path, f"{home}/.local/bin", f"{home}/.claude/local", "/opt/homebrew/bin"])
    if found := shutil.which("claude", path=usual) or bundled():
        return os.path.abspath(found)
    raise PomeloError(f"Claude Code was not found; {INSTALL}")


def bundled() -> str | None:
    spec = importlib.util.find_spec("claude_agent_sdk")
    return shutil.which(f"{Path(spec.origin).parent}/_bundled/claude") if spec and spec.origin else None


def unfit_for_policy(version: str) -> str | None:
    """Why that version must not run under a policy; None if it may."""
    if _numbers(version) >= _numbers(FAILS_CLOSED_SINCE):
        return None
    return (
        f"Claude Code {version or 'of this version'} is too old to enforce a policy, which needs {FAILS_CLOSED_SINCE}; "
        "run `claude update`"
    )


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]
