"""Git packs in the store, through which commits reach the other clones of a project."""

from collections.abc import Mapping

from pomelo.fleet.records import TicketRow
from pomelo.store import tickets
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.vcs.wire import Pack


def save(change: Change, project: str, packs: Mapping[str, Pack]) -> None:
    """Store packs by their commits. They stay until `pom gc` finds that no ticket needs them."""
    for commit, pack in packs.items():
        tickets.put_pack(change, project, commit, pack.model_dump_json(), pack.needs)


def load(store: Store, project: str, commit: str) -> Pack | None:
    stored = tickets.pack(store, project, commit)
    if not stored:
        return None
    return Pack.model_validate_json(stored)


def save_for_checkpoint(change: Change, row: TicketRow, packs: Mapping[str, Pack]) -> None:
    """Store packs of a running ticket's snapshots. They are deleted when the ticket ends."""
    for commit, pack in packs.items():
        tickets.put_checkpoint_pack(change, row.name, commit, pack.model_dump_json())


def load_for_checkpoint(store: Store, row: TicketRow, commit: str) -> Pack | None:
    """Return the commit's pack from the ticket's checkpoint, or else from the project's packs."""
    stored = tickets.checkpoint_pack(store, row.name, commit)
    if not stored:
        return load(store, row.project, commit)
    return Pack.model_validate_json(stored)
