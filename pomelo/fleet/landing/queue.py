"""One reading of a batch's landing queue. What is stored of the queue, and of the tickets in it, changes only here."""

from collections.abc import Iterator, Mapping

from pomelo.fleet import endings, stored_packs
from pomelo.fleet.follow_ups import triggers
from pomelo.fleet.landing.state import Absence, Check, Pause, QueueState
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.progress.resumption import Resumption
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store import batches, landing, scheduling, tickets
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.landing import Lander
from pomelo.vcs.wire import Pack

ROWS_PER_READ = 500
MOST_PASSED = 100
MOST_GUARDS = 20


class StaleQueue(Exception):
    """A save was refused, since a ticket has changed or another task has the queue. The round begins again."""


class Queue:
    """Each method that changes something adds to one change, and `save` commits that."""

    def __init__(self, store: Store, batch: Batch, lander: Lander, pokes: int) -> None:
        """`pokes` was read before the batch, so that no change of either is missed."""
        self.store = store
        self.batch = batch
        self.pokes = pokes
        self.state = QueueState.load(store, batch.id)
        self.has_moved_on = False  # a ticket has left the queue, or has begun to wait for files
        self._lander = lander
        self._change = Change()
        self._saved_state = self.state.model_dump_json()

    # Reading

    def is_empty(self) -> bool:
        return not landing.count_waiting(self.store, self.batch.id)

    def is_unwanted(self) -> bool:
        """Return whether a check that runs is of no use any more."""
        return self.is_empty() or landing.lander(self.store, self.batch.id) != self._lander

    def rows(self) -> Iterator[TicketRow]:
        """Yield the tickets in the queue, in its order."""
        ids = landing.waiting(self.store, self.batch.id)
        for first in range(0, len(ids), ROWS_PER_READ):
            for row in TicketRow.many(self.store, self.batch.project, ids[first : first + ROWS_PER_READ]):
                if row.waits_to_land:
                    yield row

    def has_pack(self, commit: str) -> bool:
        return tickets.pack(self.store, self.batch.project, commit) is not None

    def is_paused_at(self, tip: str | None) -> bool:
        pause = self.state.pause
        if pause is None:
            return False
        return pause.tip == tip and pause.pokes == self.pokes and self.store.now_ms() < pause.until_ms

    # Saving

    def save(self) -> None:
        """Commit what has changed, or raise StaleQueue."""
        change = self._change
        state = self.state.model_dump_json()
        if not change.operations and state == self._saved_state:
            return
        self._change = Change()
        landing.expect_lander(change, self.batch.id, self._lander)
        landing.put_state(change, self.batch.id, state)
        batches.announce(change, self.batch.id)
        if not self.store.commit(change):
            raise StaleQueue
        self._saved_state = state

    def discard_changes(self) -> None:
        """Go back to what was last saved. Rows that were read before must not be used again."""
        self._change = Change()
        self.state = QueueState.model_validate_json(self._saved_state)

    def give_up(self) -> None:
        """Leave the queue without a task, or raise StaleQueue if something has happened to it."""
        self._change.include(self.unless_poked())
        landing.drop_lander(self._change, self.batch.id)
        self.save()

    def unless_poked(self) -> Change:
        """Return a change that holds only if nothing has happened to the queue since it was read."""
        return landing.expect_pokes(Change(), self.batch.id, self.pokes)

    # The queue's own state

    def pause(self, reason: str, fix: str | None, tip: str | None, first_s: int, longest_s: int) -> None:
        seconds = first_s
        if self.state.pause:
            seconds = min(max(first_s, 2 * self.state.pause.seconds), longest_s)
        until_ms = self.store.now_ms() + seconds * 1000
        self.state.pause = Pause(reason=reason, fix=fix, tip=tip, pokes=self.pokes, seconds=seconds, until_ms=until_ms)
        self.state.checking = []

    def end_pause(self) -> None:
        self.state.pause = None

    def note_empty(self) -> None:
        self.state.pause = None
        self.state.checking = []

    def note_checking(self, rows: list[TicketRow]) -> None:
        self.state.checking = [row.id for row in rows]

    def note_passed(self, digest: str) -> None:
        self.state.passed = [*self.state.passed, digest][-MOST_PASSED:]

    def note_tip(self, tip: str, own_checks: list[Check]) -> None:
        """Note the commit that the branch has moved to, and the tickets' own checks that it has passed."""
        self.state.tip = tip
        self.state.guards = own_checks[-MOST_GUARDS:]
        self.state.pause = None

    def share(self, packs: Mapping[str, Pack], tip: str) -> None:
        """Store packs for other nodes. With them, each can get the branch's commit `tip`."""
        stored_packs.save(self._change, self.batch.project, packs)
        self.state.shared = tip

    def forget_absence(self, ticket_id: str) -> None:
        self.state.absent.pop(ticket_id, None)

    def release_files(self, ticket_id: str) -> None:
        """Let others change the files whose conflicts a ticket has resolved, although it has not landed yet."""
        if ticket_id in self.state.absent:
            self.forget_absence(ticket_id)
            self.has_moved_on = True

    # Its tickets

    def show_waiting(self, row: TicketRow, reason: str | None, files: list[str] | None = None) -> None:
        """Say why a ticket waits. With `files`, it is passed over for as long as someone else is changing one."""
        files = files or []
        if (row.ticket.state, row.ticket.reason, row.progress.landing.held_by) == ("running", reason, files):
            return
        row.show_running("land", reason)
        self._hold(row, files)

    def block(self, row: TicketRow, reason: str, fix: str, files: list[str]) -> None:
        """Have a ticket wait for a person, who is changing these files."""
        if (row.ticket.state, row.ticket.reason, row.progress.landing.held_by) == ("blocked", reason, files):
            return
        row.show_blocked("workspace", reason, fix)
        triggers.on_blocked(self.store, self._change, self.batch, row)
        self._hold(row, files)

    def _hold(self, row: TicketRow, files: list[str]) -> None:
        if files != row.progress.landing.held_by:
            self.has_moved_on = True
        row.progress.landing.hold(files)
        row.put(self._change)

    def seal(self, row: TicketRow) -> None:
        """Keep a cancel from ending the ticket, since the branch is about to move to its work."""
        row.progress.landing.seal()
        row.put(self._change)

    def unseal(self, row: TicketRow) -> None:
        if row.progress.landing.sealed:
            row.progress.landing.unseal()
            row.put(self._change)

    def end(self, row: TicketRow, outcome: Outcome) -> None:
        row.progress.landing.unseal()
        endings.end(self._change, row, outcome, self.store.now_ms())
        self._note_leaving(row)

    def end_landed(self, row: TicketRow, commit: str, tip: str) -> None:
        """Make a ticket done whose work is that commit, on a branch that is at `tip`."""
        record = row.progress.landing
        row.record_landing(commit, tip)
        self.end(row, Outcome(state="done", reason=record.remark))
        if not record.was_done:
            triggers.on_done(self.store, self._change, self.batch, row)
        elif record.returns and triggers.follows_done(self.batch, row):
            triggers.push_only(self.store, self._change, self.batch, row)

    def send_back(self, row: TicketRow, resumption: Resumption, reason: str, files: list[str], output: str) -> None:
        """Queue a ticket for its agent. Nothing that changes the `files` lands until it is back."""
        work = resumption.work
        row.progress.landing.count_return()
        row.resume(self.batch.id, resumption, tips=work, renews_tokens=False)
        row.show_queued(reason)
        landing.leave(self._change, self.batch.id, row.id)
        row.enqueue(self._change)
        row.put(self._change)
        self.note_output(row, output)
        self._note_leaving(row)
        self.state.absent[row.id] = Absence(work=work[""], files=files)

    def note_output(self, row: TicketRow, output: str) -> None:
        if output:
            tickets.put_detail(self._change, row.project, row.id, "output", output)

    def _note_leaving(self, row: TicketRow) -> None:
        self.forget_absence(row.id)
        self.state.checking = []
        scheduling.wake_dispatcher(self._change)
        self.has_moved_on = True
