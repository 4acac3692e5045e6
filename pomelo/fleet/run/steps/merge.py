"""The step `merge`: before it hears the ticket, the agent resolves the conflicts between the work that that follows.

Each merge that is resolved becomes the ticket's start, so none of it counts as the ticket's own work. The step saves
after each of its stages, and each is safe to run twice.
"""

import os
import shlex
from contextlib import suppress

from pomelo.core.errors import PomeloError
from pomelo.fleet.progress.dialogue import PendingPrompt
from pomelo.fleet.progress.input_merge import InputMerge
from pomelo.fleet.records import TicketRow
from pomelo.fleet.run import checkpoints, decisions, limits, prompts
from pomelo.fleet.run.agent import activity, watching
from pomelo.fleet.run.commits import capturing, messages
from pomelo.fleet.run.commits.capturing import Captures
from pomelo.fleet.run.results import Next, Repeat, Result, StepAside
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.store import sessions
from pomelo.vcs import clones, git, merges, snapshots, staging
from pomelo.vcs.flaws import Flaw
from pomelo.vcs.resolutions import Resolution

MOST_NAMED = 5  # files or tickets in the reason for a conflict


def merge_inputs(run: TicketRun) -> Result:
    """Take the next stage: begin the merges that are next, judge what the agent has made of them, or go on."""
    merge = run.git_state.input_merge
    assert merge
    if merge.failure:
        return _wait_for_person(run, merge)
    if merge.under_way:
        return _judge(run, merge)
    for name, checkout in run.checkouts.items():
        if git.commit_of(checkout, "HEAD") != run.git_state.start[name]:
            git.run(checkout, "reset", "--quiet", run.git_state.start[name], "--")
    if not merge.waiting:
        return _begin_ticket(run)
    merge.begin_next()
    return _ask_agent(run, merge, [])


def abandon(run: TicketRun) -> None:
    """Give the checkouts up. They hold none of the ticket's own work, and half a merge is of no use to anyone."""
    if not run.placement.is_set_up:
        return
    run.stop_sessions()
    limits.count_usage(run)
    if run.placement.kept:
        for name, capture in capturing.capture(run).items():
            git.run(capture.checkout, "symbolic-ref", "HEAD", f"refs/heads/{run.ticket.workspace}")
            git.run(capture.checkout, "read-tree", capture.tree)  # so that the files which it added go too
            git.run(capture.checkout, "reset", "--quiet", "--hard", run.git_state.branch_point(name), "--")
    run.placement.undo_setup()


def _has_agent(run: TicketRun) -> bool:
    """Return whether the agent was asked anything. A merge needs none if git resolves it in the checkout."""
    return run.main.role in run.dialogue.conversations


def _begin_ticket(run: TicketRun) -> Next:
    run.git_state.finish_input_merge()
    if _has_agent(run):
        checkpoints.take(run, sessions.get(run.store, run.main))
    return Next("turn", PendingPrompt(), stays_blocked=run.placement.probing)


# Asking the agent


def _ask_agent(run: TicketRun, merge: InputMerge, flaws: list[Flaw]) -> Next | Repeat:
    """Begin each merge that is not in its checkout, and tell the agent what is left to do."""
    conflicts = []
    unmerged = []
    for name, commit in merge.under_way.items():
        checkout = run.checkouts[name]
        clones.bring(checkout, run.repos[name], commit)
        _, files = snapshots.attempt_merge(checkout, run.git_state.start[name], commit)
        conflicts += [os.path.join(name, file) for file in files or []]
        if not git.is_ancestor(checkout, commit, "HEAD") and not _begin(run, name, commit):
            unmerged.append(f"{commit[:12]} in {name}" if name else commit[:12])
    if not (conflicts or unmerged or flaws):
        return Repeat()
    followed = {row.id: row.ticket for row in TicketRow.many(run.store, run.row.project, merge.followed)}
    purposes = {ticket_id: ticket.summary or ticket.title or "" for ticket_id, ticket in followed.items()}
    text = prompts.conflicting_inputs(purposes, conflicts, unmerged, flaws)
    return Next("turn", PendingPrompt(text=text), stays_blocked=run.placement.probing)


def _begin(run: TicketRun, name: str, commit: str) -> bool:
    """Return False if git refuses to begin the merge, as it does when one of the files has been edited."""
    checkout = run.checkouts[name]
    with suppress(PomeloError):
        merges.begin(checkout, commit)
        return True
    if run.placement.kept:  # what differed there before the ticket is its owner's
        return False
    with suppress(PomeloError):
        staging.discard_set_up(checkout, snapshots.differences(checkout, "HEAD", commit))
        merges.begin(checkout, commit)
        return True
    return False


# Judging its answer


def _judge(run: TicketRun, merge: InputMerge) -> Result:
    if _has_agent(run):
        unsettled = watching.settle(run, stop_sessions=False)
        if unsettled:
            return unsettled
    captures = capturing.capture(run)
    start = run.git_state.start
    resolutions = {
        name: Resolution(run.checkouts[name], start[name], commit, captures[name].tree)
        for name, commit in merge.under_way.items()
    }
    flaws = _find_flaws(merge, captures, resolutions)
    if not flaws:
        _commit(run, merge, resolutions)
        return Repeat()
    if decisions.has_attempt_left(run.spec, run.ticket.attempts - run.budget.attempts_before):
        return _ask_agent(run, merge, flaws)
    merge.note_failure(f"{flaws[0].what}, and {activity.hindrance(run) or activity.last_words(run)}")
    abandon(run)
    return Repeat()


def _find_flaws(merge: InputMerge, captures: Captures, resolutions: dict[str, Resolution]) -> list[Flaw]:
    flaws = capturing.all_flaws(captures)
    for path, what in capturing.withheld(captures).items():
        flaws.append(Flaw(f"{path} holds {what}", "That must stay out of git."))
    for name, commit in merge.under_way.items():
        capture = captures[name]
        if not any(git.is_ancestor(capture.checkout, commit, parent) for parent in capture.parents):
            flaws.append(Flaw(f"{commit[:12]} is not merged", "Do not abort the merge."))
    if flaws:
        return flaws
    return [flaw for resolution in resolutions.values() for flaw in resolution.flaws()]


def _commit(run: TicketRun, merge: InputMerge, resolutions: dict[str, Resolution]) -> None:
    """Make the resolved merges the ticket's start. What else the agent has changed stays, as the ticket's own work."""
    state = run.git_state
    message = messages.merge_of_inputs(run.ticket.id)
    for name, resolution in resolutions.items():
        repo = run.repos[name]
        parents = [state.start[name], merge.under_way[name]]
        tree = resolution.merged_tree()
        commit = snapshots.commit(repo, tree, parents, message, snapshots.signs(repo), run.checkouts[name])
        state.start_from_merge(name, commit, [os.path.join(name, file) for file in resolution.conflicts])
    merge.note_resolved()
    run.budget.renew_attempts(run.ticket.attempts)


# Asking a person


def _wait_for_person(run: TicketRun, merge: InputMerge) -> StepAside:
    """Block the ticket until a person has merged its inputs. It then begins again, in a new conversation."""
    conflicts = [os.path.join(name, file) for name, files in merge.conflicts.items() for file in files]
    whose = " and ".join(merge.followed[:MOST_NAMED]) or "its branch and its base"
    reason = (
        f"the work of {whose} conflicts in {', '.join(conflicts[:MOST_NAMED])}; merge it on {run.ticket.workspace}, "
        f"since its agent could not: {merge.failure}"
    )
    commands = [_merge_command(run, name) for name in merge.conflicts]
    run.worktree.clear(run.host)
    run.block("conflict", reason, " && ".join([*commands, run.command("retry")]))
    run.give_up_workspace()
    run.budget.renew_attempts(run.ticket.attempts)
    run.row.progress.rewind(lost_calls=None)
    return StepAside(requeue=False)


def _merge_command(run: TicketRun, name: str) -> str:
    """Return the command that merges the ticket's inputs in the submitter's clone, where each of them has arrived."""
    commits = list(dict.fromkeys(commits[name][:12] for commits in run.git_state.inputs))
    branch = shlex.quote(run.ticket.workspace)
    git_there = "git"
    if name:
        folder = os.path.relpath(run.repos[name], run.workspace.root)
        git_there = f"git -C {shlex.quote(folder)}"
    # It is run again after the conflict is resolved, and `switch -` must still lead to where the person came from.
    is_on_branch = f'[ "$({git_there} branch --show-current)" = {branch} ]'
    switch = f"({is_on_branch} || {git_there} switch {branch} || {git_there} switch -c {branch} {commits[0]})"
    steps = [f"{git_there} merge --no-edit {commit}" for commit in commits]
    return " && ".join([switch, *steps, f"{git_there} switch -"])
