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
    """Counts each message once, though it has an entry for each block and can appear in several transcripts."""

    def __init__(self) -> None:
        self._counted: dict[str, dict[str, int]] = {}
        self._untaken = wire.Usage()

    def count_message(self, message: dict[str, Any]) -> None:
        usage = message.get("usage") or {}
        self._count(message.get("id", ""), {ours: usage.get(theirs) or 0 for ours, theirs in _FIELDS.items()})

    def count_compaction(self, entry: dict[str, Any]) -> None:
        """Claude records no usage for a compaction. It read the conversation and wrote the summary, so those count."""
        if entry.get("subtype") == "compact_boundary":
            self._count(entry["uuid"], {"input_tokens": entry["compactMetadata"]["preTokens"]})
        elif entry.get("isCompactSummary"):
            self._count(entry["uuid"], {"output_tokens": len(str(entry["message"]["content"])) // CHARS_PER_TOKEN})

    def take(self) -> wire.Usage:
        """What was counted since the last call."""
        taken, self._untaken = self._untaken, wire.Usage()
        return taken

    def _count(self, name: str, tokens: dict[str, int]) -> None:
        counted = self._counted.setdefault(name, {})
        gained = {kind: count - counted.get(kind, 0) for kind, count in tokens.items() if count > counted.get(kind, 0)}
        self._untaken += wire.Usage(**gained)
        counted.update({kind: tokens[kind] for kind in gained})
