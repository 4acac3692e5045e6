"""Counting the tokens that Claude Code's transcripts show."""

from typing import Any

from pomelo.core import wire

_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
}
CHARS_PER_TOKEN = 4


class Meter:
    """Counts each message once, though it has an entry for each block and may be in several files."""

    def __init__(self) -> None:
        self._counted: dict[str, dict[str, int]] = {}  # the tokens of each kind, by a message's id
        self._untaken = wire.Usage()

    def count_message(self, message: dict[str, Any]) -> None:
        usage = message.get("usage") or {}
        tokens = {ours: usage.get(theirs) or 0 for ours, theirs in _FIELDS.items()}
        self._count(message.get("id", ""), tokens)

    def count_compaction(self, entry: dict[str, Any]) -> None:
        """Count the conversation that a compaction read, or the summary that it wrote.

        Claude records no usage for a compaction. An entry that is no part of one counts nothing.
        """
        if entry.get("subtype") == "compact_boundary":
            self._count(entry["uuid"], {"input_tokens": entry["compactMetadata"]["preTokens"]})
        elif entry.get("isCompactSummary"):
            summary = str(entry["message"]["content"])
            self._count(entry["uuid"], {"output_tokens": len(summary) // CHARS_PER_TOKEN})

    def take(self) -> wire.Usage:
        """Return what was counted since the last call."""
        taken = self._untaken
        self._untaken = wire.Usage()
        return taken

    def _count(self, name: str, tokens: dict[str, int]) -> None:
        """Count what the message has gained since its largest entry so far."""
        counted = self._counted.setdefault(name, {})
        gained = {}
        for kind, count in tokens.items():
            earlier = counted.get(kind, 0)
            if count > earlier:
                gained[kind] = count - earlier
                counted[kind] = count
        self._untaken += wire.Usage(**gained)
