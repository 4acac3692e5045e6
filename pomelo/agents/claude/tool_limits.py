"""What a session's `Limits` mean to Claude Code: its tools, its rules such as `Bash(git diff:*)`, and its modes."""

from collections.abc import Collection, Iterable
from pathlib import Path

from pomelo.agents.claude import rules, tools
from pomelo.agents.cli import ToolUse
from pomelo.core.requests import Limits, PermissionMode

_EVERY_TOOL = "default"  # as an entry of `--tools`
_SHOWING_CONTENT = ("Read", "Grep", "Bash", _EVERY_TOOL)  # each lets an agent see what a file holds
_POMELO_TOOLS = f"{tools.MCP_PREFIX}pom"


def has_tool(limits: Limits, tool_name: str) -> bool:
    """Return whether the session has the tool.

    A rule that bars only some uses of the tool counts as barring it, since Claude alone knows which uses those are.
    """
    for rule in limits.disallowed_tools or []:
        barred = rules.tool_of(rule).rstrip("*_")
        if tool_name == barred or tool_name.startswith(f"{barred}__"):
            return False
    if tool_name.startswith(tools.MCP_PREFIX):
        return True
    return not tools_beyond(limits, [tool_name])


def tools_beyond(limits: Limits, tool_names: Iterable[str]) -> set[str]:
    """Return those of the built-in tools that `limits.tools` leaves out."""
    if limits.tools is None or _EVERY_TOOL in limits.tools:
        return set()
    return set(tool_names) - set(limits.tools)


def only_reads(limits: Limits) -> bool:
    """Return whether the session has built-in tools, and they can do nothing but read files."""
    if not limits.tools:
        return False
    return set(limits.tools) <= set(tools.READING)


def is_pre_approved(limits: Limits, rule: str) -> bool:
    """Return whether the mode, the same rule or a rule for the whole tool spares those calls an approval."""
    if limits.permission_mode == "bypassPermissions":
        return True
    allowed = limits.allowed_tools or []
    return rule in allowed or rules.tool_of(rule) in allowed


def runs_unasked(limits: Limits, use: ToolUse, folder: str) -> bool:
    """Return whether Claude, working in `folder`, surely makes the call without asking."""
    if is_pre_approved(limits, use.tool_name):
        return True
    if limits.permission_mode != "acceptEdits" or use.kind != "edit" or not use.paths:
        return False
    return all(_is_ordinary_file(path, folder) for path in use.paths)


def _is_ordinary_file(path: str, folder: str) -> bool:
    """Return whether the file is in the folder, and not among configuration such as .git, for which Claude asks."""
    resolved = Path(folder, path).resolve()
    if not resolved.is_relative_to(folder):
        return False
    return not any(part.startswith(".") for part in resolved.relative_to(folder).parts)


def describe_approvals(mode: PermissionMode, allowed_tools: Collection[str]) -> str:
    """Return a phrase for what Claude asks about in that mode."""
    if mode == "bypassPermissions":
        return "the agent's questions"
    if mode == "auto":
        return "calls that Claude finds risky"
    calls = []
    if mode != "acceptEdits":
        calls.append("file edits")
    if "Bash" not in allowed_tools:
        calls.append("most shell commands")
    if "WebFetch" not in allowed_tools:
        calls.append("web requests")
    if not calls:
        return "files outside the worktree"
    return f"{', '.join(calls)} and files outside the worktree"


def read_only(limits: Limits) -> Limits:
    """Return limits for reading files, with the bans of `limits`. If those show no file's content, nor do these."""
    reading_tools = list(tools.READING)
    if limits.tools is not None and set(limits.tools).isdisjoint(_SHOWING_CONTENT):
        reading_tools = ["Glob"]
    return Limits(
        tools=reading_tools,
        disallowed_tools=[_POMELO_TOOLS, *(limits.disallowed_tools or [])],
        permission_mode="dontAsk",
        on_ask="deny",
    )


def mcp_only(servers: Iterable[str]) -> Limits:
    """Return limits that allow the tools of those MCP servers, and neither a built-in tool nor Pomelo's."""
    return Limits(
        tools=[],
        allowed_tools=[f"{tools.MCP_PREFIX}{server}" for server in servers],
        disallowed_tools=[_POMELO_TOOLS],
        permission_mode="dontAsk",
    )
