"""A Change: what must still hold, and what is then written, emitted, submitted and woken, all in one atomic step.

A change is a list of operations. When it is committed they are turned into `Commands`, which `commit.lua` runs.
"""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any, Unpack

import msgspec

from pomelo.core.durations import now_ms
from pomelo.core.errors import SCHEMA
from pomelo.core.events import EventFields
from pomelo.store import keys

SCRIPT = files("pomelo.store").joinpath("commit.lua").read_text()
# Lua can pass a command about 8,000 words. This is even, so that no pair of a field and its value is split.
_WORDS_PER_COMMAND = 4000


class Commands(msgspec.Struct, omit_defaults=True):
    """The argument of `commit.lua`, which goes through these lists in this order."""

    expects: list[list[str]] = []  # a value, followed by the command that must give it
    writes: list[list[str]] = []
    events: list[list[str]] = []  # a workspace's key, and a line for its stream
    jobs: list[dict[str, Any]] = []  # see queue/jobs.py
    wakes: list[str] = []  # topics

    def write(self, *command: str | int | float) -> None:
        """Add a Redis command."""
        self.writes.append([str(word) for word in command])


class Operation(msgspec.Struct, frozen=True, tag_field="op"):
    """One step of a change. Its fields say what happens, and only `add_to` knows how Redis stores that.

    A host's journal holds operations as JSON, so the tag and the fields of those in `journal_entries.py` are stored
    data.
    """

    def add_to(self, commands: Commands) -> None:
        """Add the commands that carry this operation out."""
        raise NotImplementedError


class Emit(Operation, frozen=True, tag="emit"):
    """Append a line to a workspace's events. The commit gives it its `seq`."""

    project: str
    workspace: str
    line: str

    def add_to(self, commands: Commands) -> None:
        commands.events.append([keys.workspace(self.project, self.workspace), self.line])


class Wake(Operation, frozen=True, tag="wake"):
    """Publish every task that is parked on a topic."""

    topic: str

    def add_to(self, commands: Commands) -> None:
        commands.wakes.append(self.topic)


class _Expect(Operation, frozen=True):
    value: str
    command: tuple[str, ...]

    def add_to(self, commands: Commands) -> None:
        commands.expects.append([self.value, *self.command])


class _Write(Operation, frozen=True):
    command: tuple[str | int | float, ...]

    def add_to(self, commands: Commands) -> None:
        commands.write(*self.command)


class _JobAction(Operation, frozen=True):
    fields: dict[str, Any]

    def add_to(self, commands: Commands) -> None:
        commands.jobs.append(self.fields)


class Change:
    """Operations that are committed together or not at all. The functions of `store/` add them.

    Each method that adds something returns the change itself.
    """

    def __init__(self) -> None:
        self.operations: list[Operation] = []

    def emit(self, project: str, workspace: str, event: str, **fields: Unpack[EventFields]) -> "Change":
        """Append an event, as `watch` shows it, to a workspace's stream."""
        return self._add(Emit(project, workspace, event_line(workspace, event, **fields)))

    def wake(self, *topics: str) -> "Change":
        """Publish every task that is parked on one of the topics."""
        self.operations += map(Wake, topics)
        return self

    def include(self, other: "Change") -> "Change":
        """Add all that another change expects and does."""
        self.operations += other.operations
        return self

    def probe(self) -> "Change":
        """Add a small write, so that the commit fails if Redis no longer takes changes."""
        return self._write("SET", keys.PROBE, "", "EX", 1)

    def even_when_full(self) -> "Change":
        """Let the change commit while Redis is over `maxmemory`.

        Redis judges a script by its first write, and allows one that deletes.
        """
        self.operations.insert(0, _Write(("DEL", keys.PROBE)))
        return self

    def _add(self, operation: Operation) -> "Change":
        self.operations.append(operation)
        return self

    def _expect(self, value: str | int | None, *command: str) -> "Change":
        """Commit only if the Redis command still gives `value`. None stands for a missing key or field."""
        return self._add(_Expect("" if value is None else str(value), command))

    def _write(self, *command: str | int | float) -> "Change":
        """Add any Redis command of up to 7,000 words. A host's journal does not take a change that has one."""
        return self._add(_Write(command))

    def _write_many(self, command: str, key: str, words: Sequence[str | int]) -> "Change":
        """Add `command key *words` for any number of words, as several commands if need be."""
        for first in range(0, len(words), _WORDS_PER_COMMAND):
            self._write(command, key, *words[first : first + _WORDS_PER_COMMAND])
        return self

    def _job(self, action: str, task_id: str, **fields: Any) -> "Change":
        """Add one of the actions that `commit.lua` takes on a task's record."""
        return self._add(_JobAction({"action": action, "id": task_id, **fields}))

    def _commands(self) -> Commands:
        commands = Commands()
        for operation in self.operations:
            operation.add_to(commands)
        return commands


def event_line(workspace: str, event: str, **fields: Unpack[EventFields]) -> str:
    """Return an event as a line of JSON, with the present time."""
    line = {"schema": SCHEMA, "t_ms": now_ms(), "workspace": workspace, "event": event, **fields}
    return msgspec.json.encode(line).decode()
