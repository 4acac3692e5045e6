"""The step `review`: a session that can only read gives its verdict on the candidate."""

import os

from pomelo.core.requests import Limits
from pomelo.fleet.requests import REVIEWER
from pomelo.fleet.run import decisions, limits, prompts
from pomelo.fleet.run.agent import activity, asking, starting
from pomelo.fleet.run.commits import capturing
from pomelo.fleet.run.results import InfraFailure, Next, Result
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.sessions import restrictions
from pomelo.store import turns
from pomelo.vcs import snapshots, staging


def review_candidate(run: TicketRun) -> Result:
    """Get a verdict. Each candidate has a new reviewer, who owes nothing to the last one's objections."""
    if not run.git_state.candidate:  # its review began under release 0.1.0, which made none
        _discard_review(run)
        return Next("check")
    reviewer = run.main.peer(REVIEWER)
    reply = asking.ask(run, asking.Question(reviewer, run.dialogue.review, lambda: _compose(run), run.spec.model))
    if isinstance(reply, Result):
        return reply
    text = _read_text(run, reply)
    run.note("review", text)

    result = decisions.after_review(text, reply.turn.error)
    if not isinstance(result, InfraFailure):
        starting.stop(run, reviewer)
        run.dialogue.end_review()
    elif reply.turn.error:
        run.dialogue.ask_reviewer(None)
    else:
        run.dialogue.ask_reviewer(prompts.ASK_FOR_VERDICT)
    return result


def _discard_review(run: TicketRun) -> None:
    """End a review that has no candidate. Its verdict must not count for the one that is yet to be made."""
    for session in run.read_sessions():
        if session.role == REVIEWER:
            starting.stop(run, session.address)
    limits.count_usage(run)
    run.dialogue.skip_send()  # its prompt may have been typed, and not noted
    run.dialogue.end_review()


def _compose(run: TicketRun) -> str:
    """Return the reviewer's prompt. Its diff leaves out the files that the ticket's sessions may not read."""
    bans = Limits(**run.spec.stated())
    rules = restrictions.session_rules(run.cli, run.workspace, starting.restrictions_of(run).rules)
    shown = dict(run.git_state.candidate)
    unshown = []
    for name, checkout in run.checkouts.items():
        differences = snapshots.differences(checkout, run.git_state.start[name], shown[name])
        folder = checkout.resolve()
        banned = run.cli.unreadable([folder / path for path in differences], bans, rules, run.workspace, run.env)
        as_before = {path: difference.old for path, difference in differences.items() if folder / path in banned}
        if as_before:
            shown[name] = staging.tree_with(checkout, shown[name], as_before)
            unshown += [os.path.join(name, path) for path in as_before]
    diff = capturing.diff_of(run, run.checkouts, shown, binary=False)
    return prompts.review(run.spec, diff, activity.additions(run), unshown, run.git_state.resolved_files)


def _read_text(run: TicketRun, reply: asking.AskedTurn) -> str:
    (turn,) = turns.read(run.store, reply.session, [reply.turn.turn])
    return turn.text
