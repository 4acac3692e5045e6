"""Saving a ticket's work, and leaving its node. Only the work of a ticket that is done goes on its branch."""

from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from pomelo.core.errors import PomeloError
from pomelo.fleet import checkpoints, endings, intake, packs, snapshots, stays, watching
from pomelo.fleet.driver import Again, Driver
from pomelo.fleet.records import Outcome
from pomelo.fleet.wire import Commits
from pomelo.store import fleet
from pomelo.workspaces import git, lifecycle

KEPT_DIFF_CHARS = 1024 * 1024  # a longer one is read from its node
_GITLINK = "160000"


def commit(driver: Driver, outcome: Outcome) -> None:
    work, ticket = driver.work, driver.ticket
    if work.prepared:
        driver.stop_sessions()
        watching.count_usage(driver)
        outcome = outcome if work.borrowed else _unless_astray(driver, outcome)
        work.commits = checkpoints.snapshot(driver, _message(driver, outcome))[1]
    elif work.checkpoint:  # it has moved, and ends before it has a worktree again
        checkpoints.fetch(driver)
        work.commits = work.checkpoint.snapshots
    if work.commits:
        changed = {
            name: snapshots.changes(repo, work.start[name], work.commits[name]) for name, repo in driver.repos.items()
        }
        ticket.files_changed = sum(map(len, changed.values()))
        ticket.commit = None if work.borrowed else next(iter(work.commits.values()))
        work.unsaved = _unsaved(driver, changed) if work.prepared and not work.borrowed else None
        text = between(driver.repos, work.start, work.commits) if ticket.files_changed else ""
        if len(text) <= KEPT_DIFF_CHARS:
            driver.note("diff", text)
        if outcome.state == "done" and not work.borrowed and (driver.shared or driver.batch.home is None):
            _pack(driver)
        is_new = ticket.files_changed or work.start != work.start | work.before
        for name, repo in driver.repos.items() if outcome.state != "done" and is_new else ():
            packs.keep(repo, work.commits[name])
    work.stop = outcome
    driver.go_to("close")


def close(driver: Driver, place: stays.Place) -> None:
    work, outcome = driver.work, driver.work.stop
    assert outcome
    if work.prepared and not work.borrowed:
        _move_branches(driver, outcome)
    if work.unsaved:
        kept = f"the worktree stays, since no commit can hold {work.unsaved}"
        outcome.reason = "; ".join(filter(None, [outcome.reason, kept]))
    elif work.borrowed and outcome.state == "done":
        outcome.reason = f"its work is uncommitted in {driver.workspace.path}, which is your own checkout"
    if work.prepared and not (work.kept or work.unsaved or work.borrowed):
        try:
            lifecycle.delete(driver.store, driver.home, driver.workspace, driver.env, force=True)
        except OSError as error:  # such as files that a container made; its work is safe
            outcome.reason = "; ".join(filter(None, [outcome.reason, f"its worktree cannot be removed: {error}"]))
    elif not work.prepared:
        driver.give_up_workspace()
        place.clear(driver.host)
    place.end()
    _end(driver, outcome)


def give_up(driver: Driver, reason: str) -> NoReturn:
    """The work could not be saved, so its worktree is left alone."""
    stays.Place(driver.home, driver.record.project, driver.ticket.workspace).end()
    with suppress(PomeloError):
        driver.stop_sessions()
    reason = f"its work could not be committed, and stays in its worktree: {reason}"
    _end(driver, Outcome(state="failed", reason=reason))
    raise Again


def diff(driver: Driver, binary: bool = True) -> str:
    """Until it has a commit, of the worktree as it is now."""
    commits = driver.work.commits or checkpoints.snapshot(driver, "Unfinished")[1]
    return between(driver.repos, driver.work.start, commits, binary)


def between(repos: dict[str, Path], start: Commits, end: Commits, binary: bool = True) -> str:
    return "".join(snapshots.diff(repo, name, start[name], end[name], binary) for name, repo in repos.items())


def _end(driver: Driver, outcome: Outcome) -> None:
    record, change = driver.record, fleet.poke(driver.change)
    endings.end(change, record, outcome, driver.store.now_ms())
    if outcome.state == "done":
        endings.follow_up(driver.store, change, driver.batch, "done", record)
    if not driver.store.commit(driver.batch.keys.announce(change)):
        raise Again


def _unless_astray(driver: Driver, outcome: Outcome) -> Outcome:
    """A worktree that lacks its branch's commits, as in the middle of a rebase or a bisection, is not the work."""
    branch, work = driver.ticket.workspace, driver.work
    for checkout in checkpoints.checkouts(driver).values():
        tip = git.commit_of(checkout, f"refs/heads/{branch}") if git.branch(checkout) != branch else None
        if tip and not packs.is_ancestor(checkout, tip, "HEAD"):
            packs.keep(checkout, tip)
            work.earlier = [*work.earlier, tip]
            astray = f"its agent left the branch at {tip[:12]}, and ended on a commit without that"
            state = "failed" if outcome.state == "done" else outcome.state
            outcome = Outcome(state=state, reason="; ".join(filter(None, [outcome.reason, astray])), fix=outcome.fix)
    return outcome


def _message(driver: Driver, outcome: Outcome) -> str:
    spec = driver.record.spec
    subject = spec.title or spec.prompt.partition("\n")[0]
    subject = "".join(char for char in subject if char.isprintable())
    return f"{'Unfinished: ' * (outcome.state != 'done')}{spec.id}: {subject[:72]}\n\nTicket: {spec.id}\n"


def _unsaved(driver: Driver, changed: dict[str, dict[str, str]]) -> str | None:
    """A nested repository, a copied file's content, work in a submodule, or a file beside the repositories."""
    folder, checkouts = Path(driver.workspace.path), checkpoints.checkouts(driver)
    found = [path for paths in changed.values() for path, mode in paths.items() if mode == _GITLINK]
    found += [f"{path}, which has the content of a copied file" for path in driver.withheld]
    for checkout in checkouts.values():
        if (checkout / ".gitmodules").exists():
            listed = git.run(checkout, "status", "--porcelain=v2").split("\n")
            found += [
                line.split(" ", 8)[-1] for line in listed if line.split(" ")[2:3] and line.split(" ")[2][0] == "S"
            ]
    if driver.config.repos:
        known = [*checkouts.values(), *(folder / name for name in driver.workspace.copied)]
        found += [path.name for path in folder.iterdir() if not any(other.is_relative_to(path) for other in known)]
    return found[0] if found else None


def _pack(driver: Driver) -> None:
    work = driver.work
    for name, repo in driver.repos.items():
        known = [commits[name] for commits in work.inputs]
        if work.commits[name] not in known and (pack := packs.make(repo, work.commits[name], known)):
            intake.save_packs(driver.change, driver.record.keys, {work.commits[name]: pack})


def _move_branches(driver: Driver, outcome: Outcome) -> None:
    """A worktree that stays is brought in line with its branch."""
    work, branch = driver.work, f"refs/heads/{driver.ticket.workspace}"
    before = work.start if work.unsaved else work.start | work.before
    for name, checkout in checkpoints.checkouts(driver).items():
        if work.kept or work.unsaved:
            git.run(checkout, "symbolic-ref", "HEAD", branch)
            git.run(checkout, "reset", "--quiet", work.commits[name])
            if outcome.state != "done":
                git.run(checkout, "reset", "--quiet", "--mixed" if work.unsaved else "--hard", before[name])
        else:
            end = work.commits if outcome.state == "done" else before
            git.run(driver.repos[name], "update-ref", branch, end[name])
