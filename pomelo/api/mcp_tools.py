"""The agents' MCP tools: the session verbs, by role, for the session whose secret the call carries."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pomelo.api import mcp_arguments
from pomelo.api.agents import Agents
from pomelo.core import requests, wire
from pomelo.core.errors import Invalid, PomeloError, Unavailable
from pomelo.sessions.verbs import Verbs
from pomelo.store.connection import OUTAGES, RedisError, explain

PATIENCE_S = 60  # for which a call is repeated while a part of the stack is down


@dataclass
class Tool:
    description: str
    arguments: type[mcp_arguments.NoArguments]
    request: type[requests.Scope]
    verb: Callable[[Agents, Any], Awaitable[wire.Reply]]
    read_only: bool = False


TOOLS = {
    "agent_list": Tool(
        "List the sessions of your workspace.",
        mcp_arguments.NoArguments,
        requests.List,
        Agents.ls,
        read_only=True,
    ),
    "agent_start": Tool(
        "Start a session with a new conversation. You drive it.",
        mcp_arguments.Start,
        requests.Start,
        lambda agents, asked: agents.run(Verbs.start, asked),
    ),
    "agent_send": Tool(
        "Send one turn to an idle session; do not wait.",
        mcp_arguments.Send,
        requests.Send,
        Agents.send,
    ),
    "agent_wait": Tool(
        "Wait for a session's turn to end, or for another state.",
        mcp_arguments.Wait,
        requests.Wait,
        Agents.wait,
        read_only=True,
    ),
    "agent_read": Tool(
        "Read what a session did in a turn.",
        mcp_arguments.Read,
        requests.Read,
        Agents.read,
        read_only=True,
    ),
    "agent_ask": Tool(
        "Send one turn, wait for it, and read the result.",
        mcp_arguments.Ask,
        requests.Ask,
        Agents.ask,
    ),
    "agent_approve": Tool(
        "Allow once, or deny, a call of a session that you drive.",
        mcp_arguments.Approve,
        requests.Answer,
        lambda agents, asked: agents.run(Verbs.answer, asked),
    ),
}


async def call(agents: Agents, name: str, arguments: dict[str, Any], request_id: str | None) -> tuple[str, bool]:
    """Call a tool. Return its result as indented JSON, and whether that is an error.

    A call with a known `request_id` is not done twice.
    """
    try:
        if name not in TOOLS:
            raise Invalid(f"no tool {name}")
        tool = TOOLS[name]
        given = requests.parse(tool.arguments, arguments)
        fields = given.request_fields()
        if request_id:
            fields["request_id"] = request_id
        reply = await _outlasting_outages(tool, agents, requests.parse(tool.request, fields))
    except (PomeloError, RedisError) as error:
        await agents.services.count_refusal(error)
        return json.dumps(explain(error).to_wire(), indent=2), True
    result = reply.model_dump(mode="json")
    if isinstance(given, mcp_arguments.Peer) and given.role:
        result["role"] = given.role
    return json.dumps(result, indent=2, ensure_ascii=False), False


async def _outlasting_outages(tool: Tool, agents: Agents, asked: requests.Scope) -> wire.Reply:
    """Repeat the call while a part of the stack is down. Its `request_id` keeps it from being done twice."""
    give_up_at = None
    async with agents.services.within(getattr(asked, "timeout", None)):
        while True:
            try:
                return await tool.verb(agents, asked)
            except (Unavailable, *OUTAGES):
                if give_up_at is None:
                    give_up_at = time.monotonic() + PATIENCE_S
                if time.monotonic() > give_up_at:
                    raise
            await asyncio.sleep(0.1)
