"""A later round of a ticket: its checkout has its earlier work and what others have added, and its agent goes on."""

from functools import partial

from pomelo.core.errors import PomeloError
from pomelo.fleet import stored_packs
from pomelo.fleet.landing import starts
from pomelo.fleet.progress.resumption import Resumption
from pomelo.fleet.run import prompts
from pomelo.fleet.run.commits import messages
from pomelo.fleet.run.commits.capturing import Captures
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.wire import Commits
from pomelo.store import tickets
from pomelo.vcs import clones, git, merges, packs, remotes, snapshots, squashes


def task(run: TicketRun) -> str:
    """Return what the agent is asked to do in this round."""
    if run.resumption:
        return run.resumption.text
    return run.spec.prompt


def opening(run: TicketRun) -> str:
    """Return the first prompt of this round."""
    if run.resumption is None:
        return run.spec.prompt
    has_heard_ticket = bool(run.dialogue.turns)
    return prompts.resumed(run.resumption, None if has_heard_ticket else run.spec.prompt)


def is_empty(run: TicketRun, captures: Captures) -> bool:
    """Return whether no work is left after a later round, or a revision has left finished work as it was.

    The merges of such a round are no work of the agent's, so only files count.
    """
    assert run.resumption
    if not any(capture.changed for capture in captures.values()):
        return True
    unrevised = run.resumption.unrevised
    if not unrevised:
        return False
    return all(_is_as_it_was(run, name, capture.tree, unrevised[name]) for name, capture in captures.items())


def _is_as_it_was(run: TicketRun, name: str, tree: str, work: str) -> bool:
    """Return whether the tree has that work and nothing more, on the tip that it is to land on if there is one."""
    assert run.resumption
    repo = run.repos[name]
    onto = run.resumption.onto.get(name)
    if onto is None:
        return tree == git.run(repo, "rev-parse", f"{work}^{{tree}}")
    try:
        return tree == squashes.merged_tree(repo, onto, work, _bases(run, name, onto, work) or [onto])
    except snapshots.Conflict:
        return False


# Before the checkouts are made


def choose_heads(run: TicketRun, resumption: Resumption, local_tips: Commits) -> Commits:
    """Settle the round's start and what it has to merge, and return the commit that each checkout is to be on."""
    state = run.git_state
    state.follow([commits for commits in (resumption.work, resumption.onto) if commits])
    heads = {}
    to_merge = {}
    for name, repo in run.repos.items():
        for commits in filter(None, (*state.inputs, resumption.first_work)):
            packs.obtain(repo, commits[name], partial(stored_packs.load, run.store, run.row.project))
        state.note_branch_point(name, local_tips.get(name, state.base[name]))
        state.note_agent_commits([resumption.work[name]])
        work, tips = _work_and_tips(run, name, resumption.work[name])
        if resumption.onto:
            heads[name] = resumption.onto[name]
            to_merge[name] = merges.newest(repo, [work, *tips])
        else:
            message = f"Merge what was added to {run.ticket.workspace}"
            heads[name], _ = merges.merge_what_is_clean(repo, [work, *tips], message)
            to_merge[name] = merges.newest(repo, tips)
    state.start_from(resumption.onto or resumption.start)
    state.require_merges(to_merge)
    return heads


def _work_and_tips(run: TicketRun, name: str, work: str) -> tuple[str, list[str]]:
    """Return the work to go on from, and the tips that the ticket's branch has here, at its submitter and on origin."""
    state = run.git_state
    repo = run.repos[name]
    branch = run.ticket.workspace
    if state.was_pushed:
        remotes.try_fetch(repo, branch)
    _, remote = git.tips(repo, branch)
    tips = [state.before[name], state.base[name]]
    if remote and remote != state.passed_over.get(name):
        tips.append(remote)
    for tip in tips:
        if work == state.passed.get(name) and _rewrites(run, name, tip, work):
            state.note_agent_commits([tip])
            return tip, [other for other in tips if other != work]
    return work, tips


def _rewrites(run: TicketRun, name: str, tip: str, work: str) -> bool:
    """Return whether a person has amended or rebased the finished work. What they have dropped must not come back."""
    repo = run.repos[name]
    is_related = git.is_ancestor(repo, work, tip) or git.is_ancestor(repo, tip, work)
    return run.git_state.own_branch and not is_related


# Once they are set up


def prepare(run: TicketRun, resumption: Resumption) -> None:
    """Begin the round's merges in the new checkouts, and bring the agent's conversation to this node."""
    tickets.drop_detail(run.change, run.row.name, "diff")
    _restore_conversation(run)
    if run.placement.borrowed:
        return
    conflicts = []
    unmerged = []
    for name, checkout in run.checkouts.items():
        for commit in run.git_state.to_merge[name]:
            clones.bring(checkout, run.repos[name], commit)
        to_merge = [commit for commit in run.git_state.to_merge[name] if not git.is_ancestor(checkout, commit, "HEAD")]
        if not to_merge:
            _uncommit_unfinished(run, name)
        elif _begin_merge(run, name, to_merge[0], resumption.onto.get(name)):
            to_merge = to_merge[1:]
            conflicts += [f"{name}/{file}" if name else file for file in merges.conflicts(checkout)]
        unmerged += [commit[:12] for commit in to_merge]
    resumption.note_merges(conflicts, unmerged)


def _begin_merge(run: TicketRun, name: str, commit: str, onto: str | None) -> bool:
    """Return False if git refuses, as it does when the project's set-up has changed one of the files."""
    bases = bring_bases(run, name, onto, commit) if onto else None
    try:
        merges.begin(run.checkouts[name], commit, bases)
    except PomeloError:
        return False
    return True


def bring_bases(run: TicketRun, name: str, onto: str, commit: str) -> list[str]:
    """Return the bases from which the commit is merged into that tip, and see that the checkout has them."""
    checkout = run.checkouts[name]
    bases = _bases(run, name, onto, commit)
    for base in bases:
        if not git.commit_of(checkout, base):
            clones.bring(checkout, run.repos[name], base)
    return bases


def _bases(run: TicketRun, name: str, onto: str, commit: str) -> list[str]:
    repo = run.repos[name]
    related = [work for work in starts.landed_work(run.store, run.row) if git.commit_of(repo, work)]
    bases = squashes.History(repo, onto, [commit]).bases(commit, related)
    return starts.with_resolved_start(repo, run.row, commit, bases)


def _uncommit_unfinished(run: TicketRun, name: str) -> None:
    """Turn the commit that kept a failed ticket's files back into changes, so that it stays out of the history."""
    checkout = run.checkouts[name]
    parents, _, subject = git.run(checkout, "log", "-1", "--no-show-signature", "--format=%P%n%s").partition("\n")
    is_unfinished = subject.startswith(f"{messages.UNFINISHED}{run.ticket.id}: ")
    is_on_branch = git.is_ancestor(checkout, "HEAD", run.git_state.branch_point(name))
    if is_unfinished and not is_on_branch:
        first, *others = parents.split()
        git.run(checkout, "reset", "--quiet", "--soft", first, "--")
        if others:
            merges.note_merging(checkout, others)


def _restore_conversation(run: TicketRun) -> None:
    """Replace this node's copy of the conversation, if that is behind the stored one. With neither, begin anew."""
    role = run.main.role
    session = next((found for found in run.read_sessions() if found.role == role), None)
    if session is None or session.conversation_id != run.dialogue.conversations.get(role):
        run.dialogue.begin_anew(role)
        return
    stored = tickets.conversation(run.store, run.row.name)
    local = run.cli.export_conversation(run.env, session.session_id, 0)
    if stored and not local.startswith(stored):
        run.cli.delete_conversation(run.env, session.session_id)
        run.cli.restore_conversation(run.env, session.session_id, run.workspace.path, stored)
    elif not local:
        run.dialogue.begin_anew(role)
