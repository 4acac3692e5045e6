"""The tokens and the time that a ticket has spent."""

from pydantic import Field

from pomelo.core import metering
from pomelo.core.wire import Metered, Model, Usage

WATCH_MS = 3000  # how often the time of a running turn is counted


class Budget(Model):
    """What counts against a ticket's `max_tokens`, `max_cost`, `timeout` and `attempts`."""

    usage: dict[str, Usage] = Field(default_factory=dict)  # by conversation id, in all rounds
    metered: dict[str, Metered] = Field(default_factory=dict)  # the same, as far as their models are known
    tokens_before: int = 0  # those of earlier rounds
    metered_before: Metered = Field(default_factory=dict)
    attempts_before: int = 0  # those that it had used when it was last given all of them again
    spent_ms: int = 0
    unanswered_ms: int = 0  # the part of `spent_ms` since the model last answered
    clock_ms: int = 0  # up to when its time is counted; 0 while the clock stands

    @property
    def total_usage(self) -> Usage:
        return sum(self.usage.values(), Usage())

    @property
    def total_metered(self) -> Metered:
        return metering.total(self.metered.values())

    def note_usage(self, conversation_id: str, usage: Usage, metered: Metered) -> None:
        self.usage[conversation_id] = usage
        self.metered[conversation_id] = metered

    def for_next_round(self, attempts_before: int = 0) -> "Budget":
        """Return a budget with all its time, in which the tokens count on."""
        return Budget(
            usage=self.usage,
            metered=self.metered,
            tokens_before=self.tokens_before,
            metered_before=self.metered_before,
            attempts_before=attempts_before,
        )

    def renew_tokens(self, spent: Metered) -> None:
        """Have what the ticket has spent so far no longer count against its limits."""
        self.tokens_before = sum(spent.values())
        self.metered_before = spent

    def restore_usage(self, earlier: "Budget") -> None:
        """Take over what a receipt says of the ticket's tokens."""
        self.usage = earlier.usage
        self.metered = earlier.metered

    def renew_attempts(self, used: int) -> None:
        self.attempts_before = used

    def run_clock(self, now_ms: int) -> None:
        """Count the time since the last call, and start the clock if it stands.

        A call that comes much later than `WATCH_MS` means that nothing ran meanwhile: the machine slept, the stack
        was stopped, or Redis was away and the agent frozen. That counts as one interval.
        """
        if self.clock_ms:
            passed_ms = max(0, now_ms - self.clock_ms)
            if passed_ms > 2 * WATCH_MS:
                passed_ms = WATCH_MS
            self.spent_ms += passed_ms
            self.unanswered_ms += passed_ms
        self.clock_ms = now_ms

    def stop_clock(self, now_ms: int) -> None:
        """Count the time up to now, and stop the clock."""
        self.run_clock(now_ms)
        self.clock_ms = 0

    def drop_clock(self) -> None:
        """Stop the clock without counting the time since it was last read."""
        self.clock_ms = 0

    def spend(self, seconds: float) -> None:
        """Count the time that a command took."""
        self.spent_ms += int(seconds * 1000)

    def note_model_answered(self) -> None:
        """Make the time so far final, so that no later refund gives it back."""
        self.unanswered_ms = 0

    def refund_time(self) -> None:
        """Give back the time since the model last answered, and stop the clock."""
        self.spent_ms -= self.unanswered_ms
        self.unanswered_ms = 0
        self.clock_ms = 0
