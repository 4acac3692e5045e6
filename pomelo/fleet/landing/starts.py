"""What a ticket that begins takes from the landing queue: the branch's newest tip, in place of work that has landed."""

from pomelo.fleet.landing.state import QueueState
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.wire import Commits
from pomelo.store.connection import Store


def inputs(store: Store, batch: Batch, row: TicketRow, followed: list[TicketRow]) -> list[Commits]:
    """Return the commits that the ticket starts from besides its base. `followed` are the tickets that it follows."""
    settings = batch.landing
    if settings is None or not batch.lands(row):
        return [other.passed_work for other in followed]
    found = []
    newest_tip = QueueState.load(store, batch.id).tip
    if newest_tip and row.progress.git.own_branch and row.spec.base in (None, settings.onto):
        found.append({"": newest_tip})
    for other in followed:
        tip = other.progress.landing.tip
        has_landed = (
            other.progress.landing.onto == settings.onto and other.progress.landing.work == other.passed_work[""]
        )
        if tip and has_landed and other.ticket.workspace != row.ticket.workspace:
            found.append({"": tip})
        else:
            found.append(other.passed_work)
    return found


def landed_work(store: Store, row: TicketRow) -> list[str]:
    """Return the commits that landed for the tickets in `after`. The ticket may have earlier versions of them."""
    followed = TicketRow.many(store, row.project, row.spec.after or [])
    return [other.progress.landing.work for other in followed if other.progress.landing.work]
