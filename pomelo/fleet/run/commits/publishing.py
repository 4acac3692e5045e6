"""A ticket's branch in the project, which others may move or push to while the ticket runs."""

import shlex
from contextlib import suppress
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.fleet.run.conditions import LOOK_AGAIN_MS
from pomelo.fleet.run.results import Next, Park
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.wire import Commits
from pomelo.vcs import clones, git, remotes, repairs, worktrees
from pomelo.workspaces import config, projects

BranchTips = dict[str, str | None]  # by repository; None where the branch does not exist


def fetch_branch(run: TicketRun) -> None:
    """For a batch that pushes, learn what others have pushed to the ticket's branch, so that it can be merged."""
    if run.batch.push:
        for repo in run.repos.values():
            remotes.try_fetch(repo, run.ticket.workspace)


def repair(root: Path, branch: str) -> None:
    """After a failure, clear away what a git that died has left in the way of the branch, in the project at `root`."""
    with suppress(PomeloError, OSError):
        for repo in projects.repositories(root, config.load(root)).values():
            repairs.remove_leftovers(repo, branch)


def tips_to_keep(run: TicketRun, name: str) -> list[str]:
    """Return the commits that the ticket's result must hold besides its start, such as new tips of its branch."""
    local, remote = git.tips(run.repos[name], run.ticket.workspace)
    return [*run.git_state.to_merge.get(name, []), *_new_tips(run, name, local, remote)]


def send(run: TicketRun, commits: Commits) -> None:
    """Give the project the commits of the ticket's clones. No branch moves."""
    for name, checkout in run.checkouts.items():
        if clones.is_private(checkout):
            clones.send(checkout, run.repos[name], commits[name])


def tips_to_replace(run: TicketRun, commits: Commits) -> BranchTips | Next | Park:
    """Return the branch's present tips, if it can move to these commits.

    If that would drop someone's work, the ticket goes back to merge it, and to be checked again.
    """
    branch = run.ticket.workspace
    tips = {}
    for name, repo in run.repos.items():
        local, remote = git.tips(repo, branch)
        for tip in _new_tips(run, name, local, remote):
            if not git.is_ancestor(repo, tip, commits[name]):
                return Next("check")
        folder = worktrees.checked_out_at(repo, branch)
        if folder and folder != run.checkouts[name] and local != commits[name]:
            return wait_for_checkout(run, folder)
        tips[name] = local
    return tips


def move_branches(run: TicketRun, tips: BranchTips, commits: Commits) -> None:
    """Move the branch from its tips to the commits. Git refuses if it is no longer at a tip."""
    ref = f"refs/heads/{run.ticket.workspace}"
    for name, tip in tips.items():
        git.run(run.repos[name], "update-ref", "-m", "pom fleet", ref, commits[name], tip or "")


def wait_for_checkout(run: TicketRun, folder: Path) -> Park:
    """Wait for someone to leave the branch. Moving it would make their files look like a change that undoes it."""
    fix = f"git -C {shlex.quote(str(folder))} switch --detach"
    return wait_for_workspace(run, f"its branch is checked out in {folder}", fix)


def wait_for_workspace(run: TicketRun, reason: str, fix: str) -> Park:
    run.block("workspace", reason, fix)
    return Park(run.store.now_ms() + LOOK_AGAIN_MS)


def _new_tips(run: TicketRun, name: str, local: str | None, remote: str | None) -> list[str]:
    state = run.git_state
    if remote == state.passed_over.get(name) and not run.batch.push:
        remote = None
    known = (state.start[name], state.before.get(name))
    return [tip for tip in dict.fromkeys([local, remote]) if tip and tip not in known]
