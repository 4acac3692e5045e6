"""The search for the first bad ticket in a line. It does no I/O."""

from pomelo.fleet.landing.checks import Failure
from pomelo.fleet.landing.state import Check


class Bisection:
    """Says how many tickets to check next, from the front of a line. Those that pass leave the line."""

    def __init__(self, length: int) -> None:
        self.suspects = length  # the first bad ticket, if there is one, is among this many
        self.next_count = length
        self._failure: Failure | None = None  # the last one; it was that of the last suspect's commit
        self._red_streaks = 0  # runs of failures, with a pass between each and the next
        self._was_red = False

    def note_passed(self) -> None:
        self.suspects -= self.next_count
        self.next_count = max(1, self.suspects // 2)
        self._was_red = False

    def note_failed(self, failure: Failure) -> None:
        self.suspects = self.next_count
        self.next_count = max(1, self.suspects // 2)
        self._failure = failure
        if not self._was_red:
            self._red_streaks += 1
        self._was_red = True

    def repeated_failure(self, required: list[Check]) -> Failure | None:
        """Return the failure of the only suspect that is left, if its commit need not be checked again.

        `required` are the checks for that ticket alone. Failures in one streak may all be a flaky test or an outage.
        """
        if self.suspects == 1 and self._red_streaks > 1 and self._failure and self._failure.check in required:
            return self._failure
        return None
