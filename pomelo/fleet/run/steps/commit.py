"""The step `commit`: the ticket's branch moves to the candidate. This is the only way to `done`."""

from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.run import decisions, receipts
from pomelo.fleet.run.agent import watching
from pomelo.fleet.run.commits import candidates, capturing, hooks, publishing
from pomelo.fleet.run.commits.capturing import Captures
from pomelo.fleet.run.results import Conclude, Next, Result
from pomelo.fleet.run.steps import check, finish
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.workspaces import lifecycle


def accept_candidate(run: TicketRun) -> Result:
    """With every session stopped, make the candidate the result if it is still all of the work."""
    unsettled = watching.settle(run, stop_sessions=True)
    if unsettled:
        return unsettled
    if decisions.is_judged(run.spec) and not run.placement.borrowed:
        captures = _capture_judged_work(run)
    else:
        captures = _propose_work(run)
    if isinstance(captures, Result):
        return captures
    return check.refuse_empty(run, captures) or _move_branch(run, captures)


def _capture_judged_work(run: TicketRun) -> Captures | Result:
    """Return the ticket's work if it is what was judged. Otherwise it is judged again."""
    captures = capturing.capture(run)
    if candidates.is_current(run, captures):
        return captures
    run.machine.count_recheck()
    result = decisions.after_late_change(run.machine)
    if isinstance(result, Next) and not run.placement.kept:
        lifecycle.end_processes(run.workspace)
    return result


def _propose_work(run: TicketRun) -> Captures | Result:
    """Make the candidate now, for work that nothing judges or that stays uncommitted in the user's checkout."""
    captures = candidates.propose(run)
    if isinstance(captures, Result):
        return captures
    return check.ask_about_ignored(run, captures) or captures


def _move_branch(run: TicketRun, captures: Captures) -> Result:
    candidate = run.git_state.candidate
    tips: publishing.BranchTips = {}
    if not run.placement.borrowed:
        publishing.send(run, candidate)
        replaceable = publishing.tips_to_replace(run, candidate)
        if isinstance(replaceable, Result):
            return replaceable
        tips = replaceable
    run.git_state.accept_candidate()
    outcome = finish.save_the_rest(run, captures, Outcome(state="done"))
    finish.record_result(run, outcome)
    publishing.move_branches(run, tips, candidate)  # last, so that only a ticket that is done moves its branch
    receipts.write(run, outcome)
    for name in tips:
        hooks.post_commit(run, captures[name], candidate[name])
    return Conclude(outcome)
