"""Judging how an agent has resolved the conflicts between its ticket's work and the tip that it is to land on."""

from pomelo.fleet.run import resuming
from pomelo.fleet.run.commits.capturing import Captures
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.vcs import clones, squashes
from pomelo.vcs.flaws import Flaw
from pomelo.vcs.resolutions import Resolution

ADVICE = "Keep the work of both sides. If they cannot both hold, say so and change nothing, and a person will decide."


def flaws(run: TicketRun, captures: Captures) -> list[Flaw]:
    """Return the conflicting files that have lost one side's change. A revision may undo the ticket's own."""
    resumption = run.resumption
    if resumption is None or run.placement.borrowed:
        return []
    found = []
    for name, tip in resumption.onto.items():
        resolution = _resolution(run, name, tip, captures[name].tree)
        if resolution is None:
            continue
        for path, side in resolution.dropped_in_conflicts():
            if side == "ours":
                found.append(Flaw(f"{path} has lost a change that the branch to land on has", ADVICE))
            elif not resumption.is_revision:
                found.append(Flaw(f"{path} has lost the ticket's own change in the merge", ADVICE))
    return found


def _resolution(run: TicketRun, name: str, tip: str, tree: str) -> Resolution | None:
    checkout = run.checkouts[name]
    work = _work(run, name)
    for commit in (tip, work):
        clones.bring(checkout, run.repos[name], commit)
    bases = resuming.bring_bases(run, name, tip, work)
    if not bases:
        return None
    return Resolution(checkout, squashes.stand_in(checkout, tip, bases), work, tree)


def _work(run: TicketRun, name: str) -> str:
    """Return the ticket's side of the merge. At a retry it is not the failed result, which has the same loss."""
    state = run.git_state
    assert run.resumption
    if run.resumption.is_revision:
        return (run.resumption.first_work or run.resumption.work)[name]
    if state.own_branch:  # a person may have resolved the conflicts there
        return state.base[name]
    return state.passed[name]
