"""What a person does to tickets after `submit`: cancelling, retrying, revising and landing them."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager

from pomelo.core.errors import Invalid
from pomelo.core.records import Workspace
from pomelo.fleet import endings, rebasing, revising, spending
from pomelo.fleet.follow_ups import triggers
from pomelo.fleet.intake import submission
from pomelo.fleet.landing import control as landing_control
from pomelo.fleet.progress.machine import CANCELLED
from pomelo.fleet.records import Batch, Submitter, TicketRow
from pomelo.fleet.requests import Land, Retry, Revise, Settings
from pomelo.fleet.schedule import dispatch
from pomelo.fleet.wire import Commits
from pomelo.store import batches, landing, scheduling, tickets
from pomelo.store.change import Change
from pomelo.store.connection import Store

CANCELS_PER_COMMIT = 500
RETRYABLE = ("blocked", "failed", "skipped", "cancelled")


def cancel(store: Store, batch: Batch, ids: list[str]) -> None:
    """Cancel those of the tickets that have not ended.

    The queue lock is held throughout, so that none of them starts meanwhile, or is skipped for another of them.
    """
    chunks = [ids[first : first + CANCELS_PER_COMMIT] for first in range(0, len(ids), CANCELS_PER_COMMIT)]
    with scheduling.queue_lock(store) as lock:
        while chunks:
            chunk = chunks.pop()
            change = Change()
            now = store.now_ms()
            for row in TicketRow.many(store, batch.project, chunk):
                if not row.ended:
                    dispatch.stop(store, change, row, CANCELLED, now)
            scheduling.wake_dispatcher(change)
            batches.announce(change, batch.id)
            if not lock.commit(change):  # a running ticket was saved meanwhile; smaller chunks are refused less often
                chunks += [half for half in (chunk[::2], chunk[1::2]) if half]


def cancel_revoked(store: Store, project: str, ticket_id: str, task_id: str) -> None:
    """Cancel a ticket whose task was revoked. That will not run again, so a new task saves the ticket's work."""
    with scheduling.queue_lock(store) as lock:
        while True:
            row = TicketRow.find(store, project, ticket_id)
            if row is None or row.progress.placement.task != task_id:
                return
            change = Change()
            now = store.now_ms()
            row.release(now)
            dispatch.stop(store, change, row, CANCELLED, now)
            lock.commit(scheduling.wake_dispatcher(change))


def evict(store: Store, workspace: Workspace, force: bool) -> bool:
    """Cancel the ticket that has a worktree in a workspace that is to be deleted. That needs `force`.

    Return whether there is such a ticket, for whose end the caller must then wait.
    """
    occupant = scheduling.occupant(store, workspace.project, workspace.name)
    if occupant is None:
        return False
    row = TicketRow.find(store, workspace.project, occupant)
    if row is None or row.ended or not row.progress.placement.claim:
        return False
    if not force:
        raise Invalid(
            f"the ticket {row.id} is using {workspace.name}; "
            f"end it with `pom fleet cancel {row.command_words}`, or pass --force to do both"
        )
    if not row.progress.machine.cancelled:
        cancel(store, Batch.load(store, row.ticket.batch), [row.id])
    return True


def retryable(store: Store, batch: Batch) -> list[tickets.Brief]:
    """Return the batch's tickets that are blocked, or have ended without being done."""
    return [brief for brief in batch.listing(store).briefs if brief.state in RETRYABLE]


def retry(store: Store, batch_id: str, named: list[str], asked: Retry, submitter: Submitter) -> list[str]:
    """Start ended tickets over, have blocked ones try again now, and restart failed follow-ups.

    Return notices for the caller.
    """
    with _queue_lock_for(store, batch_id) as lock:
        while True:
            batch = Batch.load(store, batch_id)
            change = Change()
            rows = _choose(store, batch, named, asked.only)
            is_landing = landing.count_waiting(store, batch.id) > 0
            _configure(store, change, batch, asked, submitter)
            bases = rebasing.NewBases(batch, submitter.clone, asked.base)
            _retry_tickets(store, change, batch, rows, submitter, bases)
            has_follow_ups = _retry_follow_ups(store, change, batch, named, asked)
            submission.activate(store, change, batch, [row.id for row in rows])
            if lock.commit(change):
                break
    if rows or has_follow_ups or is_landing:
        return bases.notices()
    return ["nothing had failed or was blocked"]


def revise(store: Store, batch_id: str, ticket_id: str, asked: Revise, submitter: Submitter) -> list[str]:
    """Have the agent of a ticket that has ended go on with what a person asks. Return notices for the caller."""
    with scheduling.queue_lock(store) as lock:
        while True:
            batch = Batch.load(store, batch_id)
            row = TicketRow.load(store, batch.project, ticket_id)
            if row.progress.resumption and row.progress.resumption.request_id == asked.request_id:
                return []  # its caller has repeated the call
            change = Change()
            _configure(store, change, batch, asked, submitter)
            _refuse_spent_budget(store, batch)
            revising.revise(batch, row, asked.text, asked.request_id, submitter)
            row.enqueue(change)
            row.put(change)
            followers = _revive_followers(store, change, batch, [row.id], submitter)
            submission.activate(store, change, batch, [row.id, *followers])
            if lock.commit(change):
                return _revival_notices(followers)


def land(store: Store, batch_id: str, named: list[str], asked: Land, onto: str, submitter: Submitter) -> list[str]:
    """Land the named tickets, or else all: those that are done now, and the others as they finish.

    Return notices for the caller.
    """
    with _queue_lock_for(store, batch_id) as lock:
        while True:
            batch = Batch.load(store, batch_id)
            if named:
                landing_control.refuse_to_leave_others(store, batch, onto)
            change = Change()
            submission.configure(store, change, batch, asked.model_copy(update={"push": False}), submitter)
            notices = landing_control.configure(store, change, batch, submitter, onto, asked.push, asked.check)
            landing.end_pause(store, change, batch.id)
            if not named:
                batch.land_all()
            rows, remarks = landing_control.take_finished(store, change, batch, named)
            ids = [row.id for row in rows]
            followers = _revive_followers(store, change, batch, ids, submitter)
            submission.activate(store, change, batch, [*ids, *followers])
            if lock.commit(change):
                break
    remarks += _revival_notices(followers)
    if not rows and batch.ended_ms:
        remarks.append("no ticket had work that could land")
    return [*notices, *remarks, *submission.unchecked_notices(batch, [row.spec for row in rows])]


def _queue_lock_for(store: Store, batch_id: str) -> AbstractContextManager[scheduling.QueueLock]:
    """Return the queue lock, for long enough to change every ticket of the batch."""
    size = len(Batch.load(store, batch_id).ticket_ids(store))
    return scheduling.queue_lock(store, seconds=60 + size / 1000)


def _configure(store: Store, change: Change, batch: Batch, asked: Settings, submitter: Submitter) -> None:
    """Apply what a caller brings. If the batch lands all its tickets, `push` is about the branch they land on."""
    settings = batch.landing
    pushes_landing = settings is not None and settings.lands_all and asked.push
    if pushes_landing:
        asked = asked.model_copy(update={"push": False})
    submission.configure(store, change, batch, asked, submitter)
    if settings and pushes_landing and not settings.push:
        landing_control.configure(store, change, batch, submitter, settings.onto, push=True)
    if settings:
        landing.end_pause(store, change, batch.id)


def _refuse_spent_budget(store: Store, batch: Batch) -> None:
    refusal = spending.refusal(store, batch)
    if refusal:
        raise Invalid(refusal)


def _choose(store: Store, batch: Batch, named: list[str], only: str | None) -> list[TicketRow]:
    """Return the retryable tickets that `named` and `only` select, with those that were skipped for them."""
    ids = [brief.id for brief in retryable(store, batch)]
    # A blocked ticket may have gone on since the listing, and even be done.
    rows = {row.id: row for row in TicketRow.many(store, batch.project, ids) if row.ticket.state in RETRYABLE}
    if not named and not only:
        return list(rows.values())

    chosen = [rows[ticket_id] for ticket_id in named or rows if ticket_id in rows]
    if only:
        chosen = [row for row in chosen if only in (row.ticket.state, row.ticket.cause, row.ticket.blocked_on)]
    return [*chosen, *_skipped_for([row.id for row in chosen], rows.values())]


def _skipped_for(ids: list[str], rows: Iterable[TicketRow]) -> list[TicketRow]:
    """Return the other `rows` that are skipped and follow one of these tickets, directly or through each other."""
    skipped_after = defaultdict(list)
    for row in rows:
        if row.ticket.state == "skipped":
            for earlier_id in row.spec.after or []:
                skipped_after[earlier_id].append(row)

    found = []
    seen = set(ids)
    to_visit = list(ids)
    while to_visit:
        for row in skipped_after.pop(to_visit.pop(), []):
            if row.id not in seen:
                seen.add(row.id)
                found.append(row)
                to_visit.append(row.id)
    return found


def _revive_followers(store: Store, change: Change, batch: Batch, ids: list[str], submitter: Submitter) -> list[str]:
    """Have the tickets that were skipped for these wait for them again, on the bases that they had. Return their ids.

    The store still has these tickets as they ended.
    """
    briefs = batch.listing(store).briefs
    skipped_ids = [brief.id for brief in briefs if brief.state == "skipped"]
    if not skipped_ids or spending.refusal(store, batch):
        return []
    done = {brief.id for brief in briefs if brief.state == "done"}
    not_done = [ticket_id for ticket_id in ids if ticket_id not in done]
    skipped = TicketRow.many(store, batch.project, sorted(set(skipped_ids).difference(ids)))
    followers = _skipped_for(not_done, skipped)
    _retry_tickets(store, change, batch, followers, submitter, bases=None, going_on=not_done)
    return [row.id for row in followers]


def _revival_notices(followers: list[str]) -> list[str]:
    if not followers:
        return []
    subject = f"{followers[0]} is" if len(followers) == 1 else f"{len(followers):,} tickets that follow are"
    return [f"{subject} no longer skipped"]


def _retry_tickets(
    store: Store,
    change: Change,
    batch: Batch,
    rows: list[TicketRow],
    submitter: Submitter,
    bases: rebasing.NewBases | None,
    going_on: Iterable[str] = (),
) -> None:
    """Have each ticket go on from where it is: only one that has never passed or been revised starts over.

    Without `bases` it keeps its base. `going_on` are further ended tickets that the same change has go on.
    """
    ended = {row.id for row in rows if row.ended}.union(going_on)
    if any(row.ended and not _only_has_to_land(batch, row) for row in rows):
        _refuse_spent_budget(store, batch)
    starting_over = []
    for row in rows:
        tips = submitter.clone.tips.get(row.ticket.workspace, {})
        if row.waits_to_land:  # the queue looks at it again
            continue
        if _only_has_to_land(batch, row):
            endings.wait_to_land(change, batch, row, None, row.ended_ms)
            continue
        if row.ended and row.progress.resumption:
            revising.try_again(batch, row, row.progress.resumption, submitter)
            row.enqueue(change)
        elif row.ended:
            row.start_over(batch.id, tips, bases.for_ticket(row) if bases else None)
            starting_over.append(row.id)
            _line_up_again(store, change, row, ended)
        else:
            _try_again_now(change, row, tips)
        row.put(change)
    if bases:
        bases.note_going_on(len(rows) - len(starting_over))
    tickets.drop_details(change, batch.project, starting_over)


def _only_has_to_land(batch: Batch, row: TicketRow) -> bool:
    """Return whether the ticket ended in the landing queue, with work that has passed."""
    return row.ended and row.progress.landing.is_last_step and batch.lands(row)


def _line_up_again(store: Store, change: Change, row: TicketRow, starting_over: set[str]) -> None:
    """Queue a ticket that starts over, or have it wait for those of its `after` that are not done."""
    earlier = TicketRow.many(store, row.project, row.spec.after or [])
    awaited = [other for other in earlier if other.ticket.state != "done"]
    if not awaited:
        row.enqueue(change)
        return
    scheduling.follow(change, row.project, row.id, [other.id for other in awaited])
    # The dispatcher handles these ends once more, and so skips the ticket again.
    still_ended = [other.name for other in awaited if other.ended and other.id not in starting_over]
    scheduling.report_ends(change, still_ended, ended_ms=0)


def _try_again_now(change: Change, row: TicketRow, tips: Commits) -> None:
    """Wake a blocked ticket's task, or queue the ticket if it has none."""
    row.progress.nudge(tips, was_interrupted=row.ticket.blocked_on == "person")
    if row.progress.placement.task:
        change.wake(row.topic)
    else:
        row.show_queued()
        row.enqueue(change)


def _retry_follow_ups(store: Store, change: Change, batch: Batch, named: list[str], asked: Retry) -> bool:
    """Restart the follow-ups that have stalled, and push what `--push` asks for. Return whether there are any."""
    stalled = []
    if asked.only in (None, "errands"):
        for follow_up in batch.follow_ups(store, named):
            if not triggers.any_under_way(store, [follow_up]):
                stalled.append(follow_up)
    unpushed = []
    if asked.push and batch.push:
        unpushed = triggers.push_earlier(store, change, batch, named or batch.ticket_ids(store))
    for follow_up in stalled:
        triggers.start(store, change, batch, follow_up)
    return bool(stalled or unpushed)
