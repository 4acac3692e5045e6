"""Following the work that Claude Code does beside the main conversation: its subagents, and compaction."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pomelo.agents.claude.transcript import CONVERSATION, UNKNOWN_FORM, Entry, Transcript
from pomelo.agents.claude.usage import Meter, is_compaction, model_of
from pomelo.core.durations import timestamp


class SideWork:
    """Gives `meter` what subagents and compactions have spent.

    It counts from `since` on, which is a transcript's timestamp and defaults to now.
    """

    def __init__(self, meter: Meter, since: str | None = None) -> None:
        self._meter = meter
        self._since = since or timestamp(time.time())
        self._subagents: dict[str, Transcript] = {}
        self._compacted: Transcript | None = None
        self._stopped: set[str] = set()  # these two hold the paths of subagents' transcripts
        self._replied: set[str] = set()
        # Each subagent's requests since the model last answered it.
        self._unanswered: Counter[str] = Counter()

    @property
    def is_retrying(self) -> bool:
        """Whether a subagent has had to repeat its request to the model's API."""
        return any(requests > 1 for requests in self._unanswered.values())

    def follow_compactions(self, path: str, offset: int) -> None:
        """Count the compactions of the main transcript from that offset on."""
        if self._compacted is None or self._compacted.path != path:
            self._compacted = Transcript(path, offset)

    def expect_reply(self, path: str) -> None:
        """Note that the subagent with that transcript has stopped.

        Its reply may be written later.
        """
        self._stopped.add(path)

    def has_replies(self, main: str | None) -> bool:
        """Whether every subagent that has stopped is counted in full."""
        if not self._stopped <= self._replied:
            self.read(main)
        return self._stopped <= self._replied

    def end_turn(self) -> None:
        self._stopped.clear()
        self._unanswered.clear()

    def read(self, main: str | None) -> None:
        """Count the new entries. `main` is the path of the conversation's own transcript."""
        if self._compacted:
            for entry in self._compacted.new_entries():
                with suppress(*UNKNOWN_FORM):
                    self._count_compaction(self._compacted, entry)
        for subagent in self._subagents_of(main):
            for entry in subagent.new_entries((*CONVERSATION, "api-request")):
                if entry.get("timestamp", "") >= self._since:
                    with suppress(*UNKNOWN_FORM):
                        self._count_compaction(subagent, entry)
                        self._take(subagent.path, entry)

    def _count_compaction(self, source: Transcript, entry: Entry) -> None:
        if is_compaction(entry):
            self._meter.count_compaction(entry, source.last_model())

    def _take(self, path: str, entry: Entry) -> None:
        if entry["type"] == "api-request":
            self._unanswered[path] += 1
        if entry["type"] != "assistant":
            return
        del self._unanswered[path]
        self._meter.count_message(entry["message"], model_of(entry))
        if entry["message"].get("stop_reason") == "tool_use":
            self._replied.discard(path)
        else:
            self._replied.add(path)

    def _subagents_of(self, main: str | None) -> Iterator[Transcript]:
        if not main:
            return
        with suppress(OSError):
            for path in Path(main).with_suffix("").glob("subagents/**/*.jsonl"):
                name = str(path)
                if name not in self._subagents:
                    self._subagents[name] = Transcript(name, self._first_offset(path))
                yield self._subagents[name]

    def _first_offset(self, path: Path) -> int:
        """Return where to begin reading. A file that was last written before `since` is skipped."""
        stat = path.stat()
        if timestamp(stat.st_mtime + 1) < self._since:  # a file's clock is coarse
            return stat.st_size
        return 0
