"""What a ticket that begins takes from the landing queue: the branch's newest tip, in place of work that has landed."""

from pathlib import Path

from pomelo.fleet.landing.state import QueueState
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.run.commits import messages
from pomelo.fleet.wire import Commits
from pomelo.store.connection import Store
from pomelo.vcs import git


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


def with_resolved_start(repo: Path, row: TicketRow, work: str, bases: list[str]) -> list[str]:
    """Add to the bases of a ticket's work the merge in which its agent resolved conflicts between those bases.

    They have landed, so the branch has its own resolution, and the ticket brings only what it did after that merge.
    """
    merge = row.progress.git.resolved_start.get("")
    if not merge or not bases or not git.commit_of(repo, merge) or not git.is_ancestor(repo, merge, work):
        return bases
    subjects = git.run(repo, "log", "--no-show-signature", "--format=%s", merge, "--not", *bases, "--").splitlines()
    if set(subjects) != {messages.merge_of_inputs(row.id)}:
        return bases
    return [*bases, merge]
