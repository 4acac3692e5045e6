"""Counting the tokens that Claude Code's transcripts show."""

from typing import Any

from pomelo.core import metering, wire

_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
}
CHARS_PER_TOKEN = 4
SYNTHETIC_MODEL = "<synthetic>"  # of a message that Claude Code has made up itself, such as an API's error


def is_compaction(entry: dict[str, Any]) -> bool:
    return entry.get("subtype") == "compact_boundary" or bool(entry.get("isCompactSummary"))


def model_of(entry: dict[str, Any]) -> str | None:
    """Return the model that wrote an assistant's entry.

    Bedrock answers with the model's plain name, and only the requested one has the region that sets the price.
    """
    answered: str | None = entry["message"].get("model")
    requested: str = entry.get("requestedModel") or ""
    if answered and f"anthropic.{answered}" in requested:
        return requested
    return answered


class Meter:
    """Counts each message once, though it has an entry for each block and may be in several files."""

    def __init__(self) -> None:
        # By a message's id: its largest count of each kind so far, and how those were metered.
        self._counted: dict[str, tuple[dict[str, int], wire.Metered]] = {}
        self._untaken: list[wire.Metered] = []

    def count_message(self, message: dict[str, Any], model: str | None = None) -> None:
        usage = message.get("usage") or {}
        tokens = {ours: usage.get(theirs) or 0 for ours, theirs in _FIELDS.items()}
        tokens["cache_write_1h"] = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        self._count(message.get("id", ""), model, tokens, fast=usage.get("speed") == "fast")

    def count_compaction(self, entry: dict[str, Any], model: str | None) -> None:
        """Count the conversation that a compaction read, or the summary that it wrote.

        Claude records neither usage nor a model for a compaction, so `model` is that of the conversation.
        """
        if entry.get("subtype") == "compact_boundary":
            self._count(entry["uuid"], model, {"input_tokens": entry["compactMetadata"]["preTokens"]})
        else:
            summary = str(entry["message"]["content"])
            self._count(entry["uuid"], model, {"output_tokens": len(summary) // CHARS_PER_TOKEN})

    def take(self) -> wire.Metered:
        """Return what was counted since the last call."""
        taken = metering.total(self._untaken)
        self._untaken = []
        return taken

    def _count(self, name: str, model: str | None, tokens: dict[str, int], fast: bool = False) -> None:
        """Count what the message has gained since its largest entry so far."""
        earlier, metered_earlier = self._counted.get(name, ({}, {}))
        largest = {kind: max(count, earlier.get(kind, 0)) for kind, count in tokens.items()}
        if largest == earlier:
            return
        # The API's count of cache writes includes those that last an hour.
        writes = largest.get("cache_write", 0)
        for_an_hour = min(writes, largest.get("cache_write_1h", 0))
        apart = largest | {"cache_write": writes - for_an_hour, "cache_write_1h": for_an_hour}
        metered = metering.of_request(model, apart, fast)
        self._counted[name] = (largest, metered)
        self._untaken.append(metering.since(metered_earlier, metered))
