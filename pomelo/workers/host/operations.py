"""What the host does for the node's workers and its API."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Any

from pomelo.core import wire
from pomelo.core.background import spawn
from pomelo.core.errors import Died, Unauthorized, not_an_operator
from pomelo.core.records import Address, Send, Session
from pomelo.sessions import guards, host_client, host_commands
from pomelo.sessions.host_client import CommandT, Operation, ReplyT
from pomelo.sessions.machine import lease_of
from pomelo.store.connection import RedisError, explain
from pomelo.workers import identity
from pomelo.workers.host import deaths, delivery
from pomelo.workers.host.answers import Answers
from pomelo.workers.host.launcher import Launcher
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.running import RunningSession
from pomelo.workers.host.sends import Sends
from pomelo.workers.host.starts import Starts


class Operations:
    """Carries out the operations that `sessions/host_client.py` declares, with one method for each."""

    def __init__(self, registry: Registry, hook_url: str, mcp_url: str) -> None:
        self.registry = registry
        self.sends = Sends(registry)
        self.starts = Starts(registry, Launcher(registry, hook_url, mcp_url, self._changed), self.sends)
        self.answers = Answers(registry)
        self._is_closing = False
        self._handlers: dict[str, Callable[[dict[str, Any]], Awaitable[object]]] = {}
        self._serve(host_client.PING, self.ping)
        self._serve(host_client.IDENTIFY, self.identify)
        self._serve(host_client.START, self.starts.start)
        self._serve(host_client.SEND, self.send)
        self._serve(host_client.WITHDRAW, self.withdraw)
        self._serve(host_client.INTERRUPT, self.interrupt)
        self._serve(host_client.ANSWER, self.answer)
        self._serve(host_client.STOP, self.stop)
        self._serve(host_client.STOP_WORKSPACE, self.stop_workspace)
        self._serve(host_client.RELEASE, self.release)

    def _serve(self, operation: Operation[CommandT, ReplyT], method: Callable[[CommandT], Awaitable[ReplyT]]) -> None:
        self._handlers[operation.name] = lambda fields: method(operation.command.model_validate(fields))

    async def handle(self, pid: int, operation: str, fields: dict[str, Any]) -> object:
        """Answer one call from the process `pid`. No process that this host started may call it."""
        if os.getpid() in identity.ancestry(pid):
            raise not_an_operator()
        try:
            reply = await self._handlers[operation](fields)
            if operation != host_client.IDENTIFY.name:
                await self.registry.journal.flushed(patiently=True)  # the caller's next read must see it
        except RedisError as error:
            raise explain(error) from None
        if isinstance(reply, wire.Model):
            return reply.model_dump(mode="json")
        return reply

    async def close(self) -> None:
        """End every session, because the host is shutting down."""
        self._is_closing = True
        await asyncio.gather(*(deaths.end(self.registry, running, "killed") for running in self.registry.all()))

    async def ping(self, command: host_commands.Ping) -> int:
        return os.getpid()

    async def identify(self, command: host_commands.Identify) -> Address | None:
        if command.line is None:
            return self._session_of_secret(command.secret, command.lists_tools)
        return self._session_of_process(command.line)

    async def send(self, send: Send) -> Send:
        record = await self.sends.submit(send)
        return record.model_copy(update={"text": ""})

    async def withdraw(self, command: host_commands.Withdraw) -> None:
        await self.sends.withdraw(command.send_id, command.error.to_exception())

    async def interrupt(self, command: host_commands.Interrupt) -> wire.Interrupted:
        running = await self._admitted_running(command, "interrupt", take=command.take, as_person=command.as_person)
        if command.take:
            running.machine.hand_to(lease_of(None))
            running.save()
        interrupted = await delivery.interrupt(running)
        return wire.Interrupted(handle=command.to.handle, interrupted=interrupted)

    async def answer(self, command: host_commands.Answer) -> wire.Answered:
        running = await self._admitted_running(command, "answer", always=command.answer.always)
        return await self.answers.answer(running, command)

    async def stop(self, command: host_commands.Stop) -> wire.Stopped:
        session = await self._admitted(command, "stop")
        running = self.registry.get(command.to)
        if running:
            await asyncio.wait([deaths.end(self.registry, running, "killed")])
        await self.sends.fail_queue(session)
        return wire.Stopped(stopped=command.to.handle)

    async def stop_workspace(self, command: host_commands.StopWorkspace) -> None:
        stops = []
        for running in self.registry.all():
            to = running.session.address
            if to.project == command.project and to.workspace == command.workspace:
                stops.append(self.stop(host_commands.Stop(to=to, request_id="")))
        await asyncio.gather(*stops)

    async def release(self, command: host_commands.Release) -> wire.Leased:
        to = command.to
        async with self.registry.lock(to):
            await self._admitted(command, "operate")
            machine = await self.registry.machine(to)
            machine.release()
            await self.registry.save(machine)
        return wire.Leased(handle=to.handle, holder=to.holder, lease=machine.session.lease.driver)

    def _session_of_secret(self, secret: str, lists_tools: bool) -> Address:
        running = self.registry.with_secret(secret)
        if running is None:
            raise Unauthorized("no session has that secret")
        if lists_tools:
            running.note_tools_listed()
        return running.session.address

    def _session_of_process(self, ancestry: list[int]) -> Address | None:
        mark = identity.orphan_mark(ancestry)
        for running in self.registry.all():
            if running.pid in ancestry or running.mark == mark:
                return running.session.address
        return None

    async def _admitted(self, command: host_commands.SessionCommand, verb: Any, **flags: Any) -> Session:
        """Return the session that the command is for, if the guard rails let its caller do that."""
        session = (await self.registry.machine(command.to)).session
        guards.check(guards.Attempt(verb, command.caller, session.project, session.workspace, session, **flags))
        return session

    async def _admitted_running(
        self, command: host_commands.SessionCommand, verb: str, **flags: bool
    ) -> RunningSession:
        """Return the running session that an admitted command is for, or raise Died."""
        session = await self._admitted(command, verb, **flags)
        running = self.registry.get(command.to)
        if running is None:
            raise Died(f"{session.handle} has died ({session.cause})", details={"cause": session.cause})
        return running

    def _changed(self, running: RunningSession) -> None:
        if running.session.alive:
            self.sends.drain(running)
        elif not self._is_closing:  # after `pom down` even a first prompt waits for the next start
            spawn(self._fail_first_prompt(running.session))

    async def _fail_first_prompt(self, session: Session) -> None:
        async with self.registry.lock(session):
            await self.sends.fail_first_prompt(session)
