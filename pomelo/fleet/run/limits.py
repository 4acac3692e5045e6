"""Counting a ticket's tokens, and holding it to its limits on tokens and time."""

from pomelo.core import durations
from pomelo.fleet import wire
from pomelo.fleet.run.results import Finish, fail
from pomelo.fleet.run.ticket_run import TicketRun


def count_usage(run: TicketRun) -> None:
    """Bring the ticket's usage up to date with all its sessions."""
    for session in run.read_sessions():
        is_foreign = session.conversation_id in run.dialogue.foreign_conversations
        if not is_foreign and wire.tokens(session.spent):
            run.budget.note_usage(session.conversation_id, session.spent)
    run.row.record_usage(run.budget.total_usage)


def exceeded(run: TicketRun) -> Finish | None:
    """Return the ticket's failure if it may spend no more tokens, or no more time."""
    out_of_tokens = tokens_exceeded(run)
    if out_of_tokens:
        return out_of_tokens
    if run.time_left_ms <= 0:
        return timed_out(run)
    return None


def tokens_exceeded(run: TicketRun) -> Finish | None:
    """Return the ticket's failure if it or its batch may spend no more tokens."""
    max_tokens = run.spec.max_tokens
    spent_this_round = wire.tokens(run.ticket.usage) - run.budget.tokens_before
    if max_tokens and spent_this_round >= max_tokens:
        return fail(f"it has spent its budget of {max_tokens:,} tokens")
    outcome = run.batch.over_budget(run.store, run.row.unsaved_tokens)
    if outcome:
        return Finish(outcome)
    return None


def timed_out(run: TicketRun) -> Finish:
    return fail(f"it reached its timeout of {durations.brief(run.timeout_s)}")
