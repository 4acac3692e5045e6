"""The names of workspaces, roles, handles and terminals, and what makes one valid."""

import hashlib
import re

from pomelo.core.errors import Invalid

# The role of a workspace's main agent, whichever agent CLI runs it. Never compare it with an agent CLI's name.
MAIN_ROLE = "claude"
FIXER_ROLE = "fixer"
SIDES = ("ask", "review", "fix")
# The programs that `start --agent` only hosts for a person. The session of each has the program's name as its role.
UNDRIVEN_CLIS = ("codex", "gemini")
MAX_WORKSPACE_BYTES = 200

# What git refuses in a branch name, and a leading dash, which a command would take for an option.
_BAD_BRANCH = re.compile(
    r"[\x00-\x20\x7f-\x9f~^:?*\[\\\ud800-\udfff]|\.\.|@\{|//|^[-/.]|/\.|[/.]$|\.lock(/|$)|^(@|HEAD)$"
)
# A role with which a holder's name could also be read as that of another role, in this workspace or another.
_AMBIGUOUS_ROLE = re.compile(
    rf"^raw$|(^|-)({MAIN_ROLE}-|{FIXER_ROLE}$|agent-({'|'.join(UNDRIVEN_CLIS)})$|side-({'|'.join(SIDES)})-\d+$)"
)


def workspace(name: str) -> str:
    """Return the name if it is valid for a workspace. Otherwise raise Invalid."""
    size = len(name.encode(errors="replace"))
    if not name or size > MAX_WORKSPACE_BYTES or _BAD_BRANCH.search(name):
        raise Invalid(
            f"bad workspace {name[:60]!r}: it must be a git branch name of at most {MAX_WORKSPACE_BYTES} bytes"
        )
    return name


def role(name: str) -> str:
    """Return the name if it is valid for a role. Otherwise raise Invalid."""
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,63}", name):
        raise Invalid(f"bad role {name[:60]!r}: use lower-case letters, digits and dashes, starting with a letter")
    return name


def split_handle(handle: str) -> tuple[str | None, str]:
    """Return a handle's workspace, which may hold slashes or be absent, and its role."""
    workspace_name, slash, role_name = handle.rpartition("/")
    if not slash:
        return None, role(role_name)
    return workspace(workspace_name), role(role_name)


def holder(project: str, workspace_name: str, role_name: str) -> str:
    """Return the name of the terminal that hosts a session. No two sessions of a project have the same."""
    name = f"ws-{project}-{workspace_name.replace('/', '_')}-{_holder_ending(role_name)}"
    has_ambiguous_role = role_name != FIXER_ROLE and _AMBIGUOUS_ROLE.search(role_name)
    if "_" in workspace_name or has_ambiguous_role:
        handle = f"{workspace_name}/{role_name}"
        name += "." + hashlib.sha256(handle.encode(errors="replace")).hexdigest()[:8]
    return name


def _holder_ending(role_name: str) -> str:
    if role_name == MAIN_ROLE:
        return f"{MAIN_ROLE}-raw"
    if role_name == FIXER_ROLE:
        return role_name
    if role_name in UNDRIVEN_CLIS:
        return f"agent-{role_name}"
    if is_side(role_name):
        return f"side-{role_name}"
    return f"{MAIN_ROLE}-{role_name}"


def is_side(role_name: str) -> bool:
    """Return whether the role is one that `start --side` gives, such as `review-2`."""
    side, _, number = role_name.partition("-")
    return side in SIDES and number.isdigit()
