"""What the session verbs answer, on every interface."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from pomelo.core.errors import SCHEMA, PomeloError, from_wire

State = Literal[
    "starting", "needs_trust", "idle", "thinking", "tool_use", "compacting", "awaiting_input", "died", "unknown"
]
Origin = Literal["human", "orchestrator", "agent"]
Driver = Literal["person", "orchestrator", "agent"]
Cause = Literal["killed", "user_exited", "auth_failed", "crashed"]
StopReason = Literal["running", "end_turn", "cancelled", "error", "died"]
Scope = Literal["once", "always", "deny"]
Until = Literal["turn-end", "idle", "awaiting_input"]
# The `tool_name` of the requests that ask for input: the agent's question, an MCP server's, and any other dialog.
# They are the same for every agent CLI.
QUESTION = "AskUserQuestion"
ELICITATION = "Elicitation"
DIALOG = "Dialog"
Metered = dict[str, int]  # tokens by all that decides their price; only `core.metering` knows the form of the keys


def omitted() -> Any:
    """Return a field that the JSON leaves out while it is None."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Model(BaseModel):
    # Each process uses a few of the models, so it builds only those.
    model_config = ConfigDict(defer_build=True, serialize_by_alias=True, validate_by_name=True)


class Reply(Model):
    schema_name: str = Field(default=SCHEMA, alias="schema")


class WireError(Reply):
    """A PomeloError inside a record or a command. Its further fields are the error's details."""

    model_config = ConfigDict(extra="allow")

    error: str  # its code
    message: str

    @staticmethod
    def of(error: PomeloError) -> "WireError":
        return WireError.model_validate(error.to_wire())

    def to_exception(self) -> PomeloError:
        return from_wire(self.model_dump())


class Usage(Model):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read=self.cache_read + other.cache_read,
            cache_write=self.cache_write + other.cache_write,
        )


class ModelUsage(Usage):
    """The tokens of one model, and their estimated cost. That is None if the model has no price."""

    cost_usd: float | None = None


class Priced(Model):
    """Something that has spent tokens, with their estimated cost in US dollars."""

    cost_usd: float | None = None  # None unless every token has a price
    # These two are there in its place if some tokens have no price.
    priced_usd: float | None = omitted()  # what the others cost
    unpriced_tokens: int | None = omitted()


class Text(Model):
    kind: Literal["text"] = "text"
    text: str


class ToolCall(Model):
    kind: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    input: Any
    result: str | None = omitted()
    is_error: bool = False
    denied: bool | None = omitted()  # by the policy, a rule, a mode or an answer
    truncated: bool = False
    result_file: str | None = omitted()  # a very large result stays on its node; `full` reads it


Item = Annotated[Text | ToolCall, Field(discriminator="kind")]


class TurnError(Model):
    """Why a turn failed. `code` is `rate_limit`, `authentication_failed`, `server_error`, `unknown` and so on."""

    code: str
    message: str
    status: int | None = omitted()  # of the model API's HTTP response, if there was one
    type: str | None = omitted()  # the API's own name for the error, such as `overloaded_error`


class AddedPrompt(Model):
    """What a person typed during a turn, and the model read in that turn."""

    text: str
    position: int  # how many of the turn's items came before it


class Death(Model):
    """How an agent's process ended."""

    description: str  # a clause, such as "it was ended by SIGABRT"
    signal: str | None = omitted()
    exit_status: int | None = omitted()
    screen: str | None = omitted()  # its terminal's last text, unless it was stopped or its node was lost


class Turn(Priced):
    turn: int
    origin: Origin
    depth: int = 0
    stop_reason: StopReason = "running"
    prompt: str
    items: list[Item] = []
    usage: Usage = Field(default_factory=Usage)
    usage_by_model: dict[str, ModelUsage] = {}
    # A turn is stored with this alone. A reply has the cost and `usage_by_model` in its place.
    metered: SkipJsonSchema[Metered] = Field(default={}, exclude_if=lambda metered: not metered)
    driven_by: str | None = omitted()
    model_stop: str | None = omitted()
    added_prompts: list[AddedPrompt] = Field(default=[], exclude_if=lambda prompts: not prompts)
    error: TurnError | None = omitted()
    retrying: TurnError | None = omitted()  # the API's last failure, while the agent tries again by itself
    cause: Cause | None = omitted()  # of a death during the turn
    started_at: str | None = omitted()
    ended_at: str | None = omitted()

    @property
    def text(self) -> str:
        """The agent's last words in this turn."""
        for item in reversed(self.items):
            if isinstance(item, Text):
                return item.text
        return ""


class Permission(Model):
    """A call that waits for an answer: a policy's `ask`, or the agent's own prompt or question."""

    id: str
    kind: Literal["agent", "policy"]
    tool_name: str
    tool_input: Any
    summary: str
    since_ms: int
    answer_by: Literal["hook", "policy"]
    turn: int
    reason: str | None = omitted()

    @property
    def questions(self) -> list[dict[str, Any]]:
        """The questions that an approval must answer, in order. Empty for a request that needs only a yes or a no."""
        if self.tool_name not in (QUESTION, ELICITATION, DIALOG) or not isinstance(self.tool_input, dict):
            return []
        return list(self.tool_input.get("questions", []))


class Session(Model):
    handle: str
    project: str
    workspace: str
    role: str
    holder: str
    driver: str  # the name of its agent CLI, or "none" if that is only hosted for a person
    session_id: str
    alive: bool
    drivable: bool
    state: State
    turn: int
    last_event: str
    last_event_age_s: int
    stale: bool
    reason: str | None
    running: bool
    phase: Literal["working", "idle", "waiting", "gone"]
    pending_permission: Permission | None
    lease: Driver
    driven_by: str | None = omitted()
    node: str
    pid: int | None
    usage: Usage
    queued: int = 0  # sends that wait in its queue
    cause: Cause | None = omitted()
    death: Death | None = omitted()


class Sessions(Reply):
    workspace: str | None = omitted()
    sessions: list[Session]


class Started(Reply):
    session: Session
    turn: int | None = omitted()  # of the first prompt
    notice: str | None = omitted()


class Sent(Reply):
    handle: str
    turn: int | None  # None while a detached send is queued
    repeated: bool | None = omitted()  # its key was used before, so nothing was typed


class Wait(Model):
    handle: str
    reached: Literal["turn-end", "idle", "awaiting_input", "timeout", "died"]
    state: State
    turn: int
    for_turn: int | None = omitted()
    stop_reason: StopReason | Literal["timeout"] | None = omitted()
    cause: Cause | None = omitted()
    death: Death | None = omitted()
    error: TurnError | None = omitted()
    pending_permission: Permission | None = omitted()


class Waited(Wait, Reply):
    pass


class LiveMessage(Model):
    message_id: str
    text: str
    final: bool


class Live(Model):
    turn: int
    source: str = "display_hook"
    text: str
    messages: list[LiveMessage]


class Turns(Reply):
    handle: str
    session_id: str
    turns: list[Turn]
    state: State | None = omitted()
    reason: str | None = omitted()
    running: bool | None = omitted()
    phase: str | None = omitted()
    live: Live | None = omitted()


class Asked(Reply):
    handle: str
    turn: int
    wait: Wait
    result: Turn


class Interrupted(Reply):
    handle: str
    interrupted: bool  # False when no turn was running


class Stopped(Reply):
    stopped: str


class Answered(Reply):
    handle: str
    id: str
    request: str
    allow: bool
    scope: Scope
    via: Literal["hook", "policy"]


class Leased(Reply):
    handle: str
    holder: str
    lease: Driver
    notice: str | None = omitted()


class Workspace(Model):
    name: str
    node: str
    path: str
    base: str
    borrowed: bool  # the branch was already checked out there, so Pomelo never removes it


class Workspaces(Reply):
    project: str
    workspaces: list[Workspace]


class Created(Reply):
    workspace: Workspace


class Deleted(Reply):
    deleted: str
