"""Usage: python -m pomelo.workers.host HOME SOCKET_FD [--offered]"""

import asyncio
import logging
import os
import signal
import socket
import sys
from contextlib import suppress

import uvloop

from pomelo.agents.claude import files
from pomelo.core import platform
from pomelo.core.errors import Unavailable
from pomelo.core.settings import Home
from pomelo.store.connection import RedisError, Store
from pomelo.workers import serving
from pomelo.workers.host import deaths, held_hooks, open_dialogs, startup, turns
from pomelo.workers.host.agent import spawn
from pomelo.workers.host.lease import NodeLease
from pomelo.workers.host.listener import HookListener
from pomelo.workers.host.mcp_relay import McpRelay
from pomelo.workers.host.operations import Operations
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.viewers import Viewers

log = logging.getLogger("pomelo.host")


async def main(home: Home, listener: socket.socket, offered: bool) -> None:
    stop = asyncio.Event()
    registry = Registry(home)
    hooks = HookListener(registry)
    mcp = McpRelay(home, registry.by_secret)
    operations = Operations(registry, hooks.url, mcp.url)
    lease = NodeLease(registry, offered)
    Store(home.redis_url, patient=True).check()
    await registry.journal.open()
    parts = [spawn(work) for work in (registry.journal.run(), hooks.run(), mcp.run(), Viewers(registry).run())]
    await lease.renew()
    await deaths.recover(registry)
    parts += [spawn(_tick(registry, lease)), spawn(lease.run()), spawn(deaths.reap_forever(registry))]
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    server = await serving.serve(listener, operations.handle)
    log.info("ready")
    await asyncio.wait([spawn(stop.wait()), *parts], return_when=asyncio.FIRST_COMPLETED)
    server.close()
    operations.closing = True
    await asyncio.gather(*(deaths.end(registry, agent, "killed") for agent in list(registry.agents.values())))
    with suppress(Unavailable, RedisError, TimeoutError):  # the journal keeps it for the next host
        async with asyncio.timeout(3):
            await registry.journal.flushed()
            await lease.leave()
    os._exit(0)  # uvicorn would wait for its idle connections


async def _tick(registry: Registry, lease: NodeLease) -> None:
    while True:
        await asyncio.sleep(1)
        lease.enforce()
        unhooked = bool(registry.agents) and files.hooks_are_forbidden()
        for agent in list(registry.agents.values()):
            try:
                if unhooked and agent.hooks_work and not agent.cause:  # else it would run on with no policy
                    log.error("%s: %s", agent.session.handle, startup.NO_HOOKS)
                    agent.kill("crashed", startup.NO_HOOKS)
                if agent.cause or agent.terminal.exit_status() is not None:
                    deaths.end(registry, agent)
                elif not agent.frozen:
                    turns.tick(agent)
                    held_hooks.release_answered(agent)
                    open_dialogs.tick(agent)
                    deaths.keep_screen(agent)
            except Exception:
                log.exception("%s: cannot follow it", agent.session.handle)


if __name__ == "__main__":
    serving.start_logging()
    platform.adopt_orphans()
    platform.raise_file_limit()
    own_socket = socket.socket(fileno=int(sys.argv[2]))
    own_socket.set_inheritable(False)
    uvloop.run(main(Home(sys.argv[1]), own_socket, "--offered" in sys.argv))
