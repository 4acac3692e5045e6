"""The step `turn`: the agent answers one prompt."""

from pomelo.fleet.run import checkpoints, decisions, resuming
from pomelo.fleet.run.agent import activity, asking
from pomelo.fleet.run.commits import capturing
from pomelo.fleet.run.results import Next, Result
from pomelo.fleet.run.ticket_run import TicketRun


def take_turn(run: TicketRun) -> Result:
    """Get the agent's answer to its pending prompt. This is the only place that spends an attempt."""
    spec = run.spec
    prompt = run.dialogue.prompt
    reply = asking.ask(run, asking.Question(run.main, prompt, lambda: resuming.opening(run), spec.model))
    if isinstance(reply, Result):
        return reply
    if not prompt.free:
        run.row.count_attempt()
    is_merging_inputs = run.git_state.input_merge is not None
    if not (prompt.aside or reply.turn.error or is_merging_inputs):
        _take_summary(run, reply.turn.turn)
    run.dialogue.note_answer(reply.turn.turn)
    capturing.remember_agent_commits(run)
    checkpoints.take(run, reply.session)

    untold = decisions.untold_grants(run.dialogue, list(reply.session.grants.values()))
    if not reply.turn.error:
        run.dialogue.note_told(grant.request for grant in untold)
    if is_merging_inputs and (reply.turn.error or not untold):
        return Next("merge")
    return decisions.after_turn(spec, prompt, reply.turn.error, untold, task=resuming.task(run))


def _take_summary(run: TicketRun, turn: int) -> None:
    """Make the turn's closing words the ticket's summary. What it says of a merge does not replace an earlier one."""
    is_merging = run.resumption is not None and not run.resumption.is_revision
    if is_merging and run.ticket.summary:
        return
    words = activity.closing_words(run, turn)
    if words:
        run.row.record_summary(words)
