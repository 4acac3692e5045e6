"""Saying why a ticket changed nothing."""

from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.sessions import approvals, reading
from pomelo.store import sessions

QUOTED_CHARS = 500


def last_words(driver: TicketRun) -> str:
    session = sessions.get(driver.store, driver.main)
    replies = [turn.text for turn in sessions.turns(driver.store, session, driver.work.dialogue.turns[-1:])]
    words = " ".join("".join(replies).split())
    if not words:
        return "its agent said nothing"
    return f"its agent said: {words[:QUOTED_CHARS]}"


def hindrance(driver: TicketRun) -> str | None:
    """Why the agent could not work, if it could not."""
    session = sessions.get(driver.store, driver.main)
    turns = sessions.turns(driver.store, session, driver.work.dialogue.turns)
    calls = reading.tool_calls(turns)
    # One that waits for an approval is denied, and then made again.
    last = {approvals.call_key(call.name, call.input): call for call in calls}
    if names := dict.fromkeys(call.name for call in last.values() if call.denied):
        return f"it was denied {', '.join(names)}"
    return "all its tool calls failed" if calls and all(call.is_error for call in calls) else None
