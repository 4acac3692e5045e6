"""The step `setup`: a ticket gets its checkout, from its base and the work that it follows, or from its checkpoint."""

import os
import shlex
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pomelo.core.errors import Invalid, NotFound
from pomelo.core.records import Checkout
from pomelo.fleet import stored_packs
from pomelo.fleet.landing import starts
from pomelo.fleet.progress.input_merge import InputMerge
from pomelo.fleet.records import TicketRow
from pomelo.fleet.run import checkpoints, network, resuming
from pomelo.fleet.run.commits import capturing, messages, publishing
from pomelo.fleet.run.results import Finish, HandBack, Next, Park, Result, fail
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.run.worktree_claims import WorktreeClaim
from pomelo.fleet.wire import Commits
from pomelo.store import tickets
from pomelo.vcs import authorship, clones, git, merges, packs, staging, worktrees
from pomelo.workspaces import folders, lifecycle, unsaved

Tips = dict[str, tuple[str | None, str | None]]  # by repository: those of the ticket's branch, and of origin's
Plan = dict[str, Path]  # by repository: where its checkout goes


@dataclass(frozen=True)
class _Merged:
    """A ticket's inputs in one repository."""

    start: str
    head: str  # it also has what the agent pushed in an earlier round, which is work that is yet to be reviewed
    left_out: dict[str, list[str]]  # the inputs that `start` lacks, with the files in which each conflicts


def prepare(run: TicketRun) -> Result:
    """Make the ticket's checkouts, and run the project's set-up in them."""
    run.worktree.clear(run.host)  # a set-up that was cut short begins again, as does a ticket that comes back
    obstacle = _take_over_sessions(run) or _refuse_other_clones_workspace(run)
    if obstacle:
        return obstacle
    layout = folders.layout(run.home, run.workspace, run.config)
    plan = dict(zip(run.repos, layout.values(), strict=True))
    borrowed = _is_borrowed(run, plan)
    if isinstance(borrowed, Result):
        return borrowed
    run.placement.begin_setup(borrowed)
    obstacle_to_checkout = _check_out(run, plan)
    if obstacle_to_checkout:
        return obstacle_to_checkout
    if run.resumption and not run.git_state.checkpoint:
        resuming.prepare(run, run.resumption)
    else:
        checkpoints.restore(run)
    run.placement.finish_setup()
    network.note_passed_setup(run)
    step = "merge" if run.git_state.input_merge else run.machine.after_setup
    return Next(step, stays_blocked=run.placement.probing)


def adopt_worktrees(run: TicketRun) -> None:
    """Make the checkouts private of a ticket that began under release 0.1.0, which gave it git worktrees."""
    if not run.placement.is_set_up or run.placement.borrowed:
        return
    branch = f"refs/heads/{run.ticket.workspace}"
    for name, checkout in run.checkouts.items():
        if (checkout / ".git").is_file() and not clones.is_private(checkout):
            clones.make_private(checkout, run.repos[name])
            git.run(run.repos[name], "update-ref", branch, run.git_state.branch_point(name))


def _take_over_sessions(run: TicketRun) -> Park | None:
    """Note which of the workspace's conversations are not the ticket's, and wait while a session runs there."""
    earlier = run.read_sessions()
    own = (*run.budget.usage, *run.dialogue.conversations.values())
    foreign = [session.conversation_id for session in earlier if session.conversation_id not in own]
    run.dialogue.note_foreign_conversations(foreign)
    for session in earlier:
        if run.placement.kept and session.alive:
            fix = f"pom agent stop {shlex.quote(session.handle)}"
            return publishing.wait_for_workspace(run, f"{session.handle} is running in its workspace", fix)
    return None


def _refuse_other_clones_workspace(run: TicketRun) -> Finish | None:
    """Fail the ticket if its workspace was made from another clone of the project on this node."""
    root = run.workspace.root
    if run.placement.kept and run.is_on_submitters_node and run.batch.root not in (None, root):
        fix = f"pom ws delete {shlex.quote(run.ticket.workspace)} && {run.command('retry')}"
        return fail(f"its workspace belongs to another copy of the project, in {root}", fix)
    return None


def _is_borrowed(run: TicketRun, plan: Plan) -> bool | Result:
    """Return whether the ticket is to work in a folder of the user's own, which has its branch checked out."""
    branch = run.ticket.workspace
    for name, repo in run.repos.items():
        folder = worktrees.checked_out_at(repo, branch)
        if folder is None or folder == plan[name]:
            continue
        if run.git_state.own_branch:
            return publishing.wait_for_checkout(run, folder)
        if not run.is_on_submitters_node:
            return fail(f"the branch {branch} is checked out on the node {run.home.node}; give the ticket another")
        return True
    return False


def _check_out(run: TicketRun, plan: Plan) -> Result | None:
    try:
        if run.placement.borrowed:
            return _use_users_checkout(run)
        if run.placement.kept:
            return _use_earlier_checkout(run)
        return _make_clones(run, plan)
    except NotFound as error:  # this node lacks a commit
        return HandBack("agent", error.message, "git push")


def _create_workspace(run: TicketRun, base: str | None, clone_at: Commits | None = None) -> None:
    workspace = lifecycle.create(
        run.store,
        run.home,
        run.workspace,
        run.env,
        base,
        clone_at=clone_at,
        settings=run.config,
        is_unwanted=run.is_unwanted,
    )
    run.use_workspace(workspace)


def _note_what_setup_wrote(run: TicketRun) -> None:
    beside = os.listdir(run.workspace.path) if run.config.repos else []
    for checkout in run.checkouts.values():
        staging.note_set_up(checkout, capturing.copied_into(run, checkout), beside)


# A checkout of the user's own


def _use_users_checkout(run: TicketRun) -> Finish | None:
    """Start from the user's files as they are.

    A fleet never commits to a checkout of the user's, so it cannot bring other work into one.
    """
    for earlier in TicketRow.many(run.store, run.row.project, run.spec.after or []):
        if earlier.ticket.workspace != run.ticket.workspace and earlier.ticket.files_changed:
            return fail(f"it follows {earlier.id}, whose work cannot be merged into your own checkout")
    _create_workspace(run, None)
    if run.resumption:
        run.git_state.start_from(run.resumption.start)
    else:
        run.git_state.start_from(capturing.commit_all(capturing.capture(run), "Before the ticket"))
    return None


# A workspace that was there before the ticket


def _use_earlier_checkout(run: TicketRun) -> Result | None:
    """Keep the workspace's files, and give it a private git folder while the ticket runs."""
    obstacle = _refuse_lost_repository(run) or _wait_for_uncommitted_work(run)
    if obstacle:
        return obstacle
    for earlier in run.workspace.checkouts:
        worktrees.carry_branch(earlier, run.ticket.workspace)
    heads = _choose_heads(run, _read_tips(run))
    if isinstance(heads, Result):
        return heads
    _create_workspace(run, run.git_state.start.get(""))
    token = run.placement.claim or ""
    run.worktree.claim(WorktreeClaim(ticket=run.ticket.id, token=token, checkouts=run.workspace.checkouts, kept=True))
    for name, checkout in run.checkouts.items():
        clones.make_private(checkout, run.repos[name])
        clones.note_stash(checkout)
        clones.bring(checkout, run.repos[name], heads[name])
        if run.resumption:  # its head need not follow the branch, which it then merges
            git.run(checkout, "reset", "--quiet", "--keep", heads[name], "--")
        else:
            git.run(checkout, "merge", "--quiet", "--ff-only", "--no-verify-signatures", heads[name])
    _note_what_setup_wrote(run)  # its owner may have local edits that git was told to overlook
    return None


def _refuse_lost_repository(run: TicketRun) -> Finish | None:
    """Fail the ticket if an earlier agent has deleted or replaced the workspace's `.git`."""
    for checkout in run.workspace.checkouts:
        folder = Path(checkout.path)
        if folder.is_dir() and not clones.is_private(folder) and not (folder / ".git").is_file():
            commands = [
                _move_aside_command(folder),
                shlex.join(["pom", "ws", "delete", run.ticket.workspace, "--force"]),
                run.command("retry"),
            ]
            return fail(f"{folder} is no longer a checkout of the project", " && ".join(commands))
    return None


def _wait_for_uncommitted_work(run: TicketRun) -> Park | None:
    try:
        unsaved.refuse_uncommitted(run.workspace)
    except Invalid:
        fix = unsaved.stash_command(run.workspace)
        return publishing.wait_for_workspace(run, "its workspace has uncommitted work", fix)
    return None


# New clones


def _make_clones(run: TicketRun, plan: Plan) -> Result | None:
    tips = _read_tips(run)
    heads = _choose_heads(run, tips)
    if isinstance(heads, Result):
        return heads
    for path in plan.values():
        if path.exists() and any(path.iterdir()):
            reason = f"{path} is in the way of its worktree"
            return publishing.wait_for_workspace(run, reason, _move_aside_command(path))
    _claim_worktree(run, plan, tips)
    _create_workspace(run, run.git_state.start.get(""), heads)
    run.worktree.note_set_up(run.workspace)
    if run.workspace.ran_setup:
        _note_what_setup_wrote(run)
    return None


def _claim_worktree(run: TicketRun, plan: Plan, tips: Tips) -> None:
    """Note what the ticket is about to make, and give the project its branch, which shows that the name is taken."""
    checkouts = []
    new_branches = {}
    for name, repo in run.repos.items():
        checkouts.append(Checkout(repo=str(repo), path=str(plan[name])))
        local_tip, _ = tips[name]
        if local_tip is None or not _local_branch_counts(run):
            new_branches[str(repo)] = run.git_state.branch_point(name)
    token = run.placement.claim or ""
    run.worktree.claim(WorktreeClaim(ticket=run.ticket.id, token=token, checkouts=checkouts, new_branches=new_branches))
    for path, commit in new_branches.items():
        worktrees.set_branch(Path(path), run.ticket.workspace, commit)


def _move_aside_command(folder: Path) -> str:
    return shlex.join(["mv", str(folder), f"{folder}.old"])


# The commits to start from


def _read_tips(run: TicketRun) -> Tips:
    return {name: git.tips(repo, run.ticket.workspace) for name, repo in run.repos.items()}


def _local_branch_counts(run: TicketRun) -> bool:
    """Return whether the ticket goes on from this node's own copy of its branch.

    On a node that is not the submitter's, a branch that Pomelo named is left from some other batch.
    """
    return run.placement.kept or not run.git_state.own_branch or run.is_on_submitters_node


def _choose_heads(run: TicketRun, tips: Tips) -> Commits | Result:
    """Settle the ticket's start, and return the commit that each checkout is to be on."""
    state = run.git_state
    if state.checkpoint:
        checkpoints.fetch(run, state.checkpoint)
        return state.checkpoint.heads
    if run.resumption:
        own_tips = {name: local for name, (local, _) in tips.items() if local and _local_branch_counts(run)}
        return resuming.choose_heads(run, run.resumption, own_tips)
    followed = _followed_tickets(run)
    if isinstance(followed, Finish):
        return followed
    state.follow(starts.inputs(run.store, run.batch, run.row, followed))

    state.forget_start()
    merged = {name: _merge_inputs(run, name, *tips[name]) for name in run.repos}
    state.start_from({name: found.start for name, found in merged.items()})
    left_out = {name: found.left_out for name, found in merged.items() if found.left_out}
    if not left_out:
        return {name: found.head for name, found in merged.items()}

    waiting = {name: list(commits) for name, commits in left_out.items()}
    conflicts = {name: commits[waiting[name][0]] for name, commits in left_out.items()}
    ids = list(dict.fromkeys(other.id for other in followed))
    state.begin_input_merge(InputMerge(followed=ids, conflicts=conflicts, waiting=waiting))
    return state.start  # what its agent has pushed is merged with its work, like anything else on its branch


def _merge_inputs(run: TicketRun, name: str, local: str | None, remote: str | None) -> _Merged:
    """Merge the branch's tip with the ticket's inputs in one repository, as far as that needs no agent."""
    state = run.git_state
    repo = run.repos[name]
    inputs = [commits[name] for commits in state.inputs]
    for commit in inputs:
        packs.obtain(repo, commit, partial(stored_packs.load, run.store, run.row.project))
    tip = state.base[name]
    if local and _local_branch_counts(run):
        tip = local
    state.note_branch_point(name, tip)

    pushed_by_agent = None
    if remote and not git.is_ancestor(repo, tip, remote):  # as after a rebase that is not pushed yet
        state.pass_over(name, remote)
    elif remote and authorship.among(repo, tip, [remote], state.agent_commits):
        pushed_by_agent = remote
    elif remote:
        tip = remote

    message = messages.merge_of_inputs(run.ticket.id)
    start, left_out = merges.merge_what_is_clean(repo, [tip, *inputs], message)
    head = start
    if pushed_by_agent:
        head, _ = merges.merge_what_is_clean(repo, [start, pushed_by_agent], message)
    return _Merged(start, head, left_out)


def _followed_tickets(run: TicketRun) -> list[TicketRow] | Finish:
    """Return the tickets in `after`, and the last one of the same workspace unless the base has that already."""
    after = run.spec.after or []
    ids = list(after)
    if not run.git_state.own_branch:
        last = tickets.last_done_in(run.store, run.row.project, run.ticket.workspace)
        if last:
            ids.append(last)
    since_ms = run.row.progress.submitted_ms if run.batch.submitter_node else 0
    followed = []
    for other in TicketRow.many(run.store, run.row.project, ids):
        if other.progress.placement.borrowed:
            if other.ticket.files_changed:
                return fail(f"it follows {other.id}, whose work is uncommitted in your own checkout")
        elif other.id in after or other.ended_ms >= since_ms:
            followed.append(other)
    return followed
