"""Telling which tickets were stopped by one cause. Nothing here does any I/O."""

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import msgspec

OUTPUT_LINES = 12
MOST_NAMED = 20  # tickets in one command

_TELLS_OF_A_COMMAND = re.compile(r"its check |set-?up|git's \S+ hook |merged with ")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# What differs between two runs that fail alike: numbers that stand alone, hexadecimal ids, and rules and rows of dots.
_VARYING = re.compile(r"\b(?:[0-9a-f]{6,}\b|\d+)|[.=_-]{2,}")
# The `fix` of a ticket that says no more than to look at it, or to try it again.
_GENERAL_FIX = re.compile(r"pom fleet show |pom agent read |pom fleet retry \w+ (?:-- \S+|[^-\s]\S*)$")


class _Usage(msgspec.Struct, gc=False):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read: int = 0
    cache_write: int = 0


class Facts(msgspec.Struct, gc=False):
    """The fields of a `wire.Ticket` by which a report sorts it. They are read much faster than the whole."""

    id: str
    state: str
    usage: _Usage = msgspec.field(default_factory=_Usage)
    step: str | None = None
    blocked_on: str | None = None
    cause: str | None = None
    reason: str | None = None
    fix: str | None = None
    landed: str | None = None
    cost_usd: float | None = None
    priced_usd: float | None = None

    @property
    def spent(self) -> tuple[float, int]:
        """The dollars that it is known to have cost, and its tokens."""
        return self.cost_usd or self.priced_usd or 0.0, sum(msgspec.structs.astuple(self.usage))


@dataclass
class Group:
    """Tickets with one cause. Its reason and its output are those of the first."""

    tickets: list[Facts]
    reason: str
    output: str | None = None
    mixed: bool = False


def evidence_of(ticket: Facts) -> Literal["output", "review"] | None:
    """Return which of the ticket's texts says why it has stopped. Any other is left from an earlier attempt."""
    reason = ticket.reason or ""
    if reason.startswith("its reviewer asks"):
        return "review"
    if ticket.state in ("failed", "blocked") and not ticket.cause and _TELLS_OF_A_COMMAND.search(_gist(reason)):
        return "output"
    return None


def last_lines(text: str) -> str:
    """Return the end of a command's output, without its colours and its empty lines."""
    lines = [line.rstrip() for line in _TERMINAL_CODE.sub("", text).splitlines()]
    return "\n".join([line for line in lines if line][-OUTPUT_LINES:])


def group(tickets: list[Facts], outputs: dict[str, str], limit: int | None) -> list[Group]:
    """Group tickets whose reasons and outputs are alike, the largest group first.

    The tickets of the groups beyond `limit` are gathered in a few mixed ones, so that each ticket is in some group.
    """
    groups: dict[tuple[str | None, str], Group] = {}
    for ticket in tickets:
        reason = ticket.reason or f"it is {ticket.state}"
        output = outputs.get(ticket.id)
        key = (ticket.blocked_on, _signature(ticket, reason, output or ""))
        groups.setdefault(key, Group([], reason, output or None)).tickets.append(ticket)
    ordered = _largest_first(list(groups.values()))
    if limit is None or len(ordered) <= limit + 1:
        return ordered
    return [*ordered[:limit], *_gather(ordered[limit:], limit)]


def fix_for(batch_id: str, tickets: list[Facts]) -> str | None:
    """Return one command that mends all of the tickets, or None if each needs its own."""
    fixes = {ticket.fix for ticket in tickets}
    state = tickets[0].state
    if state != "blocked" and all(fix is None or _GENERAL_FIX.match(fix) for fix in fixes):
        return retry_command(batch_id, tickets)
    if len(fixes) == 1 or tickets[0].cause == "budget" == tickets[-1].cause:  # each has worked out another budget
        return tickets[-1].fix
    return None


def retry_command(batch_id: str, tickets: list[Facts]) -> str:
    """Return the command that retries the tickets. For many, it also retries the others that have their state."""
    words = ["pom", "fleet", "retry", batch_id]
    ids = [ticket.id for ticket in tickets]
    if len(ids) <= MOST_NAMED:
        if any(ticket_id.startswith("-") for ticket_id in ids):
            words.append("--")
        words += ids
    elif tickets[0].state == "failed":
        words += ["--only", "failed"]
    return shlex.join(words)


def _signature(ticket: Facts, reason: str, output: str) -> str:
    """Return what is left of the texts without the ticket's own name, and without what differs from run to run."""
    text = _without_word(f"{reason}\n{output}", ticket.id)
    return _VARYING.sub("#", text)


def _without_word(text: str, word: str) -> str:
    """Replace a word wherever it is not a part of a longer one. A pattern for each ticket would be slow to compile."""
    first, *rest = text.split(word)
    pieces = [first]
    for piece in rest:
        is_part = pieces[-1][-1:].isalnum() or piece[:1].isalnum()
        pieces += [word if is_part else "#", piece]
    return "".join(pieces)


def _gist(reason: str) -> str:
    """Return a reason without what it quotes."""
    return reason.partition(": ")[0]


def _gather(groups: list[Group], limit: int) -> list[Group]:
    """Merge the groups whose reasons begin alike, or all of them if that still leaves more than `limit`."""
    by_gist: dict[str, list[Group]] = defaultdict(list)
    for each in groups:
        by_gist[_signature(each.tickets[0], _gist(each.reason), "")].append(each)
    if len(by_gist) > limit:
        return [_merge(groups, "they have other reasons")]
    return _largest_first([_merge(alike, _gist(alike[0].reason)) for alike in by_gist.values()])


def _merge(groups: list[Group], reason: str) -> Group:
    if len(groups) == 1:
        return groups[0]
    return Group([ticket for each in groups for ticket in each.tickets], reason, mixed=True)


def _largest_first(groups: list[Group]) -> list[Group]:
    return sorted(groups, key=lambda each: len(each.tickets), reverse=True)
