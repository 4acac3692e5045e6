"""What `pom fleet report` answers."""

from typing import Literal

from pomelo.core.wire import Model
from pomelo.fleet.wire import FleetReply, Summary, Ticket

# The first four are states of tickets. The others are a paused landing queue, pushes and commands that have failed,
# and nodes that take none of the tickets.
TroubleKind = Literal["blocked", "failed", "skipped", "cancelled", "landing", "errand", "node"]


class Tickets(Model):
    """Some tickets of the batch, in the order of its file."""

    count: int = 0
    tickets: list[Ticket] = []  # as many of them as the report's `limit` allows


class Trouble(Tickets):
    """One cause, with the tickets that it has stopped."""

    kind: TroubleKind
    reason: str  # as the first of its tickets has it
    output: str | None = None  # the end of that ticket's failed check, set-up or review
    fix: str | None = None  # a shell command for all of them; None if each has a `fix` of its own, or none has
    mixed: bool = False  # its tickets have various causes, which the `limit` left no room for


class Report(Summary, FleetReply):
    """A batch at one moment. Its troubles are sorted with those first that have stopped the most tickets."""

    reported_ms: int
    waiting: list[Trouble]  # what waits for a person
    failed: list[Trouble]
    dropped: list[Trouble]  # the tickets that were skipped or cancelled
    landed: Tickets
    unlanded: Tickets  # done, and on no branch but their own
    land_command: str | None  # lands those
    running: Tickets  # also those in a landing queue that is not paused
    queued: Tickets
    costliest: list[Ticket]  # the few that have spent the most
