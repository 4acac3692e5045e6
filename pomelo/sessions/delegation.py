"""Keeping an agent from gaining anything through a session that it starts."""

from pomelo.agents.cli import AgentCli
from pomelo.core.errors import Refused
from pomelo.core.requests import Limits


def child_limits(cli: AgentCli, parent: Limits, asked: Limits) -> Limits:
    """Return the limits of a session that an agent starts: those that it asks for, and otherwise its own.

    Both sessions run `cli`. The new one has all of its parent's bans. Raise Refused if it could do more.
    """
    child = parent.model_copy(update=asked.stated())
    bans = [*(parent.disallowed_tools or []), *(asked.disallowed_tools or [])]
    child.disallowed_tools = list(dict.fromkeys(bans))
    if parent.on_ask == "deny":
        child.on_ask = "deny"

    more_tools = cli.tools_beyond(parent, child.tools or [])
    if more_tools:
        raise _refusal(f"tools that you lack: {', '.join(sorted(more_tools))}")
    more_allowed = {rule for rule in child.allowed_tools or [] if not cli.is_pre_approved(parent, rule)}
    if more_allowed:
        raise _refusal(f"tools allowed that you must ask for: {', '.join(sorted(more_allowed))}")
    if _looseness(cli, child) > _looseness(cli, parent):
        raise _refusal(f"a looser permission mode than your own, {parent.permission_mode}")
    return child


def _looseness(cli: AgentCli, limits: Limits) -> int:
    return cli.capabilities.permission_modes.index(limits.permission_mode or "manual")


def _refusal(what: str) -> Refused:
    return Refused(f"you cannot start a session with {what}", "escalation")
