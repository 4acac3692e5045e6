"""A note on the node's disk of how each ticket ended.

Redis can lose its last second in a crash. It then shows a ticket as running whose branch has moved and whose checkout
is gone, and only this note can tell that from a ticket whose work was lost.
"""

import hashlib
from pathlib import Path

from pomelo.core.records import Workspace
from pomelo.core.settings import write_private
from pomelo.core.wire import Model
from pomelo.fleet import spending
from pomelo.fleet.progress import TicketProgress
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.wire import Ticket


class Receipt(Model):
    outcome: Outcome
    ticket: Ticket
    progress: TicketProgress
    workspace: Workspace


def write(run: TicketRun, outcome: Outcome) -> None:
    """Write the receipt of a ticket whose commits are in the project, and that has only to leave its node."""
    receipt = Receipt(outcome=outcome, ticket=run.ticket, progress=run.row.progress, workspace=run.workspace)
    write_private(_path(run), receipt.model_dump_json())


def exists(run: TicketRun) -> bool:
    return _path(run).exists()


def restore(run: TicketRun) -> Outcome | None:
    """Take over the result of a ticket that has ended already, and return its outcome. Return None for any other."""
    try:
        receipt = Receipt.model_validate_json(_path(run).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    was_retried = receipt.progress.dialogue.round != run.dialogue.round
    if was_retried and receipt.outcome.state != "done":
        return None
    run.row.progress.restore_end(receipt.progress)
    run.row.restore_from(receipt.ticket)
    run.row.record_cost(spending.of_ticket(run.batch, run.row))
    run.use_workspace(receipt.workspace.model_copy(update={"epoch": run.workspace.epoch}))
    return receipt.outcome


def _path(run: TicketRun) -> Path:
    identity = f"{run.row.name}:{run.row.progress.submitted_ms}"
    if run.row.progress.resumed:  # a ticket that was done can go on, and then end once more
        identity += f":{run.row.progress.resumed}"
    digest = hashlib.sha256(identity.encode()).hexdigest()[:32]
    return run.home.path / "tickets" / f"{digest}.ended"
