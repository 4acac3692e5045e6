"""What is stored to tell when a batch comes to rest: a count of its tickets' moves, and the dispatcher's notes.

What to do with that is decided in `fleet/schedule/settling.py`. Reads happen at once; writes join a Change.
"""

from typing import NamedTuple

from pomelo.store import fleet_keys
from pomelo.store.change import Change
from pomelo.store.connection import Store


class Motion(NamedTuple):
    moves: int  # how often one of the batch's tickets has begun to work, stopped working, ended or started over
    is_told: bool  # `on_settled` was started since the last of those
    mover: str | None  # a ticket that the dispatcher has found able to move since then


def read(store: Store, batch_id: str) -> Motion:
    moves, rested, mover = fleet_keys.of_batch(batch_id).head.many(store, ["moves", "rested", "mover"])
    return Motion(int(moves or 0), rested is not None, mover)


def count_move(change: Change, batch_id: str) -> None:
    head = fleet_keys.of_batch(batch_id).head
    head.add(change, "moves", 1)
    head.drop(change, ["rested", "mover"])


def note_mover(change: Change, batch_id: str, moves: int, ticket_id: str) -> None:
    """Note a ticket that can move. The change holds only if the batch still has that count of moves."""
    head = fleet_keys.of_batch(batch_id).head
    head.holds(change, "moves", moves or None)
    head.put(change, {"mover": ticket_id})


def note_told(change: Change, batch_id: str, moves: int) -> None:
    """Note that `on_settled` is started. The change holds only once, and only at that count of moves."""
    head = fleet_keys.of_batch(batch_id).head
    head.holds(change, "moves", moves or None)
    head.holds(change, "rested", None)
    head.put(change, {"rested": 1})
