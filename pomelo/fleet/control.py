"""`cancel` and `retry`."""

from pomelo.core.errors import Invalid
from pomelo.fleet import endings, views, wire
from pomelo.fleet.intake import submission
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.requests import Origin, Retry
from pomelo.fleet.schedule import dependencies, dispatch
from pomelo.store import fleet
from pomelo.store.change import Change
from pomelo.store.connection import Store

CHUNK = 500
CANCELLED = Outcome(state="cancelled", reason="it was cancelled")


def cancel(store: Store, batch: Batch, ids: list[str]) -> None:
    """The desk is held throughout, so that none of them starts, or is skipped for another of them."""
    with fleet.desk(store) as desk:
        waiting = [ids[first : first + CHUNK] for first in range(0, len(ids), CHUNK)]
        while waiting:
            chunk, change, now = waiting.pop(), Change(), store.now_ms()
            for record in TicketRow.many(store, batch.project, chunk):
                if not record.ended:
                    dispatch.stop(change, record, CANCELLED, now)
            if not desk.commit(batch.keys.announce(fleet.poke(change))):  # a running one got ahead
                waiting += filter(None, [chunk[::2], chunk[1::2]])


def cancel_revoked(store: Store, project: str, ticket_id: str, task: str) -> None:
    """The task will not run again, so another one stops the agent and saves its work."""
    with fleet.desk(store) as desk:
        while (record := TicketRow.find(store, project, ticket_id)) and record.progress.placement.task == task:
            change, now = Change(), store.now_ms()
            record.release(now)
            dispatch.stop(change, record, CANCELLED, now)
            desk.commit(fleet.poke(change))


def stuck_in(store: Store, batch: Batch) -> dict[str, wire.Ticket]:
    """Those that are blocked, or have ended without being done."""
    rows = map(wire.Ticket.model_validate_json, views.rows(store, batch, batch.ticket_ids(store)))
    return {ticket.id: ticket for ticket in rows if ticket.state not in ("done", "running", "queued")}


def _to_retry(store: Store, batch: Batch, named: list[str], only: str | None) -> list[TicketRow]:
    """The stuck ones that are meant, with those that were skipped for them."""
    stuck = stuck_in(store, batch)
    records = {record.id: record for record in TicketRow.many(store, batch.project, list(stuck), with_specs=True)}
    if not named and not only:
        return list(records.values())
    followers: dict[str, list[str]] = {}
    for record in records.values():
        for earlier in record.spec.after or () if record.ticket.state == "skipped" else ():
            followers.setdefault(earlier, []).append(record.id)
    chosen, waiting = {}, [name for name in named or records if name in records]
    if only:
        waiting = [name for name in waiting if only in (stuck[name].state, stuck[name].cause, stuck[name].blocked_on)]
    while waiting:
        name = waiting.pop()
        chosen[name] = records[name]
        waiting += followers.pop(name, [])
    return list(chosen.values())


def retry(store: Store, batch_id: str, named: list[str], asked: Retry, by: submission.Submitter) -> list[str]:
    """An ended ticket starts over, a blocked one tries again now, and a failed errand goes on. Returns notices."""
    with fleet.desk(store, 60 + len(Batch.load(store, batch_id).ticket_ids(store)) / 1000) as desk:
        while True:
            batch, change = Batch.load(store, batch_id), Change()
            records = _to_retry(store, batch, named, asked.only)
            submission.configure(store, change, batch, asked, by)
            if any(record.ended for record in records) and (spent := batch.over_budget(store)):
                raise Invalid(f"{spent.reason}; add a --budget above the {batch.tokens(store):,} that it has used")
            again = {record.id for record in records if record.ended}
            for record in records:
                if record.ended:
                    _start_over(change, batch, record, by.origin, again)
                else:
                    _nudge(change, record, by.origin)
            errands = endings.errands(store, batch, named) if asked.only in (None, "errands") else []
            stalled = [errand for errand in errands if not endings.under_way(store, [errand])]
            unpushed = (
                endings.push_earlier(store, change, batch, named or batch.ticket_ids(store)) if asked.push else []
            )
            for errand in stalled:
                endings.start_errand(store, change, batch, errand)
            if desk.commit(submission.activate(store, change, batch, [record.id for record in records])):
                return [] if records or stalled or unpushed else ["nothing had failed or was blocked"]


def _start_over(change: Change, batch: Batch, record: TicketRow, origin: Origin, again: set[str]) -> None:
    """On a new conversation, with all its attempts, time and tokens. What was committed to its branch stays."""
    ticket = record.ticket
    record.progress = record.progress.for_retry(origin.tips.get(ticket.workspace, {}), wire.tokens(ticket.usage))
    kept = ticket.model_dump(include={"id", "workspace", "usage", "title", "max_tokens", "spans"})
    record.ticket = wire.Ticket(**kept, batch=batch.id)
    record.keys.details.drop(change, [f"{part}:{record.id}" for part in views.DETAILS])
    earlier = [
        r for r in TicketRow.many(record.store, record.project, record.spec.after or []) if r.ticket.state != "done"
    ]
    dependencies.line_up(change, record.keys, record.id, [other.id for other in earlier])
    fleet.ENDED.add(change, {other.name: 0 for other in earlier if other.ended and other.id not in again})
    record.put(change if earlier else record.enqueue(change))


def _nudge(change: Change, record: TicketRow, origin: Origin) -> None:
    tips = origin.tips.get(record.ticket.workspace, {})
    record.progress.nudge(tips, was_interrupted=record.ticket.blocked_on == "person")
    if record.progress.placement.task:
        change.wake(record.topic)
    else:
        record.show("queued")
        record.enqueue(change)
    record.put(change)
