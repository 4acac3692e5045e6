"""Reading the progress that release 0.1.0 stored, which was one flat object for each ticket."""

from typing import Any

# For each record, its fields by the names that they were stored under.
_FIELDS = {
    "machine": {"stop": "outcome", "mishaps": "infra_failures", "not_before_ms": "not_before_ms"},
    "placement": {
        "only_on": "only_on",
        "avoid": "avoided_nodes",
        "portable": "portable",
        "task": "task",
        "waiting": "waiting",
        "probing": "probing",
        "wanted": "wanted",
        "announced": "announced",
        "stay": "claim",
        "kept": "kept",
        "borrowed": "borrowed",
        "prepared": "is_set_up",
    },
    "git": {
        "base": "base",
        "own_branch": "own_branch",
        "inputs": "inputs",
        "start": "start",
        "before": "before",
        "checkpoint": "checkpoint",
        "commits": "commits",
        "unsaved": "unsaved",
        "earlier": "kept_commits",
    },
    "budget": {"usage": "usage", "tokens_before": "tokens_before", "spent_ms": "spent_ms", "clock_ms": "clock_ms"},
    "dialogue": {
        "round": "round",
        "starts": "starts",
        "sends": "sends",
        "resend": "resend",
        "talk": "prompt",
        "review": "review",
        "histories": "conversations",
        "foreign": "foreign_conversations",
        "turns": "turns",
        "asked": "awaited_requests",
        "told": "told_requests",
    },
}


def upgrade(flat: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a `TicketProgress` for what 0.1.0 stored."""
    upgraded = {"rank": flat["rank"], "submitted_ms": flat["submitted_ms"]}
    for record, names in _FIELDS.items():
        upgraded[record] = {new: flat[old] for old, new in names.items() if old in flat}
    upgraded["machine"].update(_steps(flat))
    if flat.get("stop"):
        upgraded["machine"]["cancelled"] = flat["stop"]["state"] == "cancelled"
    upgraded["dialogue"]["own_turns"] = _own_turns(flat)
    return upgraded


def _steps(flat: dict[str, Any]) -> dict[str, str]:
    """Work out the step. 0.1.0 stored none for `setup`, `save` and `ended`, which followed from other fields."""
    step = flat.get("step", "turn")
    is_stopped = bool(flat.get("stop"))
    if step == "close":
        return {"step": "close" if is_stopped else "ended"}
    if is_stopped:
        return {"step": "save"}
    if not flat.get("prepared"):
        return {"step": "setup", "after_setup": "turn" if step == "turn" else "check"}
    return {"step": step}


def _own_turns(flat: dict[str, Any]) -> list[int]:
    """Return all turns so far as Pomelo's own, since 0.1.0 did not store who had sent them.

    Otherwise the reviewer would be shown the ticket's prompts as what a person had added to the ticket.
    """
    pending = flat.get("talk", {}).get("turn") or 0
    last = max([pending, *flat.get("turns", [])])
    return list(range(1, last + 1))
