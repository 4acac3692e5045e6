"""Whether a batch is settled, which it is when nothing in it can move without a person, and starting `on_settled`."""

from collections.abc import Iterator, Sequence

from pomelo.fleet import wire
from pomelo.fleet.follow_ups import triggers
from pomelo.fleet.records import Batch
from pomelo.fleet.schedule import pauses
from pomelo.fleet.schedule.movers import Search
from pomelo.store import batches, landing, rests, scheduling, tickets
from pomelo.store.change import Change
from pomelo.store.connection import Store


def is_settled(store: Store, batch_id: str, named: Sequence[str] = ()) -> bool:
    """Return whether the named tickets, or else the batch, are settled. Pushes and commands have then run."""
    motion = rests.read(store, batch_id)
    batch = Batch.load(store, batch_id)
    if named:
        unfinished = [brief.id for brief in batch.listing(store, named).briefs if brief.state not in wire.FINAL]
        if Search(store, batch.project).any_behind(unfinished):
            return False
    elif batch.ended_ms is None:
        is_to_be_told = "settled" in batch.events and not motion.is_told
        if is_to_be_told or not batches.count_open(store, batch_id):  # the dispatcher has yet to do its part
            return False
        search = Search(store, batch.project)
        if search.first_among(_likely_movers(store, batch, motion)):
            return False
        if search.any_behind(batches.open_ids(store, batch_id)):
            return False
    if _has_follow_ups_under_way(store, batch, named):
        return False
    # The tickets were not read at one instant, so one that moved meanwhile may have been missed.
    is_same = Batch.load(store, batch_id).ended_ms == batch.ended_ms
    return is_same and (bool(named) or rests.read(store, batch_id).moves == motion.moves)


def tell_if_settled(store: Store, batch: Batch) -> None:
    """Start `on_settled` if a batch that has open tickets has come to rest since that last ran.

    The dispatcher calls this in each round. It reads all open tickets only when none of the likely ones can move. It
    then either finds the batch settled, or notes the ticket that can move, so it need not read them all again.
    """
    if "settled" not in batch.events:
        return
    motion = rests.read(store, batch.id)
    if motion.is_told:
        return
    search = Search(store, batch.project)
    if search.first_among(_likely_movers(store, batch, motion)) or _has_follow_ups_under_way(store, batch):
        return
    change = Change()
    mover = search.any_behind(batches.open_ids(store, batch.id))
    if mover:
        rests.note_mover(change, batch.id, motion.moves, mover)
    else:
        rests.note_told(change, batch.id, motion.moves)
        triggers.on_settled(store, change, batch)
    store.commit(change)


def _likely_movers(store: Store, batch: Batch, motion: rests.Motion) -> Iterator[str]:
    """Yield the few tickets of which one can move in nearly every batch that is under way."""
    yield from tickets.with_slots(store, batch.id)
    if motion.mover:
        yield motion.mover
    ready = scheduling.first_ready(store, batch.id)
    if ready:
        yield ready.ticket_id
    yield from landing.first_waiting(store, batch.id)


def _has_follow_ups_under_way(store: Store, batch: Batch, named: Sequence[str] = ()) -> bool:
    """Return whether a push or a command can still run. None does on a node that waits for the project's folder."""
    follow_ups = batch.follow_ups(store, named)
    if not follow_ups:
        return False
    paused = pauses.every(store)
    able = []
    for follow_up in follow_ups:
        pause = paused.get(pauses.of_node(batch, follow_up.node))
        if pause is None or pause.obstacle != "project":
            able.append(follow_up)
    return triggers.any_under_way(store, able)
