"""Admitting sends, and delivering the queue in order."""

import asyncio
from collections import OrderedDict

from pomelo.core.errors import NotSubmitted, PomeloError, Refused, Unavailable
from pomelo.core.records import Send, Session
from pomelo.sessions import guards, withdrawals
from pomelo.sessions.machine import lease_of
from pomelo.store import sessions, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import RedisError
from pomelo.workers.host import typist
from pomelo.workers.host.agent import Agent, Typing, spawn
from pomelo.workers.host.registry import Registry

REMEMBERED = 2000
RETRY_S = 0.1


class Sends:
    def __init__(self, registry: Registry) -> None:
        self.registry, self.store = registry, registry.store
        # Redis learns of a send a moment after the host does, and can forget it in a crash.
        self._recent: OrderedDict[str, Send] = OrderedDict()
        self._delivering: dict[str, tuple[Agent, Typing]] = {}  # by the send's id

    async def submit(self, send: Send) -> Send:
        """The send's record once it is typed, queued or failed. Raises a refusal, and then nothing is spent."""
        while True:
            agent = self.registry.agents.get(send.to.key)
            stored = await self.store.send(send.id)
            if send.queue:
                return await self._queued(agent, send, stored)
            target = agent.session if agent else (await self.registry.machine(send.to)).session
            waiting = await self._has_queue(send)
            deadline = await self._deadline(send)
            ages, spend = await self.store.send_ages(send.caller) if send.caller else ([], None)
            # Nothing awaits from here to the reservation, so of racing senders one gets through.
            if send.id in self._delivering:
                await self._until_delivered(send.id)
                continue
            if (known := self._recent.get(send.id) or stored) and known.blocks(send):
                return known
            attempt = self.attempt(send, target, ages)
            held = target.lease.driver == "person" and not send.take
            attempt.busy = bool(agent and agent.typing) or (waiting and not held)
            guards.check(attempt)
            if agent is None:
                raise Unavailable(f"{send.to.handle} is not on this node")
            send.depth = attempt.depth
            if await self._type(agent, send, spend, deadline):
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

    async def withdraw(self, send_id: str, error: PomeloError) -> None:
        """Fails a send that is queued or being typed, unless it becomes a turn first."""
        while True:
            if send_id in self._delivering:
                agent, typing = self._delivering[send_id]
                agent.withdraw(typing, error)
                await self._until_delivered(send_id)
            await self.registry.journal.flushed()
            send, change = await self.store.send_snapshot(send_id)
            if send is None:
                return
            session = (await self.registry.machine(send.to)).session
            if send_id in self._delivering:
                continue
            if not self._still_queued(send):
                return
            if await self.store.commit(change.include(withdrawals.failure(session, send, error))):
                self._remember(send)
                return

    async def fail_queue(self, session: Session) -> None:
        """For a session that was stopped or is being replaced."""
        for send_id in await self.store.queued(session):
            await self.withdraw(send_id, guards.ended_before(session))

    async def fail_first_prompt(self, session: Session) -> None:
        """For a session that has died. Whoever repeats its `start` gives that prompt again, so it must not stay."""
        for send_id in await self.store.queued(session):
            send = await self.store.send(send_id)
            if send and send.request_id == session.start_id:
                await self.withdraw(send_id, guards.ended_before(session))

    async def _queued(self, agent: Agent | None, send: Send, stored: Send | None) -> Send:
        """It is in the Redis list already, which fixes its order."""
        if stored is None:
            raise NotSubmitted("Redis lost the queued turn before it was typed; send it again")
        if stored.status != "queued":
            return stored
        if agent:
            if send.take:
                agent.machine.hand_to(lease_of(None))
            agent.queue_changed = True
            agent.save()
            return stored
        session = (await self.registry.machine(send.to)).session
        if session.alive:
            return stored
        await self.withdraw(send.id, guards.ended_before(session))  # the others may be waiting for a resume
        return await self.store.send(send.id) or stored

    async def _has_queue(self, send: Send) -> bool:
        """Whether queued sends come before this one. The host may not have heard of them, if their caller died."""
        for send_id in await self.store.queued(send.to, 1):
            if agent := self.registry.agents.get(send.to.key):
                agent.queue_changed = True
                self.drain(agent)
            first = await self.store.send(send_id)
            return first is not None and self._still_queued(first)
        return False

    async def _deadline(self, send: Send) -> float | None:
        """The send's deadline on the event loop's clock."""
        if send.deadline_ms is None:
            return None
        asked_at = asyncio.get_running_loop().time()
        return asked_at + (send.deadline_ms - await self.store.now_ms()) / 1000

    async def _type(self, agent: Agent, send: Send, claim: Change | None, deadline: float | None) -> bool:
        """False if it must be decided again, because a turn, another send or a withdrawal got in first."""
        loop = asyncio.get_running_loop()
        typing = typist.reserve(agent, send)
        self._delivering[send.id] = agent, typing
        timer = None
        if deadline is not None:
            timer = loop.call_at(deadline, agent.withdraw, typing, withdrawals.too_late(send.to))
        try:
            if claim and not await self.store.commit(claim):
                return False
            if deadline is not None and loop.time() >= deadline:
                agent.withdraw(typing, withdrawals.too_late(send.to))
            elif send.take and not send.queue:
                agent.machine.hand_to(lease_of(None))
            await typist.deliver(agent, typing)
        finally:
            if timer:
                timer.cancel()
            if agent.typing is typing:
                agent.typing = None
            if send.settled:
                self._remember(send)
            del self._delivering[send.id]
            typing.over.set()
            agent.notify()
        return send.settled

    async def _until_delivered(self, send_id: str) -> None:
        await self._delivering[send_id][1].over.wait()

    async def _drain(self, agent: Agent) -> None:
        try:
            while agent.queue_changed and _can_take(agent):
                agent.queue_changed = False
                try:
                    await self.registry.journal.flushed()
                    for send_id in await self.store.queued(agent.session, 1):
                        agent.queue_changed = True
                        await self._take_first(agent, send_id)
                except (RedisError, PomeloError):
                    agent.queue_changed = True
                    await asyncio.sleep(RETRY_S)
        finally:
            agent.draining = False
            agent.notify()

    async def _take_first(self, agent: Agent, send_id: str) -> None:
        """Types the first send of the queue, or removes it if it no longer waits, so that it holds up no other."""
        session = agent.session
        send, change = await self.store.send_snapshot(send_id)
        workspaces.fenced(change, session.project, session.workspace, session.epoch)
        if send is not None and self._still_queued(send):
            deadline = await self._deadline(send)
            sessions.claim(change, send)
            if not _can_take(agent) or send_id in self._delivering:
                return
            if await self._type(agent, send, change, deadline):
                return
        else:
            if send is not None and send.status == "queued":  # Redis forgot its outcome in a crash
                sessions.put_send(change, self._recent[send_id], session.conversation_id)
            else:
                sessions.dequeue(change, session, send_id)
            if await self.store.commit(change.wake(sessions.topic(session, "idle"))):
                return
        agent.save()  # if the workspace has moved, Redis refuses this too, and that ends the agent
        await asyncio.sleep(RETRY_S)

    def _still_queued(self, send: Send) -> bool:
        known = self._recent.get(send.id)
        return send.status == "queued" and not (known and known.blocks(send))

    def _remember(self, send: Send) -> None:
        self._recent[send.id] = send.model_copy(update={"text": ""})
        if len(self._recent) > REMEMBERED:
            self._recent.popitem(last=False)


def _can_take(agent: Agent) -> bool:
    return agent.session.takes_queue and not agent.typing
