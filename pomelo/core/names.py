"""Workspaces, roles and handles: what a valid name is."""

import hashlib
import re

from pomelo.core.errors import Invalid

MAIN_ROLE = "claude"
FIXER_ROLE = "fixer"
SIDES = ("ask", "review", "fix")
LISTED_CLIS = ("codex", "gemini")
# What git refuses in a branch name, and a leading dash, which a command would take for an option.
_BAD_BRANCH = re.compile(
    r"[\x00-\x20\x7f-\x9f~^:?*\[\\\ud800-\udfff]|\.\.|@\{|//|^[-/.]|/\.|[/.]$|\.lock(/|$)|^(@|HEAD)$"
)
# A role with which a holder's name could also be read as that of another role, in this workspace or another.
_AMBIGUOUS_ROLE = re.compile(r"^raw$|(^|-)(claude-|fixer$|agent-(codex|gemini)$|side-(ask|review|fix)-\d+$)")


def workspace(name: str) -> str:
    if not name or len(name.encode(errors="replace")) > 200 or _BAD_BRANCH.search(name):
        raise Invalid(f"bad workspace {name[:60]!r}: it must be a git branch name of at most 200 bytes")
    return name


def role(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,63}", name):
        raise Invalid(f"bad role {name[:60]!r}: use lower-case letters, digits and dashes, starting with a letter")
    return name


def split_handle(handle: str) -> tuple[str | None, str]:
    """The workspace (None for a role alone) and the role. A workspace may itself hold slashes."""
    head, slash, tail = handle.rpartition("/")
    return workspace(head) if slash else None, role(tail)


def holder(project: str, workspace_name: str, role_name: str) -> str:
    """The name of the terminal that hosts a session. No two sessions of a project have the same."""
    if role_name == MAIN_ROLE:
        kind = "claude-raw"
    elif role_name == FIXER_ROLE:
        kind = role_name
    elif role_name in LISTED_CLIS:
        kind = f"agent-{role_name}"
    else:
        kind = f"side-{role_name}" if is_side(role_name) else f"claude-{role_name}"
    name = f"ws-{project}-{workspace_name.replace('/', '_')}-{kind}"
    if "_" in workspace_name or (role_name != FIXER_ROLE and _AMBIGUOUS_ROLE.search(role_name)):
        handle = f"{workspace_name}/{role_name}"
        name += "." + hashlib.sha256(handle.encode(errors="replace")).hexdigest()[:8]
    return name


def is_side(role_name: str) -> bool:
    side, _, number = role_name.partition("-")
    return side in SIDES and number.isdigit()
