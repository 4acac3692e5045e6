"""An agent gains nothing through a session that it starts or a call that it approves."""

from pathlib import Path

from pomelo.core import wire
from pomelo.core.errors import Refused
from pomelo.core.requests import Limits

MODES_BY_FREEDOM = ("plan", "dontAsk", "manual", "acceptEdits", "auto", "bypassPermissions")
EDIT_TOOLS = ("Edit", "Write", "NotebookEdit")


def within(parent: Limits, asked: Limits) -> Limits:
    """The limits of a session that an agent starts: what it asked for, else its own, and never more."""
    child = parent.model_copy(update=asked.stated())
    child.disallowed_tools = list(dict.fromkeys([*(parent.disallowed_tools or []), *(asked.disallowed_tools or [])]))
    if not _has_every_tool(parent) and (extra := set(child.tools or []) - set(parent.tools or [])):
        raise _refusal(f"tools that you lack: {', '.join(sorted(extra))}")
    if extra := {rule for rule in child.allowed_tools or [] if not _pre_approved(parent, rule)}:
        raise _refusal(f"tools allowed that you must ask for: {', '.join(sorted(extra))}")
    if _freedom(child) > _freedom(parent):
        raise _refusal(f"a looser permission mode than your own, {parent.permission_mode}")
    if parent.on_ask == "deny":
        child.on_ask = "deny"
    return child


def has_tool(limits: Limits, tool_name: str) -> bool:
    """False also when a rule bars only some uses of the tool, since Claude alone knows which."""
    barred = [rule.partition("(")[0].rstrip("*_") for rule in limits.disallowed_tools or []]
    if any(tool_name == rule or tool_name.startswith(f"{rule}__") for rule in barred):
        return False
    return _has_every_tool(limits) or tool_name.startswith("mcp__") or tool_name in (limits.tools or [])


def could_run_unasked(limits: Limits, request: wire.Permission, folder: str) -> bool:
    """Where there is no policy: whether a session with these limits could make the call with no prompt."""
    if _pre_approved(limits, request.tool_name):
        return True
    if limits.permission_mode != "acceptEdits" or request.tool_name not in EDIT_TOOLS:
        return False
    path = Path(folder, request.tool_input.get("file_path") or request.tool_input.get("notebook_path", "/")).resolve()
    # Claude asks before it edits configuration, such as .git and .claude, in any mode.
    return path.is_relative_to(folder) and not any(part[0] == "." for part in path.relative_to(folder).parts)


def _has_every_tool(limits: Limits) -> bool:
    return limits.tools is None or "default" in limits.tools


def _pre_approved(limits: Limits, rule: str) -> bool:
    allowed = limits.allowed_tools or []
    return limits.permission_mode == "bypassPermissions" or rule in allowed or rule.partition("(")[0] in allowed


def _freedom(limits: Limits) -> int:
    return MODES_BY_FREEDOM.index(limits.permission_mode or "manual")


def _refusal(what: str) -> Refused:
    return Refused(f"you cannot start a session with {what}", "escalation")
