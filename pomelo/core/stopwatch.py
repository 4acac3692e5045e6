"""Measuring time without the stretches in which the machine slept or the process was stopped."""

import time

POLL_S = 0.5
LONGEST_STEP_S = 3


class Stopwatch:
    """Counts the seconds for which this process was able to run.

    The system's clocks go on while a process is stopped, and some go on while the machine sleeps. So the owner calls
    `elapsed` at least every `POLL_S` seconds, and a much longer gap between two calls counts as one such interval.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        self._last_read = time.monotonic()

    def elapsed(self) -> float:
        """Return the seconds that have counted since the stopwatch was made."""
        now = time.monotonic()
        step = now - self._last_read
        if step > LONGEST_STEP_S:
            step = POLL_S
        self._last_read = now
        self._seconds += step
        return self._seconds
