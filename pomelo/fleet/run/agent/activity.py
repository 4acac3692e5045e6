"""Reading from a ticket's turns what its agent did, and what it was told."""

from pathlib import Path

from pomelo.core.wire import Turn
from pomelo.fleet.requests import API_TESTER, REVIEWER
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.runner.output import shorten
from pomelo.sessions import reading
from pomelo.store import sessions, turns

QUOTED_CHARS = 500
SUMMARY_CHARS = 4000


def last_words(run: TicketRun) -> str:
    """Return a phrase that quotes the start of the agent's last reply."""
    replies = [turn.text for turn in _read_turns(run, run.dialogue.turns[-1:])]
    words = " ".join("".join(replies).split())
    if not words:
        return "its agent said nothing"
    return f"its agent said: {words[:QUOTED_CHARS]}"


def closing_words(run: TicketRun, turn: int) -> str:
    """Return what the agent said at the end of that turn. Of a long reply, that is its start and its end."""
    words = "".join(found.text for found in _read_turns(run, [turn]))
    return shorten(words.strip(), SUMMARY_CHARS)


def hindrance(run: TicketRun) -> str | None:
    """Return why the agent could not work, if it could not."""
    calls = reading.tool_calls(_read_turns(run, run.dialogue.turns))
    # A call that waits for an approval is denied, and then made again, so only the last of equal calls counts.
    last_calls = {run.cli.classify(call.name, call.input).key: call for call in calls}
    denied_tools = dict.fromkeys(call.name for call in last_calls.values() if call.denied)
    if denied_tools:
        return f"it was denied {', '.join(denied_tools)}"
    if calls and all(call.is_error for call in calls):
        return "all its tool calls failed"
    return None


def written_files(run: TicketRun) -> set[Path]:
    """Return the files that the agent wrote with its file tools. What its commands build is not among them."""
    written = set()
    for call in reading.tool_calls(_read_turns(run, run.dialogue.turns)):
        use = run.cli.classify(call.name, call.input)
        if use.kind == "edit" and not call.is_error:
            for path in use.paths:
                written.add(Path(run.workspace.path, path).resolve())
    return written


def additions(run: TicketRun) -> list[str]:
    """Return what people and orchestrators told the ticket's agents besides the ticket, oldest first.

    That is their turns, what they typed during a turn, their answers to its questions, and last their revisions.
    """
    dated = []
    for session in run.read_sessions():
        if session.conversation_id in run.dialogue.foreign_conversations or session.role in (REVIEWER, API_TESTER):
            continue
        for turn in turns.read(run.store, session, range(1, session.turn + 1)):
            sent_by_pomelo = session.role == run.main.role and turn.turn in run.dialogue.own_turns
            for text in _additions_in(run, turn, sent_by_pomelo):
                dated.append((turn.started_at or "", text))
    dated.sort(key=lambda entry: entry[0])
    return [*(text for _, text in dated if text.strip()), *run.dialogue.revisions]


def _additions_in(run: TicketRun, turn: Turn, sent_by_pomelo: bool) -> list[str]:
    texts = []
    if turn.origin != "agent" and not sent_by_pomelo:
        texts.append(turn.prompt)
    texts += [added.text for added in turn.added_prompts]
    for call in reading.tool_calls([turn]):
        is_question = run.cli.classify(call.name, call.input).kind == "question"
        if is_question and call.result and not call.is_error:
            texts.append(call.result)
    return texts


def _read_turns(run: TicketRun, numbers: list[int]) -> list[Turn]:
    return turns.read(run.store, sessions.get(run.store, run.main), numbers)
