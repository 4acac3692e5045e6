"""What the API or a task asks of a host, once the project, the workspace and the caller are known."""

import hashlib
from typing import Any

from pydantic import Field, field_serializer, field_validator

from pomelo.agents import registry, tool_names
from pomelo.core import names, requests
from pomelo.core.prices import Prices
from pomelo.core.records import Address, Caller, Send, Workspace
from pomelo.core.restrictions import Restrictions
from pomelo.core.wire import Model, WireError
from pomelo.sessions import briefing


class SessionCommand(Model):
    """A command about one session. A repeat of the call has the same `request_id`."""

    to: Address
    caller: Caller = None
    request_id: str


class CallerSetup(Model):
    """What a caller brings to a start that may hold credentials. It is also the form of its entry in the vault."""

    env: dict[str, str] | None = None
    mcp_config: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.env or self.mcp_config or self.settings)


class Start(SessionCommand, requests.StartOptions):
    """Starts a session or resumes it. For a side agent the host picks the role."""

    workspace: Workspace
    limits: requests.Limits
    cli: str = Field(default_factory=registry.default_name)  # a resumed session keeps its own
    ticket: bool = False  # it runs unattended, and only under its node's lease
    needs_policy: bool = False  # refuse the start rather than run without one
    restrictions: Restrictions | None = None  # they hold beside those that the project's folder has
    prices: Prices | None = None  # in place of those that the project's folder has
    system_prompt: str | None = None  # of any size here, since a ticket adds its briefing to the caller's
    vault: str | None = None  # the reference of a `CallerSetup`
    inline: CallerSetup = Field(default_factory=CallerSetup)  # for a caller that cannot use the node's vault
    takeover_of: str | None = None  # a session id: hand it to a person

    @field_validator("limits")
    @classmethod
    def _respell_tools(cls, limits: requests.Limits) -> requests.Limits:
        respelled = {name: tool_names.respell(getattr(limits, name)) for name in requests.TOOL_LISTS}
        return limits.model_copy(update=respelled)

    @field_serializer("inline")
    def _only_what_is_given(self, inline: CallerSetup) -> dict[str, Any]:
        return inline.model_dump(exclude_unset=True)


class Interrupt(SessionCommand):
    """Cancels a session's running turn."""

    take: bool = False
    as_person: bool = False


class Answer(SessionCommand):
    """Approves or denies a request that a session waits on."""

    answer: requests.Answer


class Stop(SessionCommand):
    """Ends a session."""


class Release(SessionCommand):
    """Hands a session back from a person to its earlier driver."""


class StopWorkspace(Model):
    """Ends every session of a workspace."""

    project: str
    workspace: str


class Withdraw(Model):
    """Fails a send that has not been typed yet."""

    send_id: str
    error: WireError


class Identify(Model):
    """Asks which session a caller is: by its processes if `line` is given, else by its MCP secret."""

    line: list[int] | None = None  # the caller's pid and those of its ancestors
    secret: str = ""
    lists_tools: bool = False  # the agent is asking for its MCP tools, so it has them from now on


class Ping(Model):
    """Asks for the host's pid. The host answers once it has reached Redis."""


def start(asked: requests.Start, workspace: Workspace, caller: Caller = None) -> Start:
    """Return the host's command for a start request."""
    role = asked.side or asked.role or names.MAIN_ROLE
    if asked.agent in names.UNDRIVEN_CLIS:
        role = asked.agent
    options = asked.model_dump(include=set(requests.StartOptions.model_fields))
    if asked.side == "review" and not asked.prompt:
        options["prompt"] = briefing.REVIEW_PROMPT
    return Start(
        to=Address(project=workspace.project, workspace=workspace.name, role=role),
        caller=caller,
        request_id=asked.request_id,
        workspace=workspace,
        limits=requests.Limits(**asked.stated()),
        cli=asked.agent or registry.default_name(),
        **options,
    )


def send(
    asked: requests.Send, to: Address, conversation_id: str, caller: Caller = None, deadline_ms: int | None = None
) -> Send:
    """Return the send for a request. A repeat of the request, or of its key, gives a send with the same id.

    A key counts within one conversation and for one sender.
    """
    if asked.key:
        sender = caller.role if caller else ""
        identity = f"{conversation_id}\0{sender}\0{asked.key}"
    else:
        identity = f"{to.key}\0{asked.request_id}"
    return Send(
        id=hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32],
        request_id=asked.request_id,
        to=to,
        caller=caller,
        keyed=asked.key is not None,
        text=asked.text,
        command=asked.command,
        queue=asked.queue,
        take=asked.take,
        as_person=asked.as_person,
        deadline_ms=deadline_ms,
    )
