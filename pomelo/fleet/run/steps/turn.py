"""The step `turn`: the agent answers one prompt."""

from pomelo.fleet.run import checkpoints, decisions
from pomelo.fleet.run.agent import asking
from pomelo.fleet.run.commits import capturing
from pomelo.fleet.run.results import Result
from pomelo.fleet.run.ticket_run import TicketRun


def take_turn(run: TicketRun) -> Result:
    """Get the agent's answer to its pending prompt. This is the only place that spends an attempt."""
    spec = run.spec
    prompt = run.dialogue.prompt
    reply = asking.ask(run, asking.Question(run.main, prompt, lambda: spec.prompt, spec.model))
    if isinstance(reply, Result):
        return reply
    if not prompt.free:
        run.row.count_attempt()
    run.dialogue.note_answer(reply.turn.turn)
    capturing.remember_agent_commits(run)
    checkpoints.take(run, reply.session)

    untold = decisions.untold_grants(run.dialogue, list(reply.session.grants.values()))
    if not reply.turn.error:
        run.dialogue.note_told(grant.request for grant in untold)
    return decisions.after_turn(spec, prompt, reply.turn.error, untold)
