"""Admitting sends, and delivering the queue in order."""

import asyncio
from collections import OrderedDict

from pomelo.core.errors import NotSubmitted, PomeloError, Refused, TimedOut, Unavailable
from pomelo.core.records import Send, Session
from pomelo.sessions import guards
from pomelo.sessions.machine import Machine, lease_of
from pomelo.store.change import Change
from pomelo.store.connection import RedisError
from pomelo.workers.host import typist
from pomelo.workers.host.agent import Agent, spawn
from pomelo.workers.host.registry import Registry

REMEMBERED = 2000


class Sends:
    def __init__(self, registry: Registry) -> None:
        self.registry, self.store = registry, registry.store
        # Redis learns of a send a moment after the host does, and can forget it in a crash.
        self._recent: OrderedDict[str, Send] = OrderedDict()

    async def submit(self, send: Send) -> Send:
        """The send's record once it is typed, queued or failed. Raises a refusal, and then nothing is spent."""
        while True:
            agent = self.registry.agents.get(send.to.key)
            stored = await self.store.send(send.id)
            if send.queue:
                return await self._queued(agent, send, stored)
            target = agent.session if agent else (await self.registry.machine(send.to)).session
            waiting = await self.store.queued(send.to, 1)
            ages, spend = await self.store.send_ages(send.caller) if send.caller else ([], None)
            # Nothing awaits from here to the reservation, so of racing senders one gets through.
            if agent and agent.typing and agent.typing.send.id == send.id:
                await agent.until(lambda: not agent.typing, None)  # noqa: B023
                continue
            if (known := self._recent.get(send.id) or stored) and known.blocks(send):
                return known
            attempt = self.attempt(send, target, ages)
            held = target.lease.driver == "person" and not send.take
            attempt.busy = bool(agent and agent.typing) or (any(map(self._still_queued, waiting)) and not held)
            guards.check(attempt)
            if agent is None:
                raise Unavailable(f"{send.to.handle} is not on this node")
            send.depth = attempt.depth
            if await self._type(agent, send, spend):
                return send

    def attempt(self, send: Send, target: Session | None, ages: list[int]) -> guards.Attempt:
        sender = self.registry.agents.get(send.caller.key) if send.caller else None
        if send.caller and not sender:
            raise Refused("your own session has ended", "lease")
        flags = send.model_dump(include={"queue", "take", "as_person", "command"})
        where = (send.to.project, send.to.workspace)
        return guards.Attempt(
            "send", send.caller, *where, target, sender.session if sender else None, send_ages_ms=ages, **flags
        )

    def drain(self, agent: Agent) -> None:
        """Called at each change of the session."""
        if agent.queue_changed and not agent.draining and _can_take(agent):
            agent.draining = True
            spawn(self._drain(agent))

    async def withdraw(self, send_id: str) -> None:
        """Takes a send out of its queue, unless it is too late."""
        stored = await self.store.send(send_id)
        if stored and stored.status == "queued":
            agent = self.registry.agents.get(stored.to.key)
            machine = await self.registry.machine(stored.to)
            if self._still_queued(stored) and not (agent and agent.typing and agent.typing.send.id == send_id):
                late = TimedOut(f"{stored.to.handle} did not become free in time; the queued turn was withdrawn")
                await self._drop(
                    machine, stored, late if machine.session.alive else guards.ended_before(machine.session)
                )

    async def fail_queue(self, session: Session) -> None:
        for send in filter(self._still_queued, await self.store.queued(session)):
            await self._drop(await self.registry.machine(session), send, guards.ended_before(session))

    async def _drop(self, machine: Machine, send: Send, error: PomeloError) -> None:
        machine.fail_send(send, error, untyped=True)
        self._remember(send)
        await self.registry.save(machine)

    async def _queued(self, agent: Agent | None, send: Send, stored: Send | None) -> Send:
        """It is in the Redis list already, which fixes its order."""
        if stored is None:
            raise NotSubmitted("Redis lost the queued turn before it was typed; send it again")
        if stored.status == "queued" and agent:
            if send.take:
                agent.machine.hand_to(lease_of(None))
            agent.queue_changed = True
            agent.save()
        elif stored.status == "queued" and self._still_queued(stored):  # the others may be waiting for a resume
            machine = await self.registry.machine(send.to)
            if not machine.session.alive:
                await self._drop(machine, stored, guards.ended_before(machine.session))
        return stored

    async def _type(self, agent: Agent, send: Send, spend: Change | None = None) -> bool:
        """False if it must be decided again, because a turn or another send got in first."""
        typing = typist.reserve(agent, send)
        try:
            if spend and not await self.store.commit(spend):
                return False
            if send.take and not send.queue:
                agent.machine.hand_to(lease_of(None))
            await typist.deliver(agent, typing)
        finally:
            if agent.typing is typing:
                agent.typing = None
            if send.settled:
                self._remember(send)
            agent.notify()
        return send.settled

    async def _drain(self, agent: Agent) -> None:
        try:
            while agent.queue_changed and _can_take(agent):
                agent.queue_changed = False
                try:
                    await self.registry.journal.flushed()
                    waiting = await self.store.queued(agent.session, 1)
                except (RedisError, PomeloError):
                    agent.queue_changed = True
                    await asyncio.sleep(0.2)
                    continue
                if waiting:
                    agent.queue_changed = True
                    if not self._still_queued(waiting[0]):  # Redis has yet to hear of it again
                        await asyncio.sleep(0.05)
                    elif _can_take(agent):
                        await self._type(agent, waiting[0])
        finally:
            agent.draining = False
            agent.notify()

    def _still_queued(self, send: Send) -> bool:
        known = self._recent.get(send.id)
        return not (known and known.blocks(send))

    def _remember(self, send: Send) -> None:
        self._recent[send.id] = send.model_copy(update={"text": ""})
        if len(self._recent) > REMEMBERED:
            self._recent.popitem(last=False)


def _can_take(agent: Agent) -> bool:
    return agent.session.takes_queue and not agent.typing
