"""What a step returns. The loop applies a result, and saves it together with all that the step has changed.

A helper that may have to interrupt its step returns `Result | None`, or its own value or a `Result`. Its caller passes
that result on.
"""

from dataclasses import dataclass, field

from pomelo.fleet import wire
from pomelo.fleet.progress.dialogue import PendingPrompt
from pomelo.fleet.progress.machine import Outcome, Step


@dataclass(frozen=True)
class Next:
    """Go on to a step that the table of transitions allows."""

    step: Step
    prompt: PendingPrompt | None = None  # for the agent; the candidate is then out of date
    stays_blocked: bool = False  # the ticket has yet to get past what blocked it


@dataclass(frozen=True)
class Repeat:
    """Run the same step again."""


@dataclass(frozen=True)
class Park:
    """Free the thread, and run the same step again at the deadline, or when the ticket or a topic is woken."""

    deadline_ms: int | None = None
    topics: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Rework:
    """The work is not good enough. It goes back to the agent, or fails the ticket if no attempt is left."""

    prompt: PendingPrompt
    reason: str


@dataclass(frozen=True)
class InfraFailure:
    """Something failed that is not the agent's fault. It spends no attempt, and `limit` in a row fail the ticket."""

    reason: str
    limit: int = 4


@dataclass(frozen=True)
class HandBack:
    """This node cannot run the batch's tickets now. Another takes the ticket, or this one tries again later."""

    obstacle: wire.NodeObstacle
    reason: str
    remedy: str = ""  # a shell command


@dataclass(frozen=True)
class StepAside:
    """End the ticket's task, and keep its worktree. Its sessions have been stopped."""

    requeue: bool  # otherwise it waits for `pom fleet retry`


@dataclass(frozen=True)
class Finish:
    """The ticket cannot be done. It goes on to save its work."""

    outcome: Outcome


@dataclass(frozen=True)
class Conclude:
    """The ticket's work is saved, whether it is done or not. It goes on to clear its clone away."""

    outcome: Outcome
    from_receipt: bool = False  # it had concluded before, and Redis lost that


@dataclass(frozen=True)
class End:
    """The ticket leaves its node, and shows its final state."""

    outcome: Outcome


Result = Next | Repeat | Park | Rework | InfraFailure | HandBack | StepAside | Finish | Conclude | End


def fail(reason: str, fix: str | None = None) -> Finish:
    """Return the result that fails the ticket. `fix` is a shell command."""
    return Finish(Outcome(state="failed", reason=reason, fix=fix))


def rework(text: str, reason: str) -> Rework:
    """Return the result that sends `text` to the agent as its next attempt, or fails the ticket for `reason`."""
    return Rework(PendingPrompt(text=text), reason)
