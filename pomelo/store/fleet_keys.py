"""The keys of fleets as typed collections, for `tickets`, `batches`, `scheduling` and `landing` here.

The header of `keys.py` says what each of them holds. Large values are named in `blobs.py`.
"""

from functools import lru_cache
from typing import NamedTuple

from pomelo.store.collections import Members, Ranking, Table

BATCHES = Ranking("pom:fleet:batches")
ACTIVE = Members("pom:fleet:active")
BLOCKED = Members("pom:fleet:blocked")
ENDED = Ranking("pom:fleet:ended")
PAUSES = Table("pom:fleet:pauses")
DISPATCHER = Table("pom:fleet:dispatcher")
LOCK = "pom:fleet:lock"
CHANGED = "pom:fleet:changed"


class TicketName(NamedTuple):
    """What tells a ticket from those of all projects. As text it is P:T."""

    project: str
    id: str

    @staticmethod
    def parse(text: str) -> "TicketName":
        project, _, ticket_id = text.partition(":")
        return TicketName(project, ticket_id)

    def __str__(self) -> str:
        return f"{self.project}:{self.id}"


class NodeKeys:
    def __init__(self, node: str) -> None:
        self.placed = Members(f"pom:fleet:node:{node}:placed")
        self.slots = Members(f"pom:fleet:node:{node}:slots")


class BatchKeys:
    def __init__(self, batch_id: str) -> None:
        prefix = f"pom:fleet:batch:{batch_id}"
        self.channel = prefix
        self.head = Table(prefix)
        self.metered = Table(f"{prefix}:metered")
        self.open = Members(f"{prefix}:open")
        self.ready = Ranking(f"{prefix}:ready")
        self.later = Ranking(f"{prefix}:later")
        self.slots = Members(f"{prefix}:slots")
        self.landing = Ranking(f"{prefix}:landing")
        self.follow_ups = Table(f"{prefix}:errands")


class ProjectKeys:
    def __init__(self, project: str) -> None:
        prefix = f"pom:fleet:project:{project}"
        self._prefix = prefix
        self.batches = Ranking(f"{prefix}:batches")
        self.specs = Table(f"{prefix}:specs")
        self.tickets = Table(f"{prefix}:tickets")
        self.progress = Table(f"{prefix}:work")
        self.revisions = Table(f"{prefix}:revisions")
        self.occupants = Table(f"{prefix}:holders")
        self.last_done = Table(f"{prefix}:tips")
        self.pack_needs = Table(f"{prefix}:needs")

    def line(self, workspace: str) -> Ranking:
        return Ranking(f"{self._prefix}:line:{workspace}")

    def awaits(self, ticket_id: str) -> Members:
        return Members(f"{self._prefix}:awaits:{ticket_id}")

    def followers(self, ticket_id: str) -> Members:
        return Members(f"{self._prefix}:followers:{ticket_id}")


# They are cached because a submit or a cancel asks for them once for each of its tickets.
of_node = lru_cache(maxsize=64)(NodeKeys)
of_batch = lru_cache(maxsize=64)(BatchKeys)
of_project = lru_cache(maxsize=64)(ProjectKeys)
