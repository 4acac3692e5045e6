"""The node's heartbeat, and the lease on its tickets that each one renews.

Another node may take a ticket some time after the lease has lapsed. So while it is lapsed the ticket's agent is frozen,
with whatever it was running, and a tool call that still arrives is held. If the ticket is still ours when Redis is
back, the agent goes on where it was.
"""

import asyncio
import logging
import os
import shutil
import time
from contextlib import suppress

import psutil

from pomelo import __version__
from pomelo.core import platform, processes
from pomelo.core.records import Node
from pomelo.store import nodes
from pomelo.store.connection import RedisError
from pomelo.workers.host.registry import Registry

SESSION_MEMORY = 300 * 1024 * 1024  # Claude Code, and room for what it runs
SESSION_DISK = 250 * 1024 * 1024
log = logging.getLogger(__name__)


class NodeLease:
    def __init__(self, registry: Registry, offered: bool) -> None:
        self._registry = registry
        home = registry.home
        self._node = Node(name=home.node, version=__version__, offered=offered, capacity=0, sessions=0, home=home.id)

    async def run(self) -> None:
        while True:
            try:
                async with asyncio.timeout(nodes.HEARTBEAT_S):
                    await self.renew()
            except (RedisError, OSError):
                await asyncio.sleep(0.5)
            else:
                await asyncio.sleep(nodes.HEARTBEAT_S)

    async def renew(self) -> None:
        registry, sent_at = self._registry, time.time()
        self._node.sessions, self._node.capacity = len(registry.agents), self._capacity()
        await registry.store.heartbeat(self._node)
        lapsed = time.time() > registry.lease_until
        if lapsed:  # after the heartbeat, which stops any further move
            for session in await registry.store.moved([agent.session for agent in registry.agents.values()]):
                registry.fence(session.project, session.workspace, session.epoch)
        # The wall clock, since the monotonic one stands still while a laptop sleeps.
        registry.lease_until = sent_at + nodes.DEAD_AFTER_MS / 1000
        self.enforce()
        if lapsed:
            for agent in list(registry.agents.values()):
                agent.notify()  # for its held calls

    def enforce(self) -> None:
        for agent in self._registry.agents.values():
            cut_off = self._registry.is_cut_off(agent)
            if cut_off and not agent.frozen and not agent.ending:
                log.warning("%s: the node's lease has lapsed; freezing it", agent.session.handle)
                agent.frozen = processes.freeze([agent.terminal.pid])
            elif agent.frozen and not cut_off:
                processes.thaw(agent.frozen)
                agent.frozen = []

    async def leave(self) -> None:
        await self._registry.store.heartbeat(self._node.model_copy(update={"alive": False, "sessions": 0}))

    def _capacity(self) -> int:
        with suppress(KeyError, ValueError):
            return int(os.environ["POM_CAPACITY"])
        memory, running = psutil.virtual_memory(), len(self._registry.agents)
        by_memory = min(
            running + memory.available // SESSION_MEMORY,
            (platform.memory_limit() or memory.total) // SESSION_MEMORY - 1,
        )
        return max(1, min(by_memory, running + shutil.disk_usage(self._registry.home.path).free // SESSION_DISK))
