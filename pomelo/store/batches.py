"""Stored batches of tickets, with their lists, their counters and their follow-ups.

A batch and a follow-up are JSON documents whose models are in `fleet/`, above this package.
Reads happen at once; writes join a Change.
"""

from collections.abc import Iterable, Sequence

import msgspec

from pomelo.core.restrictions import Restrictions
from pomelo.core.wire import Metered
from pomelo.store import fleet_keys
from pomelo.store.change import Change
from pomelo.store.collections import Ranking
from pomelo.store.connection import Store


def read(store: Store, batch_id: str) -> str | None:
    """Return the batch's document. `batch_id` may be any text that a user has typed."""
    if not batch_id.isalnum():
        return None
    return fleet_keys.of_batch(batch_id).head.get(store, "batch")


def put(change: Change, batch_id: str, document: str) -> None:
    fleet_keys.of_batch(batch_id).head.put(change, {"batch": document})


def record_submit(change: Change, project: str, batch_id: str, ids: Sequence[str], now_ms: int) -> None:
    """Store the ids of the batch's tickets in the order of its file, and list the batch as the newest."""
    fleet_keys.of_batch(batch_id).head.put(change, {"tickets": msgspec.json.encode(ids).decode()})
    fleet_keys.BATCHES.add(change, {batch_id: now_ms})
    fleet_keys.of_project(project).batches.add(change, {batch_id: now_ms})


def ticket_ids(store: Store, batch_id: str) -> list[str]:
    stored = fleet_keys.of_batch(batch_id).head.get(store, "tickets")
    return msgspec.json.decode(stored or "[]", type=list[str])


def tokens(store: Store, batch_id: str) -> int:
    """Return the tokens that tickets have spent under this batch. Saving a ticket adds to them."""
    return int(fleet_keys.of_batch(batch_id).head.get(store, "tokens") or 0)


def spent(store: Store, batch_id: str) -> tuple[int, Metered]:
    """Return the batch's `tokens` and those of them that were metered, both of one instant."""
    keys = fleet_keys.of_batch(batch_id)
    total, metered = store._read_at_once([("HGET", keys.head.key, "tokens"), ("HGETALL", keys.metered.key)])
    return int(total or 0), {name: int(count) for name, count in metered.items() if int(count)}


def delete(change: Change, project: str, batch_id: str) -> None:
    """Delete a batch that has ended. Its tickets stay, since another batch may list them."""
    keys = fleet_keys.of_batch(batch_id)
    for key in (keys.head, keys.metered, keys.open, keys.slots, keys.ready, keys.later, keys.landing, keys.follow_ups):
        key.clear(change)
    fleet_keys.BATCHES.drop(change, [batch_id])
    fleet_keys.of_project(project).batches.drop(change, [batch_id])


def channel(batch_id: str) -> str:
    """Return the pub/sub channel on which `announce` publishes."""
    return fleet_keys.of_batch(batch_id).channel


def announce(change: Change, batch_id: str) -> Change:
    """Tell those who wait for the batch to look at it again."""
    return change._write("PUBLISH", channel(batch_id), "changed")


# Lists. Without a project they cover all projects.


def newest(store: Store, project: str | None = None, limit: int | None = None, skip: int = 0) -> list[str]:
    """Return the ids of batches, the one that was last submitted first."""
    return _list_of(project).last(store, limit, skip)


def count(store: Store, project: str | None = None) -> int:
    return _list_of(project).size(store)


def _list_of(project: str | None) -> Ranking:
    if project:
        return fleet_keys.of_project(project).batches
    return fleet_keys.BATCHES


# A batch is active while the dispatcher looks after it, and a ticket is open until its end was handled.


def active(store: Store) -> list[str]:
    return fleet_keys.ACTIVE.all(store)


def any_active(store: Store) -> bool:
    return fleet_keys.ACTIVE.size(store) > 0


def activate(change: Change, batch_id: str, open_ids: Iterable[str]) -> None:
    """Make the batch active, and add to its open tickets."""
    fleet_keys.ACTIVE.add(change, [batch_id])
    fleet_keys.of_batch(batch_id).open.add(change, open_ids)


def deactivate(change: Change, batch_id: str) -> None:
    fleet_keys.ACTIVE.drop(change, [batch_id])


def count_open(store: Store, batch_id: str) -> int:
    return fleet_keys.of_batch(batch_id).open.size(store)


def open_ids(store: Store, batch_id: str) -> list[str]:
    return fleet_keys.of_batch(batch_id).open.all(store)


def is_open(store: Store, batch_id: str, ticket_id: str) -> bool:
    return fleet_keys.of_batch(batch_id).open.has(store, ticket_id)


def close_tickets(change: Change, batch_id: str, ids: Iterable[str]) -> None:
    fleet_keys.of_batch(batch_id).open.drop(change, ids)


# The restrictions of a node's own clone, as they were when the batch first started a session there


def restrictions_on(store: Store, batch_id: str, node: str) -> Restrictions | None:
    stored = fleet_keys.of_batch(batch_id).head.get(store, f"restrictions:{node}")
    if not stored:
        return None
    return Restrictions.model_validate_json(stored)


def put_restrictions(change: Change, batch_id: str, node: str, restrictions: Restrictions) -> None:
    fleet_keys.of_batch(batch_id).head.put(change, {f"restrictions:{node}": restrictions.model_dump_json()})


def drop_restrictions(change: Change, batch_id: str, nodes: Iterable[str]) -> None:
    fleet_keys.of_batch(batch_id).head.drop(change, [f"restrictions:{node}" for node in nodes])


# Follow-ups. One is stored while it is pending or has failed.


def follow_ups(store: Store, batch_id: str) -> list[str]:
    return list(fleet_keys.of_batch(batch_id).follow_ups.all(store).values())


def follow_up(store: Store, batch_id: str, follow_up_id: str) -> str | None:
    return fleet_keys.of_batch(batch_id).follow_ups.get(store, follow_up_id)


def put_follow_up(change: Change, batch_id: str, follow_up_id: str, document: str) -> None:
    fleet_keys.of_batch(batch_id).follow_ups.put(change, {follow_up_id: document})


def update_follow_up(change: Change, batch_id: str, follow_up_id: str, document: str) -> None:
    """Replace a follow-up. The change holds only if it is still stored, so a deleted one never comes back."""
    fleet_keys.of_batch(batch_id).follow_ups.holds_any(change, follow_up_id)
    put_follow_up(change, batch_id, follow_up_id, document)


def drop_follow_up(change: Change, batch_id: str, follow_up_id: str) -> None:
    fleet_keys.of_batch(batch_id).follow_ups.drop(change, [follow_up_id])
