"""The live half of the agent seam: what the host and a running agent CLI ask of each other.

A session's life, as the two sides see it:

1. The host gives a `LaunchSpec` to the agent CLI, which writes its files and returns a `Launch`.
2. The host adds its own part to the launch's `Command` and opens the launch, which gives it a `Conversation`.
3. The host submits prompts, interrupts and answers through the `Conversation`. That reads the `HostedSession`, and
   reports what happens to `Events`. It never changes the session's record itself.
4. When the `Process` has exited, the host closes the conversation.

The host keeps all that is the same for every agent CLI: the queue, exactly-once delivery, leases, the policy,
approvals and deaths. A conversation keeps how its program is spoken to, be that keys and hooks or a pair of pipes.
Everything here runs on the host's event loop, unless its docstring says that it blocks.
"""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from pomelo.core import wire
from pomelo.core.errors import PomeloError
from pomelo.core.records import Session, Workspace
from pomelo.core.restrictions import Restrictions, Rules
from pomelo.core.wire import Model
from pomelo.runner.command import Command

if TYPE_CHECKING:
    from pomelo.agents.terminal import Terminal
    from pomelo.agents.waiting import Waiter

TurnEnd = Literal["end_turn", "cancelled", "error"]
HungUp = Callable[[], Awaitable[Any]]  # returns once the caller of a hook has stopped waiting for the reply


class Extras(Model):
    """A session's options that are large or may hold credentials.

    They stay on the node, with the conversation.
    """

    system_prompt: str | None = None
    mcp_config: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    fork_of: str | None = None  # the session id of the conversation that this one begins as a copy of
    ticket: Restrictions | None = None  # set for a ticket's conversation: what its batch was submitted under
    rules: list[Rules] = []  # the project's, at the last launch of a conversation that is no ticket's
    setup: str | None = None  # the digest of the project's own set-up that the last launch loaded

    @property
    def servers(self) -> dict[str, Any]:
        """The MCP servers that the caller has added."""
        servers: dict[str, Any] = (self.mcp_config or {}).get("mcpServers", {})
        return servers


@dataclass(frozen=True)
class LaunchSpec:
    """All that an agent CLI needs to start one session, or to resume it."""

    session: Session  # for its id, its limits, and whether it has a policy or works on a ticket
    workspace: Workspace
    extras: Extras
    briefing: str  # Pomelo's part of the system prompt
    env: dict[str, str]
    folder: Path  # kept with the conversation, across launches
    run_folder: Path  # of this launch alone, and removed at its end
    secret: str  # the Authorization of the session's hooks, and the bearer token of its MCP calls
    hook_url: str  # what is posted there reaches `Conversation.hooks`
    mcp_url: str
    policy_timeout: float  # the longest that the policy may take for one call
    rules: list[Rules]  # the project's `deny` and `ask` rules
    guarded_files: list[Path]  # the agent must not edit them, since its restrictions come from them
    setup: Path | None = None  # a copy of the project's `SetupFiles`, which is this launch's to load and to change


@dataclass(frozen=True)
class Call:
    """A tool call, or a request for input under one of the names `wire.QUESTION`, `ELICITATION` and `DIALOG`."""

    tool_name: str
    tool_input: Any


@dataclass(frozen=True)
class Decision:
    """Whether a tool call may run.

    `ask` leaves it to the agent CLI's own prompt, in front of a person.
    """

    action: Literal["allow", "deny", "ask"]
    reason: str


@dataclass(frozen=True)
class Reply:
    """The answer to a request for approval or input."""

    allow: bool
    reason: str | None = None
    answers: list[str] = field(default_factory=list)  # one for each of the request's questions


@dataclass(frozen=True)
class HookReply:
    body: bytes
    seconds: float | None  # how long the host worked on it; None for a hook that waits for a person


@dataclass(frozen=True)
class RecoveredTurn:
    """What an agent CLI's own files show of a turn that was running when its host crashed."""

    changed: list[int]  # the places of the items that were filled in
    is_whole: bool  # the agent had finished the turn


class Prompt:
    """The text of one send, from when the host reserves the session for it until it is a turn or has failed."""

    def __init__(self, text: str, *, is_command: bool, from_agent: bool, under_policy: bool) -> None:
        self.text = text
        self.is_command = is_command  # it is meant for the agent CLI itself, as a slash command is
        self.from_agent = from_agent  # so it must not attach anything
        self.under_policy = under_policy  # so it must not attach a file, which the policy would not see
        self.is_entered = False
        self.withdrawal: PomeloError | None = None

    def mark_entered(self) -> None:
        """Note that the agent CLI may have the prompt from now on.

        Call it before the key or message that submits.
        """
        self.is_entered = True

    def withdraw(self, error: PomeloError) -> None:
        """Note that the sender has given up.

        The send fails with that error, unless it becomes a turn first.
        """
        if self.withdrawal is None:
            self.withdrawal = error


class Process(Protocol):
    """The agent CLI's process: a child of the host that leads a process session of its own and adopts its orphans."""

    @property
    def pid(self) -> int: ...

    def exit_status(self) -> int | None:
        """Return None while the process runs, and the negated number of a signal that ended it."""

    def terminate(self) -> None:
        """Ask the process to exit, if it still runs."""

    def close(self) -> None:
        """Read the last output of a process that has exited, and free its descriptors."""


class Screen(Protocol):
    """The terminal of an agent CLI that has one.

    People watch it, and type in it while they hold the lease.
    """

    @property
    def terminal(self) -> "Terminal": ...

    def before_keys(self) -> None:
        """Look at the screen as a person saw it. The host may resize it before it calls `press`."""

    def press(self, pressed: bytes) -> None:
        """Pass on a person's keys."""


class Hooks(Protocol):
    """The receiver of what an agent CLI posts to `LaunchSpec.hook_url`."""

    async def answer(self, body: bytes, hung_up: HungUp) -> HookReply | None:
        """Return the reply to one hook.

        None refuses it with an HTTP error, which must block a prompt or a call.
        """


class Conversation(Protocol):
    """One launch of an agent CLI, as the host drives it.

    A class that inherits from this protocol must have `process`, `submit`, `abandon`, `interrupt` and `answer`. The
    other members default to an agent CLI that has no screen and no hooks, and that announces all that it does.
    """

    @property
    @abstractmethod
    def process(self) -> Process: ...

    @property
    def screen(self) -> Screen | None:
        """The session's terminal, or None if there is nothing to attach to or take over."""
        return None

    @property
    def hooks(self) -> Hooks | None:
        """The handler of the agent CLI's hooks, or None if it posts none."""
        return None

    @property
    def unfit_for_policy(self) -> str | None:
        """Why a call of this launch could get past a policy.

        The host then gives it no turn under one.
        """
        return None

    async def prepare_for(self, prompt: Prompt) -> None:
        """Wait until the agent CLI can take the prompt, and pass on none of it.

        The host may still drop the prompt after this. A PomeloError fails the send.
        """
        return

    @abstractmethod
    async def submit(self, prompt: Prompt) -> None:
        """Pass the prompt on, so that it runs at most once. The host has stored that it is being typed.

        Return after `Events.sent_turn_began`, or without it if the prompt was withdrawn or not taken. A PomeloError
        fails the send, which counts as one that may have run if the prompt is marked as entered.
        """

    @abstractmethod
    def abandon(self, prompt: Prompt) -> str:
        """Make sure that a prompt for which `submit` began no turn never runs.

        Return why it began none.
        """

    @abstractmethod
    async def interrupt(self) -> None:
        """Cancel the running turn, whose end is reported as usual.

        Several callers may do so at once.
        """

    async def show_calls(self) -> bool:
        """Add the calls made so far to the turn, for whoever is asked about one.

        Return False if the turn has ended.
        """
        return True

    async def refresh_requests(self) -> None:
        """Withdraw the requests that were answered some other way.

        The host is about to look one up.
        """
        return

    async def prepare_answer(self, request: wire.Permission, reply: Reply) -> None:
        """Do whatever must be waited for before `answer`, and decide nothing yet."""
        return

    @abstractmethod
    def answer(self, request: wire.Permission, reply: Reply) -> None:
        """Give the agent the reply to a request from `Events.input_needed`.

        Raise Invalid if it does not fit.
        """

    def missing_servers(self) -> list[str]:
        """Return the added MCP servers that did not connect. Blocks."""
        return []

    def fault(self) -> str | None:
        """Return why the process must be killed at once.

        The host asks every second, even of a frozen session.
        """
        return None

    def tick(self) -> None:
        """Report what nothing announces.

        The host calls this every second, unless the session is frozen.
        """
        return

    def close(self) -> None:
        """Report the rest of the last turn, once every process has ended.

        The host then records the death.
        """
        return


class HostedSession(Protocol):
    """What a conversation may read of its session."""

    @property
    def session(self) -> Session:
        """The current record. Only the host changes it."""

    @property
    def waiter(self) -> "Waiter": ...

    @property
    def prompt(self) -> Prompt | None:
        """The prompt that the session is reserved for, until it has become a turn or failed."""

    @property
    def declines_requests(self) -> bool:
        """Whether nobody is there to answer a request."""

    @property
    def trusts_folder(self) -> bool:
        """Whether a caller has said to answer a question about trust with yes."""

    @property
    def has_tools(self) -> bool:
        """Whether the agent CLI has fetched the list of Pomelo's MCP tools."""

    @property
    def is_ending(self) -> bool:
        """Whether the host has begun to end the session."""


class Events(Protocol):
    """What a conversation reports to the host, and what it asks the host.

    An event is in the host's journal when its method returns. Those marked as deferred go there with the next
    event, or at `save`. An agent CLI reports only the events that it has.
    """

    # Starting

    def ready(self) -> None:
        """The agent CLI takes prompts from now on."""

    def start_failed(self, why: str) -> None:
        """The agent CLI will never be ready. The host ends it."""

    def trust_needed(self) -> None:
        """The agent CLI asks whether its folder is trusted."""

    def trust_given(self) -> None:
        """The conversation has answered that question with yes. Deferred."""

    def trust_settled(self) -> None:
        """The question whether the folder is trusted is gone, whoever answered it."""

    def context_began(self, session_id: str, source: str) -> None:
        """The model has a new context.

        `session_id` differs from the session's if it is a new conversation.
        """

    def transcript_found(self, path: str) -> None:
        """The agent CLI keeps the conversation in that file. Deferred."""

    # Turns

    def sent_turn_began(self, prompt_id: str | None, offset: int) -> wire.Turn:
        """The submitted prompt has become a turn. Return the turn, whose content the conversation fills in.

        The agent CLI's id for the turn and its offset in the transcript are stored for recovery after a crash.
        """

    def own_turn_began(self, text: str, by_person: bool, prompt_id: str | None, offset: int) -> wire.Turn:
        """A turn has begun that the host did not submit. Return it, as `sent_turn_began` does."""

    def turn_named(self, prompt_id: str | None) -> None:
        """The running turn, which began without an id, has one now. Deferred."""

    def turn_progressed(self, changed: list[int]) -> None:
        """The running turn's own fields have changed, or its items at those places. Deferred."""

    def tokens_spent(self, usage: wire.Usage, metered: wire.Metered | None = None) -> None:
        """Tokens were spent between two turns. Those that `metered` lacks have no price. Deferred."""

    def text_shown(self, message_id: str, index: int, delta: str, final: bool) -> None:
        """The agent has shown one more piece of a message."""

    def turn_ended(self, stop_reason: TurnEnd) -> None:
        """The running turn is over, and its content is complete."""

    def save(self) -> None:
        """Put the deferred events in the journal."""

    # Tool calls. `in_turn` is False for the call of a subagent that has outlived its turn.

    async def may_act(self) -> bool:
        """Wait while another node may have taken the session's work.

        Return False if no call may run any more.
        """

    def tool_began(self, call: Call, in_turn: bool) -> None:
        """The agent has made a call."""

    async def tool_requested(self, call: Call) -> Decision | None:
        """Return whether the call may run.

        None means that there is no policy, so the agent CLI decides.
        """

    async def ask_policy(self, call: Call) -> Decision | None:
        """Return what the policy alone says of a call.

        No request is opened and no approval is used up.
        """

    def tool_ended(self, call: Call, in_turn: bool, failed: bool) -> None:
        """A call has run."""

    def batch_ended(self, is_thinking: bool) -> None:
        """All the calls of one message have ended.

        `is_thinking` says that the turn's own model goes on now.
        """

    # Requests

    def standing_reply(self, call: Call) -> Reply | None:
        """Return the reply to the agent CLI's own prompt about a call, if nobody needs to be asked."""

    def input_needed(self, call: Call) -> wire.Permission:
        """The agent waits for an approval or for input.

        Return the request, which `Conversation.answer` ends.
        """

    def input_withdrawn(self, request: wire.Permission) -> None:
        """The agent no longer waits for that request. Nothing happens if it is closed already."""

    # Work beside the turn

    def compaction_began(self, trigger: str) -> None: ...

    def compaction_ended(self) -> None: ...

    def compaction_abandoned(self) -> None:
        """A compaction between two turns has failed or was interrupted."""

    def subagent_ended(self) -> None: ...

    def notified(self, kind: str, is_idle_reminder: bool) -> None:
        """The agent CLI has shown a notification."""

    # Ending

    def context_ended(self, reason: str, cause: wire.Cause | None) -> None:
        """The model's context is gone. With a `cause`, the process is about to exit for it."""

    def login_refused(self) -> None:
        """The model's API does not accept the agent CLI's login. The host ends the session."""

    def control_lost(self, why: str) -> None:
        """The agent may be working unseen. The host kills its processes before this returns."""

    def exited(self) -> None:
        """The process has closed its output."""


class Launch(Protocol):
    """A session whose files are written, and whose process has yet to start."""

    @property
    def command(self) -> Command: ...

    def open(self, command: Command, hosted: HostedSession, events: Events) -> Conversation:
        """Start the process with exactly this command, which is the launch's own after the host has added to it.

        No event is reported before this returns. An OSError or a PomeloError fails the start.
        """
