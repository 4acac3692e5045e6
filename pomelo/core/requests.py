"""What the session verbs take, on every interface."""

import re
import uuid
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pomelo.core import durations, mcp_configs, names
from pomelo.core.errors import Invalid
from pomelo.core.settings import MAX_PROMPT_BYTES
from pomelo.core.wire import Model, Until

M = TypeVar("M", bound=Model)
LIST_ENTRY = re.compile(r"(?:\([^)]*\)|[^,\s])+")  # commas and blanks part entries, except inside brackets
_TOOL_RULE = re.compile(r"\w++[\w.*-]*(?:\([^\0]*\))?")
_PLAIN = r"^[A-Za-z0-9_.-]+$"  # a counted \w would compile to megabytes in every process


def parse(kind: type[M], data: Any, source: str = "") -> M:
    """Return `data` as a model of that kind, or raise Invalid with one line that names the source and the field."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise invalid(error.errors()[0], source) from None


def invalid(problem: Any, source: str = "") -> Invalid:
    """Return the error for one of the problems that pydantic has found."""
    field = ".".join(str(part) for part in problem["loc"] if part != "body")
    parts = [source, field, problem["msg"]]
    return Invalid(": ".join(part for part in parts if part))


def _within_limit(text: str) -> str:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise Invalid("the text is not valid UTF-8") from None
    if size > MAX_PROMPT_BYTES:
        raise Invalid("the text is larger than the limit of 1 MiB")
    return text


def _not_blank(text: str) -> str:
    if not any(char.isprintable() and not char.isspace() for char in text):
        raise Invalid("the prompt is blank")
    return text


def _tool_list(value: Any) -> Any:
    """Return the rules in a text such as `Read, Bash(git add:*)`, or in a list of such texts."""
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        return value  # for pydantic to refuse
    rules = []
    for text in texts:
        rules += [_tool_rule(entry) for entry in LIST_ENTRY.findall(text)]
    return rules


def _tool_rule(entry: str) -> str:
    if not _TOOL_RULE.fullmatch(entry):
        raise Invalid(f"bad tool name {entry[:60]!r}: write it like Read or Bash(git diff:*)")
    return entry


def _as_seconds(value: Any) -> Any:
    return durations.parse(value) if isinstance(value, str) else value


def _also_spelled(other: str, usual: str) -> BeforeValidator:
    """Return a validator that reads `other` as `usual`."""
    return BeforeValidator(lambda value: usual if value == other else value)


Text = Annotated[str, AfterValidator(_within_limit)]
Prompt = Annotated[Text, AfterValidator(_not_blank)]
Tools = Annotated[list[str], BeforeValidator(_tool_list)]
Seconds = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_as_seconds)]
# The values of `--permission-mode` are part of Pomelo's own interface. Each agent CLI says which of them it honours.
PermissionMode = Annotated[
    Literal["plan", "dontAsk", "manual", "acceptEdits", "auto", "bypassPermissions"],
    _also_spelled("default", "manual"),
]
WorkspaceName = Annotated[str, AfterValidator(names.workspace)]
Role = Annotated[str, AfterValidator(names.role)]
TurnNumber = Annotated[int, Field(ge=1)]
TOOL_LISTS = ("tools", "allowed_tools", "disallowed_tools")  # the fields of `Limits` that hold rules


class Limits(Model):
    """What a session may do. It stays with the conversation. None means not stated."""

    tools: Tools | None = None
    allowed_tools: Tools | None = None
    disallowed_tools: Tools | None = None
    permission_mode: PermissionMode | None = None
    model: str | None = Field(default=None, max_length=300, pattern=r"^[A-Za-z0-9][!-~]*$")
    on_ask: Literal["wait", "deny"] | None = Field(default=None, description="deny: never wait for an approval")

    def stated(self) -> dict[str, Any]:
        """Return the limits that are not None, by name. The other fields of a subclass are left out."""
        values = {name: getattr(self, name) for name in Limits.model_fields}
        return {name: value for name, value in values.items() if value is not None}


class Scope(Model):
    """Which project and workspace a call is about."""

    model_config = ConfigDict(extra="forbid", defer_build=False)  # FastAPI needs a body's model built

    cwd: str | None = Field(default=None, max_length=4096, description="A folder of the project on the API's node")
    project: str | None = Field(default=None, max_length=100, pattern=_PLAIN, description="Its id, from elsewhere")
    here: WorkspaceName | None = Field(default=None, description="The workspace that a role alone means")
    policy: bool | None = Field(default=None, description="Whether the caller's own copy of the project has one")
    workspace: WorkspaceName | None = None
    request_id: str = Field(
        default_factory=lambda: uuid.uuid4().hex,
        min_length=8,
        max_length=120,
        pattern=_PLAIN,
        description="Repeating a call with the same id repeats no work",
    )


class Private(Scope):
    """A call that brings what must stay out of Redis."""

    env: dict[str, str] | None = Field(default=None, description="Held in the memory of the API's node only")


class Target(Scope):
    """A call about one session."""

    handle: str


class List(Scope):
    all_workspaces: bool = False


class StartOptions(Model):
    """The options of a start that reach the host as they are. Its request and its host command both have them."""

    fresh: bool = False
    side: Literal["ask", "review", "fix"] | None = None
    trust: bool = False
    drop_policy: bool = False
    prompt: Prompt | None = None
    system_prompt: Text | None = None


class Start(StartOptions, Limits, Private):
    role: Role | None = None
    agent: str | None = Field(default=None, description="The agent CLI to run, or to host for a person")
    extra_mcp_config: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.side and (self.role or self.fresh):
            raise Invalid("--side names the session itself; leave out --role and --fresh")
        if self.agent in names.UNDRIVEN_CLIS and (self.role or self.side or self.prompt or self.stated()):
            raise Invalid(f"{self.agent} is only hosted for a person, so it takes no role, prompt or limits")
        if self.fresh and self.role in (None, names.MAIN_ROLE):
            raise Invalid(f"--fresh needs a --role other than {names.MAIN_ROLE}, the main agent")
        if self.role in names.UNDRIVEN_CLIS:
            raise Invalid(f"the role {self.role} is kept for `start --agent {self.role}`")
        mcp_configs.check(self.extra_mcp_config)
        return self


class Driving(Target):
    """A call that needs the session's lease."""

    take: bool = False
    as_person: bool = False

    @model_validator(mode="after")
    def _one_driver(self) -> Self:
        if self.take and self.as_person:
            raise Invalid("--take and --as-person exclude each other")
        return self


class Send(Driving):
    text: Prompt
    queue: bool = False
    detach: bool = Field(default=False, description="With queue: return once the turn is queued")
    key: str | None = Field(default=None, min_length=1, max_length=500)
    command: bool = False
    timeout: Seconds | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.command and not re.fullmatch(r"/\w[^\x00-\x1f\x7f]{0,700}", self.text):
            raise Invalid("--command takes one slash command on one line, such as /compact")
        if self.queue and self.as_person:
            raise Invalid("--queue and --as-person exclude each other: the queue waits while a person drives")
        if self.detach and not self.queue:
            raise Invalid("--detach goes with --queue")
        return self


class Ask(Send):
    full: bool = False


class Wait(Target):
    until: Annotated[Until, _also_spelled("turn_end", "turn-end")] = "turn-end"
    turn: TurnNumber | None = None
    timeout: Seconds | None = None


class Read(Target):
    turn: TurnNumber | None = None
    since: Annotated[int, Field(ge=0)] | None = None
    full: bool = False
    live: bool = False
    session_id: str | None = Field(default=None, description="An earlier conversation of the role")

    @model_validator(mode="after")
    def _one_range(self) -> Self:
        if self.turn is not None and self.since is not None:
            raise Invalid("--turn and --since exclude each other")
        return self


class Watch(Scope):
    role: Role | None = None
    from_start: bool = False
    after: int | None = Field(default=None, ge=0, lt=2**63, description="Go on after the event with this seq")
    until: Literal["turn-end", "turn_end"] | None = None
    turn: TurnNumber | None = Field(default=None, description="The turn that `until` means")
    live: bool = False
    timeout: Seconds | None = None

    @model_validator(mode="after")
    def _until_has_role(self) -> Self:
        if self.until and not self.role:
            raise Invalid("--until needs --role")
        return self


class Answer(Target):
    request: str | None = Field(default=None, max_length=100, description="Default: the one that waits now")
    deny: bool = False
    always: bool = False
    reason: str | None = Field(default=None, max_length=10_000)
    answers: list[Text] = Field(default=[], description="One for each question that the agent asked")
    as_person: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.deny and self.always:
            raise Invalid("--always goes with approve; to refuse a call for good, change the policy")
        return self


class _MergedSettings(Model):
    """The parts of a takeover's settings that Pomelo adds its own to."""

    hooks: dict[str, list[dict[str, Any]]] = {}
    env: dict[str, Any] = {}


class Takeover(Private):
    handle: str | None = None
    session_id: str | None = None
    settings: dict[str, Any] | None = None
    mcp_config: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _names_a_session(self) -> Self:
        if not self.handle and not self.session_id:
            raise Invalid("name the session by its handle or with --session-id")
        mcp_configs.check(self.mcp_config)
        parse(_MergedSettings, self.settings or {}, "settings")
        return self


class CreateWorkspace(Private):
    name: WorkspaceName
    base: str | None = Field(default=None, pattern=r"^[^-\s\x00][^\s\x00]*$")


class DeleteWorkspace(Private):
    name: WorkspaceName
    force: bool = False
