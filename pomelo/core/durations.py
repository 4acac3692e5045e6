"""Durations as people type them."""

import re
import time

from pomelo.core.errors import Invalid

HOUR_MS = 3_600_000
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_PART = rf"({_NUMBER}) *(ms|s|m|h|d) *"


def parse(text: str) -> float:
    """Seconds, from `90`, `500ms`, `1.5m` or `1h30m`."""
    cleaned = text.strip().lower()
    if re.fullmatch(_NUMBER, cleaned):
        return float(cleaned)
    if not re.fullmatch(f"(?:{_PART}){{1,5}}", cleaned):
        raise Invalid(f"bad duration {text[:40]!r}: write it like 90, 500ms, 1.5m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, cleaned))


def brief(seconds: float) -> str:
    """The largest whole unit: `3m` for 200 seconds."""
    unit = next((unit for unit in "dhm" if seconds >= _SECONDS[unit]), "s")
    return f"{int(seconds // _SECONDS[unit])}{unit}"


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def timestamp(seconds: float) -> str:
    """In UTC, as Claude Code writes its own. Such texts sort by time."""
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"
