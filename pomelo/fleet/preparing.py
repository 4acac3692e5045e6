"""Giving a ticket its worktree: from its base and the work that it follows, or from its checkpoint."""

import os
import shlex
from functools import partial
from pathlib import Path
from typing import NoReturn

from pomelo.core.errors import Invalid, NotFound
from pomelo.core.records import Checkout
from pomelo.fleet import capturing, checking, checkpoints, endings, packs, snapshots, stays, views
from pomelo.fleet.driver import Driver
from pomelo.fleet.records import Record
from pomelo.fleet.wire import Commits
from pomelo.store import sessions
from pomelo.workspaces import folders, git, lifecycle, unsaved, worktrees

LOOK_AGAIN_MS = 3000


def prepare(driver: Driver, place: stays.Place) -> None:
    work, workspace = driver.work, driver.workspace
    place.clear(driver.host)  # a set-up that was cut short begins again, as does a ticket that comes back
    earlier = sessions.of_workspaces(driver.store, workspace.project, [workspace.name])
    work.foreign = [
        session.history for session in earlier if session.history not in (*work.usage, *work.histories.values())
    ]
    if work.kept and (live := next((session for session in earlier if session.alive), None)):
        _in_use(driver, f"{live.handle} is running in its workspace", f"pom agent stop {shlex.quote(live.handle)}")
    plan = dict(zip(driver.repos, folders.layout(driver.home, workspace, driver.config).values(), strict=True))
    work.borrowed = any(_is_borrowed(driver, repo, plan[name]) for name, repo in driver.repos.items())
    try:
        heads = _stay_put(driver) if work.borrowed else _starting_point(driver)
    except NotFound as error:
        driver.hand_back("agent", error.message, "git push")
    if not work.borrowed and not work.kept:
        _make_room(driver, place, plan, heads)
    base = work.start.get("") if not work.borrowed else None
    with checking.watched(driver, place.group_file) as started:
        driver.workspace = lifecycle.create(driver.store, driver.home, workspace, driver.env, base, started)
    place.set_up(driver.workspace)
    if work.borrowed:
        work.start = capturing.capture(driver, "Before the ticket").commits
    elif work.kept:
        for name, checkout in driver.checkouts.items():
            git.run(checkout, "merge", "--quiet", "--ff-only", heads[name])
    checkpoints.restore(driver)
    work.prepared, work.portable = True, not (work.kept or work.borrowed)
    if work.probing:  # it stays blocked until it is past what stopped it
        return driver.save()
    driver.go_to(work.step)


def _is_borrowed(driver: Driver, repo: Path, path: Path) -> bool:
    """Whether the branch is checked out in a folder of the user's own."""
    name = driver.ticket.workspace
    if driver.work.own_branch and not git.commit_of(repo, f"refs/heads/{name}"):
        return False
    if (found := worktrees.checked_out_at(repo, name)) in (None, path):
        return False
    if driver.work.own_branch:
        _in_use(driver, f"its branch is checked out in {found}", f"git -C {shlex.quote(str(found))} switch --detach")
    if driver.batch.home != driver.home.node:
        driver.fail(f"the branch {name} is checked out on the node {driver.home.node}; give the ticket another")
    return True


def _stay_put(driver: Driver) -> Commits:
    """A fleet never commits to a checkout of the user's, so it cannot bring other work into one."""
    for earlier in Record.many(driver.store, driver.record.project, driver.record.spec.after or []):
        if earlier.ticket.workspace != driver.ticket.workspace and earlier.ticket.files_changed:
            driver.fail(f"it follows {earlier.id}, whose work cannot be merged into your own checkout")
    return {}


def _starting_point(driver: Driver) -> Commits:
    """Settles `work.start`, and returns what each branch is to point at."""
    work, load = driver.work, partial(views.pack, driver.store, driver.record.project)
    if work.checkpoint:
        checkpoints.fetch(driver)
        return work.checkpoint.heads
    if work.kept:
        try:
            unsaved.refuse_uncommitted(driver.workspace)
        except Invalid:
            _in_use(driver, "its workspace has uncommitted work", unsaved.stash_command(driver.workspace))
    earlier = _followed(driver)
    work.inputs, start = [work.base, *(other.work.commits for other in earlier)], {}
    for name, repo in driver.repos.items():
        commits = [commits[name] for commits in work.inputs]
        for commit in commits:
            packs.obtain(repo, commit, load, driver.env)
        # On a node that is not the submitter's, a branch that Pomelo named is left from some other batch.
        counts = work.kept or not work.own_branch or driver.batch.home == driver.home.node
        tip = git.commit_of(repo, f"refs/heads/{driver.ticket.workspace}") if counts else None
        work.before = {**work.before, name: tip or work.base[name]}
        try:
            message = f"Merge the work that {driver.ticket.id} follows"
            start[name] = snapshots.merge(repo, [*filter(None, [tip]), *commits], message, driver.env)
        except snapshots.Conflict as conflict:
            _conflict(driver, name, conflict, earlier)
    work.start = start
    return start


def _followed(driver: Driver) -> list[Record]:
    """The tickets that it names, and the last one of its workspace unless its base has that already."""
    record, after = driver.record, driver.record.spec.after or []
    last = None if driver.work.own_branch else record.keys.tips.get(driver.store, driver.ticket.workspace)
    found = Record.many(driver.store, record.project, [*after, *filter(None, [last])])
    if borrowed := [other.id for other in found if other.work.borrowed and other.ticket.files_changed]:
        driver.fail(f"it follows {borrowed[0]}, whose work is uncommitted in your own checkout")
    since = driver.work.submitted_ms if driver.batch.home else 0
    return [other for other in found if not other.work.borrowed and (other.id in after or other.ended_ms >= since)]


def _make_room(driver: Driver, place: stays.Place, plan: dict[str, Path], heads: Commits) -> None:
    branch = driver.ticket.workspace
    if taken := [path for path in plan.values() if path.exists() and any(path.iterdir())]:
        _in_use(
            driver, f"{taken[0]} is in the way of its worktree", shlex.join(["mv", str(taken[0]), f"{taken[0]}.old"])
        )
    checkouts = [
        Checkout(repo=str(repo), path=str(plan[name]), base_commit=git.commit_of(repo, f"refs/heads/{branch}") or "")
        for name, repo in driver.repos.items()
    ]
    place.begin(stays.Stay(ticket=driver.ticket.id, token=driver.work.stay or "", checkouts=checkouts))
    for name, repo in driver.repos.items():
        worktrees.set_branch(repo, branch, heads[name])


def _in_use(driver: Driver, reason: str, fix: str) -> NoReturn:
    driver.block("workspace", reason, fix)
    driver.wait([], driver.store.now_ms() + LOOK_AGAIN_MS)


def _conflict(driver: Driver, repo: str, conflict: snapshots.Conflict, earlier: list[Record]) -> NoReturn:
    """The person merges in the submitter's clone, where each of these commits has arrived."""
    name = driver.ticket.workspace
    commits = list(dict.fromkeys(commits[repo][:12] for commits in driver.work.inputs))
    folder = os.path.relpath(driver.repos[repo], driver.workspace.root)
    git_, branch = f"git -C {shlex.quote(folder)}" if repo else "git", shlex.quote(name)
    # It is run again after the conflict is resolved, and `switch -` must still lead to where the person came from.
    is_there = f'[ "$({git_} branch --show-current)" = {branch} ]'
    steps = [f"({is_there} || {git_} switch {branch} || {git_} switch -c {branch} {commits[0]})"]
    steps += [f"{git_} merge --no-edit {commit}" for commit in commits]
    fix = " && ".join([*steps, f"{git_} switch -", f"pom fleet retry {endings.naming(driver.record)}"])
    files = ", ".join(f"{repo and repo + '/'}{file}" for file in conflict.files[:5])
    whose = " and ".join(other.id for other in earlier[:5]) or "its branch and its base"
    driver.block("conflict", f"the work of {whose} conflicts in {files}; merge it on {name}", fix)
    driver.give_up_workspace()
    driver.step_aside(requeue=False)
