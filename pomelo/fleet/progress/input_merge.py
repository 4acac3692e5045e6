"""The conflicts between the work that a ticket follows, which its agent resolves before it hears the ticket."""

from pydantic import Field

from pomelo.core.wire import Model
from pomelo.fleet.wire import Commits


class InputMerge(Model):
    """The merges that a ticket's start still lacks. Each repository has one under way at a time."""

    followed: list[str]  # the ids of the tickets whose work is being merged
    conflicts: dict[str, list[str]]  # by repository: the files of its first conflict
    waiting: dict[str, list[str]]  # by repository: the commits whose merge has yet to begin
    under_way: Commits = Field(default_factory=dict)  # those that are being merged now
    failure: str | None = None  # why the agent's last attempt was refused, once it has none left

    def begin_next(self) -> None:
        self.under_way = {name: commits[0] for name, commits in self.waiting.items()}
        self.waiting = {name: commits[1:] for name, commits in self.waiting.items() if commits[1:]}

    def note_resolved(self) -> None:
        self.under_way = {}

    def note_failure(self, reason: str) -> None:
        self.failure = reason
