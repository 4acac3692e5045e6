"""A ticket's state machine: its steps, the transitions between them, and the step that a ticket is at."""

from dataclasses import dataclass
from typing import Literal

from pomelo.core.wire import Model
from pomelo.fleet import wire

Step = Literal["setup", "merge", "turn", "check", "review", "commit", "save", "close", "land", "ended"]


@dataclass(frozen=True)
class Transitions:
    """The ways out of one step. Besides these, a step may run again, and two ways lead out of every step.

    A ticket goes to `close` if its node has a receipt of its end, which Redis has lost. It goes to `ended` if it is
    stopped while no live node has its files, or if its work cannot be saved.
    """

    next: tuple[Step, ...]  # the step's own code chooses one of these
    when_stopped: Step  # the ticket fails, or is cancelled
    after_failover: Step | None = None  # the ticket moves to another node, and goes on here after a new `setup`


TRANSITIONS: dict[Step, Transitions] = {
    # Make the ticket's clone, and run the project's set-up in it.
    "setup": Transitions(next=("merge", "turn", "check"), when_stopped="save"),
    # Have the agent resolve the conflicts between the work that the ticket follows, and judge the result.
    "merge": Transitions(next=("turn",), when_stopped="save", after_failover="turn"),
    # Get the agent's answer to one prompt.
    "turn": Transitions(next=("merge", "turn", "check", "commit"), when_stopped="save", after_failover="turn"),
    # Make the work a commit, the candidate, and run the ticket's check on that.
    "check": Transitions(next=("turn", "review", "commit"), when_stopped="save", after_failover="check"),
    # Get a reviewer's verdict on the candidate.
    "review": Transitions(next=("turn", "check", "commit"), when_stopped="save", after_failover="check"),
    # Stop the sessions, and move the branch to the candidate if that is still all of the work.
    "commit": Transitions(next=("turn", "check", "close"), when_stopped="save", after_failover="check"),
    # Keep the work of a ticket that is not done, in a commit that is on no branch.
    "save": Transitions(next=("close",), when_stopped="save"),
    # Clear the clone away.
    "close": Transitions(next=("land", "ended"), when_stopped="close"),
    # Wait in the batch's landing queue, with no task and no clone. The queue ends the ticket, or sends it back.
    "land": Transitions(next=("setup", "ended"), when_stopped="land"),
    # Nothing runs. Only `pom fleet retry`, `revise` and `land` lead on.
    "ended": Transitions(next=("setup", "land"), when_stopped="ended"),
}


class Outcome(Model):
    """The final state of a ticket, with what a person is told about it."""

    state: Literal["done", "failed", "skipped", "cancelled"]
    reason: str | None = None
    fix: str | None = None
    cause: wire.Cause | None = None

    def noting(self, remark: str) -> "Outcome":
        """Return this outcome with a remark added to its reason."""
        if self.reason:
            remark = f"{self.reason}; {remark}"
        return self.model_copy(update={"reason": remark})

    def not_done(self, reason: str) -> "Outcome":
        """Return this outcome for a ticket whose work was not saved. One that was cancelled stays cancelled."""
        outcome = self.noting(reason)
        if outcome.state == "done":
            outcome.state = "failed"
        return outcome


CANCELLED = Outcome(state="cancelled", reason="it was cancelled")


class Machine(Model):
    """The step that a ticket is at. Every change of it follows `TRANSITIONS`."""

    step: Step = "setup"
    after_setup: Step = "turn"  # the step that follows `setup`
    outcome: Outcome | None = None  # how the ticket is to end, once that is decided
    cancelled: bool = False  # a person wants it ended, whatever `outcome` was by then
    infra_failures: int = 0  # failures in a row at this step that were not the agent's fault
    not_before_ms: int = 0  # the step runs again no sooner than this
    rechecks: int = 0  # how often its files have changed after they were checked

    def go_to(self, step: Step) -> None:
        """Take one of the present step's `next` transitions."""
        if step not in TRANSITIONS[self.step].next:
            raise ValueError(f"a ticket cannot go from the step {self.step} to {step}")
        self.step = step
        self.infra_failures = 0

    def stop(self, outcome: Outcome) -> None:
        """Have the ticket save its work and end. An outcome that was decided earlier stays."""
        self.outcome = self.outcome or outcome
        if outcome.state == "cancelled":
            self.cancelled = True
        self.step = TRANSITIONS[self.step].when_stopped
        self.infra_failures = 0

    def conclude(self, outcome: Outcome) -> None:
        """Note the outcome of a ticket whose work is saved, and go on to `close`."""
        self.go_to("close")
        self.outcome = outcome

    def conclude_from_receipt(self, outcome: Outcome) -> None:
        """Go to `close` from any step, since the ticket has had this outcome already."""
        self.step = "close"
        self.outcome = outcome
        self.infra_failures = 0

    def rewind(self) -> None:
        """Go back to `setup`, for a ticket that moves to another node."""
        resume_at = TRANSITIONS[self.step].after_failover
        if resume_at:
            self.step = "setup"
            self.after_setup = resume_at
        self.infra_failures = 0
        self.not_before_ms = 0

    def wait_to_land(self) -> None:
        """Go to `land`. A cancel that came too late to stop the ticket's commit still keeps it from landing."""
        if self.step == "ended":
            self.cancelled = False
        self.go_to("land")
        self.outcome = None

    def end(self) -> None:
        self.step = "ended"
        self.outcome = None

    def count_infra_failure(self) -> None:
        self.infra_failures += 1

    def delay(self, now_ms: int) -> None:
        """Put off the step's next run: not at all after its first failure, and then by 0.5 s, 1.5 s, 3.5 s, ..."""
        self.not_before_ms = now_ms + 500 * (2 ** (self.infra_failures - 1) - 1)

    def forget_infra_failures(self) -> None:
        self.infra_failures = 0

    def end_delay(self) -> None:
        self.not_before_ms = 0

    def count_recheck(self) -> None:
        self.rechecks += 1
