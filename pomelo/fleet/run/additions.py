"""What people and orchestrators told a ticket's agents besides the ticket, which its reviewer must know too."""

from pomelo.core import wire
from pomelo.fleet.requests import API_TESTER, REVIEWER
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.sessions import reading
from pomelo.store import sessions


def of_ticket(driver: TicketRun) -> list[str]:
    """Their turns, what they typed during a turn, and their answers to the agent's questions, oldest first."""
    work = driver.work
    dated = []
    for session in sessions.of_workspaces(driver.store, driver.record.project, [driver.ticket.workspace]):
        if session.conversation_id in work.dialogue.foreign_conversations or session.role in (REVIEWER, API_TESTER):
            continue
        for turn in sessions.turns(driver.store, session, range(1, session.turn + 1)):
            sent_by_pomelo = session.role == driver.main.role and turn.turn in work.dialogue.own_turns
            dated.append((turn.started_at or "", _of_turn(turn, sent_by_pomelo)))
    dated.sort(key=lambda entry: entry[0])
    return [text for _, texts in dated for text in texts if text.strip()]


def _of_turn(turn: wire.Turn, sent_by_pomelo: bool) -> list[str]:
    texts = []
    if turn.origin != "agent" and not sent_by_pomelo:
        texts.append(turn.prompt)
    texts += [added.text for added in turn.added_prompts]
    for call in reading.tool_calls([turn]):
        if call.name == wire.QUESTION and call.result and not call.is_error:
            texts.append(call.result)
    return texts
