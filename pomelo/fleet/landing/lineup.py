"""Making one commit for each ticket that is ready to land, each on top of the one before.

On the way, this settles the tickets that need no check: those that have landed already, those that cannot land, and
those that have to wait or go back to their agents.
"""

import shlex
from collections.abc import Container
from dataclasses import dataclass, field
from functools import partial

from pomelo.core.errors import NotFound
from pomelo.fleet import stored_packs
from pomelo.fleet.intake.branches import PREFIX
from pomelo.fleet.landing import returns, sharing, starts
from pomelo.fleet.landing.queue import Queue
from pomelo.fleet.landing.target import Target
from pomelo.fleet.progress.machine import CANCELLED, Outcome
from pomelo.fleet.records import TicketRow
from pomelo.fleet.run.commits import messages
from pomelo.vcs import git, packs, remotes, snapshots, squashes

MOST_ENTRIES = 500  # a bad ticket makes the round begin again, so its cost must not grow with the queue


@dataclass(frozen=True)
class Entry:
    """A ticket in the line."""

    row: TicketRow
    work: str  # the commit of its branch
    commit: str  # what the branch moves to if this ticket lands, with those before it


@dataclass
class _Waiter:
    """A ticket that this round looks at."""

    row: TicketRow
    followed: list[TicketRow]  # the tickets in its `after`
    work: str = ""


@dataclass
class _Busy:
    """The files that others are changing, so that a ticket which changes one too has to wait."""

    by_tickets: dict[str, str] = field(default_factory=dict)  # with the id of the one that resolves a conflict there
    by_person: set[str] = field(default_factory=set)
    checkout: str = ""  # in which the person works


class LineUp:
    def __init__(self, queue: Queue, target: Target, tip: str) -> None:
        self._queue = queue
        self._target = target
        self._repo = target.repo
        self._tip = tip
        self._entries: list[Entry] = []
        self._tree = git.run(self._repo, "rev-parse", f"{tip}^{{tree}}")  # that of the last entry
        self._signs = snapshots.signs(self._repo)
        self._busy = _Busy()
        self._work_left_out: dict[str, str] = {}  # the ticket of each commit that does not land in this round
        self._work_in_line: set[str] = set()
        self._placed: dict[str, str] = {}  # the work of each ticket that is in the line, or was found landed

    def build(self) -> list[Entry]:
        """Return the line. What it has changed of other tickets is saved with the queue's next save."""
        self._read_busy_files()
        waiters = self._fetch_work(self._choose())
        if not waiters:
            return []
        results = [waiter.row.passed_work[""] for waiter in waiters]
        history = squashes.History(self._repo, self._tip, {*results, *(waiter.work for waiter in waiters)})
        for waiter in waiters:
            self._place(waiter, history)
        return self._entries

    # Before git is asked

    def _read_busy_files(self) -> None:
        """Note the files of the tickets that are with their agents. One that waits for a person holds none."""
        queue = self._queue
        absences = dict(queue.state.absent)
        rows = {row.id: row for row in TicketRow.many(queue.store, queue.batch.project, list(absences))}
        for ticket_id, absence in absences.items():
            row = rows.get(ticket_id)
            if row is None or row.ended:
                queue.forget_absence(ticket_id)
                continue
            if not row.waits_to_land:
                self._work_left_out[absence.work] = ticket_id
            if row.ticket.state != "blocked":
                self._busy.by_tickets.update(dict.fromkeys(absence.files, ticket_id))
        checkout, self._busy.by_person = self._target.uncommitted_files()
        self._busy.checkout = str(checkout)

    def _choose(self) -> list[_Waiter]:
        """Return the first tickets of the queue, less those that are known to have to wait."""
        waiters: dict[str, _Waiter] = {}
        for row in self._queue.rows():
            waiter = _Waiter(row, TicketRow.many(self._queue.store, row.project, row.spec.after or []))
            may_have_landed = row.progress.landing.sealed
            if may_have_landed or not self._must_wait(waiter, row.progress.landing.held_by, ahead=waiters):
                waiters[row.id] = waiter
            else:
                self._work_left_out[row.passed_work[""]] = row.id
            if len(waiters) == MOST_ENTRIES:
                break
        return list(waiters.values())

    def _must_wait(self, waiter: _Waiter, files: list[str], ahead: Container[str]) -> bool:
        return self._waits_for_followed(waiter, ahead) or self._waits_for_files(waiter.row, files)

    def _waits_for_followed(self, waiter: _Waiter, ahead: Container[str]) -> bool:
        """Return whether a ticket that it follows has neither landed nor is `ahead`. If it never will, end this one."""
        for other in waiter.followed:
            if other.id in ahead or other.ticket.state == "done":
                continue
            if other.ended and other.progress.landing.has_landed_on(self._target.branch):  # only its revision failed
                continue
            if other.ended:
                reason = f"it follows {other.id}, which did not land"
                self._queue.end(waiter.row, Outcome(state="skipped", reason=reason))
            else:
                self._queue.show_waiting(waiter.row, f"it lands after {other.id}")
                self._queue.release_files(waiter.row.id)  # a revision of the other may be waiting for them
            return True
        return False

    def _waits_for_files(self, row: TicketRow, files: list[str]) -> bool:
        busy = self._busy
        of_person = [file for file in files if file in busy.by_person]
        if of_person:
            reason = f"it changes {returns.name_files(of_person)}, where {busy.checkout} has uncommitted work"
            fix = f"git -C {shlex.quote(busy.checkout)} stash --include-untracked"
            self._queue.block(row, reason, fix, of_person)
            return True
        of_others = [file for file in files if busy.by_tickets.get(file, row.id) != row.id]
        if of_others:
            reason = f"it waits while another ticket resolves a conflict in {returns.name_files(of_others)}"
            self._queue.show_waiting(row, reason, of_others)
            return True
        return False

    # Finding each ticket's work

    def _fetch_work(self, waiters: list[_Waiter]) -> list[_Waiter]:
        """Return those whose commits this clone has or can get, with their `work` filled in."""
        queue = self._queue
        results = [waiter.row.passed_work[""] for waiter in waiters]
        missing = git.missing(self._repo, results)
        tips = self._branch_tips(waiters)
        found = []
        for waiter, result in zip(waiters, results, strict=True):
            try:
                if result in missing:
                    packs.obtain(self._repo, result, partial(stored_packs.load, queue.store, queue.batch.project))
            except NotFound as error:
                queue.end(waiter.row, Outcome(state="failed", reason=f"its work cannot land: {error}"))
                continue
            waiter.work = self._with_additions(waiter.row, result, tips)
            found.append(waiter)
        return found

    def _branch_tips(self, waiters: list[_Waiter]) -> dict[str, str]:
        """Return the tips of the branches that people may have added to, by their refs."""
        refs = []
        for waiter in waiters:
            row = waiter.row
            if not row.progress.git.own_branch:  # later tickets move such a branch too
                continue
            if self._target.is_submitters_clone:
                refs.append(f"refs/heads/{row.ticket.workspace}")
            if row.ticket.pushed:
                refs.append(f"refs/remotes/origin/{row.ticket.workspace}")
        if any(ref.startswith("refs/remotes/") for ref in refs):
            remotes.try_fetch(self._repo, f"{PREFIX}*")
        return git.refs(self._repo, refs)

    def _with_additions(self, row: TicketRow, result: str, tips: dict[str, str]) -> str:
        """Return the newest commit of the ticket's branch, which a person may have added to or rewritten."""
        work = result
        for ref in (f"refs/heads/{row.ticket.workspace}", f"refs/remotes/origin/{row.ticket.workspace}"):
            tip = tips.get(ref)
            if tip and tip != result and not git.is_ancestor(self._repo, tip, work):
                work = tip
        return work

    # Giving each its place

    def _place(self, waiter: _Waiter, history: squashes.History) -> None:
        row = waiter.row
        if self._has_landed(waiter, history):
            return
        self._queue.unseal(row)
        if row.progress.machine.outcome or row.progress.machine.cancelled:
            self._queue.end(row, row.progress.machine.outcome or CANCELLED)
            return
        waits = self._waits_for_followed(waiter, self._placed) or self._waits_for_history(waiter, history)
        if waits or not self._merge(waiter, history):
            self._work_left_out[waiter.work] = row.id

    def _has_landed(self, waiter: _Waiter, history: squashes.History) -> bool:
        """End a ticket whose work is on the branch: from a round that was cut short, or merged by a person."""
        commit = history.squash_of(waiter.work)
        if commit is None and history.is_merged(waiter.work):
            commit = waiter.work
        if commit is None:
            return False
        self._end_landed(waiter, commit)
        return True

    def _end_landed(self, waiter: _Waiter, commit: str) -> None:
        sharing.share(self._queue, self._target, waiter.row, self._tip)
        self._queue.end_landed(waiter.row, commit, self._tip)
        self._placed[waiter.row.id] = waiter.work

    def _waits_for_history(self, waiter: _Waiter, history: squashes.History) -> bool:
        """Return whether its branch holds the work of another ticket, which has yet to land by itself."""
        for commit in history.own_commits(waiter.work):
            other_id = self._work_left_out.get(commit, waiter.row.id)
            if other_id != waiter.row.id:
                self._queue.show_waiting(waiter.row, f"it lands after {other_id}")
                return True
        return False

    def _merge(self, waiter: _Waiter, history: squashes.History) -> bool:
        """Put the ticket at the end of the line. Return False if it waits, goes back or has failed instead."""
        row = waiter.row
        last = self._entries[-1].commit if self._entries else self._tip
        bases = self._bases(waiter, history)
        if not bases:
            reason = f"its work shares no history with {self._target.branch}"
            self._queue.end(row, Outcome(state="failed", reason=reason))
            return False
        try:
            tree = squashes.merged_tree(self._repo, last, waiter.work, bases)
        except snapshots.Conflict as conflict:
            self._deal_with_conflict(waiter, conflict.files)
            return False
        is_anything_busy = self._busy.by_tickets or self._busy.by_person
        if is_anything_busy and self._waits_for_files(row, list(snapshots.differences(self._repo, self._tree, tree))):
            return False

        if tree != self._tree:
            message = row.progress.git.message or messages.compose(row.spec, f"{row.id}: ")
            sources = [row.passed_work[""], waiter.work]
            last = squashes.commit(self._repo, tree, last, message, sources, self._signs)
        elif not self._entries:  # the branch has all that it changes
            self._end_landed(waiter, self._tip)
            return True
        self._queue.show_waiting(row, None)
        self._entries.append(Entry(row, waiter.work, last))
        self._tree = tree
        self._work_in_line.update((row.passed_work[""], waiter.work))
        self._placed[row.id] = waiter.work
        return True

    def _bases(self, waiter: _Waiter, history: squashes.History) -> list[str]:
        """Return the commits whose work both the ticket and the end of the line have."""
        landed = [other.progress.landing.work for other in waiter.followed if other.progress.landing.work]
        bases = history.bases(waiter.work, [work for work in landed if git.commit_of(self._repo, work)])
        if not bases:
            return []
        followed = [self._placed[other.id] for other in waiter.followed if other.id in self._placed]
        bases += [*followed, *sorted(self._work_in_line & history.own_commits(waiter.work))]
        return starts.with_resolved_start(self._repo, waiter.row, waiter.work, bases)

    def _deal_with_conflict(self, waiter: _Waiter, files: list[str]) -> None:
        """Send the ticket back if it is the first in line. Otherwise those before it land first.

        Only one ticket at a time resolves conflicts in a file, since its landing would undo what the others resolved.
        """
        row = waiter.row
        if self._waits_for_files(row, [file for file in files if file not in self._busy.by_person]) or self._entries:
            return
        returns.for_conflict(self._queue, self._target, row, waiter.work, self._tip, files)
        self._busy.by_tickets.update(dict.fromkeys(files, row.id))
