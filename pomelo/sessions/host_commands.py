"""What the API or a task asks of a host, once the project, the workspace and the caller are known."""

import hashlib
from typing import Any

from pydantic import Field

from pomelo.agents import registry
from pomelo.core import deadlines, names, requests, wire
from pomelo.core.records import Address, Caller, Send, Session, Workspace
from pomelo.core.restrictions import Restrictions
from pomelo.core.wire import Model
from pomelo.sessions import briefing, guards
from pomelo.store import sessions
from pomelo.store.connection import Store


class Order(Model):
    to: Address
    caller: Caller = None
    request_id: str


class Start(Order, requests.StartOptions):
    """Starts a session or resumes it. For a side agent the host picks the role."""

    workspace: Workspace
    limits: requests.Limits
    cli: str = Field(default_factory=registry.default_name)  # a resumed session keeps its own
    ticket: bool = False  # it runs unattended, and only under its node's lease
    needs_policy: bool = False  # refuse the start rather than run without one
    restrictions: Restrictions | None = None  # they hold beside those that the project's folder has
    system_prompt: str | None = None  # of any size here, since a ticket adds its briefing to the caller's
    vault: str | None = None  # holds `env`, `mcp_config` and `settings`
    inline: dict[str, Any] = {}  # the last two, when the workspace is on another node
    takeover_of: str | None = None  # a session id: hand it to a person


class Interrupt(Order):
    take: bool = False
    as_person: bool = False


class Answer(Order):
    answer: requests.Answer


class Stop(Order):
    """Ends a session."""


class Release(Order):
    """Hands a session back from a person to its earlier driver."""


class StopWorkspace(Model):
    """Ends every session of a workspace."""

    project: str
    workspace: str


class Withdraw(Model):
    """Fails a send that has not been typed yet."""

    send_id: str
    error: dict[str, Any]  # as `PomeloError.to_wire` gives it


class Identify(Model):
    """Asks which session a caller is: by its processes if `line` is given, else by its MCP secret."""

    line: list[int] | None = None  # the caller's pid and those of its ancestors
    secret: str = ""
    lists_tools: bool = False  # the agent is asking for its MCP tools, so it has them from now on


class Ping(Model):
    """Asks for the host's pid. The host answers once it has reached Redis."""


def start(asked: requests.Start, workspace: Workspace, caller: Caller = None, **fields: Any) -> Start:
    """Return the host's command for a start request. `fields` are further ones of `Start`, such as `vault`."""
    role = asked.side or asked.role or names.MAIN_ROLE
    if asked.agent in names.LISTED_CLIS:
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
        **fields,
    )


def send(asked: requests.Send, to: Address, history: str, caller: Caller = None) -> Send:
    """A key counts within one conversation, `history`, and for one sender."""
    identity = (
        f"{history}\0{caller.role if caller else ''}\0{asked.key}" if asked.key else f"{to.key}\0{asked.request_id}"
    )
    return Send(
        id=hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32],
        request_id=asked.request_id,
        to=to,
        caller=caller,
        keyed=asked.key is not None,
        **asked.model_dump(include={"text", "command", "queue", "take", "as_person"}),
    )


class Wait(Model):
    to: Address
    until: wire.Until = "turn-end"
    turn: int | None = None
    timeout: float | None = None
    deadline_ms: int | None = None


def admit_send(store: Store, asked: requests.Send, to: Address, caller: Caller = None) -> tuple[Send, Session]:
    """A queued send takes its place in line here, before any task can overtake another."""
    session = sessions.get(store, to)
    order = send(asked, to, session.conversation_id, caller)
    if asked.timeout is not None and not asked.detach:
        order.deadline_ms = store.now_ms() + int(max(asked.timeout, deadlines.SHORTEST_S) * 1000)
    if asked.queue and sessions.send_snapshot(store, order.id)[0] is None:
        sender = sessions.get(store, caller) if caller else None
        guards.check(
            guards.Attempt("send", caller, to.project, to.workspace, session, sender, queue=True, take=asked.take)
        )
    if asked.queue:
        sessions.enqueue(store, order)
    return order, session
