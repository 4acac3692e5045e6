"""Saving a ticket's work, and leaving its node. Only the work of a ticket that is done goes on its branch."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from pomelo.core.errors import PomeloError
from pomelo.fleet import capturing, checkpoints, denials, endings, intake, packs, snapshots, stays, watching
from pomelo.fleet.driver import Again, Driver
from pomelo.fleet.records import Outcome
from pomelo.store import fleet
from pomelo.workspaces import git, lifecycle

KEPT_DIFF_CHARS = 1024 * 1024  # a longer one is read from its node
_GITLINK = "160000"
_CHANGED_SUBMODULE = re.compile(r"^\S+ \S+ S\S+(?: \S+){5} (.*)", re.MULTILINE)


def commit(driver: Driver, outcome: Outcome) -> None:
    work, withheld = driver.work, {}
    if work.prepared:
        driver.stop_sessions()
        watching.count_usage(driver)
        outcome = outcome if work.borrowed else _unless_astray(driver, outcome)
        taken = capturing.capture(driver, _message(driver, outcome))
        work.commits, withheld = taken.commits, taken.withheld
        if taken.leak and outcome.state == "done":  # the commit is not what was checked
            outcome = outcome.spoilt(taken.leak)
    elif work.checkpoint:  # it has moved, and ends before it has a worktree again
        checkpoints.fetch(driver)
        work.commits = work.checkpoint.snapshots
    if work.commits:
        _describe(driver, list(withheld))
        if outcome.state == "done" and not driver.ticket.files_changed:
            outcome = _unless_hindered(driver, outcome)
        _keep(driver, outcome)
    work.stop = outcome
    driver.go_to("close")


def close(driver: Driver, place: stays.Place) -> None:
    work, outcome = driver.work, driver.work.stop
    assert outcome
    if work.prepared and not work.borrowed:
        _move_branches(driver, outcome)
    if work.unsaved:
        outcome = outcome.noting(f"the worktree stays, since no commit can hold {work.unsaved}")
    elif work.borrowed and outcome.state == "done":
        outcome = outcome.noting(f"its work is uncommitted in {driver.workspace.path}, which is your own checkout")
    if work.prepared and not (work.kept or work.unsaved or work.borrowed):
        try:
            lifecycle.delete(driver.store, driver.home, driver.workspace, driver.env, force=True)
        except OSError as error:  # such as files that a container made; its work is safe
            outcome = outcome.noting(f"its worktree cannot be removed: {error}")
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
    for checkout in driver.checkouts.values():
        tip = git.commit_of(checkout, f"refs/heads/{branch}") if git.branch(checkout) != branch else None
        if tip and not packs.is_ancestor(checkout, tip, "HEAD"):
            packs.keep(checkout, tip)
            work.earlier = [*work.earlier, tip]
            outcome = outcome.spoilt(f"its agent left the branch at {tip[:12]}, and ended on a commit without that")
    return outcome


def _unless_hindered(driver: Driver, outcome: Outcome) -> Outcome:
    """For a ticket that changed nothing. A check that passes on untouched files says nothing of the agent's work."""
    if (why := denials.hindrance(driver)) is None:
        return outcome
    fix = f"pom agent read {shlex.quote(driver.main.handle)} --since 1"
    return Outcome(state="failed", reason=f"it changed nothing, and {why}", fix=fix)


def _message(driver: Driver, outcome: Outcome) -> str:
    spec = driver.record.spec
    subject = spec.title or spec.prompt.partition("\n")[0]
    subject = "".join(char for char in subject if char.isprintable())
    return f"{'Unfinished: ' * (outcome.state != 'done')}{spec.id}: {subject[:72]}\n\nTicket: {spec.id}\n"


def _describe(driver: Driver, withheld: list[str]) -> None:
    work, ticket = driver.work, driver.ticket
    changed = [snapshots.changes(repo, work.start[name], work.commits[name]) for name, repo in driver.repos.items()]
    ticket.files_changed = sum(map(len, changed))
    ticket.commit = None if work.borrowed else next(iter(work.commits.values()))
    if work.prepared and not work.borrowed:
        nested = [path for paths in changed for path, mode in paths.items() if mode == _GITLINK]
        work.unsaved = next(iter([*withheld, *nested, *_outside_commits(driver)]), None)
    text = capturing.diff(driver) if ticket.files_changed else ""
    if len(text) <= KEPT_DIFF_CHARS:
        driver.note("diff", text)


def _outside_commits(driver: Driver) -> list[str]:
    """Work in a submodule, and files beside the repositories."""
    folder, checkouts, found = Path(driver.workspace.path), driver.checkouts.values(), []
    for checkout in checkouts:
        if (checkout / ".gitmodules").exists():
            found += _CHANGED_SUBMODULE.findall(git.run(checkout, "status", "--porcelain=v2"))
    if driver.config.repos:
        known = [*checkouts, *(folder / name for name in driver.workspace.copied)]
        found += [path.name for path in folder.iterdir() if not any(other.is_relative_to(path) for other in known)]
    return found


def _keep(driver: Driver, outcome: Outcome) -> None:
    """Work that is done is packed if another clone needs it. Other work is on no branch, and would be collected."""
    work = driver.work
    travels = not work.borrowed and (driver.shared or driver.batch.home is None)
    is_new = driver.ticket.files_changed or work.start != work.start | work.before
    for name, repo in driver.repos.items():
        commit, known = work.commits[name], [given[name] for given in work.inputs if travels]
        if outcome.state != "done":
            if is_new:
                packs.keep(repo, commit)
        elif travels and commit not in known and (pack := packs.make(repo, commit, known)):
            intake.save_packs(driver.change, driver.record.keys, {commit: pack})


def _move_branches(driver: Driver, outcome: Outcome) -> None:
    """A worktree that stays is brought in line with its branch."""
    work, branch = driver.work, f"refs/heads/{driver.ticket.workspace}"
    before = work.start if work.unsaved else work.start | work.before
    for name, checkout in driver.checkouts.items():
        if work.kept or work.unsaved:
            git.run(checkout, "symbolic-ref", "HEAD", branch)
            git.run(checkout, "reset", "--quiet", work.commits[name])
            if outcome.state != "done":
                git.run(checkout, "reset", "--quiet", "--mixed" if work.unsaved else "--hard", before[name])
        else:
            end = work.commits if outcome.state == "done" else before
            git.run(driver.repos[name], "update-ref", branch, end[name])
