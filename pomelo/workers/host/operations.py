"""What the host does for the node's workers and its API."""

import asyncio
import os
from typing import Any

from pomelo.core import wire
from pomelo.core.errors import Died, Unauthorized, from_wire, not_an_operator
from pomelo.core.records import Address, Send, Session
from pomelo.sessions import guards, host_commands
from pomelo.sessions.machine import lease_of
from pomelo.store.connection import RedisError, explain
from pomelo.workers import identity
from pomelo.workers.host import deaths, permissions, turns
from pomelo.workers.host.agent import Agent, spawn
from pomelo.workers.host.launcher import Launcher
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.sends import Sends
from pomelo.workers.host.starts import Starts


class Operations:
    """Each `do_*` method is one operation of `rpc.call(home, "host", ...)`."""

    def __init__(self, registry: Registry, hook_url: str, mcp_url: str) -> None:
        self.registry = registry
        self.sends = Sends(registry)
        self.starts = Starts(registry, Launcher(registry, hook_url, mcp_url, self._changed), self.sends)
        self.closing = False

    async def handle(self, pid: int, operation: str, arguments: dict[str, Any]) -> Any:
        if os.getpid() in identity.ancestry(pid):
            raise not_an_operator()
        try:
            result = await getattr(self, f"do_{operation}")(**arguments)
            if operation != "identify":
                await self.registry.journal.flushed(patiently=True)  # the caller's next read must see it
        except RedisError as error:
            raise explain(error) from None
        return result.model_dump(mode="json") if isinstance(result, wire.Model) else result

    async def do_ping(self) -> int:
        return os.getpid()

    async def do_identify(
        self, line: list[int] | None = None, secret: str = "", lists_tools: bool = False
    ) -> Address | None:
        """The session that a line of processes, or an MCP call's secret, belongs to."""
        if line is None:
            if (agent := self.registry.by_secret.get(secret)) is None:
                raise Unauthorized("no session has that secret")
            if lists_tools:
                agent.has_tools = True
                agent.notify()
            return agent.session.address
        mark = identity.orphan_mark(line)
        found = (agent for agent in self.registry.agents.values() if agent.terminal.pid in line or agent.mark == mark)
        return next((agent.session.address for agent in found), None)

    async def do_start(self, **order: Any) -> wire.Started:
        return await self.starts.start(host_commands.Start(**order))

    async def do_send(self, **send: Any) -> Send:
        return (await self.sends.submit(Send(**send))).model_copy(update={"text": ""})

    async def do_withdraw(self, send_id: str, error: dict[str, Any]) -> None:
        await self.sends.withdraw(send_id, from_wire(error))

    async def do_interrupt(self, **fields: Any) -> wire.Interrupted:
        order = host_commands.Interrupt(**fields)
        agent = await self._running(order, "interrupt", take=order.take, as_person=order.as_person)
        if order.take:
            agent.machine.hand_to(lease_of(None))
            agent.save()
        return wire.Interrupted(handle=order.to.handle, interrupted=await turns.interrupt(agent))

    async def do_answer(self, **fields: Any) -> wire.Answered:
        order = host_commands.Answer(**fields)
        agent = await self._running(order, "answer", always=order.answer.always)
        if order.request_id not in agent.answers:  # a repeat of the call gets the same reply, not `stale`
            approver = self.registry.agents.get(order.caller.key) if order.caller else None
            agent.answers = {order.request_id: await permissions.answer(agent, order, approver)}
        return agent.answers[order.request_id]

    async def do_stop(self, **fields: Any) -> wire.Stopped:
        order = host_commands.Order(**fields)
        session = await self._admitted(order, "stop")
        if agent := self.registry.agents.get(order.to.key):
            await asyncio.wait([deaths.end(self.registry, agent, "killed")])
        await self.sends.fail_queue(session)
        return wire.Stopped(stopped=order.to.handle)

    async def do_stop_workspace(self, project: str, workspace: str) -> None:
        here = [
            a.session
            for a in self.registry.agents.values()
            if (a.session.project, a.session.workspace) == (project, workspace)
        ]
        await asyncio.gather(*(self.do_stop(to=session.address, request_id="") for session in here))

    async def do_release(self, **fields: Any) -> wire.Leased:
        order = host_commands.Order(**fields)
        async with self.registry.lock(order.to):
            await self._admitted(order, "operate")
            machine = await self.registry.machine(order.to)
            machine.release()
            await self.registry.save(machine)
        return wire.Leased(handle=order.to.handle, holder=order.to.holder, lease=machine.session.lease.driver)

    async def _admitted(self, order: host_commands.Order, verb: Any, **flags: Any) -> Session:
        session = (await self.registry.machine(order.to)).session
        guards.check(guards.Attempt(verb, order.caller, session.project, session.workspace, session, **flags))
        return session

    async def _running(self, order: host_commands.Order, verb: str, **flags: bool) -> Agent:
        session = await self._admitted(order, verb, **flags)
        if agent := self.registry.agents.get(order.to.key):
            return agent
        raise Died(f"{session.handle} has died ({session.cause})", details={"cause": session.cause})

    def _changed(self, agent: Agent) -> None:
        if agent.session.alive:
            self.sends.drain(agent)
        elif not self.closing:  # after `pom down` even a first prompt waits for the next start
            spawn(self._fail_first_prompt(agent.session))

    async def _fail_first_prompt(self, session: Session) -> None:
        async with self.registry.lock(session):
            await self.sends.fail_first_prompt(session)
