"""Keeping a bounded part of a command's output. Each keeper loads this, so it imports nothing."""

GAP = "\n[Pomelo left out the middle of this output.]\n"


class Output:
    """The start and the end of a stream, `most_bytes` in all. With None, the whole stream is kept.

    The start has a command's first error, and the end has its summary.
    """

    def __init__(self, most_bytes: int | None = None) -> None:
        self._most_bytes = most_bytes
        self._kept = bytearray()
        self._total_bytes = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        self._total_bytes += len(data)
        # Cutting moves memory, so it waits until there is much to cut.
        if self._most_bytes is not None and len(self._kept) > 2 * self._most_bytes:
            self._cut_middle()

    @property
    def left_out(self) -> int:
        """The number of bytes that are missing from the middle."""
        if self._most_bytes is None:
            return 0
        return max(0, self._total_bytes - self._most_bytes)

    def data(self, gap: str = GAP) -> bytes:
        """Return what was kept, with `gap` in the place of what was left out."""
        if not self.left_out:
            return bytes(self._kept)
        self._cut_middle()
        half = len(self._kept) // 2
        return bytes(self._kept[:half] + gap.encode() + self._kept[half:])

    def text(self, gap: str = GAP) -> str:
        """Return `data` as text. Bytes that are not UTF-8 become replacement characters."""
        return self.data(gap).decode(errors="replace")

    def _cut_middle(self) -> None:
        assert self._most_bytes is not None
        half = self._most_bytes // 2
        excess = len(self._kept) - self._most_bytes
        del self._kept[half : half + excess]


def shorten(output: str, most_chars: int) -> str:
    """Return the start and the end of a command's output, about `most_chars` in all."""
    if len(output) <= most_chars:
        return output
    half = most_chars // 2
    return output[:half] + GAP + output[-half:]
