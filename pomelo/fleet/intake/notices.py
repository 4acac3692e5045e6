"""What `submit` says up front, so that it is no surprise in the morning."""

from collections.abc import Collection

from pomelo.fleet import wire
from pomelo.fleet.requests import UNATTENDED_MODE, Origin, Spec

_ALL_THAT_ASKS = {"bypassPermissions": "the agent's questions", "auto": "calls that Claude finds risky"}
_TOOLS = {"Bash": "most shell commands", "WebFetch": "web requests"}


def repeats(batch_id: str, known: Collection[wire.Ticket]) -> list[str]:
    unlucky = sum(ticket.state in wire.FINAL and ticket.state != "done" for ticket in known)
    notices = [f"{len(known)} of these were submitted before, and are not run again"] * bool(known)
    return notices + [f"{unlucky} had ended without being done; `pom fleet retry {batch_id}` runs them"] * bool(unlucky)


def approvals(specs: list[Spec], origin: Origin) -> list[str]:
    """What would still need a person, for each set of permissions among the tickets."""
    default = origin.permission_mode or UNATTENDED_MODE
    kinds = {(spec.permission_mode or default, spec.on_ask, tuple(spec.allowed_tools or ())) for spec in specs}
    return sorted({_approval(*kind, origin.has_policy) for kind in kinds})


def _approval(mode: str, on_ask: str | None, allowed: Collection[str], has_policy: bool) -> str:
    needy = ["file edits"] * (mode != "acceptEdits") + [what for tool, what in _TOOLS.items() if tool not in allowed]
    what = _ALL_THAT_ASKS.get(mode) or f"{', '.join(needy)}{' and ' * bool(needy)}files outside the worktree"
    what += ", unless the policy decides, and whatever it answers with `ask`," * has_policy
    if on_ask == "deny" or mode == "dontAsk":
        return f"in {mode} mode, {what} would need an approval, so they are denied"
    advice = "--allowed-tools spares a tool that, and --on-ask deny refuses instead"
    return f"in {mode} mode, {what} need an approval, and block their ticket; {advice}"
