"""Where a ticket runs: its task, its worktree, and the nodes that may take it."""

from pydantic import Field

from pomelo.core.wire import Model


class Placement(Model):
    """What a ticket has on its node. The node's name is the `node` of its `wire.Ticket`."""

    only_on: str | None = None  # its branch is checked out on that node, so it runs nowhere else
    avoided_nodes: list[str] = Field(default_factory=list)  # those on which its set-up failed
    portable: bool = True  # another node can go on from where it is

    task: str | None = None  # the id of the only task that may run its steps
    waiting: bool = False  # it keeps its task while it is blocked, and takes no slot
    probing: bool = False  # it was started during a pause, to find out whether the pause can end
    wanted: bool = False  # a person has retried it, so its agent is not stopped to make room
    announced: str | None = None  # the last reason for being blocked that the batch was told of
    needs_free_bytes: int = 0  # it has run out of disk space with less than this free

    claim: str | None = None  # a token that is new each time that it is given a worktree
    kept: bool = False  # its workspace was there before it, and stays after it
    borrowed: bool = False  # it works in a checkout of the user's own
    is_set_up: bool = False  # its checkout was made, and the project's set-up has passed there

    def assign(self, task: str) -> None:
        self.task = task

    def release(self) -> None:
        """Give up the task and the slot. The worktree stays."""
        self.task = None
        self.waiting = False

    def free_slot(self) -> None:
        self.waiting = True

    def take_slot(self) -> None:
        self.waiting = False

    def begin_probe(self) -> None:
        self.probing = True

    def end_probe(self) -> None:
        self.probing = False

    def note_announced(self, reason: str | None) -> None:
        self.announced = reason

    def note_retry(self) -> None:
        """Note that a person has asked for the blocked ticket to try again now."""
        self.wanted = True
        self.needs_free_bytes = 0

    def require_free_bytes(self, size: int) -> None:
        self.needs_free_bytes = size

    def avoid(self, node: str) -> None:
        self.avoided_nodes.append(node)

    def pin_to_node(self) -> None:
        """Note that only the present node has all of the ticket's work."""
        self.portable = False

    def unpin(self) -> None:
        """Note that a checkpoint holds all of the ticket's work."""
        self.portable = True

    def claim_worktree(self, token: str, kept: bool) -> None:
        """Give the ticket a place for its worktree. `kept` says that its workspace exists already."""
        self.claim = token
        self.kept = kept
        self.portable = not (kept or self.only_on)

    def drop_claim(self) -> None:
        self.claim = None

    def lose_worktree(self) -> None:
        """Note that the ticket's worktree is left behind on a node that no longer has the ticket."""
        self.claim = None
        self.is_set_up = False

    def begin_setup(self, borrowed: bool) -> None:
        self.borrowed = borrowed

    def finish_setup(self) -> None:
        self.is_set_up = True
        self.portable = not (self.kept or self.borrowed)

    def undo_setup(self) -> None:
        """Note that the ticket's checkout is of no more use, and only has to be cleared away."""
        self.is_set_up = False

    def restore_worktree(self, earlier: "Placement") -> None:
        """Take over what a receipt says of the ticket's worktree."""
        self.is_set_up = earlier.is_set_up
        self.kept = earlier.kept
        self.borrowed = earlier.borrowed
