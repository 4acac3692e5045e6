"""Runs the session verbs for one caller of the API. The REST routes and the MCP tools are both thin over this.

A verb that is one task needs only `Agents.run`. The methods are for verbs that read, or that have several steps.
"""

import time
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from pomelo.api.services import Services
from pomelo.core import requests, wire
from pomelo.core.errors import PomeloError, TimedOut
from pomelo.core.records import Address, Caller
from pomelo.sessions import reading, task_types, waiting
from pomelo.sessions.verbs import Verbs
from pomelo.store import sessions, transfers
from pomelo.store.queue.task_type import ResultT, TaskCall

RequestT = TypeVar("RequestT", bound=requests.Scope)


class Agents:
    def __init__(self, services: Services, caller: Caller) -> None:
        self.services = services
        self.verbs = Verbs(services.store, services.home, caller)

    async def run(self, verb: Callable[[Verbs, RequestT], TaskCall[Any, ResultT]], asked: RequestT) -> ResultT:
        """Run the task that a method of `Verbs` makes of a request, and return its result."""
        call = await self.services.call(verb, self.verbs, asked)
        return await self.services.run(call, asked.request_id)

    async def ls(self, asked: requests.List) -> wire.Sessions:
        return await self.services.call(self.verbs.ls, asked)

    async def takeover(self, asked: requests.Takeover) -> wire.Leased:
        started = await self.run(Verbs.takeover, asked)
        session = started.session
        return wire.Leased(handle=session.handle, holder=session.holder, lease="person", notice=started.notice)

    async def send(self, asked: requests.Send) -> wire.Sent:
        async with self.services.within(asked.timeout):
            return await self.run(Verbs.send, asked)

    async def wait(self, asked: requests.Wait) -> wire.Waited:
        async with self.services.within(asked.timeout):
            call = await self.services.call(self.verbs.wait, asked)
            return await self._wait(call, asked.request_id)

    async def ask(self, asked: requests.Ask) -> wire.Asked:
        began = time.monotonic()
        async with self.services.within(asked.timeout):
            send_call = await self.services.call(self.verbs.ask, asked)
            to = send_call.params.send.to
            sent = await self.services.run(send_call, asked.request_id)
            wait_call = self.verbs.wait_for_turn(to, sent.turn, asked.timeout, time.monotonic() - began)
            waited = await self._wait(wait_call, asked.request_id)
            read = await self._read(to, requests.Read(handle=asked.handle, turn=sent.turn, full=asked.full))
        turn = read.turns[0]
        return wire.Asked(handle=to.handle, turn=turn.turn, wait=wire.Wait(**waited.model_dump()), result=turn)

    async def read(self, asked: requests.Read) -> wire.Turns:
        to = await self.services.call(self.verbs.session_to_read, asked)
        return await self._read(to, asked)

    async def _wait(self, call: TaskCall[task_types.WaitParams, wire.Waited], request_id: str) -> wire.Waited:
        """Run a wait. If no worker answers in time, the store still tells how far the session is."""
        try:
            return await self.services.run(call, request_id)
        except TimedOut:
            wait = call.params.wait
            seen = await self.services.call(waiting.look, self.services.store, wait.to, wait.until, wait.turn)
            if isinstance(seen, waiting.NotYet):
                return seen.timed_out
            return seen

    async def _read(self, to: Address, asked: requests.Read) -> wire.Turns:
        reply = await self.services.call(reading.read, self.services.store, to, asked)
        for tool_call in reading.tool_calls(reply.turns):
            if tool_call.result_file:
                await self._fetch_result(to, tool_call, tool_call.result_file)
        return reply

    async def _fetch_result(self, to: Address, tool_call: wire.ToolCall, path: str) -> None:
        """Fill in a tool call's whole result from the file on its session's node, if that can still be had."""
        store = self.services.store
        session = await self.services.call(sessions.get, store, to)
        params = task_types.FetchResultParams(path=path, transfer_id=uuid.uuid4().hex)
        try:
            await self.services.run(TaskCall(task_types.FETCH_RESULT, params, to.handle, session.node))
            tool_call.result = await self.services.call(transfers.collect, store, params.transfer_id)
        except PomeloError:
            return  # it stays marked as truncated, with the name of its file
        tool_call.truncated = False
        tool_call.result_file = None
