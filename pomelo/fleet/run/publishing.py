"""A ticket's branch in the project, which others may move or push to while the ticket runs."""

import shlex
from pathlib import Path
from typing import NoReturn

from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.wire import Commits
from pomelo.vcs import clones, git, worktrees

LOOK_AGAIN_MS = 3000
FETCH_TIMEOUT_S = 60


def fetch_branch(driver: TicketRun) -> None:
    """For a batch that pushes: learns what others have pushed to the ticket's branch, so that it can be merged."""
    if driver.batch.push:
        for repo in driver.repos.values():
            fetch(repo, driver.ticket.workspace)


def fetch(repo: Path, branch: str) -> None:
    """Does nothing if `origin` lacks the branch or cannot be reached."""
    refspec = f"+refs/heads/{branch}:refs/remotes/origin/{branch}"
    git.attempt(repo, *git.PLAIN_FETCH, "origin", refspec, timeout=FETCH_TIMEOUT_S)


def tips_to_keep(driver: TicketRun, name: str) -> list[str]:
    """The tips of the branch and of origin's that the ticket did not start from, and that its result must hold."""
    return _unknown(driver, name, *git.tips(driver.repos[name], driver.ticket.workspace))


def send(driver: TicketRun, commits: Commits) -> None:
    """Gives the project the commits of the ticket's clones. No branch moves."""
    for name, checkout in driver.checkouts.items():
        if clones.is_private(checkout):
            clones.send(checkout, driver.repos[name], commits[name])


def tips_to_replace(driver: TicketRun, commits: Commits) -> dict[str, str | None] | None:
    """The branch's tip in each repository, or None if moving it to these commits would drop someone's work."""
    branch = driver.ticket.workspace
    found = {}
    for name, repo in driver.repos.items():
        local, remote = git.tips(repo, branch)
        if not all(git.is_ancestor(repo, tip, commits[name]) for tip in _unknown(driver, name, local, remote)):
            return None
        elsewhere = worktrees.checked_out_at(repo, branch)
        if local != commits[name] and elsewhere not in (None, driver.checkouts[name]):
            wait_for_checkout(driver, elsewhere)
        found[name] = local
    return found


def move_branches(driver: TicketRun, tips: dict[str, str | None], commits: Commits) -> None:
    """Git refuses if a branch is no longer at its tip."""
    ref = f"refs/heads/{driver.ticket.workspace}"
    for name, tip in tips.items():
        git.run(driver.repos[name], "update-ref", "-m", "pom fleet", ref, commits[name], tip or "")


def wait_for_checkout(driver: TicketRun, folder: Path | None) -> NoReturn:
    """Moving a branch under someone's files would make those look like a change that undoes the ticket."""
    fix = f"git -C {shlex.quote(str(folder))} switch --detach"
    wait_for_workspace(driver, f"its branch is checked out in {folder}", fix)


def wait_for_workspace(driver: TicketRun, reason: str, fix: str) -> NoReturn:
    driver.block("workspace", reason, fix)
    driver.wait([], driver.store.now_ms() + LOOK_AGAIN_MS)


def _unknown(driver: TicketRun, name: str, local: str | None, remote: str | None) -> list[str]:
    work = driver.work
    if remote == work.git.passed_over.get(name) and not driver.batch.push:
        remote = None
    known = (work.git.start[name], work.git.before.get(name))
    return [tip for tip in dict.fromkeys([local, remote]) if tip and tip not in known]
