"""Why and from where a ticket that has left its node goes on in the same conversation."""

from pydantic import Field

from pomelo.core.wire import Model
from pomelo.fleet.wire import Commits


class Resumption(Model):
    """A new round of a ticket's work: a person's revision, or what the landing queue has sent back."""

    text: str  # what the agent is told
    work: Commits  # the ticket's work so far
    start: Commits  # that work's changes are counted from here
    onto: Commits = Field(default_factory=dict)  # the tip that it is to land on, which then replaces `start`
    check: str | None = None  # the landing check that it has failed, and now has to pass beside its own
    request_id: str | None = None  # of the call that asked for it, if it is a person's revision
    unrevised: Commits = Field(default_factory=dict)  # work that was done, and that a revision has to change
    first_work: Commits = Field(default_factory=dict)  # at a retry: the `work` that the round's first try had
    conflicts: list[str] = Field(default_factory=list)  # the files that its set-up has left for the agent to resolve
    unmerged: list[str] = Field(default_factory=list)  # the commits that its set-up could not begin to merge

    @property
    def is_revision(self) -> bool:
        return self.request_id is not None

    def note_merges(self, conflicts: list[str], unmerged: list[str]) -> None:
        self.conflicts = conflicts
        self.unmerged = unmerged
