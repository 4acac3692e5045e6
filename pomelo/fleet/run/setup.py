"""Giving a ticket its checkout: from its base and the work that it follows, or from its checkpoint."""

import os
import shlex
from functools import partial
from pathlib import Path
from typing import NoReturn

from pomelo.core.errors import Invalid, NotFound
from pomelo.core.records import Checkout
from pomelo.fleet import endings, views
from pomelo.fleet.records import TicketRow
from pomelo.fleet.run import authorship, capturing, checkpoints, checks, publishing, worktree_claims
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.wire import Commits
from pomelo.store import sessions
from pomelo.vcs import clones, git, packs, snapshots, staging, worktrees
from pomelo.workspaces import folders, lifecycle, unsaved

Tips = dict[str, tuple[str | None, str | None]]  # by repository: those of the ticket's branch, and of origin's


def prepare(driver: TicketRun, place: worktree_claims.Place) -> None:
    work, workspace = driver.work, driver.workspace
    place.clear(driver.host)  # a set-up that was cut short begins again, as does a ticket that comes back
    earlier = sessions.of_workspaces(driver.store, workspace.project, [workspace.name])
    work.dialogue.foreign_conversations = [
        session.conversation_id
        for session in earlier
        if session.conversation_id not in (*work.budget.usage, *work.dialogue.conversations.values())
    ]
    if work.placement.kept and (live := next((session for session in earlier if session.alive), None)):
        fix = f"pom agent stop {shlex.quote(live.handle)}"
        publishing.wait_for_workspace(driver, f"{live.handle} is running in its workspace", fix)
    _require_own_clone(driver)
    plan = dict(zip(driver.repos, folders.layout(driver.home, workspace, driver.config).values(), strict=True))
    work.placement.borrowed = any(_is_borrowed(driver, repo, plan[name]) for name, repo in driver.repos.items())
    try:
        if work.placement.borrowed:
            _use_users_checkout(driver)
        elif work.placement.kept:
            _use_earlier_checkout(driver, place)
        else:
            _make_clones(driver, place, plan)
    except NotFound as error:
        driver.hand_back("agent", error.message, "git push")
    checkpoints.restore(driver)
    work.placement.is_set_up, work.placement.portable = True, not (work.placement.kept or work.placement.borrowed)
    work.machine.go_to(work.machine.after_setup)
    if work.placement.probing:  # it stays blocked until it is past what stopped it
        return driver.save()
    driver.go_to(work.machine.step)


def adopt_worktrees(driver: TicketRun) -> None:
    """Makes the checkouts of a ticket private that has been running since before tickets had clones."""
    branch = f"refs/heads/{driver.ticket.workspace}"
    for name, checkout in driver.checkouts.items():
        if (checkout / ".git").is_file() and not clones.is_private(checkout):
            clones.make_private(checkout, driver.repos[name])
            git.run(driver.repos[name], "update-ref", branch, (driver.work.git.start | driver.work.git.before)[name])


def _create(driver: TicketRun, base: str | None, clone_at: Commits | None = None) -> None:
    driver.workspace = lifecycle.create(
        driver.store,
        driver.home,
        driver.workspace,
        driver.env,
        base,
        clone_at=clone_at,
        settings=driver.config,
        is_unwanted=partial(checks.is_unwanted, driver),
    )


def _use_users_checkout(driver: TicketRun) -> None:
    _stay_put(driver)
    _create(driver, None)
    driver.work.git.start = capturing.commit_all(capturing.capture(driver), "Before the ticket")


def _use_earlier_checkout(driver: TicketRun, place: worktree_claims.Place) -> None:
    """The workspace keeps its files, and has a private git folder for as long as the ticket runs."""
    _require_repositories(driver)
    try:
        unsaved.refuse_uncommitted(driver.workspace)
    except Invalid:
        fix = unsaved.stash_command(driver.workspace)
        publishing.wait_for_workspace(driver, "its workspace has uncommitted work", fix)
    for earlier in driver.workspace.checkouts:
        worktrees.carry_branch(earlier, driver.ticket.workspace)
    heads = _starting_point(driver, _tips(driver))
    _create(driver, driver.work.git.start.get(""))
    checkouts = driver.workspace.checkouts
    place.begin(
        worktree_claims.WorktreeClaim(
            ticket=driver.ticket.id, token=driver.work.placement.claim or "", checkouts=checkouts, kept=True
        )
    )
    for name, checkout in driver.checkouts.items():
        clones.make_private(checkout, driver.repos[name])
        clones.note_stash(checkout)
        clones.bring(checkout, driver.repos[name], heads[name])
        git.run(checkout, "merge", "--quiet", "--ff-only", "--no-verify-signatures", heads[name])
    _note_set_up(driver)  # its owner may have local edits that git was told to overlook


def _require_repositories(driver: TicketRun) -> None:
    """An earlier agent may have deleted its `.git`, or made a new one. Its files are then all that is left."""
    for checkout in driver.workspace.checkouts:
        folder = Path(checkout.path)
        if folder.is_dir() and not clones.is_private(folder) and not (folder / ".git").is_file():
            steps = [
                shlex.join(["mv", str(folder), f"{folder}.old"]),
                shlex.join(["pom", "ws", "delete", driver.ticket.workspace, "--force"]),
                f"pom fleet retry {endings.naming(driver.record)}",
            ]
            driver.fail(f"{folder} is no longer a checkout of the project", " && ".join(steps))


def _make_clones(driver: TicketRun, place: worktree_claims.Place, plan: dict[str, Path]) -> None:
    tips = _tips(driver)
    heads = _starting_point(driver, tips)
    _make_room(driver, place, plan, tips)
    _create(driver, driver.work.git.start.get(""), heads)
    place.set_up(driver.workspace)
    if driver.workspace.ran_setup:
        _note_set_up(driver)


def _note_set_up(driver: TicketRun) -> None:
    beside = os.listdir(driver.workspace.path) if driver.config.repos else []
    for checkout in driver.checkouts.values():
        staging.note_set_up(checkout, capturing.copied_into(driver, checkout), beside)


def _require_own_clone(driver: TicketRun) -> None:
    """A workspace of the same name may have been made from another clone of the project on this node."""
    root, name = driver.workspace.root, shlex.quote(driver.ticket.workspace)
    if driver.work.placement.kept and driver.batch.home == driver.home.node and driver.batch.root not in (None, root):
        reason = f"its workspace belongs to another copy of the project, in {root}"
        driver.fail(reason, f"pom ws delete {name} && pom fleet retry {endings.naming(driver.record)}")


def _is_borrowed(driver: TicketRun, repo: Path, path: Path) -> bool:
    """Whether the branch is checked out in a folder of the user's own."""
    name = driver.ticket.workspace
    if (found := worktrees.checked_out_at(repo, name)) in (None, path):
        return False
    if driver.work.git.own_branch:
        publishing.wait_for_checkout(driver, found)
    if driver.batch.home != driver.home.node:
        driver.fail(f"the branch {name} is checked out on the node {driver.home.node}; give the ticket another")
    return True


def _stay_put(driver: TicketRun) -> None:
    """A fleet never commits to a checkout of the user's, so it cannot bring other work into one."""
    for earlier in TicketRow.many(driver.store, driver.record.project, driver.record.spec.after or []):
        if earlier.ticket.workspace != driver.ticket.workspace and earlier.ticket.files_changed:
            driver.fail(f"it follows {earlier.id}, whose work cannot be merged into your own checkout")


def _tips(driver: TicketRun) -> Tips:
    return {name: git.tips(repo, driver.ticket.workspace) for name, repo in driver.repos.items()}


def _branch_counts(driver: TicketRun) -> bool:
    """On a node that is not the submitter's, a branch that Pomelo named is left from some other batch."""
    return driver.work.placement.kept or not driver.work.git.own_branch or driver.batch.home == driver.home.node


def _starting_point(driver: TicketRun, tips: Tips) -> Commits:
    """Settles `work.git.start`, and returns the commit that each checkout is to be on."""
    work, load = driver.work, partial(views.pack, driver.store, driver.record.project)
    if work.git.checkpoint:
        checkpoints.fetch(driver)
        return work.git.checkpoint.heads
    earlier = _followed(driver)
    work.git.inputs = [work.git.base, *(other.progress.git.commits for other in earlier)]
    start, heads = {}, {}
    for name, repo in driver.repos.items():
        commits = [commits[name] for commits in work.git.inputs]
        for commit in commits:
            packs.obtain(repo, commit, load)
        local, remote = tips[name]
        tip = work.git.base[name]
        if local and _branch_counts(driver):
            tip = local
        work.git.before = {**work.git.before, name: tip}
        pushed = None  # by its agent in an earlier round: a part of the work, which is yet to be reviewed
        if remote and not git.is_ancestor(repo, tip, remote):  # as after a rebase that is not pushed yet
            work.git.passed_over = {**work.git.passed_over, name: remote}
        elif remote and authorship.among(repo, tip, [remote], work.git.agent_commits):
            pushed = remote
        elif remote:
            tip = remote
        message = f"Merge the work that {driver.ticket.id} follows"
        try:
            start[name] = heads[name] = snapshots.merge(repo, [tip, *commits], message)
            if pushed:
                heads[name] = snapshots.merge(repo, [start[name], pushed], message)
        except snapshots.Conflict as conflict:
            _conflict(driver, name, conflict, earlier)
    work.git.start = start
    return heads


def _followed(driver: TicketRun) -> list[TicketRow]:
    """The tickets that it names, and the last one of its workspace unless its base has that already."""
    record, after = driver.record, driver.record.spec.after or []
    last = None if driver.work.git.own_branch else record.keys.tips.get(driver.store, driver.ticket.workspace)
    found = TicketRow.many(driver.store, record.project, [*after, *filter(None, [last])])
    if borrowed := [other.id for other in found if other.progress.placement.borrowed and other.ticket.files_changed]:
        driver.fail(f"it follows {borrowed[0]}, whose work is uncommitted in your own checkout")
    since = driver.work.submitted_ms if driver.batch.home else 0
    return [
        other
        for other in found
        if not other.progress.placement.borrowed and (other.id in after or other.ended_ms >= since)
    ]


def _make_room(driver: TicketRun, place: worktree_claims.Place, plan: dict[str, Path], tips: Tips) -> None:
    """Notes the ticket's stay, and gives the project its branch, which shows that the name is taken."""
    work = driver.work
    if taken := [path for path in plan.values() if path.exists() and any(path.iterdir())]:
        fix = shlex.join(["mv", str(taken[0]), f"{taken[0]}.old"])
        publishing.wait_for_workspace(driver, f"{taken[0]} is in the way of its worktree", fix)
    checkouts = [Checkout(repo=str(repo), path=str(plan[name])) for name, repo in driver.repos.items()]
    new_branches = {
        str(repo): (work.git.start | work.git.before)[name]
        for name, repo in driver.repos.items()
        if tips[name][0] is None or not _branch_counts(driver)
    }
    stay = worktree_claims.WorktreeClaim(
        ticket=driver.ticket.id, token=work.placement.claim or "", checkouts=checkouts, new_branches=new_branches
    )
    place.begin(stay)
    for repo, commit in new_branches.items():
        worktrees.set_branch(Path(repo), driver.ticket.workspace, commit)


def _conflict(driver: TicketRun, repo: str, conflict: snapshots.Conflict, earlier: list[TicketRow]) -> NoReturn:
    """The person merges in the submitter's clone, where each of these commits has arrived."""
    name = driver.ticket.workspace
    commits = list(dict.fromkeys(commits[repo][:12] for commits in driver.work.git.inputs))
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
