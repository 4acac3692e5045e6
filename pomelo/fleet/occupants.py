"""The ticket that has a workspace, for a caller who wants to delete that workspace."""

from pomelo.core.errors import Invalid
from pomelo.core.records import Workspace
from pomelo.fleet import control, endings
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store import fleet
from pomelo.store.connection import Store


def evict(store: Store, workspace: Workspace, force: bool) -> bool:
    """Cancels the workspace's ticket, which takes `force`. Returns whether that ticket has yet to end."""
    holder = fleet.ProjectKeys(workspace.project).holders.get(store, workspace.name)
    record = TicketRow.find(store, workspace.project, holder) if holder else None
    if record is None or record.ended or not record.progress.placement.claim:
        return False
    if not force:
        raise Invalid(
            f"the ticket {record.id} is using {workspace.name}; "
            f"end it with `pom fleet cancel {endings.naming(record)}`, or pass --force to do both"
        )
    if not record.progress.machine.cancelled:
        control.cancel(store, Batch.load(store, record.ticket.batch), [record.id])
    return True
