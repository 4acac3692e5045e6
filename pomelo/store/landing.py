"""The stored landing queue of a batch: who waits in it, what it remembers, and the one task that works on it.

What to do with that is decided in `fleet/landing/`. Reads happen at once; writes join a Change.
"""

from typing import NamedTuple

from pomelo.store import fleet_keys
from pomelo.store.change import Change
from pomelo.store.connection import Store


class Lander(NamedTuple):
    """The task that may work on a queue."""

    task: str
    node: str


def join(change: Change, batch_id: str, ticket_id: str, place: int) -> None:
    """Put a ticket into the queue. The lowest place lands first."""
    fleet_keys.of_batch(batch_id).landing.add(change, {ticket_id: place})


def leave(change: Change, batch_id: str, ticket_id: str) -> None:
    fleet_keys.of_batch(batch_id).landing.drop(change, [ticket_id])


def waiting(store: Store, batch_id: str) -> list[str]:
    """Return the ids of the tickets in the queue, in its order."""
    return fleet_keys.of_batch(batch_id).landing.last(store, None)[::-1]


def first_waiting(store: Store, batch_id: str) -> list[str]:
    """Return the id of the first ticket in the queue, or nothing if that is empty."""
    return [ticket_id for ticket_id, _ in fleet_keys.of_batch(batch_id).landing.first(store)]


def count_waiting(store: Store, batch_id: str) -> int:
    return fleet_keys.of_batch(batch_id).landing.size(store)


def state(store: Store, batch_id: str) -> str | None:
    return fleet_keys.of_batch(batch_id).head.get(store, "queue")


def put_state(change: Change, batch_id: str, document: str) -> None:
    fleet_keys.of_batch(batch_id).head.put(change, {"queue": document})


def start_anew(change: Change, batch_id: str) -> None:
    """Forget all that the queue remembers, and take it from its task."""
    fleet_keys.of_batch(batch_id).head.drop(change, ["queue", "lander"])
    poke(change, batch_id)


# The queue's task


def lander(store: Store, batch_id: str) -> Lander | None:
    stored = fleet_keys.of_batch(batch_id).head.get(store, "lander")
    if stored is None:
        return None
    return Lander(*stored.split(" ", 1))


def put_lander(change: Change, batch_id: str, chosen: Lander) -> None:
    fleet_keys.of_batch(batch_id).head.put(change, {"lander": " ".join(chosen)})


def expect_lander(change: Change, batch_id: str, chosen: Lander) -> Change:
    """Make the change hold only while that task has the queue."""
    return fleet_keys.of_batch(batch_id).head.holds(change, "lander", " ".join(chosen))


def drop_lander(change: Change, batch_id: str) -> None:
    fleet_keys.of_batch(batch_id).head.drop(change, ["lander"])


def topic(batch_id: str) -> str:
    return f"fleet:landing:{batch_id}"


def poke(change: Change, batch_id: str) -> None:
    """Have the queue's task look again at once, even if it is looking right now or the queue is paused."""
    fleet_keys.of_batch(batch_id).head.add(change, "pokes", 1)
    change.wake(topic(batch_id))


def pokes(store: Store, batch_id: str) -> int:
    return int(fleet_keys.of_batch(batch_id).head.get(store, "pokes") or 0)


def end_pause(store: Store, change: Change, batch_id: str) -> None:
    """Poke the queue for a person, who may have mended what paused it. A pause from before no longer counts."""
    fleet_keys.of_batch(batch_id).head.put(change, {"pauses_from": pokes(store, batch_id) + 1})
    poke(change, batch_id)


def pauses_from(store: Store, batch_id: str) -> int:
    """Return the count of pokes that a pause must have seen to be newer than the last `end_pause`."""
    return int(fleet_keys.of_batch(batch_id).head.get(store, "pauses_from") or 0)


def expect_pokes(change: Change, batch_id: str, count: int) -> Change:
    """Make the change hold only if nobody has called `poke` since `pokes` gave that count."""
    return fleet_keys.of_batch(batch_id).head.holds(change, "pokes", count or None)
