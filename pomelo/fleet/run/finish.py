"""Saving a ticket's work, and leaving its node. Only the work of a ticket that is done goes on its branch."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from pomelo.core.errors import PomeloError
from pomelo.fleet import endings
from pomelo.fleet.intake import submission
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.run import (
    authorship,
    candidates,
    capturing,
    checkpoints,
    commit_hooks,
    denials,
    publishing,
    receipts,
    watching,
    worktree_claims,
)
from pomelo.fleet.run.capturing import Captures
from pomelo.fleet.run.ticket_run import Again, TicketRun
from pomelo.store import fleet
from pomelo.vcs import clones, copies, git, packs, snapshots, submodules
from pomelo.workspaces import lifecycle

KEPT_DIFF_CHARS = 1024 * 1024  # a longer one is read from its node


def refuse_empty(driver: TicketRun, captures: Captures) -> None:
    """Fails a ticket that changed nothing. A check that passes on untouched files says nothing of the agent's work."""
    if capturing.changes_anything(captures):
        return
    why = denials.hindrance(driver)
    if why is None and driver.record.spec.allow_empty:
        return
    fix = f"pom agent read {shlex.quote(driver.main.handle)} --since 1"
    driver.fail(f"it changed nothing, and {why or denials.last_words(driver)}", fix)


def accept(driver: TicketRun, captures: Captures) -> bool:
    """Ends the ticket as done, with its candidate. False if its branch has gained a commit that the candidate lacks."""
    work = driver.work
    refuse_empty(driver, captures)
    tips: dict[str, str | None] | None = {}
    if not work.placement.borrowed:
        publishing.send(driver, work.git.candidate)
        tips = publishing.tips_to_replace(driver, work.git.candidate)
    if tips is None:
        return False
    work.git.commits = work.git.candidate
    _record(driver, _save_the_rest(driver, captures, Outcome(state="done")))
    publishing.move_branches(
        driver, tips, work.git.commits
    )  # last, so that only a ticket that is done moves its branch
    receipts.write(driver)
    for name in tips:
        commit_hooks.after_commit(driver, captures[name], work.git.commits[name])
    driver.go_to("close")
    return True


def save_unfinished(driver: TicketRun, outcome: Outcome) -> None:
    """Ends a ticket that is not done, with its work in a commit that is on no branch."""
    work = driver.work
    if work.placement.is_set_up:
        driver.stop_sessions()
        authorship.remember(driver)
        captures = capturing.capture(driver)
        work.git.commits = capturing.commit_all(
            captures, candidates.message(driver, f"Unfinished: {driver.ticket.id}: ")
        )
        publishing.send(driver, work.git.commits)
        outcome = _save_the_rest(driver, captures, outcome)
    elif work.git.checkpoint:  # it has moved, and ends before it has a checkout again
        checkpoints.fetch(driver)
        work.git.commits = work.git.checkpoint.snapshots
    _record(driver, outcome)
    if work.git.commits:
        receipts.write(driver)
    driver.go_to("close")


def resume_after_loss(driver: TicketRun) -> None:
    """For a ticket that has been restored from its receipt."""
    assert driver.work.machine.outcome
    driver.stop_sessions()
    _record(driver, driver.work.machine.outcome)
    driver.work.machine.conclude_from_receipt(driver.work.machine.outcome)
    driver.go_to("close")


def close(driver: TicketRun, place: worktree_claims.Place) -> None:
    work, outcome = driver.work, driver.work.machine.outcome
    assert outcome
    place.clear_check(driver.env)
    if work.placement.is_set_up and not work.placement.borrowed:
        _settle_checkouts(driver, outcome)
    if work.git.unsaved:
        outcome = outcome.noting(f"the worktree stays, since no commit can hold {work.git.unsaved}")
        _leave_in_place(driver)
    elif work.placement.borrowed and outcome.state == "done":
        outcome = outcome.noting(f"its work is uncommitted in {driver.workspace.path}, which is your own checkout")
    if work.placement.is_set_up and not (work.placement.kept or work.git.unsaved or work.placement.borrowed):
        try:
            lifecycle.delete(driver.store, driver.home, driver.workspace, driver.env, True, driver.config)
        except OSError as error:  # such as files that a container made; its work is safe
            outcome = outcome.noting(f"its worktree cannot be removed: {error}")
    elif not work.placement.is_set_up:
        driver.give_up_workspace()
        place.clear(driver.host)
    place.end()
    _end(driver, outcome)


def give_up(driver: TicketRun, reason: str) -> NoReturn:
    """The work could not be saved, so its checkout is left alone."""
    work = driver.work
    worktree_claims.Place(driver.home, driver.record.project, driver.ticket.workspace).end()
    with suppress(PomeloError):
        driver.stop_sessions()
    with suppress(PomeloError):
        _leave_in_place(driver)
    assert work.machine.outcome
    if work.machine.step == "close":
        _end(driver, work.machine.outcome.noting(f"its worktree cannot be cleared away: {reason}"))
    else:
        remark = "its work could not be committed, and stays in its worktree"
        if reason != work.machine.outcome.reason:
            remark += f": {reason}"
        _end(driver, work.machine.outcome.not_done(remark))
    raise Again


def _leave_in_place(driver: TicketRun) -> None:
    if Path(driver.workspace.path).is_absolute() and Path(driver.workspace.path).is_dir():
        driver.ticket.worktree = driver.workspace.path
    if not driver.work.placement.kept:
        lifecycle.end_processes(driver.workspace)


def _end(driver: TicketRun, outcome: Outcome) -> None:
    record, change = driver.record, fleet.poke(driver.change)
    endings.end(change, record, outcome, driver.store.now_ms())
    if outcome.state == "done":
        endings.follow_up(driver.store, change, driver.batch, "done", record)
    if not driver.store.commit(driver.batch.keys.announce(change)):
        raise Again


def _record(driver: TicketRun, outcome: Outcome) -> None:
    work = driver.work
    work.machine.outcome = outcome
    if work.placement.is_set_up:
        watching.count_usage(driver)
    if work.git.commits:
        _describe(driver)
        _keep(driver, outcome)


def _save_the_rest(driver: TicketRun, captures: Captures, outcome: Outcome) -> Outcome:
    """Keeps the agent's commits that the result lacks, and has the checkout stay for work that no commit can hold."""
    work = driver.work
    if work.placement.borrowed:
        return outcome
    unsaved = [*capturing.withheld(captures), *(flaw.unsaved for flaw in capturing.problems(captures))]
    for name, taken in captures.items():
        nested = [path for path in submodules.present(taken.checkout) if submodules.has_own_commits(path)]
        unsaved += [f"the commits in {path.relative_to(taken.checkout)}" for path in nested if not work.placement.kept]
        search = copies.Search(copies.Copies(driver.workspace), taken.checkout, work.git.start[name])
        for commit in clones.own_commits(taken.checkout, [work.git.start[name], work.git.commits[name], taken.head]):
            if not search.is_clean(commit, taken.left_out):
                unsaved.append(f"the commit {commit[:12]}, which has a copied file or its secret")
                continue
            clones.send(taken.checkout, taken.repo, commit)
            packs.keep(taken.repo, commit)
            work.git.kept_commits = [*work.git.kept_commits, commit]
            outcome = outcome.noting(f"its agent also made the commit {commit[:12]}, which is on no branch")
    work.git.unsaved = next(filter(None, unsaved), None)
    return outcome


def _describe(driver: TicketRun) -> None:
    work, ticket = driver.work, driver.ticket
    changed = [
        snapshots.differences(repo, work.git.start[name], work.git.commits[name]) for name, repo in driver.repos.items()
    ]
    ticket.files_changed = sum(map(len, changed))
    ticket.commit = None if work.placement.borrowed else next(iter(work.git.commits.values()))
    text = capturing.diff(driver) if ticket.files_changed else ""
    if len(text) <= KEPT_DIFF_CHARS:
        driver.note("diff", text)


def _keep(driver: TicketRun, outcome: Outcome) -> None:
    """Work that is done is packed if another clone needs it. Other work is on no branch, and would be collected."""
    work = driver.work
    travels = not work.placement.borrowed and (driver.shared or driver.batch.home is None)
    for name, repo in driver.repos.items():
        commit, known = work.git.commits[name], [given[name] for given in work.git.inputs if travels]
        if outcome.state != "done":
            if commit != work.git.before.get(name):
                packs.keep(repo, commit)
        elif travels and commit not in known and (pack := packs.make(repo, commit, known)):
            submission.save_packs(driver.change, driver.record.keys, {commit: pack})


def _settle_checkouts(driver: TicketRun, outcome: Outcome) -> None:
    """A checkout that stays is brought in line with its branch."""
    work, branch = driver.work, f"refs/heads/{driver.ticket.workspace}"
    for name, checkout in driver.checkouts.items():
        before = work.git.before.get(name, work.git.start[name])
        if checkout.exists() and not receipts.exists(driver):  # the ticket began in a worktree, under format 1
            clones.make_private(checkout, driver.repos[name])
            git.run(
                driver.repos[name], "update-ref", branch, work.git.commits[name] if outcome.state == "done" else before
            )
        if not (work.placement.kept or work.git.unsaved) or not clones.is_private(checkout):
            continue
        (git.git_dir(checkout) / "index.lock").unlink(missing_ok=True)  # of a git that ended with the agent
        git.run(checkout, "symbolic-ref", "HEAD", branch)
        git.run(checkout, "reset", "--quiet", work.git.commits[name], "--")
        if outcome.state != "done" and work.git.unsaved:
            git.run(checkout, "reset", "--quiet", work.git.start[name], "--")
        elif outcome.state != "done":
            git.run(checkout, "reset", "--quiet", "--hard", before, "--")
        if not clones.stash(checkout) and (not work.git.unsaved or before == work.git.start[name]):
            clones.make_shared(checkout)
