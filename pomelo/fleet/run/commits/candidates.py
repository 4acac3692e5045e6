"""Making the candidate: the commit that a ticket's check and review judge. If they pass, it is the ticket's result."""

from pomelo.core.errors import PomeloError
from pomelo.fleet.run import prompts
from pomelo.fleet.run.commits import capturing, hooks, landing_merge, messages, publishing
from pomelo.fleet.run.commits.capturing import Captures
from pomelo.fleet.run.results import Finish, Result, Rework, rework
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.wire import Commits
from pomelo.vcs import authorship, clones, copies, git, merges, snapshots
from pomelo.vcs.captures import Capture
from pomelo.vcs.flaws import Flaw

MOST_MERGES = 5  # in a row, of a branch that others keep moving


def propose(run: TicketRun) -> Captures | Result:
    """Make the ticket's work its candidate, merged with what others have put on its branch, and return that work.

    Work that cannot be committed as it is goes back to the agent.
    """
    if run.placement.borrowed:
        borrowed_work = capturing.capture(run)
        run.git_state.propose(capturing.commit_all(borrowed_work, "After the ticket"))
        return borrowed_work

    signed = frozenset(name for name, repo in run.repos.items() if snapshots.signs(repo))
    publishing.fetch_branch(run)
    for _ in range(MOST_MERGES):
        captures = _capture_through_pre_commit(run, signed)
        if isinstance(captures, Result):
            return captures
        losses = landing_merge.flaws(run, captures)
        if losses:
            return rework(prompts.flawed(losses), losses[0].what)
        commits = _commit_all(run, captures, signed)
        if isinstance(commits, Result):
            return commits
        if not capturing.changes_anything(captures) and not run.spec.allow_empty:
            run.git_state.propose(commits)  # unmerged, since a merge would pass for its work
            return captures

        tips = {name: publishing.tips_to_keep(run, name) for name in commits}
        is_merging = _merge_missing_tips(run, commits, tips)
        if isinstance(is_merging, Rework):
            return is_merging
        if not is_merging:
            run.git_state.propose(commits)
            if _move_start(run, tips):
                return capturing.capture(run, signed)
            return captures
    raise PomeloError(f"the commits that others have put on {run.ticket.workspace} cannot be merged")


def is_current(run: TicketRun, captures: Captures) -> bool:
    """Return whether the checkouts still hold exactly what the candidate does."""
    candidate = run.git_state.candidate
    if not candidate or not capturing.holds_everything(captures):
        return False
    for name, capture in captures.items():
        if git.run(capture.checkout, "rev-parse", f"{candidate[name]}^{{tree}}") != capture.tree:
            return False
    return True


def _capture_whole(run: TicketRun, signed: frozenset[str]) -> Captures | Rework:
    """Return the ticket's work, unless a commit cannot hold all of it."""
    captures = capturing.capture(run, signed)
    withheld = capturing.withheld(captures)
    if withheld:
        path, what = next(iter(withheld.items()))
        return rework(prompts.leaked(withheld), f"{path} holds {what}")
    flaws = capturing.all_flaws(captures)
    if flaws:
        return rework(prompts.flawed(flaws), flaws[0].what)
    return captures


def _capture_through_pre_commit(run: TicketRun, signed: frozenset[str]) -> Captures | Result:
    """Return the ticket's work as the `pre-commit` hook leaves it.

    A hook that mends files often fails as it does so. A person then commits once more, and so does this.
    """
    captures = _capture_whole(run, signed)
    if isinstance(captures, Rework):
        return captures
    for is_last_try in (False, True):
        hooked = [capture for capture in captures.values() if hooks.needs_pre_commit(capture)]
        if not hooked:
            break
        failure = hooks.pre_commit(run, hooked)
        if isinstance(failure, Finish):
            return failure
        afterwards = _capture_whole(run, signed)
        if failure is None or isinstance(afterwards, Rework):
            return afterwards
        if is_last_try or _trees(afterwards) == _trees(captures):
            return _refused(run, failure)
        captures = afterwards
    return captures


def _trees(captures: Captures) -> list[str]:
    return [capture.tree for capture in captures.values()]


def _commit_all(run: TicketRun, captures: Captures, signed: frozenset[str]) -> Commits | Result:
    commits = {}
    for name, capture in captures.items():
        commit = _commit(run, capture, sign=name in signed)
        if isinstance(commit, Result):
            return commit
        commits[name] = commit
    return commits


def _commit(run: TicketRun, capture: Capture, sign: bool) -> str | Result:
    drafts = messages.drafts(run.spec, _summary_to_commit(run))
    if capture.is_committed:
        run.git_state.note_message(drafts[0])
        return capture.parents[0]
    for draft in drafts:
        text = hooks.edit_message(run, capture, draft)
        if not isinstance(text, hooks.Refusal):
            break
    if isinstance(text, hooks.Refusal):
        return _refused(run, text)
    if isinstance(text, Finish):
        return text
    run.git_state.note_message(text)
    return capture.commit(text, sign)


def _summary_to_commit(run: TicketRun) -> str | None:
    """Return the ticket's summary, unless it quotes a secret of a copied file."""
    summary = run.ticket.summary
    if summary is None:
        return None
    content = summary.encode(errors="replace")
    if any(secret.line_in(content) for secret in copies.Copies(run.workspace).secrets):
        return None
    return summary


def _refused(run: TicketRun, refusal: hooks.Refusal) -> Rework:
    run.note("output", refusal.finished.output)
    text = prompts.hook_refused(refusal.hook, refusal.finished)
    return rework(text, f"git's {refusal.hook} hook {refusal.finished}")


def _merge_missing_tips(run: TicketRun, commits: Commits, tips: dict[str, list[str]]) -> bool | Rework:
    """Begin to merge a tip into each checkout whose commit lacks one. Return whether any did."""
    is_merging = False
    for name, commit in commits.items():
        missing = [tip for tip in tips[name] if not git.is_ancestor(run.checkouts[name], tip, commit)]
        if missing:
            failure = _begin_merge(run, name, commit, missing[0])
            if failure:
                return failure
            is_merging = True
    return is_merging


def _begin_merge(run: TicketRun, name: str, commit: str, tip: str) -> Rework | None:
    """Merge in the checkout, where the agent can resolve a conflict, and leave the merge uncommitted."""
    checkout = run.checkouts[name]
    clones.bring(checkout, run.repos[name], tip)
    git.run(checkout, "reset", "--quiet", commit, "--")
    try:
        merges.begin(checkout, tip)
    except PomeloError as error:
        reason = f"someone moved its branch to {tip[:12]}, which cannot be merged: {error}"
        return rework(prompts.flawed([Flaw(reason, "Merge that commit.")]), reason)
    return None


def _move_start(run: TicketRun, tips: dict[str, list[str]]) -> bool:
    """Count the ticket's changes from the commits that others have added. Return whether that moved its start."""
    start = {name: _newest_start(run, name, tips[name]) for name in tips}
    if start == run.git_state.start:
        return False
    run.git_state.start_from(start)
    run.placement.pin_to_node()  # its checkpoint lacks those commits
    return True


def _newest_start(run: TicketRun, name: str, tips: list[str]) -> str:
    """Return the newest tip that has only the commits of others. Any other would hide the agent's from the review."""
    checkout = run.checkouts[name]
    start = run.git_state.start[name]
    for tip in tips:
        is_theirs = not authorship.agents_commits(checkout, start, [tip], run.git_state.agent_commits)
        if is_theirs and git.is_ancestor(checkout, start, tip):
            start = tip
    return start
