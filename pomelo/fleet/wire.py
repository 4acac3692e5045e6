"""What the fleet verbs answer, on every interface."""

from typing import Literal

from pydantic import Field

from pomelo.core.wire import Model, ModelUsage, Priced, Reply, Usage, omitted
from pomelo.vcs.wire import Pack

SCHEMA = "pom.fleet/v1"
State = Literal["queued", "running", "blocked", "done", "failed", "skipped", "cancelled"]
# The states, with those first that most need a person.
STATES: tuple[State, ...] = ("blocked", "failed", "running", "queued", "skipped", "cancelled", "done")
FINAL = ("done", "failed", "skipped", "cancelled")
# Each of these stops all of a batch's tickets on a node.
NodeObstacle = Literal["trust", "login", "agent", "project", "environment", "disk", "network"]
Obstacle = Literal["approval", "person", "conflict", "workspace", "node", NodeObstacle]
BatchOutcome = Literal["unfinished", "done", "failed", "cancelled"]
Cause = Literal["budget", "price", "trust", "login", "agent"]  # what can end many tickets of a batch alike
Event = Literal["done", "failed", "blocked", "settled", "end"]
Commits = dict[str, str]  # by repository: its name in pom.yml's `repos`, or "" for a project that is one repository


def tokens(usage: Usage) -> int:
    """Return what a budget counts, which is every kind of token."""
    return usage.input_tokens + usage.output_tokens + usage.cache_read + usage.cache_write


class Span(Model):
    """A period of time for which a node had the ticket."""

    node: str
    started_ms: int
    ended_ms: int | None = omitted()


class Ticket(Priced):
    """A ticket as `status` shows it."""

    id: str
    state: State = "queued"
    workspace: str  # also its branch
    node: str | None = None
    attempts: int = 0  # those that it has used
    usage: Usage = Field(default_factory=Usage)
    batch: str  # the one whose limits it runs under
    title: str | None = omitted()
    step: str | None = omitted()  # while it runs: setup, merge, turn, check, review, commit or land
    blocked_on: Obstacle | None = omitted()
    cause: Cause | None = omitted()  # of its end, if that was no fault of its own
    reason: str | None = omitted()
    fix: str | None = omitted()  # a shell command
    handle: str | None = omitted()  # of its session
    notice: str | None = omitted()  # from its agent's last start, such as an MCP server that did not connect
    max_tokens: int | None = omitted()
    max_cost: float | None = omitted()  # in US dollars
    commit: str | None = omitted()  # holds its work; on its branch only if it is done
    worktree: str | None = omitted()  # on its node, if that stays after its end
    files_changed: int | None = omitted()
    summary: str | None = omitted()  # its agent's closing words
    revisions: int | None = omitted()  # how often a person has sent it back
    pushed: bool | None = omitted()
    landed: str | None = omitted()  # the commit that has its work on the branch `landed_on`
    landed_on: str | None = omitted()
    lost_turns: int | None = omitted()  # those that were sent again, since their work was lost with a node
    spans: list[Span] | None = omitted()


class FollowUp(Model):
    """What follows an event: bringing a branch to its submitter, pushing it, and the commands of pom.yml."""

    id: str
    event: Event
    ticket: Ticket | None = None  # as it was at the event
    node: str
    state: Literal["pending", "failed"] = "pending"
    finished: list[str] = []  # the names of the steps that have succeeded, and are never run again
    tries: int = 0
    reason: str | None = None


class LandingQueue(Model):
    """The queue through which a batch's tickets land."""

    onto: str  # the branch
    push: bool  # that branch is origin's
    check: str | None  # None stands for the tickets' own checks
    landed: int
    waiting: int  # the tickets in the queue
    checking: list[str] = []  # those of them whose work is being checked right now
    paused: str | None = None  # why nothing lands for now
    fix: str | None = None  # a shell command


class Summary(Priced):
    """A batch without its tickets."""

    batch: str
    project: str
    finished: bool  # every ticket has ended, and no follow-up can still run
    settled: bool | None = omitted()  # nothing can move without a person; only a report and a wait for that tell it
    outcome: BatchOutcome = "unfinished"
    created_ms: int
    ended_ms: int | None
    total: int
    counts: dict[State, int]
    tokens: int  # spent under this batch
    usage_by_model: dict[str, ModelUsage] = {}
    budget: int | None  # in tokens
    budget_usd: float | None = None
    concurrency: int | None
    landing: LandingQueue | None = None
    errands: list[FollowUp] = []  # the follow-ups that are pending or have failed
    notices: list[str] = []

    @property
    def ok(self) -> bool:
        """Whether every ticket is done, and every push and command has succeeded."""
        return self.finished and self.counts["done"] == self.total and not self.errands


class FleetReply(Reply):
    schema_name: str = Field(default=SCHEMA, alias="schema")


class Status(Summary, FleetReply):
    tickets: list[Ticket] = []

    def __getitem__(self, ticket_id: str) -> Ticket:
        return {ticket.id: ticket for ticket in self.tickets}[ticket_id]


class Batches(FleetReply):
    batches: list[Summary]
    total: int = 0  # also those that `skip` and `limit` leave out


class BlockedTicket(Ticket):
    project: str


class Blocked(FleetReply):
    tickets: list[BlockedTicket]


class Detail(FleetReply):
    ticket: Ticket
    prompt: str
    check: str | None
    output: str | None  # of the last check, or of a set-up that failed
    review: str | None  # the reviewer's last reply
    turns: list[int]  # those of its session whose work is in the result
    commits: Commits
    location: str | None = None  # where its work is, as a sentence
    usage_by_model: dict[str, ModelUsage] = {}
    can_retry: bool = False  # whether `retry` of this ticket alone would do anything
    starts_over: bool = True  # whether `retry` would begin a new conversation, without the work so far


class Diff(FleetReply):
    id: str
    diff: str


class Packs(FleetReply):
    packs: dict[str, Pack]


class Bases(FleetReply):
    names: list[str]


class Results(FleetReply):
    branches: dict[str, Commits]


class Collected(Reply):
    """What `pom gc` deleted, or with `dry_run` would delete."""

    schema_name: str = Field(default="pom.gc/v1", alias="schema")
    batches: int = 0
    tickets: int = 0
    workspaces: int = 0
    turns: int = 0
    scenario_batches: int = 0
