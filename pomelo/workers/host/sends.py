"""Admitting sends, and delivering each session's queue in order."""

import asyncio
import weakref
from collections import OrderedDict
from dataclasses import dataclass

from pomelo.core.background import spawn
from pomelo.core.errors import NotSubmitted, PomeloError, Refused, Unavailable
from pomelo.core.records import Send, Session
from pomelo.sessions import guards, withdrawals
from pomelo.sessions.machine import admit_send, claim_send, lease_of
from pomelo.store import sessions, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import RedisError
from pomelo.workers.host.delivery import deliver
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.running import Delivery, RunningSession

REMEMBERED = 2000
RETRY_S = 0.1


@dataclass
class _QueueState:
    """What the host knows of one session's queue. The queue itself is in Redis."""

    may_have_sends: bool = True
    is_draining: bool = False


class Sends:
    """Owns the deliveries that are under way, the recent outcomes, and the draining of each queue."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._store = registry.store
        # Redis learns of a send a moment after the host does, and can forget it in a crash.
        self._recent: OrderedDict[str, Send] = OrderedDict()
        self._delivering: dict[str, tuple[RunningSession, Delivery]] = {}  # by the send's id
        self._queues: weakref.WeakKeyDictionary[RunningSession, _QueueState] = weakref.WeakKeyDictionary()

    # Admitting

    async def submit(self, send: Send) -> Send:
        """Return the send's record once it is typed, queued or failed.

        A refusal is raised, and spends nothing.
        """
        while True:
            running = self._registry.get(send.to)
            stored = await self._store.send(send.id)
            if send.queue:
                return await self._admit_queued(running, send, stored)
            target = running.session if running else await self._session_of(send)
            others_wait = await self._has_queue(send)
            deadline = await self._deadline(send)
            ages: list[int] = []
            spend = None  # the change that counts this send against its caller's rate
            if send.caller:
                ages, spend = await self._store.send_ages(send.caller)

            # Nothing awaits from here to the reservation, so of racing senders one gets through.
            if send.id in self._delivering:
                await self._until_delivered(send.id)
                continue
            known = self._recent.get(send.id) or stored
            if known and known.blocks(send):
                return known
            attempt = self.attempt(send, target, ages)
            queue_is_held = target.lease.driver == "person" and not send.take
            is_reserved = running is not None and running.delivery is not None
            attempt.busy = is_reserved or (others_wait and not queue_is_held)
            guards.check(attempt)
            if running is None:
                raise Unavailable(f"{send.to.handle} is not on this node")
            admit_send(send, attempt.depth)
            if await self._deliver(running, send, spend, deadline):
                return send

    def attempt(self, send: Send, target: Session | None, ages: list[int]) -> guards.Attempt:
        """Return what the guard rails need to know of a send.

        `ages` are those of its caller's earlier sends.
        """
        sender = self._registry.get(send.caller)
        if send.caller and not sender:
            raise Refused("your own session has ended", "lease")
        return guards.Attempt(
            "send",
            send.caller,
            send.to.project,
            send.to.workspace,
            target,
            sender.session if sender else None,
            send_ages_ms=ages,
            queue=send.queue,
            take=send.take,
            as_person=send.as_person,
            command=send.command,
        )

    async def enqueue(self, running: RunningSession, send: Send) -> None:
        """Put a send at the end of the session's queue, unless it is known already."""
        if await self._store.send(send.id) is None:
            running.machine.queue_send(send)
            self._queue(running).may_have_sends = True
            await self._registry.save(running.machine)

    async def _admit_queued(self, running: RunningSession | None, send: Send, stored: Send | None) -> Send:
        """Take note of a send that its caller has put in the queue, which fixes its order."""
        if stored is None:
            raise NotSubmitted("Redis lost the queued turn before it was typed; send it again")
        if stored.status != "queued":
            return stored
        if running:
            if send.take:
                running.machine.hand_to(lease_of(None))
            self._queue(running).may_have_sends = True
            running.save()
            return stored
        session = await self._session_of(send)
        if session.alive:
            return stored
        await self.withdraw(send.id, guards.ended_before(session))  # the others may be waiting for a resume
        return await self._store.send(send.id) or stored

    async def _has_queue(self, send: Send) -> bool:
        """Whether queued sends come before this one.

        The host may not have heard of them, if their caller died.
        """
        queued = await self._store.queued(send.to, 1)
        if not queued:
            return False
        running = self._registry.get(send.to)
        if running:
            self._queue(running).may_have_sends = True
            self.drain(running)
        first = await self._store.send(queued[0])
        return first is not None and self._is_still_queued(first)

    # Withdrawing

    async def withdraw(self, send_id: str, error: PomeloError) -> None:
        """Fail a send that is queued or being delivered, unless it becomes a turn first."""
        while True:
            if send_id in self._delivering:
                running, delivery = self._delivering[send_id]
                running.withdraw(delivery, error)
                await self._until_delivered(send_id)
            await self._registry.journal.flushed()
            send, change = await self._store.send_snapshot(send_id)
            if send is None:
                return
            session = await self._session_of(send)
            if send_id in self._delivering:
                continue
            if not self._is_still_queued(send):
                return
            change.include(withdrawals.failure(session, send, error))
            if await self._store.commit(change):
                self._remember(send)
                return

    async def fail_queue(self, session: Session) -> None:
        """Fail every queued send of a session that was stopped or is being replaced."""
        for send_id in await self._store.queued(session):
            await self.withdraw(send_id, guards.ended_before(session))

    async def fail_first_prompt(self, session: Session) -> None:
        """Fail the queued prompt of a dead session's `start`.

        Whoever repeats that start gives the prompt again.
        """
        for send_id in await self._store.queued(session):
            send = await self._store.send(send_id)
            if send and send.request_id == session.start_id:
                await self.withdraw(send_id, guards.ended_before(session))

    # Draining a queue

    def drain(self, running: RunningSession) -> None:
        """Begin to deliver the session's queue if it can take a turn.

        This is called at each of its changes.
        """
        queue = self._queue(running)
        if queue.may_have_sends and not queue.is_draining and _takes_queue(running):
            queue.is_draining = True
            spawn(self._drain(running, queue))

    def is_draining(self, running: RunningSession) -> bool:
        return self._queue(running).is_draining

    def _queue(self, running: RunningSession) -> _QueueState:
        return self._queues.setdefault(running, _QueueState())

    async def _drain(self, running: RunningSession, queue: _QueueState) -> None:
        try:
            while queue.may_have_sends and _takes_queue(running):
                queue.may_have_sends = False
                try:
                    await self._registry.journal.flushed()
                    queued = await self._store.queued(running.session, 1)
                    if queued:
                        queue.may_have_sends = True
                        await self._take_first(running, queued[0])
                except (RedisError, PomeloError):
                    queue.may_have_sends = True
                    await asyncio.sleep(RETRY_S)
        finally:
            queue.is_draining = False
            running.waiter.notify()

    async def _take_first(self, running: RunningSession, send_id: str) -> None:
        """Deliver the first send of the queue, or remove it if it no longer waits, so that it holds up no other."""
        session = running.session
        send, change = await self._store.send_snapshot(send_id)
        workspaces.fenced(change, session.project, session.workspace, session.epoch)
        if send is not None and self._is_still_queued(send):
            deadline = await self._deadline(send)
            claim_send(change, send)
            if not _takes_queue(running) or send_id in self._delivering:
                return
            if await self._deliver(running, send, change, deadline):
                return
        else:
            if send is not None and send.status == "queued":  # Redis forgot its outcome in a crash
                sessions.put_send(change, self._recent[send_id], session.conversation_id)
            else:
                sessions.dequeue(change, session, send_id)
            change.wake(sessions.topic(session, "idle"))
            if await self._store.commit(change):
                return
        running.save()  # if the workspace has moved, Redis refuses this too, and that ends the session
        await asyncio.sleep(RETRY_S)

    # Delivering

    async def _deliver(self, running: RunningSession, send: Send, claim: Change | None, deadline: float | None) -> bool:
        """Reserve the session, commit the claim, and deliver the send.

        Return False if the send must be decided again, because a turn, another send or a withdrawal got in first.
        """
        loop = asyncio.get_running_loop()
        delivery = running.reserve(send)
        self._delivering[send.id] = (running, delivery)
        timer = None
        if deadline is not None:
            timer = loop.call_at(deadline, running.withdraw, delivery, withdrawals.too_late(send.to))
        try:
            if claim and not await self._store.commit(claim):
                return False
            if deadline is not None and loop.time() >= deadline:
                running.withdraw(delivery, withdrawals.too_late(send.to))
            elif send.take and not send.queue:
                running.machine.hand_to(lease_of(None))
            await deliver(running, delivery)
        finally:
            if timer:
                timer.cancel()
            running.end_reservation(delivery)
            if send.settled:
                self._remember(send)
            del self._delivering[send.id]
            delivery.over.set()
            running.waiter.notify()
        return send.settled

    async def _until_delivered(self, send_id: str) -> None:
        _, delivery = self._delivering[send_id]
        await delivery.over.wait()

    async def _deadline(self, send: Send) -> float | None:
        """Return the send's deadline on the event loop's clock."""
        if send.deadline_ms is None:
            return None
        asked_at = asyncio.get_running_loop().time()
        left_ms = send.deadline_ms - await self._store.now_ms()
        return asked_at + left_ms / 1000

    async def _session_of(self, send: Send) -> Session:
        machine = await self._registry.machine(send.to)
        return machine.session

    def _is_still_queued(self, send: Send) -> bool:
        """Whether a stored send waits, and has no outcome here that Redis lacks."""
        known = self._recent.get(send.id)
        if known and known.blocks(send):
            return False
        return send.status == "queued"

    def _remember(self, send: Send) -> None:
        self._recent[send.id] = send.model_copy(update={"text": ""})
        if len(self._recent) > REMEMBERED:
            self._recent.popitem(last=False)


def _takes_queue(running: RunningSession) -> bool:
    return running.session.takes_queue and running.delivery is None
