"""The steps `save` and `close`: keeping a ticket's work, and leaving its node."""

from contextlib import suppress
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.fleet import stored_packs
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.run import checkpoints, limits, receipts
from pomelo.fleet.run.commits import capturing, messages, publishing
from pomelo.fleet.run.commits.capturing import Captures
from pomelo.fleet.run.results import Conclude, End
from pomelo.fleet.run.steps import merge
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.vcs import clones, copies, git, packs, snapshots, submodules
from pomelo.vcs.captures import Capture
from pomelo.workspaces import lifecycle

KEPT_DIFF_CHARS = 1024 * 1024  # a longer one is read from its node


def save_unfinished(run: TicketRun) -> Conclude:
    """Keep the work of a ticket that is not done, in a commit that is on no branch."""
    outcome = _decided_outcome(run)
    state = run.git_state
    if state.input_merge:
        merge.abandon(run)
    elif run.placement.is_set_up:
        run.stop_sessions()
        capturing.remember_agent_commits(run)
        captures = capturing.capture(run)
        message = messages.compose(run.spec, f"{messages.UNFINISHED}{run.ticket.id}: ")
        state.keep_unfinished(capturing.commit_all(captures, message))
        publishing.send(run, state.commits)
        outcome = save_the_rest(run, captures, outcome)
    elif state.checkpoint:  # it has moved, and ends before it has a checkout again
        checkpoints.fetch(run, state.checkpoint)
        state.keep_unfinished(state.checkpoint.snapshots)
    record_result(run, outcome)
    if state.commits:
        receipts.write(run, outcome)
    return Conclude(outcome)


def resume_from_receipt(run: TicketRun, outcome: Outcome) -> Conclude:
    """Record once more the result of a ticket that has been restored from its receipt."""
    run.stop_sessions()
    record_result(run, outcome)
    return Conclude(outcome, from_receipt=True)


def close(run: TicketRun) -> End:
    """Remove the ticket's clone, unless it was there before the ticket or holds work that no commit does."""
    outcome = _decided_outcome(run)
    placement = run.placement
    unsaved = run.git_state.unsaved
    run.worktree.clear_check(run.env)
    if placement.is_set_up and not placement.borrowed:
        for name in run.checkouts:
            _settle_checkout(run, name, is_done=outcome.state == "done")

    if unsaved:
        outcome = outcome.noting(f"the worktree stays, since no commit can hold {unsaved}")
        _leave_in_place(run)
    elif placement.borrowed and outcome.state == "done":
        outcome = outcome.noting(f"its work is uncommitted in {run.workspace.path}, which is your own checkout")

    if not placement.is_set_up:
        run.give_up_workspace()
        run.worktree.clear(run.host)
    elif not (placement.kept or placement.borrowed or unsaved):
        try:
            lifecycle.delete(run.store, run.home, run.workspace, run.env, force=True, settings=run.config)
        except OSError as error:  # such as files that a container made; its work is safe
            outcome = outcome.noting(f"its worktree cannot be removed: {error}")
    run.worktree.drop_claim()
    return End(outcome)


def give_up(run: TicketRun, reason: str) -> End:
    """End a ticket whose `save` or `close` keeps failing. Its checkout is left alone."""
    outcome = _decided_outcome(run)
    run.worktree.drop_claim()
    with suppress(PomeloError):
        run.stop_sessions()
    with suppress(PomeloError):
        _leave_in_place(run)
    if run.machine.step == "close":
        return End(outcome.noting(f"its worktree cannot be cleared away: {reason}"))
    remark = "its work could not be committed, and stays in its worktree"
    if reason != outcome.reason:
        remark += f": {reason}"
    return End(outcome.not_done(remark))


def save_the_rest(run: TicketRun, captures: Captures, outcome: Outcome) -> Outcome:
    """Keep the agent's commits that the result lacks, and have the checkout stay for work that no commit can hold.

    Return the outcome with a remark on each commit that was kept.
    """
    if run.placement.borrowed:
        return outcome
    state = run.git_state
    unsaved = list(capturing.withheld(captures))
    unsaved += [flaw.unsaved for flaw in capturing.all_flaws(captures) if flaw.unsaved]
    for name, capture in captures.items():
        if not run.placement.kept:
            unsaved += _commits_in_submodules(capture)
        search = copies.Search(copies.Copies(run.workspace), capture.checkout, state.start[name])
        for commit in clones.own_commits(capture.checkout, [state.start[name], state.commits[name], capture.head]):
            if not search.is_clean(commit, capture.left_out):
                unsaved.append(f"the commit {commit[:12]}, which has a copied file or its secret")
                continue
            clones.send(capture.checkout, capture.repo, commit)
            packs.keep(capture.repo, commit)
            state.keep_commit(commit)
            outcome = outcome.noting(f"its agent also made the commit {commit[:12]}, which is on no branch")
    state.note_unsaved(unsaved[0] if unsaved else None)
    return outcome


def record_result(run: TicketRun, outcome: Outcome) -> None:
    """Have the next save store the ticket's usage, commit and diff, and keep that commit from being lost."""
    if run.placement.is_set_up:
        limits.count_usage(run)
        checkpoints.keep_conversation(run)
    if not run.git_state.commits:
        return
    _record_changes(run)
    if outcome.state != "done":
        _protect_from_git_gc(run)
    if run.has_other_nodes or (outcome.state == "done" and run.batch.submitter_node is None):
        _pack_for_other_clones(run)


def _decided_outcome(run: TicketRun) -> Outcome:
    assert run.machine.outcome, "a ticket comes to `save` and `close` only with an outcome"
    return run.machine.outcome


def _commits_in_submodules(capture: Capture) -> list[str]:
    nested = [path for path in submodules.present(capture.checkout) if submodules.has_own_commits(path)]
    return [f"the commits in {path.relative_to(capture.checkout)}" for path in nested]


def _record_changes(run: TicketRun) -> None:
    state = run.git_state
    files_changed = 0
    for name, repo in run.repos.items():
        files_changed += len(snapshots.differences(repo, state.start[name], state.commits[name]))
    first_commit = next(iter(state.commits.values()))
    run.row.record_result(None if run.placement.borrowed else first_commit, files_changed)
    diff = capturing.diff(run) if files_changed else ""
    if len(diff) <= KEPT_DIFF_CHARS:
        run.note("diff", diff)


def _pack_for_other_clones(run: TicketRun) -> None:
    if run.placement.borrowed:
        return
    for name, repo in run.repos.items():
        commit = run.git_state.commits[name]
        known = [commits[name] for commits in run.git_state.inputs]
        if commit not in known:
            pack = packs.make(repo, commit, known)
            if pack:
                stored_packs.save(run.change, run.row.project, {commit: pack})


def _protect_from_git_gc(run: TicketRun) -> None:
    for name, repo in run.repos.items():
        commit = run.git_state.commits[name]
        if commit != run.git_state.before.get(name):
            packs.keep(repo, commit)


def _leave_in_place(run: TicketRun) -> None:
    folder = Path(run.workspace.path)
    if folder.is_absolute() and folder.is_dir():
        run.row.record_worktree(run.workspace.path)
    if not run.placement.kept:
        lifecycle.end_processes(run.workspace)


def _settle_checkout(run: TicketRun, name: str, is_done: bool) -> None:
    """Bring a checkout that stays in line with its branch."""
    state = run.git_state
    checkout = run.checkouts[name]
    branch = f"refs/heads/{run.ticket.workspace}"
    before = state.branch_point(name)
    if checkout.exists() and not receipts.exists(run):  # the ticket began in a worktree, under release 0.1.0
        clones.make_private(checkout, run.repos[name])
        git.run(run.repos[name], "update-ref", branch, state.commits[name] if is_done else before)
    stays = run.placement.kept or state.unsaved
    if not stays or not clones.is_private(checkout):
        return

    (git.git_dir(checkout) / "index.lock").unlink(missing_ok=True)  # of a git that ended with the agent
    git.run(checkout, "symbolic-ref", "HEAD", branch)
    git.run(checkout, "reset", "--quiet", state.commits[name], "--")
    if not is_done and state.unsaved:
        git.run(checkout, "reset", "--quiet", state.start[name], "--")
    elif not is_done:
        git.run(checkout, "reset", "--quiet", "--hard", before, "--")
    if not clones.stash(checkout) and (not state.unsaved or before == state.start[name]):
        clones.make_shared(checkout)
