"""Counting a ticket's tokens, and holding it to its limits on tokens, money and time."""

from pomelo.core import durations
from pomelo.fleet import spending, wire
from pomelo.fleet.run.results import Finish, fail
from pomelo.fleet.run.ticket_run import TicketRun


def count_usage(run: TicketRun) -> None:
    """Bring the ticket's usage and cost up to date with all its sessions."""
    for session in run.read_sessions():
        is_foreign = session.conversation_id in run.dialogue.foreign_conversations
        if not is_foreign and wire.tokens(session.spent):
            run.budget.note_usage(session.conversation_id, session.spent, session.metered_so_far)
    run.row.record_usage(run.budget.total_usage)
    run.row.record_cost(spending.of_ticket(run.batch, run.row))


def is_limited(run: TicketRun) -> bool:
    """Return whether the ticket or its batch has a limit in tokens or in dollars."""
    return any((run.spec.max_tokens, run.spec.max_cost, run.batch.budget, run.batch.budget_usd))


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
    outcome = spending.over_limit(run.store, run.batch, run.row)
    if outcome:
        return Finish(outcome)
    return None


def timed_out(run: TicketRun) -> Finish:
    return fail(f"it reached its timeout of {durations.brief(run.timeout_s)}")
