"""Large values: the items of turns, a ticket's diff, output and review, git packs, checkpoints and artifacts.

A value is written and deleted as part of a Change. Only this module knows where a value is kept, which is a field of
a Redis hash.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pomelo.store import keys
from pomelo.store.change import Change, Commands, Operation
from pomelo.store.connection import Store

TicketText = Literal["diff", "output", "review", "conversation"]
TICKET_TEXTS: tuple[TicketText, ...] = ("diff", "output", "review", "conversation")

# The last ARGV[1] bytes of each further field of a hash. A value that is cut begins with a whole character of UTF-8.
_READ_ENDS = """
local ends = {}
for i = 2, #ARGV do
  local text = redis.call('HGET', KEYS[1], ARGV[i]) or ''
  ends[i - 1] = string.gsub(string.sub(text, -tonumber(ARGV[1])), '^[\\128-\\191]+', '')
end
return ends
"""
_ENDS_PER_READ = 200  # Redis does nothing else while a script runs


class Blob(NamedTuple):
    """The name of one large value. The functions below make these."""

    key: str
    field: str


class PutBlob(Operation, frozen=True):
    """Store a large value."""

    blob: Blob
    text: str

    def add_to(self, commands: Commands) -> None:
        commands.write("HSET", self.blob.key, self.blob.field, self.text)


def turn_item(conversation_id: str, turn: int, place: int) -> Blob:
    """Name one item of a turn, such as a tool call with its result."""
    return Blob(keys.turns(conversation_id), f"{turn}:{place}")


def ticket_text(project: str, ticket: str, kind: TicketText) -> Blob:
    """Name a ticket's diff, the output of its check, its review, or its agent's conversation."""
    return Blob(keys.fleet_project(project, "details"), f"{kind}:{ticket}")


def pack(project: str, commit: str) -> Blob:
    """Name the git pack that carries a commit to another clone."""
    return Blob(keys.fleet_project(project, "packs"), commit)


def checkpoint_pack(project: str, ticket: str, commit: str) -> Blob:
    """Name the git pack of one snapshot in a ticket's checkpoint."""
    return Blob(keys.checkpoint(project, ticket), commit)


def checkpoint_piece(project: str, ticket: str, number: int) -> Blob:
    """Name one piece of the conversation in a ticket's checkpoint."""
    return Blob(keys.checkpoint(project, ticket), str(number))


def delivery(batch: str, index: int) -> Blob:
    """Name the result and artifacts of a scenario run, which wait here until they are on their batch's node."""
    return Blob(keys.scenario_batch(batch, "parcels"), str(index))


def write(change: Change, blob: Blob, text: str) -> Change:
    """Have the change store a value, in place of any earlier one of that name."""
    return change._add(PutBlob(blob, text))


def read(store: Store, blob: Blob) -> str | None:
    """Return a value, or None if there is none of that name."""
    text: str | None = store._redis.hget(blob.key, blob.field)
    return text


def read_many(store: Store, wanted: Sequence[Blob]) -> list[str | None]:
    """Return the values in the order of their names. Those of one conversation or ticket take one round trip."""
    found: dict[Blob, str | None] = {}
    for key, fields in _fields_by_key(wanted).items():
        for field, text in zip(fields, store._redis.hmget(key, fields), strict=True):
            found[Blob(key, field)] = text
    return [found[blob] for blob in wanted]


def read_ends(store: Store, wanted: Sequence[Blob], size: int) -> list[str]:
    """Return at most the last `size` bytes of each value, in the order of their names. A missing one is empty."""
    found: dict[Blob, str] = {}
    for key, all_fields in _fields_by_key(wanted).items():
        for first in range(0, len(all_fields), _ENDS_PER_READ):
            fields = all_fields[first : first + _ENDS_PER_READ]
            for field, text in zip(fields, store._redis.eval(_READ_ENDS, 1, key, size, *fields), strict=True):
                found[Blob(key, field)] = text
    return [found[blob] for blob in wanted]


def delete(change: Change, unwanted: Iterable[Blob]) -> Change:
    """Have the change delete these values. One that does not exist is passed over."""
    for key, fields in _fields_by_key(unwanted).items():
        change._write_many("HDEL", key, fields)
    return change


def delete_checkpoint(change: Change, project: str, ticket: str) -> Change:
    """Have the change delete every pack and piece of a ticket's checkpoint."""
    return change._write("DEL", keys.checkpoint(project, ticket))


def delete_deliveries(change: Change, batch: str) -> Change:
    """Have the change delete every `delivery` of a batch of scenarios."""
    return change._write("DEL", keys.scenario_batch(batch, "parcels"))


def _fields_by_key(blobs: Iterable[Blob]) -> dict[str, list[str]]:
    fields = defaultdict(list)
    for blob in blobs:
        fields[blob.key].append(blob.field)
    return fields
