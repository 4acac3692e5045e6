"""What Redis holds about sessions, sends, workspaces and nodes."""

from typing import Literal

from pydantic import Field

from pomelo.core import metering, names, wire
from pomelo.core.prices import Prices
from pomelo.core.requests import Limits
from pomelo.core.wire import Model

WORKING = ("thinking", "tool_use", "compacting")
STALE_AFTER_MS = 15 * 60 * 1000


class Address(Model):
    """The project, workspace and role that name one session."""

    project: str
    workspace: str
    role: str

    @staticmethod
    def from_key(key: str) -> "Address":
        project, workspace, role = key.split(":")
        return Address(project=project, workspace=workspace, role=role)

    @property
    def handle(self) -> str:
        """The session's name for users, within its project."""
        return f"{self.workspace}/{self.role}"

    @property
    def key(self) -> str:
        """The session's name in Redis and in the host, among all projects."""
        return f"{self.project}:{self.workspace}:{self.role}"

    @property
    def holder(self) -> str:
        """The name of the session's terminal, by which events name an agent."""
        return names.holder(self.project, self.workspace, self.role)

    @property
    def address(self) -> "Address":
        """The address alone, without the other fields of a `Session`."""
        return self.peer(self.role)

    def peer(self, role: str) -> "Address":
        """Return the address of another role in the same workspace."""
        return Address(project=self.project, workspace=self.workspace, role=role)


# Who calls: the agent of that session, or None for an operator (a person or an orchestrator).
Caller = Address | None


class Lease(Model):
    """Who may send to a session."""

    driver: wire.Driver
    role: str | None = None  # of the driving agent


class Grant(Model):
    """An answer that waits for the call to be made again."""

    request: str
    scope: wire.Scope
    decided_by: str
    reason: str | None = None
    held_turn: int | None = None  # in which the policy held the approved call back; None once that call is made


class RunningTurn(Model):
    """What a session's record holds about the turn that is running."""

    depth: int
    origin: wire.Origin
    prompt_id: str | None
    offset: int  # where to look for it in the transcript after a crash
    usage: wire.Usage = Field(default_factory=wire.Usage)
    metered: wire.Metered = {}
    retrying: wire.TurnError | None = None


class Session(Address):
    """The stored record of a session. Only `sessions.machine.Machine` changes it."""

    node: str
    epoch: int
    cli: str  # the name of its agent CLI
    session_id: str
    # Names its turns and its files on the node. Unlike session_id, it outlives /clear.
    conversation_id: str = Field(validation_alias="history", serialization_alias="history")
    limits: Limits
    lease: Lease
    previous_lease: Lease | None = None
    started_by: str | None = None  # the role of the agent that started it
    start_id: str = ""  # the request id of its latest start
    vault: str | None = None  # the supervisor's key to the environment that it was started with
    had_policy: bool = False
    ticket: bool = False  # another node may take its work over, so it runs only under this node's lease
    state: wire.State = "starting"
    reason: str | None = None
    cause: wire.Cause | None = None
    death: wire.Death | None = None
    pid: int | None = None
    transcript: str | None = None
    turn: int = 0
    last_sent: int = 0  # the turn that a plain `wait` means; 0 after a launch or /clear
    current: RunningTurn | None = None
    typing: str | None = None  # the id of the send that is being typed
    requests: list[wire.Permission] = []
    closed_requests: list[str] = []
    grants: dict[str, Grant] = {}
    usage: wire.Usage = Field(default_factory=wire.Usage)  # without that of the running turn
    metered: wire.Metered = {}  # the same tokens, as far as its agent CLI tells their models
    prices: Prices = {}  # those of pom.yml at its latest start, or of its ticket's batch
    last_event: str = ""
    last_event_ms: int = 0

    @property
    def alive(self) -> bool:
        return self.state != "died"

    @property
    def drivable(self) -> bool:
        """Whether Pomelo drives the session's agent CLI. One that is only hosted for a person has no session id."""
        return bool(self.session_id)

    @property
    def running(self) -> bool:
        """Whether the agent is working, or waits for an answer in order to go on."""
        return self.state in (*WORKING, "awaiting_input")

    @property
    def spent(self) -> wire.Usage:
        """The tokens that the session has spent so far, including those of the running turn."""
        if self.current:
            return self.usage + self.current.usage
        return self.usage

    @property
    def metered_so_far(self) -> wire.Metered:
        """The tokens of `spent` whose models are known."""
        if self.current:
            return metering.total([self.metered, self.current.metered])
        return self.metered

    @property
    def takes_queue(self) -> bool:
        """Whether the next queued send may be typed now."""
        return self.state == "idle" and self.lease.driver != "person"

    @property
    def phase(self) -> Literal["working", "idle", "waiting", "gone"]:
        if self.state in WORKING:
            return "working"
        if self.state == "died":
            return "gone"
        if self.state == "idle":
            return "idle"
        return "waiting"

    def pending(self, turn: int) -> wire.Permission | None:
        """Return the oldest unanswered request of that turn. A dead session has none."""
        if not self.alive:
            return None
        return next((request for request in self.requests if request.turn == turn), None)

    def view(self, now_ms: int) -> wire.Session:
        """Return the session as the verbs show it."""
        age_ms = max(0, now_ms - self.last_event_ms)
        stale = self.state in WORKING and age_ms > STALE_AFTER_MS
        pending = self.pending(self.turn)
        reason = self.reason
        if stale:
            reason = "stale"
        elif pending:
            reason = "pending_approval"
        return wire.Session(
            handle=self.handle,
            project=self.project,
            workspace=self.workspace,
            role=self.role,
            holder=self.holder,
            driver=self.cli if self.drivable else "none",
            session_id=self.session_id,
            alive=self.alive,
            drivable=self.drivable,
            state=self.state,
            turn=self.turn,
            last_event=self.last_event,
            last_event_age_s=age_ms // 1000,
            stale=stale,
            reason=reason,
            running=self.running,
            phase=self.phase,
            pending_permission=pending,
            lease=self.lease.driver,
            driven_by=self.peer(self.lease.role).holder if self.lease.role else None,
            node=self.node,
            pid=self.pid,
            usage=self.spent,
            cause=self.cause,
            death=self.death,
        )


class Send(Model):
    """One prompt on its way to a session. Its id makes it type once, however often it is delivered."""

    id: str
    request_id: str
    to: Address
    caller: Caller = None
    text: str
    keyed: bool = False
    command: bool = False
    queue: bool = False
    take: bool = False
    as_person: bool = False
    depth: int = 0
    deadline_ms: int | None = None  # on Redis's clock; after it the send is withdrawn instead of typed
    claims: int = 0  # how often a host has set out to type it from the queue
    status: Literal["new", "queued", "typing", "typed", "failed"] = "new"
    turn: int | None = None
    error: wire.WireError | None = None
    untyped: bool = False  # it failed and is known not to have run, so its key can be used again

    @property
    def settled(self) -> bool:
        return self.status in ("typed", "failed")

    def blocks(self, other: "Send") -> bool:
        """Return whether this stored send keeps `other`, which has the same id, from being typed."""
        return not self.untyped or self.request_id == other.request_id


class Checkout(Model):
    """One repository of a workspace."""

    repo: str  # the project's own clone
    path: str
    borrowed: bool = False  # the branch was already checked out at `path`, so Pomelo never removes it
    base_commit: str = ""


class Workspace(Model):
    """The stored record of a workspace: a branch, and its checkouts on one node."""

    project: str
    name: str
    node: str
    root: str  # the project's folder on that node
    epoch: int = 1
    status: Literal["creating", "ready", "deleted"] = "creating"
    path: str = ""  # where its agents work
    base: str = ""
    checkouts: list[Checkout] = []
    copied: list[str] = []  # what `workspace.copy` brought, relative to `path`
    ran_setup: bool = False  # so processes that the set-up started may be running
    set_up_at: float = 0  # on its node's clock

    def view(self) -> wire.Workspace:
        borrowed = any(checkout.borrowed for checkout in self.checkouts)
        return wire.Workspace(name=self.name, node=self.node, path=self.path, base=self.base, borrowed=borrowed)


class Node(Model):
    """The stored record of a machine that runs sessions."""

    name: str
    version: str
    offered: bool  # started with `pom node`, so it takes other people's work
    capacity: int  # in sessions
    sessions: int
    home: str = ""  # tells two nodes apart that were given one name
    draining: bool = False
    seen_ms: int = 0  # on Redis's clock
    alive: bool = True
