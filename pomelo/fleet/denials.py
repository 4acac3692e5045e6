"""Telling a ticket that had nothing to change from one that was not allowed to."""

from pomelo.agents.claude.files import ConfigFolder
from pomelo.agents.claude.transcript import Transcript
from pomelo.core.wire import ToolCall
from pomelo.fleet.driver import Driver
from pomelo.store import sessions


def hindrance(driver: Driver) -> str | None:
    """Why the agent could not work, if it could not."""
    session = sessions.get(driver.store, driver.main)
    turns = sessions.turns(driver.store, session, driver.work.turns)
    calls = [item for turn in turns for item in turn.items if isinstance(item, ToolCall)]
    if not (failed := [call for call in calls if call.is_error]):
        return None
    # A turn shows a denial as any other error. Only the transcript marks it, whoever decided.
    transcript = ConfigFolder(driver.env).transcript(session.session_id)
    entries = Transcript(str(transcript)).new_entries() if transcript else ()
    results = [block for entry in entries if entry.get("toolDenialKind") for block in entry["message"]["content"]]
    denied = {block.get("tool_use_id") for block in results}
    if names := dict.fromkeys(call.name for call in failed if call.id in denied):
        return f"it was denied {', '.join(names)}"
    return "all its tool calls failed" if failed == calls else None
