"""A note on the node's disk of how each ticket ended.

Redis can lose its last second in a crash. It then shows a ticket as running whose branch has moved and whose checkout
is gone, and only this note can tell that from a ticket whose work was lost.
"""

import hashlib
from pathlib import Path

from pomelo.core.records import Workspace
from pomelo.core.settings import write_private
from pomelo.core.wire import Model
from pomelo.fleet.progress import TicketProgress
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.wire import Ticket

_OF_TICKET = ("attempts", "usage", "handle")


class Receipt(Model):
    ticket: Ticket
    work: TicketProgress
    workspace: Workspace


def write(driver: TicketRun) -> None:
    """For a ticket whose commits are in the project, and that has only to leave its node."""
    receipt = Receipt(ticket=driver.ticket, work=driver.work, workspace=driver.workspace)
    write_private(_path(driver), receipt.model_dump_json())


def exists(driver: TicketRun) -> bool:
    return _path(driver).exists()


def restore(driver: TicketRun) -> bool:
    """Takes over the end that the ticket has had already, if it has had one."""
    try:
        receipt = Receipt.model_validate_json(_path(driver).read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    is_done = receipt.work.machine.outcome is not None and receipt.work.machine.outcome.state == "done"
    if not is_done and receipt.work.dialogue.round != driver.work.dialogue.round:  # it was retried since
        return False
    driver.work.restore_end(receipt.work)
    driver.work.machine.outcome = receipt.work.machine.outcome
    for name in _OF_TICKET:
        setattr(driver.ticket, name, getattr(receipt.ticket, name))
    driver.workspace = receipt.workspace.model_copy(update={"epoch": driver.workspace.epoch})
    return True


def _path(driver: TicketRun) -> Path:
    identity = f"{driver.record.name}:{driver.work.submitted_ms}"
    return driver.home.path / "tickets" / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.ended"
