"""Runs the session verbs for one caller of the API. The REST routes and the MCP tools are both thin over this."""

import time
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from pomelo.api.services import Services
from pomelo.core import requests, wire
from pomelo.core.errors import PomeloError, TimedOut
from pomelo.core.records import Address, Caller
from pomelo.sessions import reading, waiting
from pomelo.sessions.verbs import TaskCall, Verbs, WaitParams
from pomelo.store import sessions, transfers

R = TypeVar("R", bound=requests.Scope)


class Agents:
    def __init__(self, services: Services, caller: Caller) -> None:
        self.services = services
        self.verbs = Verbs(services.store, services.home, caller)

    async def ls(self, asked: requests.List) -> wire.Sessions:
        return await self.services.call(self.verbs.ls, asked)

    async def start(self, asked: requests.Start) -> wire.Started:
        return wire.Started(**await self._do(self.verbs.start, asked))

    async def takeover(self, asked: requests.Takeover) -> wire.Leased:
        started = wire.Started(**await self._do(self.verbs.takeover, asked))
        session = started.session
        return wire.Leased(handle=session.handle, holder=session.holder, lease="person", notice=started.notice)

    async def send(self, asked: requests.Send) -> wire.Sent:
        async with self.services.within(asked.timeout):
            return await self._send(await self.services.call(self.verbs.send, asked), asked)

    async def wait(self, asked: requests.Wait) -> wire.Waited:
        async with self.services.within(asked.timeout):
            return await self._wait(await self.services.call(self.verbs.wait, asked), asked)

    async def ask(self, asked: requests.Ask) -> wire.Asked:
        began = time.monotonic()
        async with self.services.within(asked.timeout):
            send = await self.services.call(self.verbs.ask, asked)
            sent = await self._send(send, asked)
            wait = self.verbs.wait_for_turn(send.to, sent.turn, asked.timeout, time.monotonic() - began)
            waited = wire.Wait(**(await self._wait(wait, asked)).model_dump())
            read = await self._read(send.to, requests.Read(handle=asked.handle, turn=sent.turn, full=asked.full))
        turn = read.turns[0]
        return wire.Asked(handle=send.to.handle, turn=turn.turn, wait=waited, result=turn)

    async def read(self, asked: requests.Read) -> wire.Turns:
        return await self._read(await self.services.call(self.address, asked, "look"), asked)

    async def interrupt(self, asked: requests.Driving) -> wire.Interrupted:
        return wire.Interrupted(**await self._do(self.verbs.interrupt, asked))

    async def stop(self, asked: requests.Target) -> wire.Stopped:
        return wire.Stopped(**await self._do(self.verbs.stop, asked))

    async def release(self, asked: requests.Target) -> wire.Leased:
        return wire.Leased(**await self._do(self.verbs.release, asked))

    async def answer(self, asked: requests.Answer) -> wire.Answered:
        return wire.Answered(**await self._do(self.verbs.answer, asked))

    def address(self, asked: requests.Target, verb: str) -> Address:
        """Blocks."""
        return self.verbs.address(asked, verb)

    async def _do(self, verb: Callable[[R], TaskCall], asked: R) -> Any:
        return await self._run(await self.services.call(verb, asked), asked)

    async def _send(self, call: TaskCall, asked: requests.Send) -> wire.Sent:
        call.timeout = asked.timeout
        return wire.Sent(**await self._run(call, asked))

    async def _wait(self, call: TaskCall, asked: requests.Scope) -> wire.Waited:
        """Where no worker answers in time, the store still tells how far the session is."""
        try:
            return wire.Waited(**await self._run(call, asked))
        except TimedOut:
            assert isinstance(call.params, WaitParams)
            order = call.params.wait
            seen = await self.services.call(waiting.look, self.services.store, order.to, order.until, order.turn)
            return seen if isinstance(seen, wire.Waited) else seen.timed_out

    async def _run(self, call: TaskCall, asked: requests.Scope) -> Any:
        params = call.params.model_dump()
        return await self.services.run(
            call.name, call.node, call.label, asked.request_id, params, slow=call.slow, due=call.timeout
        )

    async def _read(self, to: Address, asked: requests.Read) -> wire.Turns:
        store = self.services.store
        reply = await self.services.call(reading.read, store, to, asked)
        for call in reading.tool_calls(reply.turns):
            if call.result_file:
                node = (await self.services.call(sessions.get, store, to)).node
                parcel = uuid.uuid4().hex
                params = {"path": call.result_file, "parcel": parcel}
                try:
                    await self.services.run("fetch_result", node, to.handle, parcel, params)
                    call.result = await self.services.call(transfers.collect, store, parcel)
                except PomeloError:
                    continue  # it stays marked as truncated, with the name of its file
                call.truncated, call.result_file = False, None
        return reply
