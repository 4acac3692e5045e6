"""The agents' MCP tools: the session verbs, by role, for the session whose secret the call carries."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict, Field

from pomelo.api.agents import Agents
from pomelo.core import requests, wire
from pomelo.core.errors import Invalid, PomeloError, Unavailable
from pomelo.store.connection import OUTAGES, RedisError, explain

PATIENCE_S = 60  # for which a call is repeated while a part of the stack is down


class NoArguments(wire.Model):
    model_config = ConfigDict(extra="forbid")


class Peer(NoArguments):
    role: str = Field(description="A session of your workspace, such as `reviewer`")


class Start(Peer):
    prompt: str | None = Field(
        default=None, description="Its first turn; read the answer with agent_wait and agent_read"
    )
    system_prompt: str | None = None
    tools: str | None = Field(default=None, description="All the tools it has, such as `Read,Grep`. Default: yours")
    allowed_tools: list[str] | None = None
    disallowed_tools: list[str] | None = None
    permission_mode: str | None = None
    model: str | None = None


class Send(Peer):
    text: str


class Ask(Send):
    timeout_s: int | None = Field(default=None, description="At most 600, the default")


class Wait(Peer):
    until: wire.Until = "turn-end"
    turn: int | None = None
    timeout_s: int | None = Field(default=None, description="At most 600, the default")


class Read(Peer):
    turn: int | None = Field(default=None, description="Default: the last")
    since: int | None = None
    full: bool = Field(default=False, description="Do not shorten tool results")


class Approve(Peer):
    request: str | None = Field(default=None, description="Default: the one that waits now")
    deny: bool = False
    reason: str | None = None
    answers: list[str] = Field(default=[], description="One for each question, if it asked questions")
    always: bool = Field(default=False, description="Always refused: an agent approves once")


@dataclass
class Tool:
    description: str
    arguments: type[NoArguments]
    request: type[requests.Scope]
    verb: Callable[[Agents, Any], Awaitable[wire.Reply]]
    read_only: bool = False


TOOLS = {
    "agent_list": Tool("List the sessions of your workspace.", NoArguments, requests.List, Agents.ls, True),
    "agent_start": Tool("Start a session with a new conversation. You drive it.", Start, requests.Start, Agents.start),
    "agent_send": Tool("Send one turn to an idle session; do not wait.", Send, requests.Send, Agents.send),
    "agent_wait": Tool(
        "Wait for a session's turn to end, or for another state.", Wait, requests.Wait, Agents.wait, True
    ),
    "agent_read": Tool("Read what a session did in a turn.", Read, requests.Read, Agents.read, True),
    "agent_ask": Tool("Send one turn, wait for it, and read the result.", Ask, requests.Ask, Agents.ask),
    "agent_approve": Tool(
        "Allow once, or deny, a call of a session that you drive.", Approve, requests.Answer, Agents.answer
    ),
}


async def call(agents: Agents, name: str, arguments: dict[str, Any], request_id: str | None) -> tuple[str, bool]:
    """The result as indented JSON, and whether it is an error. A call with a known `request_id` is not done twice."""
    try:
        if name not in TOOLS:
            raise Invalid(f"no tool {name}")
        tool = TOOLS[name]
        fields = requests.parse(tool.arguments, arguments).model_dump(exclude_none=True)
        role = fields.get("role")
        if request_id:
            fields["request_id"] = request_id
        if "timeout_s" in fields:
            fields["timeout"] = fields.pop("timeout_s")
        if tool.request is requests.Start:
            workspace, _, fields["role"] = fields["role"].rpartition("/")
            fields |= {"fresh": True, "workspace": workspace or None}
        elif role is not None:
            fields["handle"] = fields.pop("role")
        reply = (await _outlasting_outages(tool, agents, requests.parse(tool.request, fields))).model_dump(mode="json")
    except (PomeloError, RedisError) as error:
        await agents.services.count_refusal(error)
        return json.dumps(explain(error).to_wire(), indent=2), True
    return json.dumps({**reply, "role": role} if role else reply, indent=2, ensure_ascii=False), False


async def _outlasting_outages(tool: Tool, agents: Agents, asked: requests.Scope) -> wire.Reply:
    """Repeats the call as the command line does. Its `request_id` keeps it from being done twice."""
    give_up = None
    async with agents.services.within(getattr(asked, "timeout", None)):
        while True:
            try:
                return await tool.verb(agents, asked)
            except (Unavailable, *OUTAGES):
                give_up = give_up or time.monotonic() + PATIENCE_S
                if time.monotonic() > give_up:
                    raise
            await asyncio.sleep(0.1)
