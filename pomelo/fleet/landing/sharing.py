"""Letting other nodes start from the commits of a branch that only this node has."""

from pomelo.fleet.landing.queue import Queue
from pomelo.fleet.landing.target import Target
from pomelo.fleet.records import TicketRow
from pomelo.vcs import packs


def share(queue: Queue, target: Target, row: TicketRow, tip: str, work: str | None = None) -> None:
    """Have the queue store packs of the branch's tip, and of a ticket's work if people have added to that."""
    if not target.has_other_nodes:
        return
    passed = row.passed_work[""]
    needs = {}
    if work and work != passed:
        needs[work] = passed
    earlier = queue.state.shared or target.settings.start
    if not target.settings.push and tip != earlier and not queue.has_pack(tip):  # others can fetch origin's
        needs[tip] = earlier
    made = {commit: packs.make(target.repo, commit, [need]) for commit, need in needs.items()}
    queue.share({commit: pack for commit, pack in made.items() if pack}, tip)
