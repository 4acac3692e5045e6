"""Making the commit that a ticket's check and review judge. If they pass, that very commit is its result."""

from pomelo.core.errors import PomeloError
from pomelo.fleet.run import authorship, capturing, commit_hooks, prompts, publishing
from pomelo.fleet.run.capturing import Capture, Captures
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.vcs import clones, git, snapshots

MOST_MERGES = 5  # in a row, of a branch that others keep moving


class NotReady(Exception):
    """The work cannot be committed as it is. The agent may be able to mend that."""

    def __init__(self, reason: str, prompt: str) -> None:
        self.reason = reason
        self.prompt = prompt


def propose(driver: TicketRun) -> Captures:
    """Sets `work.git.candidate`: the ticket's work, merged with what others have put on its branch. Raises NotReady."""
    work = driver.work
    signed = frozenset(name for name, repo in driver.repos.items() if snapshots.signs(repo))
    publishing.fetch_branch(driver)
    for _ in range(MOST_MERGES):
        captures = _through_pre_commit(driver, signed)
        commits = {name: _commit(driver, taken, name in signed) for name, taken in captures.items()}
        if not capturing.changes_anything(captures) and not driver.record.spec.allow_empty:
            work.git.candidate = commits  # a merge would pass for its work
            return captures
        tips = {name: publishing.tips_to_keep(driver, name) for name in commits}
        merged = [_merge_missing(driver, name, commits[name], tips[name]) for name in commits]
        if not any(merged):
            work.git.candidate = commits
            start = {name: _newest_start(driver, name, tips[name]) for name in commits}
            if start == work.git.start:
                return captures
            work.git.start = start
            work.placement.portable = False  # its checkpoint lacks those commits
            return capturing.capture(driver, signed)
    raise PomeloError(f"the commits that others have put on {driver.ticket.workspace} cannot be merged")


def is_current(driver: TicketRun, captures: Captures) -> bool:
    """Whether the checkouts still hold exactly what the candidate does."""
    candidate = driver.work.git.candidate
    if not candidate or capturing.withheld(captures) or capturing.problems(captures):
        return False
    return all(
        git.run(taken.checkout, "rev-parse", f"{candidate[name]}^{{tree}}") == taken.tree
        for name, taken in captures.items()
    )


def subject(driver: TicketRun) -> str:
    spec = driver.record.spec
    line = spec.title or spec.prompt.partition("\n")[0]
    return "".join(char for char in line if char.isprintable())[:72]


def message(driver: TicketRun, prefix: str) -> str:
    return f"{prefix}{subject(driver)}\n\nTicket: {driver.ticket.id}\n"


def _sound_capture(driver: TicketRun, signed: frozenset[str]) -> Captures:
    captures = capturing.capture(driver, signed)
    withheld = capturing.withheld(captures)
    if withheld:
        path, what = next(iter(withheld.items()))
        raise NotReady(f"{path} holds {what}", prompts.leaked(withheld))
    problems = capturing.problems(captures)
    if problems:
        raise NotReady(problems[0].what, prompts.flawed([(flaw.what, flaw.advice) for flaw in problems]))
    return captures


def _through_pre_commit(driver: TicketRun, signed: frozenset[str]) -> Captures:
    """A hook that mends files often fails as it does so. A person then commits once more, and so does this."""
    captures = _sound_capture(driver, signed)
    for is_last in (False, True):
        hooked = [taken for taken in captures.values() if not taken.is_committed]
        hooked = [taken for taken in hooked if commit_hooks.has(taken, "pre-commit")]
        if not hooked:
            break
        before = [taken.tree for taken in captures.values()]
        try:
            for taken in hooked:
                commit_hooks.before_commit(driver, taken)
        except commit_hooks.Refusal as refusal:
            captures = _sound_capture(driver, signed)
            if is_last or before == [taken.tree for taken in captures.values()]:
                raise _refused(driver, refusal) from None
        else:
            return _sound_capture(driver, signed)
    return captures


def _commit(driver: TicketRun, taken: Capture, sign: bool) -> str:
    if taken.is_committed:
        return taken.parents[0]
    try:
        text = commit_hooks.message(driver, taken, message(driver, f"{driver.ticket.id}: "))
    except commit_hooks.Refusal:
        try:  # a convention for subjects seldom has room for an id at the start
            text = commit_hooks.message(driver, taken, message(driver, ""))
        except commit_hooks.Refusal as refusal:
            raise _refused(driver, refusal) from None
    return taken.commit(text, sign)


def _refused(driver: TicketRun, refusal: commit_hooks.Refusal) -> NotReady:
    driver.note("output", refusal.finished.output)
    reason = f"git's {refusal.hook} hook {refusal.finished}"
    return NotReady(reason, prompts.hook_refused(refusal.hook, refusal.finished))


def _merge_missing(driver: TicketRun, name: str, commit: str, tips: list[str]) -> bool:
    """Begins to merge a tip that the commit lacks, in the checkout, where the agent can resolve a conflict."""
    checkout, repo = driver.checkouts[name], driver.repos[name]
    missing = [tip for tip in tips if not git.is_ancestor(checkout, tip, commit)]
    if not missing:
        return False
    clones.bring(checkout, repo, missing[0])
    git.run(checkout, "reset", "--quiet", commit, "--")
    options = ("--quiet", "--no-commit", "--no-ff", "--no-verify-signatures")
    done = git.attempt(checkout, "merge", *options, missing[0], env=snapshots.NOBODY)
    if not (git.git_dir(checkout) / "MERGE_HEAD").exists():
        said = git.complaint(done.stderr)
        reason = f"someone moved its branch to {missing[0][:12]}, which cannot be merged: {said}"
        raise NotReady(reason, prompts.flawed([(reason, "Merge that commit.")]))
    return True


def _newest_start(driver: TicketRun, name: str, tips: list[str]) -> str:
    """The ticket's changes are counted from the commits that others have added, so that those are no part of them.

    A tip that holds a commit of the agent's, which it has pushed, would hide that commit from the review.
    """
    checkout = driver.checkouts[name]
    start = driver.work.git.start[name]
    for tip in tips:
        is_theirs = not authorship.agents_commits(checkout, start, [tip], driver.work.git.agent_commits)
        if is_theirs and git.is_ancestor(checkout, start, tip):
            start = tip
    return start
