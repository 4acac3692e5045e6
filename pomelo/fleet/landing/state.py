"""What a landing queue remembers from one round to the next. Only `queue.Queue` changes it."""

from pydantic import ConfigDict, Field

from pomelo.core.wire import Model
from pomelo.store import landing
from pomelo.store.connection import Store


class Check(Model):
    """A command that a candidate has to pass."""

    model_config = ConfigDict(frozen=True)

    command: str
    ticket: str | None = None  # the one whose own check it is; None for the batch's landing check
    start: str | None = None  # the commit that this ticket's work began from


class Pause(Model):
    """Why nothing lands for now. It ends when the tip moves, at a poke, and at `until_ms`."""

    reason: str
    fix: str | None = None
    tip: str | None = None  # None if that could not be read
    pokes: int
    seconds: int  # how long it is; the next one in a row is twice as long
    until_ms: int


class Absence(Model):
    """A ticket that is back with its agent."""

    work: str  # its commit, which others may have built on
    files: list[str] = Field(default_factory=list)  # its conflicts; nothing else that changes them lands meanwhile


class QueueState(Model):
    tip: str | None = None  # the commit that the queue has last moved the branch to
    shared: str | None = None  # the last commit of the branch that was packed for other nodes
    passed: list[str] = Field(default_factory=list)  # a digest for each of the last checks that a tree has passed
    guards: list[Check] = Field(default_factory=list)  # the own checks of the tickets that landed last
    absent: dict[str, Absence] = Field(default_factory=dict)  # by ticket
    checking: list[str] = Field(default_factory=list)  # the tickets whose work is being checked
    pause: Pause | None = None

    @staticmethod
    def load(store: Store, batch_id: str) -> "QueueState":
        return QueueState.model_validate_json(landing.state(store, batch_id) or "{}")
