"""What every route works with: the store, pub/sub, this node's processes, and running a task."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, NoReturn, ParamSpec, TypeVar

from fastapi import Depends
from starlette.requests import HTTPConnection

from pomelo.core import deadlines, stack
from pomelo.core.errors import PomeloError, Refused, TimedOut
from pomelo.core.records import Caller
from pomelo.core.settings import Home
from pomelo.core.supervisor_client import SupervisorClient
from pomelo.sessions.host_client import HostClient
from pomelo.store import channels, metrics, nodes
from pomelo.store.change import Change
from pomelo.store.connection import OUTAGES, RedisError, Store, explain
from pomelo.store.hub import Hub
from pomelo.store.queue import jobs
from pomelo.store.queue.jobs import Job
from pomelo.store.queue.task_type import ResultT, TaskCall

P = ParamSpec("P")
T = TypeVar("T")
# Gets a task's stored result, or None whenever pub/sub has connected and so may have missed it.
ResultQueue = asyncio.Queue[bytes | None]
RECHECK_S = 5
NODE_PATIENCE_S = 20  # for a heartbeat from a node that is restarting, or that lost Redis too
ACCEPTED = "this call was accepted before that and may still run, so look before you repeat it"


class Services:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.store = Store(home.redis_url)
        self.hub = Hub(home.redis_url)
        self.host = HostClient(home)
        self.supervisor = SupervisorClient(home)
        # Celery announces a result on a channel named after the task, so the id holds the database's prefix.
        self._task_prefix = f"{self.store.channel_prefix}{home.node}."
        self._waiters: dict[str, set[ResultQueue]] = {}  # by the channel of the task's result

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a function that blocks, as the store's do, in a thread."""
        return await asyncio.to_thread(function, *args, **kwargs)

    async def stash_env(self, env: dict[str, str] | None) -> str | None:
        """Keep a caller's environment in this node's vault. Return its reference, or None if there is none to keep."""
        return await self.call(stack.stash_given, self.home, env)

    @asynccontextmanager
    async def within(self, timeout: float | None) -> AsyncIterator[None]:
        """Raise TimedOut a few seconds after a caller's timeout, whatever hangs inside. None means no limit."""
        try:
            async with asyncio.timeout(deadlines.limit(timeout, deadlines.API_GRACE_S)) as limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            cause = stack.name_stuck(self.home) or "Redis or a worker does not answer; see `pom doctor`"
            raise TimedOut(f"timed out: {cause}; {deadlines.MAY_TAKE_EFFECT}") from None

    async def run(self, call: TaskCall[Any, ResultT], request_id: str | None = None) -> ResultT:
        """Run a task, and return its result or raise its error.

        The same `request_id` joins the same task, so a caller can repeat its call after any failure. Once the task is
        accepted, this outlasts an outage of Redis. It raises TimedOut soon after the call's timeout.
        """
        short_name = call.type.name.removeprefix("pomelo.")
        task_id = f"{self._task_prefix}{request_id or uuid.uuid4().hex}.{short_name}"
        job = call.type.job(call.params, call.queue, call.label, task_id)
        channel = channels.result(task_id)
        heard: ResultQueue = asyncio.Queue()
        waiters = self._waiters.setdefault(channel, set())
        waiters.add(heard)
        try:
            stored = await self.hub.result(task_id)
            if not stored:
                stored = await self._submit_and_wait(call, job, heard)
            return call.type.parse_result(jobs.outcome(stored))
        except asyncio.CancelledError:
            if len(waiters) == 1:  # the last caller has gone
                self.hub.in_background(self.hub.commit(jobs.abandon(task_id)))
            raise
        finally:
            waiters.discard(heard)
            if not waiters:
                self._waiters.pop(channel, None)

    async def count_refusal(self, error: Exception) -> None:
        """Add an error to the metrics, if it is a guard rail's."""
        if isinstance(error, Refused):
            with suppress(RedisError):
                await self.hub.commit(metrics.count(Change(), "refusals", code=error.code))

    async def hear_results(self) -> None:
        """Hand each result of this API's tasks to the calls that wait for it, until cancelled."""
        async with self.hub.listen(channels.result(f"{self._task_prefix}*"), prefixed=False) as results:
            while True:
                channel, stored = await results.get()
                waiters = self._waiters.get(channel, set())
                if not stored:  # a new connection: any result may have been missed
                    waiters = set().union(*self._waiters.values())
                for heard in waiters:
                    heard.put_nowait(stored)

    async def _submit_and_wait(self, call: TaskCall[Any, Any], job: Job, heard: ResultQueue) -> bytes:
        node = call.node
        if node and node != self.home.node and not await self.call(nodes.is_alive, self.store, node):
            await self._give_up(job, nodes.down(node))
        await self.hub.commit(job.submit(Change()))
        try:
            async with asyncio.timeout(deadlines.limit(call.timeout, deadlines.TASK_GRACE_S)):
                return await self._wait_for_result(call, job, heard)
        except TimeoutError:
            await self._time_out(job, node)

    async def _wait_for_result(self, call: TaskCall[Any, Any], job: Job, heard: ResultQueue) -> bytes:
        """Return the task's stored result, which comes over pub/sub. Give up if the task's node cannot run it.

        Now and then the task is submitted again, in case Redis has forgotten it.
        """
        node = call.node
        node_seen = time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(RECHECK_S):
                    stored = await heard.get()
                if stored:
                    return stored
            try:
                stored = await self.hub.result(job.id)
                if stored:
                    return stored
                await self.hub.commit(job.submit(Change().probe()))
                if node == self.home.node:
                    worker = stack.SLOW_WORKER if call.slow else "worker"
                    failure = await self.call(stack.failing, self.home, (worker, "host"))
                    if failure:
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
        """Raise `error`. A task that has not begun is dropped, so that it does not run after its caller was told no."""
        if await self.call(jobs.drop_if_waiting, self.store, job.id):
            raise error
        raise PomeloError(f"{error}; {ACCEPTED}")


async def _services(connection: HTTPConnection) -> Services:
    services: Services = connection.app.state.services
    return services


async def _caller(connection: HTTPConnection) -> Caller:
    caller: Caller = connection.state.caller
    return caller


WithServices = Annotated[Services, Depends(_services)]
WithCaller = Annotated[Caller, Depends(_caller)]
