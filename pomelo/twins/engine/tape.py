"""The record of every call that a twin received, within a fixed budget of memory."""

import msgspec

from pomelo.twins.engine.db import Row

MAX_BYTES = 32 * 1024 * 1024
MAX_RESPONSE_BYTES = 256 * 1024
RESPONSES_BYTES = 4 * 1024 * 1024
RESPONSES_KEPT = 500


class Tape:
    """The calls that one twin received.

    Only the judge reads successful responses, and it has room for few, so only the early ones are
    kept. Past its budget the tape stops and counts the calls that it `lost`; a sentence that needs
    the tape is then undecidable.
    """

    def __init__(self) -> None:
        self._entries: list[bytes] = []
        self._room = MAX_BYTES
        self._room_for_responses = RESPONSES_BYTES
        self.lost = 0

    def add(self, entry: Row, response: bytes | None) -> None:
        """Record a call. `response` is JSON text."""
        if self._room < 0:
            self.lost += 1
            return
        size = len(response or b"")
        affordable = len(self._entries) < RESPONSES_KEPT and size <= min(MAX_RESPONSE_BYTES, self._room_for_responses)
        if affordable:
            self._room_for_responses -= size
        kept = None
        if response and (affordable or not entry["ok"]):
            kept = msgspec.Raw(response)
        text = msgspec.json.encode({"seq": len(self._entries) + 1, **entry, "response": kept})
        self._entries.append(text)
        self._room -= len(text)

    def entries(self) -> list[bytes]:
        return self._entries.copy()
