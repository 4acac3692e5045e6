"""A change to Redis: what must still hold, and what is then written, emitted, submitted and woken, in one step."""

from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import msgspec

from pomelo.core.durations import now_ms
from pomelo.core.errors import SCHEMA
from pomelo.store import keys

SCRIPT = files("pomelo.store").joinpath("commit.lua").read_text()
CLAIM_MS = 10_000  # how long a queued or running task is left alone without a sign of life


class Change:
    def __init__(self) -> None:
        self.parts: dict[str, list[Any]] = defaultdict(list)

    def expect(self, value: str | int | None, *read: str) -> "Change":
        """The command `read` must still give `value`; None stands for a missing key or field."""
        self.parts["expects"].append(["" if value is None else str(value), *read])
        return self

    def write(self, *command: str | int | float) -> "Change":
        """Any Redis command of up to 7,000 words."""
        self.parts["writes"].append([str(word) for word in command])
        return self

    _expect = expect
    _write = write

    def _write_many(self, command: str, key: str, words: Sequence[str | int]) -> "Change":
        """Add `command key *words` for any number of words, as several commands if need be. No pair is split."""
        for first in range(0, len(words), 4000):
            self._write(command, key, *words[first : first + 4000])
        return self

    def probe(self) -> "Change":
        """Add a small write, so that the commit fails if Redis no longer takes changes."""
        return self._write("SET", keys.PROBE, "", "EX", 1)

    def even_when_full(self) -> "Change":
        """Lets it commit over `maxmemory`. Redis judges a script by its first write, and allows one that deletes."""
        self.parts["writes"].insert(0, ["DEL", keys.PROBE])
        return self

    def emit(self, project: str, workspace: str, event: str, **fields: Any) -> "Change":
        """Appends a line for `watch` to the workspace's stream."""
        line = event_line(workspace, event, **fields)
        self.parts["events"].append([keys.workspace(project, workspace), line])
        return self

    def wake(self, *topics: str) -> "Change":
        """Publishes every task that is parked on one of the topics."""
        self.parts["wakes"].extend(topics)
        return self

    def job(self, action: str, task_id: str, **fields: Any) -> "Change":
        """For `jobs.py`."""
        self.parts["jobs"].append({"action": action, "id": task_id, **fields})
        return self

    def include(self, other: "Change") -> "Change":
        for name, part in other.parts.items():
            self.parts[name] += part
        return self

    def arguments(self, channel_prefix: str) -> list[bytes | int | str]:
        """For the script. It puts `channel_prefix` before the channel of each event and each PUBLISH."""
        return [msgspec.json.encode(self.parts), CLAIM_MS, channel_prefix]


def event_line(workspace: str, event: str, **fields: Any) -> str:
    return msgspec.json.encode(
        {"schema": SCHEMA, "t_ms": now_ms(), "workspace": workspace, "event": event, **fields}
    ).decode()
