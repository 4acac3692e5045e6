"""What every route works with: the store, pub/sub, and running a task."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, NoReturn, ParamSpec, TypeVar

from fastapi import Depends
from starlette.requests import HTTPConnection

from pomelo.core import deadlines, stack
from pomelo.core.errors import PomeloError, Refused, TimedOut
from pomelo.core.records import Caller
from pomelo.core.settings import Home
from pomelo.store import keys, metrics, nodes
from pomelo.store.change import Change
from pomelo.store.connection import OUTAGES, RedisError, Store, explain
from pomelo.store.hub import Hub
from pomelo.store.queue import jobs
from pomelo.store.queue.jobs import Job

P = ParamSpec("P")
T = TypeVar("T")
RECHECK_S = 5
NODE_PATIENCE_S = 20  # for a heartbeat from a node that is restarting, or that lost Redis too
ACCEPTED = "this call was accepted before that and may still run, so look before you repeat it"


class Services:
    def __init__(self, home: Home) -> None:
        self.home, self.store, self.hub = home, Store(home.redis_url), Hub(home.redis_url)
        # Celery announces a result on a channel named after the task, so the id holds the database's prefix.
        self._task_prefix = f"{self.store.channel_prefix}{home.node}."
        self._awaited: dict[str, set[asyncio.Queue[bytes | None]]] = {}

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The store blocks, so it is used from a thread."""
        return await asyncio.to_thread(function, *args, **kwargs)

    async def stash(self, **secrets: Any) -> str | None:
        """A reference into this node's vault; None if there is nothing to keep."""
        return await self.call(stack.stash_given, self.home, secrets)

    @asynccontextmanager
    async def within(self, timeout: float | None) -> AsyncIterator[None]:
        """Raises TimedOut a few seconds after a caller's timeout, whatever hangs inside. None means no limit."""
        try:
            async with asyncio.timeout(deadlines.limit(timeout, deadlines.API_GRACE_S)) as limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            cause = stack.name_stuck(self.home) or "Redis or a worker does not answer; see `pom doctor`"
            raise TimedOut(f"timed out: {cause}; {deadlines.MAY_TAKE_EFFECT}") from None

    async def run(
        self,
        name: str,
        node: str | None,
        label: str,
        request_id: str,
        params: dict[str, Any],
        slow: bool = False,
        due: float | None = None,
    ) -> Any:
        """Runs the task `pomelo.<name>` on a node, or on any, and returns its result or raises its error.

        The same `request_id` joins the same task, so a caller can repeat its call after any failure.
        Once the task is accepted, this outlasts an outage of Redis. It raises TimedOut soon after `due` seconds.
        """
        queue = keys.SHARED_QUEUE if node is None else keys.slow_queue(node) if slow else keys.node_queue(node)
        job = Job(f"pomelo.{name}", queue, label, params, f"{self._task_prefix}{request_id}.{name}")
        heard: asyncio.Queue[bytes | None] = asyncio.Queue()
        waiters = self._awaited.setdefault(keys.result(job.id), set())
        waiters.add(heard)
        try:
            if not (stored := await self.hub.get(keys.result(job.id))):
                if node and node != self.home.node and not await self.call(nodes.is_alive, self.store, node):
                    await self._give_up(job, nodes.down(node))
                await self.hub.commit(job.submit(Change()))
                try:
                    async with asyncio.timeout(deadlines.limit(due, deadlines.TASK_GRACE_S)):
                        stored = await self._result(job, node, heard)
                except TimeoutError:
                    await self._time_out(job, node)
            return jobs.outcome(stored)
        except asyncio.CancelledError:
            if len(waiters) == 1:
                self.hub.in_background(self.hub.commit(jobs.abandon(job.id)))
            raise
        finally:
            waiters.discard(heard)
            if not waiters:
                self._awaited.pop(keys.result(job.id), None)

    async def count_refusal(self, error: Exception) -> None:
        if isinstance(error, Refused):
            with suppress(RedisError):
                await self.hub.commit(metrics.count(Change(), "refusals", code=error.code))

    async def hear_results(self) -> None:
        async with self.hub.listen(keys.result(f"{self._task_prefix}*"), prefixed=False) as results:
            while True:
                channel, stored = await results.get()
                for waiters in [self._awaited.get(channel, set())] if stored else self._awaited.values():
                    for heard in waiters:
                        heard.put_nowait(stored)

    async def _result(self, job: Job, node: str | None, heard: asyncio.Queue[bytes | None]) -> bytes:
        """It comes over pub/sub. Now and then the task is submitted again, in case Redis has forgotten it."""
        node_seen = time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(RECHECK_S):
                    if stored := await heard.get():
                        return stored
            try:
                if stored := await self.hub.get(keys.result(job.id)):
                    return stored
                await self.hub.commit(job.submit(Change().write("SET", keys.PROBE, "", "EX", 1)))
                if node == self.home.node:
                    worker = "scenario-worker" if job.queue == keys.slow_queue(node) else "worker"
                    if failure := await self.call(stack.failing, self.home, (worker, "host")):
                        await self._give_up(job, failure)
                elif node is None or await self.call(nodes.is_alive, self.store, node):
                    node_seen = time.monotonic()
                elif time.monotonic() - node_seen > NODE_PATIENCE_S:
                    await self._give_up(job, nodes.down(node))
            except OUTAGES:
                node_seen = time.monotonic()  # no heartbeat could come
            except RedisError as error:
                raise PomeloError(f"{explain(error)}; {ACCEPTED}") from None

    async def _time_out(self, job: Job, node: str | None) -> NoReturn:
        cause = stack.name_stuck(self.home) or "Redis, a worker or the host does not answer; see `pom doctor`"
        outcome = deadlines.MAY_TAKE_EFFECT
        # A task for any node may be a queued send, which only the task itself can withdraw.
        with suppress(RedisError, TimeoutError):
            async with asyncio.timeout(0.5):
                if node is not None and await self.call(jobs.drop_if_waiting, self.store, job.id):
                    outcome = "the call was withdrawn"
        raise TimedOut(f"timed out: {cause}; {outcome}")

    async def _give_up(self, job: Job, error: PomeloError) -> NoReturn:
        """A task that has not begun must not run long after its caller was told no."""
        dropped = await self.call(jobs.drop_if_waiting, self.store, job.id)
        raise error if dropped else PomeloError(f"{error}; {ACCEPTED}")


async def _services(connection: HTTPConnection) -> Services:
    services: Services = connection.app.state.services
    return services


async def _caller(connection: HTTPConnection) -> Caller:
    caller: Caller = connection.state.caller
    return caller


WithServices = Annotated[Services, Depends(_services)]
WithCaller = Annotated[Caller, Depends(_caller)]
