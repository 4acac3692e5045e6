"""Durations as people type and read them, and the present time as Pomelo stores it."""

import re
import time

from pomelo.core.errors import Invalid

HOUR_MS = 3_600_000
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_PART = rf"({_NUMBER}) *(ms|s|m|h|d) *"


def parse(text: str) -> float:
    """Return the seconds of a duration such as `90`, `500ms`, `1.5m` or `1h30m`."""
    cleaned = text.strip().lower()
    if re.fullmatch(_NUMBER, cleaned):
        return float(cleaned)
    if not re.fullmatch(f"(?:{_PART}){{1,5}}", cleaned):
        raise Invalid(f"bad duration {text[:40]!r}: write it like 90, 500ms, 1.5m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, cleaned))


def brief(seconds: float) -> str:
    """Return the duration in its largest whole unit: `3m` for 200 seconds."""
    for unit in ("d", "h", "m"):
        if seconds >= _SECONDS[unit]:
            return f"{int(seconds // _SECONDS[unit])}{unit}"
    return f"{int(seconds // 1)}s"


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def timestamp(seconds: float) -> str:
    """Return a Unix time in ISO 8601, in UTC and with milliseconds. Such texts sort by time."""
    whole_seconds = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    milliseconds = int(seconds % 1 * 1000)
    return f"{whole_seconds}.{milliseconds:03}Z"
