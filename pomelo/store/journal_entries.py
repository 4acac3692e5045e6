"""The entries of a host's journal, and their form on disk: one line of JSON each.

An entry holds typed operations, which name no Redis key or command. So a journal stays valid when the layout of Redis
changes, and can be replayed into another store.
"""

import msgspec

from pomelo.core.errors import PomeloError
from pomelo.core.records import Session
from pomelo.store import metrics, sessions, turns
from pomelo.store.change import Change, Commands, Emit, Operation, Wake


class RawCommands(Operation, frozen=True, tag="raw_commands"):
    """The Redis commands of an entry that Pomelo 0.1.0 wrote. They are for stored format 1."""

    commands: Commands

    def add_to(self, commands: Commands) -> None:
        commands.writes += self.commands.writes
        commands.events += self.commands.events
        commands.wakes += self.commands.wakes


# What a host can record. Each later release must read these tags and fields.
Journaled = (
    sessions.PutSession
    | sessions.ArchiveSession
    | sessions.MarkLive
    | sessions.MarkDead
    | sessions.PutSend
    | sessions.Enqueue
    | sessions.Dequeue
    | turns.PutTurn
    | turns.LinkSend
    | turns.ShowText
    | metrics.Count
    | Emit
    | Wake
    | RawCommands
)


class Entry(msgspec.Struct):
    """One change to a session. It counts only while the session's workspace has this `epoch`."""

    number: int
    project: str
    workspace: str
    epoch: int
    operations: list[Journaled]


# Pomelo 0.1.0 wrote an array of the same five things, with Redis commands as the last.
_RawEntry = tuple[int, str, str, int, Commands]
_DECODER = msgspec.json.Decoder(Entry | _RawEntry)


def encode(number: int, session: Session, change: Change) -> bytes:
    """Return the journal's line for a change to a session, with its newline."""
    operations = []
    for operation in change.operations:
        if not isinstance(operation, Journaled):
            raise TypeError(f"a journal cannot hold {type(operation).__name__}; commit that change directly")
        operations.append(operation)
    entry = Entry(number, session.project, session.workspace, session.epoch, operations)
    return msgspec.json.encode(entry) + b"\n"


def is_whole(line: bytes) -> bool:
    """Return whether a line was written to its end. A crash or a full disk can cut one short."""
    try:
        msgspec.json.decode(line)
    except ValueError:
        return False
    return True


def decode(line: bytes) -> Entry:
    """Return the entry on a whole line. Raise PomeloError for one that this release does not understand."""
    try:
        found: Entry | _RawEntry = _DECODER.decode(line)
    except msgspec.ValidationError as error:
        raise PomeloError(f"the host's journal is of a newer format ({error}); upgrade Pomelo to read it") from None
    if isinstance(found, Entry):
        return found
    number, project, workspace, epoch, commands = found
    return Entry(number, project, workspace, epoch, [RawCommands(commands)])
