"""Whether the parts behind this node's API answer, tried along the paths that real calls take."""

import asyncio
import os
from collections.abc import Awaitable
from typing import Any, TypedDict

from pomelo.api.services import Services
from pomelo.core import deadlines, rpc, stack
from pomelo.core.errors import PomeloError
from pomelo.sessions import task_types
from pomelo.sessions.host_client import HostClient
from pomelo.store.change import Change
from pomelo.store.connection import RedisError, explain
from pomelo.store.queue import jobs
from pomelo.store.queue.task_type import NoParams, TaskCall


class Problem(TypedDict):
    name: str  # of the part that has it
    detail: str


async def problems(services: Services) -> list[Problem]:
    """Return what is wrong with this node's parts. The workers need Redis, so they are not blamed while it fails."""
    stuck = stack.name_stuck(services.home)
    if stuck:
        return [Problem(name="stack", detail=stuck)]
    redis, host, worker, slow_worker = await asyncio.gather(
        _problem("redis", services.hub.commit(Change().probe())),
        _problem("host", _ask_host(services)),
        _problem("worker", _ping(services, slow=False)),
        _problem(stack.SLOW_WORKER, _ping(services, slow=True)),
    )
    if redis:
        return [found for found in (redis, host) if found]
    if slow_worker and await _is_busy(services, stack.SLOW_WORKER):
        slow_worker = None
    return [found for found in (host, worker, slow_worker) if found]


async def _problem(name: str, probe: Awaitable[Any]) -> Problem | None:
    try:
        await asyncio.wait_for(probe, deadlines.PROBE_S)
    except (TimeoutError, rpc.NoAnswer):
        return Problem(name=name, detail=deadlines.name_silent(name))
    except (PomeloError, RedisError) as error:
        return Problem(name=name, detail=explain(error).message)
    return None


async def _ask_host(services: Services) -> None:
    """Call the one operation of the host that does not wait for Redis."""
    host = HostClient(services.home, timeout_s=deadlines.PROBE_S)
    await services.call(host.session_of_process, [os.getpid()])


async def _ping(services: Services, slow: bool) -> None:
    await services.run(TaskCall(task_types.PING, NoParams(), "", services.home.node, slow))


async def _is_busy(services: Services, kind: str) -> bool:
    """Return whether every thread of the worker has a task, which makes it slow and not hung."""
    running = await services.call(jobs.count_running, services.store, f"{kind}@{services.home.node}")
    return running >= jobs.THREADS
