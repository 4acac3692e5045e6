"""What Redis holds about batches and tickets, and the one way in which a ticket changes."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec
from pydantic import Field

from pomelo.core.errors import NotFound
from pomelo.core.records import Workspace
from pomelo.core.requests import PermissionMode
from pomelo.core.restrictions import Restrictions
from pomelo.core.wire import Model, Usage
from pomelo.fleet import wire
from pomelo.fleet.requests import Spec
from pomelo.fleet.wire import Commits, Ticket
from pomelo.store import fleet, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.fleet_shapes import Members, read_across

Step = Literal["turn", "check", "review", "commit", "close"]
WATCH_MS = 3000  # how often the time of a running turn is counted


class Environment(Model):
    """Keyed digests of a submitter's variables. They give away neither names nor values."""

    variables: list[str]
    account: str  # of those that decide which account of the model's API is used


class Batch(Model):
    id: str
    project: str
    home: str | None  # the node that has the submitter's clone; None for a client elsewhere
    root: str | None = None  # the project's folder in that clone
    vault: str | None = None
    environment: Environment | None = None  # of what the vault holds
    restrictions: Restrictions | None = None  # what the submitter's clone forbade
    needs_policy: bool = False
    permission_mode: PermissionMode | None = None  # that of the submitter's pom.yml
    branch: str | None = None  # the one that those three were read from
    concurrency: int | None = None
    budget: int | None = None
    trust: bool = False
    push: bool = False
    events: list[wire.Event] = []
    created_ms: int
    ended_ms: int | None = None

    @property
    def keys(self) -> fleet.BatchKeys:
        return fleet.BatchKeys(self.id)

    @staticmethod
    def find(store: Store, batch_id: str) -> "Batch | None":
        stored = fleet.BatchKeys(batch_id).head.get(store, "batch") if batch_id.isalnum() else None
        return Batch.model_validate_json(stored) if stored else None

    @staticmethod
    def load(store: Store, batch_id: str) -> "Batch":
        if batch := Batch.find(store, batch_id):
            return batch
        raise NotFound(f"no batch {batch_id!r}; `pom fleet ls` lists them")

    def put(self, change: Change) -> Change:
        return self.keys.head.put(change, {"batch": self.model_dump_json()})

    def ticket_ids(self, store: Store) -> list[str]:
        return list(msgspec.json.decode(self.keys.head.get(store, "tickets") or "[]"))

    def restrictions_on(self, store: Store, node: str) -> Restrictions | None:
        stored = self.keys.head.get(store, f"restrictions:{node}")
        return Restrictions.model_validate_json(stored) if stored else None

    def keep_restrictions(self, change: Change, node: str, restrictions: Restrictions) -> None:
        self.keys.head.put(change, {f"restrictions:{node}": restrictions.model_dump_json()})

    def forget_restrictions(self, change: Change, nodes: Iterable[str]) -> None:
        self.keys.head.drop(change, [f"restrictions:{node}" for node in nodes])

    def tokens(self, store: Store) -> int:
        return int(self.keys.head.get(store, "tokens") or 0)

    def over_budget(self, store: Store, unsaved: int = 0) -> "Outcome | None":
        if self.budget is None or (spent := self.tokens(store) + unsaved) < self.budget:
            return None
        reason = f"the batch has spent its budget of {self.budget:,} tokens"
        fix = f"pom fleet retry {self.id} --only budget --budget {spent + self.budget}"
        return Outcome(state="failed", reason=reason, fix=fix, cause="budget")

    def root_on(self, store: Store, node: str) -> str:
        """The project's folder on that node. A node can have several clones, and a batch keeps the submitter's."""
        if self.root and node == self.home:
            return self.root
        folders = workspaces.project_folders(store, self.project)
        if node not in folders:
            raise NotFound(f"the node {node} does not have the project {self.project}")
        return folders[node]

    def vault_on(self, node: str | None) -> str | None:
        return self.vault if node == self.home else None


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


class Talk(Model):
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


class Work(Model):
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
    talk: Talk = Field(default_factory=Talk)
    review: Talk = Field(default_factory=Talk)
    api_test: Talk = Field(default_factory=Talk)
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


@dataclass
class Record:
    store: Store
    project: str
    ticket: Ticket
    work: Work
    revision: str | None

    def __post_init__(self) -> None:
        self.keys = fleet.project_keys(self.project)
        self.saved_sets, self.saved_tokens = self._sets(), wire.tokens(self.ticket.usage)

    @staticmethod
    def many(store: Store, project: str, ids: Sequence[str], with_specs: bool = False) -> list["Record"]:
        """`with_specs` reads in one call what each `spec` would read by itself."""
        keys = fleet.project_keys(project)
        found = [
            Record(store, project, Ticket.model_validate_json(ticket), Work.model_validate_json(work), revision)
            for ticket, work, revision in read_across(store, [keys.tickets, keys.work, keys.revisions], ids)
            if ticket and work
        ]
        if with_specs:
            for record, spec in zip(found, keys.specs.many(store, [record.id for record in found]), strict=True):
                record.spec = Spec.model_validate_json(spec or "")
        return found

    @staticmethod
    def find(store: Store, project: str, ticket_id: str) -> "Record | None":
        return next(iter(Record.many(store, project, [ticket_id])), None)

    @staticmethod
    def named(store: Store, name: str) -> "Record | None":
        project, _, ticket_id = name.partition(":")
        return Record.find(store, project, ticket_id)

    @property
    def id(self) -> str:
        return self.ticket.id

    @property
    def name(self) -> str:
        return f"{self.project}:{self.id}"

    @property
    def ended(self) -> bool:
        return self.ticket.state in wire.FINAL

    @property
    def ended_ms(self) -> int:
        return max((span.ended_ms or 0 for span in self.ticket.spans or []), default=0)

    @property
    def topic(self) -> str:
        return fleet.ticket_topic(self.project, self.id)

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate_json(self.keys.specs.get(self.store, self.id) or "")

    def lives_in(self, workspace: Workspace | None) -> bool:
        return bool(workspace and workspace.node == self.ticket.node)

    def unchanged(self, change: Change) -> Change:
        return self.keys.revisions.holds(change, self.id, self.revision)

    def put(self, change: Change) -> Change:
        """The change holds only if nobody else has changed the ticket. Every index of it follows."""
        self.unchanged(change)
        self.revision = str(int(self.revision or 0) + 1)
        self.keys.revisions.put(change, {self.id: self.revision})
        self.keys.tickets.put(change, {self.id: self.ticket.model_dump_json()})
        self.keys.work.put(change, {self.id: self.work.model_dump_json(exclude_defaults=True)})
        change.write("PUBLISH", fleet.CHANGED, self.name)
        sets, tokens = self._sets(), wire.tokens(self.ticket.usage)
        for members, name in sets - self.saved_sets:
            members.add(change, [name])
        for members, name in self.saved_sets - sets:
            members.drop(change, [name])
        if self.work.waiting and self.saved_sets != sets:
            fleet.poke(change)  # its slot is free
        if tokens != self.saved_tokens:
            fleet.BatchKeys(self.ticket.batch).head.add(change, "tokens", tokens - self.saved_tokens)
        self.saved_sets, self.saved_tokens = sets, tokens
        return change

    def show(
        self, state: wire.State, reason: str | None = None, fix: str | None = None, on: wire.Obstacle | None = None
    ) -> None:
        ticket = self.ticket
        ticket.state, ticket.reason, ticket.fix, ticket.blocked_on = state, reason, fix, on
        ticket.step = ticket.step if state == "running" else None

    def release(self, now_ms: int) -> None:
        """It gives up its task and its slot, and keeps its worktree."""
        self.work.task, self.work.waiting, self.work.clock_ms = None, False, 0
        for span in self.ticket.spans or []:
            span.ended_ms = span.ended_ms or now_ms

    def enqueue(self, change: Change) -> Change:
        """One that has begun goes ahead of all that have not."""
        rank = self.work.rank - (2**50 if self.work.stay else 0)
        return fleet.BatchKeys(self.ticket.batch).ready.add(change, {self.id: rank})

    def _sets(self) -> set[tuple[Members, str]]:
        found = {(fleet.BLOCKED, self.name)} if self.ticket.state == "blocked" else set()
        if self.work.task and (node := self.ticket.node):
            found.add((fleet.placed(node), self.name))
            if not self.work.waiting:
                found |= {(fleet.slots(node), self.name), (fleet.BatchKeys(self.ticket.batch).slots, self.id)}
        return found
