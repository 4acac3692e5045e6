"""Usage: python -m pomelo.workers.host HOME SOCKET_FD [--offered]"""

import asyncio
import logging
import os
import signal
import socket
import sys
from contextlib import suppress

import uvloop

from pomelo.agents import registry as agent_clis
from pomelo.core import platform
from pomelo.core.background import spawn
from pomelo.core.errors import Unavailable
from pomelo.core.settings import Home
from pomelo.store.connection import RedisError, Store
from pomelo.workers import serving
from pomelo.workers.host import deaths, orphans, recovery
from pomelo.workers.host.lease import NodeLease
from pomelo.workers.host.listener import HookListener
from pomelo.workers.host.mcp_relay import McpRelay
from pomelo.workers.host.operations import Operations
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.running import RunningSession
from pomelo.workers.host.viewers import Viewers

TICK_S = 1
LAST_FLUSH_S = 3
log = logging.getLogger("pomelo.host")


async def main(home: Home, listener: socket.socket, offered: bool) -> None:
    """Serve until SIGTERM, or until one of the host's parts fails. Then end every session."""
    registry = Registry(home)
    hooks = HookListener(registry)
    mcp = McpRelay(registry)
    operations = Operations(registry, hooks.url, mcp.url)
    lease = NodeLease(registry, offered)

    Store(home.redis_url, patient=True).check()
    await registry.journal.open()
    parts = [spawn(work) for work in (registry.journal.run(), hooks.run(), mcp.run(), Viewers(registry).run())]
    await lease.renew()
    await recovery.recover(registry)
    parts += [spawn(_tick_forever(registry, lease)), spawn(lease.run()), spawn(orphans.reap_forever(registry.all))]
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    server = await serving.serve(listener, operations.handle)
    log.info("ready")
    await asyncio.wait([spawn(stop.wait()), *parts], return_when=asyncio.FIRST_COMPLETED)

    server.close()
    await operations.close()
    with suppress(Unavailable, RedisError, TimeoutError):  # the journal keeps it for the next host
        async with asyncio.timeout(LAST_FLUSH_S):
            await registry.journal.flushed()
            await lease.leave()
    os._exit(0)  # uvicorn would wait for its idle connections


async def _tick_forever(registry: Registry, lease: NodeLease) -> None:
    while True:
        await asyncio.sleep(TICK_S)
        lease.enforce()
        for running in registry.all():
            try:
                _tick(registry, running)
            except Exception:
                log.exception("%s: cannot follow it", running.session.handle)


def _tick(registry: Registry, running: RunningSession) -> None:
    """Notice what nothing announces: a fault, an exit, or a turn's progress."""
    conversation = running.conversation
    fault = conversation.fault()
    if fault and not running.lifetime.cause:
        log.error("%s: %s", running.session.handle, fault)
        running.kill("crashed", fault)
    if running.lifetime.cause or conversation.process.exit_status() is not None:
        deaths.end(registry, running)
    elif not running.lifetime.is_frozen:
        conversation.tick()
        if conversation.screen:
            running.kept_screen.update(conversation.screen.terminal)


if __name__ == "__main__":
    serving.start_logging()
    platform.adopt_orphans()
    platform.raise_file_limit()
    agent_clis.import_bundled()
    own_socket = socket.socket(fileno=int(sys.argv[2]))
    own_socket.set_inheritable(False)
    uvloop.run(main(Home(sys.argv[1]), own_socket, "--offered" in sys.argv))
