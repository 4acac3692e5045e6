"""Starting the follow-ups that an event calls for."""

from pomelo.fleet import endings
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store.change import Change
from pomelo.store.connection import Store


def on_done(store: Store, change: Change, batch: Batch, row: TicketRow) -> None:
    endings.follow_up(store, change, batch, "done", row)


def on_blocked(store: Store, change: Change, batch: Batch, row: TicketRow) -> None:
    endings.announce(change, batch, row)
