"""Usage: python -m pomelo.workers.host HOME SOCKET_FD MCP_URL [--offered PROJECT_FOLDER...]"""

import asyncio
import logging
import os
import resource
import signal
import socket
import sys
from contextlib import suppress

import psutil
import uvloop

from pomelo import __version__
from pomelo.core import platform
from pomelo.core.errors import Unavailable
from pomelo.core.records import Node
from pomelo.core.settings import Home
from pomelo.store import nodes, workspaces
from pomelo.store.connection import RedisError, Store
from pomelo.workers import serving
from pomelo.workers.host import deaths, turns
from pomelo.workers.host.agent import spawn
from pomelo.workers.host.listener import HookListener
from pomelo.workers.host.operations import Operations
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.viewers import Viewers
from pomelo.workspaces import projects

SESSION_BYTES = 300 * 1024 * 1024  # Claude Code, and room for what it runs
log = logging.getLogger("pomelo.host")


async def main(home: Home, listener: socket.socket, mcp_url: str, offered: list[str]) -> None:
    stop = asyncio.Event()
    registry = Registry(home)
    hooks = HookListener(registry)
    operations = Operations(registry, hooks.url, mcp_url)
    node = Node(name=home.node, version=__version__, offered=bool(offered), capacity=_capacity(), sessions=0)
    store = Store(home.redis_url, patient=True)
    store.check()
    for project in map(projects.find, offered[1:]):
        workspaces.register_project(store, project.id, home.node, str(project.root))
    await registry.journal.open()
    parts = [spawn(work) for work in (registry.journal.run(), hooks.run(), Viewers(registry).run())]
    await deaths.recover(registry)
    parts += [spawn(_tick(registry)), spawn(_beat(registry, node))]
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
            await registry.store.heartbeat(node.model_copy(update={"alive": False, "sessions": 0}))
    os._exit(0)  # uvicorn would wait for its idle connections


async def _tick(registry: Registry) -> None:
    while True:
        await asyncio.sleep(1)
        for agent in list(registry.agents.values()):
            try:
                if agent.cause or agent.terminal.exit_status() is not None:
                    deaths.end(registry, agent)
                elif agent.reader:
                    turns.tick(agent)
            except Exception:
                log.exception("%s: cannot follow it", agent.session.handle)


async def _beat(registry: Registry, node: Node) -> None:
    while True:
        node.sessions = len(registry.agents)
        with suppress(RedisError):
            await registry.store.heartbeat(node)
        await asyncio.sleep(nodes.HEARTBEAT_S)


def _capacity() -> int:
    return max(1, psutil.virtual_memory().total // SESSION_BYTES - 2)


if __name__ == "__main__":
    serving.start_logging()
    platform.adopt_orphans()
    with suppress(ValueError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_240) if most > 0 else 10_240, most))
    own_socket = socket.socket(fileno=int(sys.argv[2]))
    own_socket.set_inheritable(False)
    uvloop.run(main(Home(sys.argv[1]), own_socket, sys.argv[3], sys.argv[4:]))
