"""A ticket's way onto the branch that its batch lands on."""

from pydantic import Field

from pomelo.core.wire import Model


class Description(Model):
    """What is said of one result of a ticket."""

    summary: str | None = None
    files_changed: int | None = None
    message: str | None = None  # of its commit


class Landing(Model):
    """What a ticket keeps of the landing queue, also while it is back with its agent."""

    onto: str | None = None  # the branch, once the ticket has joined a queue
    is_last_step: bool = False  # the ticket has not gone back to its agent since it joined
    place: int = 0  # in that queue
    remark: str | None = None  # the `reason` that it is to show once it has landed
    was_done: bool = False  # it joined after it was done, so `on_done` has run for it
    returns: int = 0  # how often the queue has sent it back since a person last did something for it
    held_by: list[str] = Field(default_factory=list)  # it waits until nobody else is changing these files
    sealed: bool = False  # the branch is moving to its work, so only the queue can tell whether it has landed
    passed: Description | None = None  # of its last work that passed, which can land even if a later round fails

    work: str | None = None  # its commit that landed last
    tip: str | None = None  # the checked commit that the branch then moved to

    def has_landed_on(self, branch: str) -> bool:
        """Return whether any of the ticket's work has landed there."""
        return self.work is not None and self.onto == branch

    def join(self, onto: str, now_ms: int, remark: str | None) -> None:
        """Join a queue. A ticket that was sent back keeps its place."""
        if onto != self.onto:
            self.work = None
            self.tip = None
        self.onto = onto
        self.is_last_step = True
        self.place = self.place or now_ms
        self.remark = remark
        self.held_by = []
        self.sealed = False

    def start_anew(self, was_done: bool) -> None:
        """Give up the place and the count of returns, for a ticket that a person sends on its way."""
        self.place = 0
        self.returns = 0
        self.was_done = was_done

    def leave_for_agent(self) -> None:
        self.is_last_step = False
        self.held_by = []

    def note_passed(self, description: Description) -> None:
        self.passed = description

    def count_return(self) -> None:
        self.returns += 1

    def hold(self, files: list[str]) -> None:
        self.held_by = files

    def seal(self) -> None:
        self.sealed = True

    def unseal(self) -> None:
        self.sealed = False

    def note_landed(self, work: str, tip: str) -> None:
        self.work = work
        self.tip = tip
        self.held_by = []
        self.sealed = False
