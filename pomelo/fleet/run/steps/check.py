"""The step `check`: the agent's work becomes the candidate, and the ticket's check runs on that."""

import shlex
from pathlib import Path

from pomelo.fleet.progress.dialogue import PendingPrompt
from pomelo.fleet.run import commands, decisions, fresh_clones, network, prompts, resuming
from pomelo.fleet.run.agent import activity, watching
from pomelo.fleet.run.commits import candidates, capturing, publishing
from pomelo.fleet.run.commits.capturing import Captures
from pomelo.fleet.run.fresh_clones import FailedSetup
from pomelo.fleet.run.results import Finish, HandBack, InfraFailure, Next, Result, fail, rework
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.runner import kept


def check_work(run: TicketRun) -> Result:
    """Make the commit that is to be judged, and run the ticket's check on it if it has one."""
    unsettled = watching.settle(run, stop_sessions=False)
    if unsettled:
        return unsettled
    captures = candidates.propose(run)
    if isinstance(captures, Result):
        return captures
    for command in run.checks:
        failure = _run_check(run, command)
        if failure:
            return failure
    objection = ask_about_ignored(run, captures) or refuse_empty(run, captures)
    if objection:
        return objection
    return decisions.after_passed_check(run.spec)


def ask_about_ignored(run: TicketRun, captures: Captures) -> Next | None:
    """Tell the agent of files that it wrote and git ignores, once, which spends no attempt.

    Only the agent knows whether such a file is a part of the work that a broad pattern hides.
    """
    if run.placement.borrowed or run.dialogue.told_of_ignored:
        return None
    paths = capturing.ignored_among(run, captures, activity.written_files(run))
    if not paths:
        return None
    run.dialogue.note_told_of_ignored()
    return Next("turn", PendingPrompt(text=prompts.ignored(paths), free=True, aside=True))


def refuse_empty(run: TicketRun, captures: Captures) -> Finish | None:
    """Fail a ticket that changed nothing. A check that passes on untouched files says nothing of the agent's work."""
    what = "it"
    if run.resumption is None:
        is_empty = not capturing.changes_anything(captures)
    else:
        what = "its revision" if run.resumption.is_revision else "once it was merged, it"
        is_empty = resuming.is_empty(run, captures)
    if not is_empty:
        return None
    hindrance = activity.hindrance(run)
    if hindrance is None and run.spec.allow_empty:
        return None
    why = hindrance or activity.last_words(run)
    return fail(f"{what} changed nothing, and {why}", f"pom agent read {shlex.quote(run.main.handle)} --since 1")


def _run_check(run: TicketRun, command: str) -> Result | None:
    """Return None if the candidate passes the check."""
    checked = _check_candidate(run, command)
    if isinstance(checked, FailedSetup) and network.sign_in(checked.output):
        outage = _wait_if_start_fails_too(run)
        if outage:
            return outage
        checked = _check_candidate(run, command)  # the outage may have ended just now
    if isinstance(checked, Finish):
        return checked
    run.note("output", checked.output)
    if isinstance(checked, FailedSetup):
        text = prompts.set_up_failed(checked.message, checked.output)
        return rework(text, "the set-up fails in a fresh clone of its work")
    if checked.status:
        text = prompts.check_failed(command, checked, in_clone=not run.placement.borrowed)
        return rework(text, f"its check {checked}")
    return None


def _check_candidate(run: TicketRun, command: str) -> kept.Finished | FailedSetup | Finish:
    """Run the check in fresh clones of the candidate.

    So nothing counts that the commit lacks, such as an ignored file, and nothing that the check writes is committed.
    """
    own = run.workspace
    if run.placement.borrowed:
        return commands.execute(run, command, Path(own.path), own)
    publishing.send(run, run.git_state.candidate)
    with fresh_clones.workspace(run, run.git_state.candidate) as fresh:
        failure = fresh_clones.set_up(run, fresh)
        if failure:
            return failure
        if network.note_passed_setup(run):
            run.save()
        finished = commands.execute(run, command, Path(fresh.path), fresh)
    if isinstance(finished, Finish):
        return finished
    for theirs, ours in zip(fresh.checkouts, own.checkouts, strict=True):
        finished.output = finished.output.replace(theirs.path, ours.path)  # the agent cannot open the other paths
    return finished


def _wait_if_start_fails_too(run: TicketRun) -> HandBack | InfraFailure | None:
    """Tell an outage from work that names a wrong server, by setting up the commit that the ticket started from.

    An outage that outlasts the wait fails the ticket, and is still nothing for its agent to mend.
    """
    failure = fresh_clones.try_setup(run, run.git_state.start)
    if failure is None or not network.sign_in(failure.output):
        return None
    run.note("output", failure.output)
    return network.wait_if_to_blame(run, failure.output) or InfraFailure(failure.message, decisions.MOST_ERRORS)
