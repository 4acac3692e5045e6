"""The session verbs, for one caller. The REST routes and the MCP tools are both thin over these."""

import time
import uuid
from dataclasses import dataclass
from typing import Any

from pomelo.api.services import Services
from pomelo.core import mcp_configs, requests, wire
from pomelo.core.errors import Invalid, PomeloError
from pomelo.core.records import Address, Caller, Session
from pomelo.sessions import guards, orders, reading, scopes
from pomelo.store import parcels, sessions, workspaces
from pomelo.workspaces import placing

QUEUE_TIMEOUT_S = 30 * 60


@dataclass
class Agents:
    services: Services
    caller: Caller

    def __post_init__(self) -> None:
        self.store, self.node, self.call = self.services.store, self.services.home.node, self.services.call

    async def ls(self, asked: requests.List) -> wire.Sessions:
        def look() -> wire.Sessions:
            place = scopes.locate(self.store, self.node, asked, self.caller)
            workspace = None if asked.all_workspaces else place.workspace
            guards.check(guards.Attempt("look", self.caller, place.project, workspace))
            found = reading.list_sessions(self.store, place.project, workspace)
            if asked.workspace and not found.sessions:
                workspaces.get(self.store, place.project, asked.workspace)  # a mistyped name is an error
            return found

        return await self.call(look)

    async def start(self, asked: requests.Start) -> wire.Started:
        place = await self.call(scopes.locate, self.store, self.node, asked, self.caller)
        guards.check(guards.Attempt("start", self.caller, place.project, place.workspace, trust=asked.trust))
        if self.caller and asked.extra_mcp_config:
            raise Invalid("--extra-mcp-config is for a person or an orchestrator, never an agent")
        return await self._start(place, asked, mcp_config=asked.extra_mcp_config)

    async def takeover(self, asked: requests.Takeover) -> wire.Leased:
        def find() -> tuple[scopes.Place, Session]:
            place = scopes.locate(self.store, self.node, asked)
            if asked.session_id:
                names = [asked.workspace] if asked.workspace else workspaces.names(self.store, place.project)
                return place, reading.by_session_id(self.store, place.project, names, asked.session_id)
            return place, sessions.get(self.store, scopes.address(self.store, self.node, asked, asked.handle or ""))

        guards.check(guards.Attempt("operate", self.caller))
        place, session = await self.call(find)
        place.workspace = session.workspace
        which = {"role": session.role} if session.cli == "claude" else {"agent": session.cli}
        start = requests.parse(requests.Start, {**asked.model_dump(include={"request_id", "env"}), **which})
        started = await self._start(
            place, start, session.session_id, mcp_config=asked.mcp_config, settings=asked.settings
        )
        return wire.Leased(handle=session.handle, holder=session.holder, lease="person", notice=started.notice)

    async def send(self, asked: requests.Send) -> wire.Sent:
        return (await self._send(asked))[0]

    async def wait(self, asked: requests.Wait) -> wire.Waited:
        to = await self.call(self.address, asked, "look", timeout=asked.timeout)
        return await self._wait(orders.Wait(to=to, until=asked.until, turn=asked.turn, timeout=asked.timeout), asked)

    async def ask(self, asked: requests.Ask) -> wire.Asked:
        if asked.detach:
            raise Invalid("--detach goes with send, since ask waits for the turn")
        began = time.monotonic()
        sent, to = await self._send(asked)
        left = None if asked.timeout is None else max(0.0, asked.timeout - (time.monotonic() - began))
        waited = await self._wait(orders.Wait(to=to, turn=sent.turn, timeout=left), asked)
        turn = (await self._read(to, requests.Read(handle=asked.handle, turn=sent.turn, full=asked.full))).turns[0]
        return wire.Asked(handle=to.handle, turn=turn.turn, wait=wire.Wait(**waited.model_dump()), result=turn)

    async def read(self, asked: requests.Read) -> wire.Turns:
        return await self._read(await self.call(self.address, asked, "look"), asked)

    async def interrupt(self, asked: requests.Driving) -> wire.Interrupted:
        flags = {"take": asked.take, "as_person": asked.as_person}
        return wire.Interrupted(**await self._on_host("interrupt", "interrupt", asked, **flags))

    async def stop(self, asked: requests.Target) -> wire.Stopped:
        return wire.Stopped(**await self._on_host("stop", "stop", asked))

    async def release(self, asked: requests.Target) -> wire.Leased:
        return wire.Leased(**await self._on_host("release", "operate", asked))

    async def answer(self, asked: requests.Answer) -> wire.Answered:
        return wire.Answered(**await self._on_host("answer", "answer", asked, answer=asked.model_dump()))

    def address(self, asked: requests.Target, verb: Any, **facts: Any) -> Address:
        """Refuses what can be refused without the session. Blocks."""
        to = scopes.address(self.store, self.node, asked, asked.handle, self.caller)
        guards.check(guards.Attempt(verb, self.caller, to.project, to.workspace, **facts))
        return to

    async def _start(
        self, place: scopes.Place, asked: requests.Start, takeover_of: str | None = None, **given: Any
    ) -> wire.Started:
        def settle() -> Any:
            place.register(self.store, self.node)
            if asked.role and not asked.fresh and asked.role not in ("claude", "fixer"):
                sessions.get(self.store, Address(project=place.project, workspace=place.workspace, role=asked.role))
            workspace = placing.place(self.store, place.project, place.workspace, self.node)
            if place.local and workspace.node == self.node:
                placing.refuse_other_copy(workspace, place.local)
            return workspace

        workspace = await self.call(settle)
        secrets: dict[str, Any] = {}
        if workspace.node != self.node:
            mcp_configs.refuse_credentials(given)
            secrets = {} if self.caller else {"inline": given}
        elif not self.caller:  # an agent's session hands on its own environment
            secrets = {"vault": await self.services.stash(env=asked.env, **given)}
        order = orders.start(asked, workspace, self.caller, takeover_of=takeover_of, **secrets)
        params, slow = {"order": order.model_dump()}, workspace.status != "ready"
        return wire.Started(
            **await self.services.run("start", workspace.node, order.to.handle, asked.request_id, params, slow)
        )

    async def _send(self, asked: requests.Send) -> tuple[wire.Sent, Address]:
        def admit() -> tuple[Any, Session]:
            flags = asked.model_dump(include={"take", "as_person", "command", "timeout"})
            return orders.admit_send(self.store, asked, self.address(asked, "look", **flags), self.caller)

        order, session = await self.call(admit)
        timeout = QUEUE_TIMEOUT_S if asked.timeout is None else asked.timeout
        params = {"order": order.model_dump(), "detach": asked.detach, "timeout": timeout}
        node = None if asked.queue else session.node  # it is in the queue already, so only its task may give up
        sent = await self.services.run("send", node, session.handle, asked.request_id, params)
        return wire.Sent(**sent), order.to

    async def _wait(self, order: orders.Wait, asked: requests.Scope) -> wire.Waited:
        if self.caller and order.timeout is None:
            order.timeout = guards.MAX_WAIT_S
        label = order.to.handle + (f" turn {order.turn}" if order.turn else "")
        params = {"wait": order.model_dump()}
        return wire.Waited(**await self.services.run("wait", None, label, asked.request_id, params, due=order.timeout))

    async def _read(self, to: Address, asked: requests.Read) -> wire.Turns:
        reply = await self.call(reading.read, self.store, to, asked)
        for call in reading.tool_calls(reply.turns):
            if call.result_file:
                node = (await self.call(sessions.get, self.store, to)).node
                parcel = uuid.uuid4().hex
                params = {"path": call.result_file, "parcel": parcel}
                try:
                    await self.services.run("fetch_result", node, to.handle, parcel, params)
                    call.result = await self.call(parcels.collect, self.store, parcel)
                except PomeloError:
                    continue  # it stays marked as truncated, with the name of its file
                call.truncated, call.result_file = False, None
        return reply

    async def _on_host(self, name: str, verb: str, asked: requests.Target, **fields: Any) -> Any:
        flags = {flag: True for flag in ("take", "as_person", "always") if getattr(asked, flag, False)}
        session = await self.call(lambda: sessions.get(self.store, self.address(asked, verb, **flags)))
        order = orders.Order(to=session.address, caller=self.caller, request_id=asked.request_id)
        params = {"order": {**order.model_dump(), **fields}}
        return await self.services.run(name, session.node, session.handle, asked.request_id, params)
