"""Whether the parts behind this node's API answer, tried along the paths that real calls take."""

import asyncio
import os
import uuid
from collections.abc import Awaitable
from typing import Any

from pomelo.api.services import Services
from pomelo.core import deadlines, rpc, stack
from pomelo.core.errors import PomeloError
from pomelo.store import keys
from pomelo.store.change import Change
from pomelo.store.connection import RedisError, explain
from pomelo.store.queue import jobs

Problem = dict[str, str]  # `name` and `detail`


async def problems(services: Services) -> list[Problem]:
    """The workers need Redis, so they are not blamed while it fails."""
    if words := stack.name_stuck(services.home):
        return [{"name": "stack", "detail": words}]
    redis, host, worker, slow_worker = await asyncio.gather(
        _problem("redis", services.hub.commit(Change().write("SET", keys.PROBE, "", "EX", 1))),
        _problem("host", _ask_host(services)),
        _problem("worker", _ping(services, slow=False)),
        _problem("scenario-worker", _ping(services, slow=True)),
    )
    if redis:
        return [found for found in (redis, host) if found]
    if slow_worker and await _is_busy(services, "scenario-worker"):
        slow_worker = None
    return [found for found in (host, worker, slow_worker) if found]


async def _problem(name: str, probe: Awaitable[Any]) -> Problem | None:
    try:
        await asyncio.wait_for(probe, deadlines.PROBE_S)
    except (TimeoutError, rpc.NoAnswer):
        return {"name": name, "detail": deadlines.name_silent(name)}
    except (PomeloError, RedisError) as error:
        return {"name": name, "detail": explain(error).message}
    return None


async def _ask_host(services: Services) -> None:
    """`identify` is the one operation that does not wait for Redis."""
    await services.call(rpc.call, services.home, "host", "identify", deadlines.PROBE_S, line=[os.getpid()])


async def _ping(services: Services, slow: bool) -> None:
    await services.run("ping", services.home.node, "", uuid.uuid4().hex, {}, slow)


async def _is_busy(services: Services, kind: str) -> bool:
    """Whether every thread of the worker has a task, which makes it slow and not hung."""
    return await services.call(jobs.count_running, services.store, f"{kind}@{services.home.node}") >= jobs.THREADS
