"""Having a ticket that has ended go on in its conversation: with a person's revision, or to try a later round again."""

from pomelo.core.errors import Invalid
from pomelo.fleet.landing import control as landing
from pomelo.fleet.progress.resumption import Resumption
from pomelo.fleet.records import Batch, Submitter, TicketRow
from pomelo.fleet.run import prompts
from pomelo.fleet.wire import Commits


def revise(batch: Batch, row: TicketRow, text: str, request_id: str, submitter: Submitter) -> None:
    """Make the ticket a queued one whose agent is asked for that. The caller queues and saves it."""
    if row.ticket.state not in ("done", "failed", "cancelled"):
        raise Invalid(_why_not(row))
    earlier = row.progress.resumption
    work, start = _latest_work(row)
    if not work:
        raise Invalid(f"{row.id} ended before it had any work; `pom fleet retry {row.command_words}` starts it over")
    resumption = Resumption(text=prompts.revision(text), work=work, start=start, request_id=request_id)
    if row.ticket.state == "done":
        resumption.unrevised = work
    elif earlier:  # what its last round had to do is still to be done
        resumption.unrevised = earlier.unrevised
        resumption.check = earlier.check
    _resume(batch, row, resumption, submitter)
    row.count_revision(text)


def try_again(batch: Batch, row: TicketRow, earlier: Resumption, submitter: Submitter) -> None:
    """Have a ticket repeat the later round in which it ended, from the work that it left."""
    work, start = _latest_work(row)
    changes = {"work": work, "start": start, "onto": {}, "first_work": earlier.first_work or earlier.work}
    _resume(batch, row, earlier.model_copy(update=changes), submitter)


def _resume(batch: Batch, row: TicketRow, resumption: Resumption, submitter: Submitter) -> None:
    was_done_before = row.progress.landing.was_done and not resumption.is_revision
    resumption.onto = _landing_tip(batch, row, submitter)
    row.progress.landing.start_anew(was_done=was_done_before)
    row.resume(batch.id, resumption, submitter.clone.tips.get(row.ticket.workspace, {}), renews_tokens=True)


def _latest_work(row: TicketRow) -> tuple[Commits, Commits]:
    """Return the ticket's newest work, and the commits that its changes are counted from."""
    state = row.progress.git
    earlier = row.progress.resumption
    if earlier and not state.commits:  # that round ended before it had a checkout
        return earlier.work, earlier.start
    return state.commits, state.start


def _landing_tip(batch: Batch, row: TicketRow, submitter: Submitter) -> Commits:
    """Return the tip that the ticket will land on, or nothing if it will not."""
    if batch.landing is None or not batch.lands(row) or row.progress.placement.borrowed:
        return {}
    tip = landing.tip_in(submitter.clone, batch.landing.onto, batch.landing.push) or row.progress.landing.tip
    if tip is None:
        return {}
    return {"": tip}


def _why_not(row: TicketRow) -> str:
    if row.ticket.state == "skipped":
        return f"{row.id} was skipped; `pom fleet retry {row.command_words}` runs it"
    message = f"{row.id} has not ended, so it cannot be revised yet"
    if row.ticket.handle and not row.waits_to_land:
        message += f"; `pom agent send {row.ticket.handle} --queue TEXT` tells its agent now"
    return message
