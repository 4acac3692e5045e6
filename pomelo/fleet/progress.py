"""How far a ticket has got."""

import hashlib
from typing import Literal

from pydantic import Field

from pomelo.core.wire import Model, Usage
from pomelo.fleet import wire
from pomelo.fleet.wire import Commits

Step = Literal["turn", "check", "review", "commit", "close"]
WATCH_MS = 3000  # how often the time of a running turn is counted


class Outcome(Model):
    state: Literal["done", "failed", "skipped", "cancelled"]
    reason: str | None = None
    fix: str | None = None
    cause: wire.Cause | None = None

    def noting(self, remark: str) -> "Outcome":
        return self.model_copy(update={"reason": "; ".join(filter(None, [self.reason, remark]))})

    def spoilt(self, reason: str) -> "Outcome":
        """It cannot be done. One that was cancelled stays so."""
        return self.noting(reason).model_copy(update={"state": "failed"} if self.state == "done" else {})


class PendingPrompt(Model):
    """One thing that a ticket has to say to a session, however many turns it takes to get an answer."""

    text: str | None = None  # None: the ticket's prompt, or for a reviewer the diff
    turn: int | None = None  # None until it is typed
    repeats: int = 0
    heard: bool = False  # it is in the conversation already
    free: bool = False  # its answer spends no attempt
    overtaken: bool = False  # someone else has sent a turn since, which these words must not overrule
    faults: int = 0  # turns in a row that the model's API failed
    api_works: int = 0  # test turns in a row that the API answered between those
    lost_calls: list[str] | None = None  # what a turn for it had begun when its node was lost


class Checkpoint(Model):
    heads: Commits
    snapshots: Commits
    session_id: str
    pieces: int  # of the conversation
    size: int


class TicketProgress(Model):
    """A ticket's progress. Each step reads it, does something that is safe to do twice, and saves it."""

    base: Commits
    rank: int
    submitted_ms: int
    only_on: str | None = None  # its branch is checked out on that node
    own_branch: bool = True  # Pomelo named it
    round: str = ""  # new at each retry; names its sessions and sends
    task: str | None = None  # the only one that may change it
    waiting: bool = False  # it has a task, and is blocked
    stay: str | None = None  # new each time that it is given a worktree
    kept: bool = False  # the workspace was there before, and stays
    prepared: bool = False
    portable: bool = True  # another node can go on from where it is
    avoid: list[str] = []  # the nodes on which its set-up failed
    inputs: list[Commits] = []
    start: Commits = {}
    before: Commits = {}  # where its branch goes back to, unless it is done
    step: Step = "turn"
    talk: PendingPrompt = Field(default_factory=PendingPrompt)
    review: PendingPrompt = Field(default_factory=PendingPrompt)
    api_test: PendingPrompt = Field(default_factory=PendingPrompt)
    own_turns: list[int] = []  # those of its main session that Pomelo sent
    sends: int = 0
    starts: int = 0
    histories: dict[str, str] = {}  # by role
    foreign: list[str] = []  # the workspace's earlier conversations
    usage: dict[str, Usage] = {}  # by conversation
    tokens_before: int = 0  # in earlier rounds
    turns: list[int] = []
    asked: list[str] = []  # the requests that it has waited for
    told: list[str] = []  # those whose answer the agent knows
    spent_ms: int = 0
    unanswered_ms: int = 0  # the part of that since the model last answered
    clock_ms: int = 0  # up to when its time is counted; 0 while it stands
    last_words_ms: int = 0  # when the final message of its latest turn was first seen
    sent_ms: int = 0  # when its latest turn was sent
    mishaps: int = 0
    not_before_ms: int = 0
    needs_free_bytes: int = 0  # it has run out of disk space with less than this free
    probing: bool = False  # its turn finds out whether a pause can end
    wanted: bool = False  # a person has asked for it, so its agent is not stopped to make room
    resend: bool = False  # a person has asked for its interrupted turn again
    announced: str | None = None
    checkpoint: Checkpoint | None = None
    stop: Outcome | None = None  # how it is to end
    cancelled: bool = False  # a person wants it ended, whatever `stop` was by then
    candidate: Commits = {}  # the commit that is being checked and reviewed
    rechecks: int = 0  # how often its files have changed after they were checked
    told_of_ignored: bool = False  # its agent has heard that git ignores files which it wrote
    passed_over: Commits = {}  # a tip of origin's branch that had parted from the local one before the ticket
    commits: Commits = {}
    earlier: list[str] = []  # the commits of earlier rounds
    made: list[str] = []  # the commits that its agent has made, in any round
    unsaved: str | None = None  # a path that no commit holds, so the worktree stays
    borrowed: bool = False

    @property
    def send_id(self) -> str:
        """It follows from what is saved, so after a crash the same send is found instead of typed."""
        return hashlib.sha256(f"{self.round}:{self.sends}".encode()).hexdigest()[:32]

    def run_clock(self, now_ms: int) -> None:
        """Counts the time since the last call, and starts the clock if it stands.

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
        self.run_clock(now_ms)
        self.clock_ms = 0

    def refund_time(self) -> None:
        """Gives back the time since the model last answered, and stops the clock."""
        self.spent_ms -= self.unanswered_ms
        self.unanswered_ms = 0
        self.clock_ms = 0

    def forget_conversation(self, role: str) -> None:
        """The next session of that role opens a new one."""
        self.histories.pop(role, None)
        self.starts += 1
