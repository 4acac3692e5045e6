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
from pomelo.core import platform
from pomelo.core.records import Node
from pomelo.store import nodes
from pomelo.store.connection import RedisError
from pomelo.workers.host.registry import Registry

SESSION_MEMORY = 300 * 1024 * 1024  # an agent CLI, and room for what it runs
SESSION_DISK = 250 * 1024 * 1024
log = logging.getLogger(__name__)


class NodeLease:
    """Sends the heartbeats, and freezes the sessions of tickets while they fail."""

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
        """Send one heartbeat.

        After a lapse, kill the sessions whose workspaces have moved, and thaw the others.
        """
        registry = self._registry
        sent_at = time.time()
        self._node.sessions = len(registry.all())
        self._node.capacity = self._capacity()
        await registry.store.heartbeat(self._node)
        had_lapsed = registry.lease_has_lapsed
        if had_lapsed:  # after the heartbeat, which stops any further move
            sessions = [running.session for running in registry.all()]
            for session in await registry.store.moved(sessions):
                registry.fence(session.project, session.workspace, session.epoch)
        registry.extend_lease(until=sent_at + nodes.DEAD_AFTER_MS / 1000)
        self.enforce()
        if had_lapsed:
            for running in registry.all():
                running.waiter.notify()  # for its held calls

    def enforce(self) -> None:
        """Freeze the sessions that are cut off, and thaw those that no longer are."""
        for running in self._registry.all():
            lifetime = running.lifetime
            is_cut_off = self._registry.is_cut_off(running)
            if is_cut_off and not lifetime.is_frozen and not running.is_ending:
                log.warning("%s: the node's lease has lapsed; freezing it", running.session.handle)
                lifetime.freeze(running.pid)
            elif lifetime.is_frozen and not is_cut_off:
                lifetime.thaw()

    async def leave(self) -> None:
        """Tell the other nodes that this one has shut down."""
        await self._registry.store.heartbeat(self._node.model_copy(update={"alive": False, "sessions": 0}))

    def _capacity(self) -> int:
        """Return how many sessions the node has room for, counting those that run."""
        with suppress(KeyError, ValueError):
            return int(os.environ["POM_CAPACITY"])
        running = len(self._registry.all())
        memory = psutil.virtual_memory()
        total_memory = platform.memory_limit() or memory.total
        by_free_memory = running + memory.available // SESSION_MEMORY
        by_total_memory = total_memory // SESSION_MEMORY - 1
        by_disk = running + shutil.disk_usage(self._registry.home.path).free // SESSION_DISK
        return max(1, min(by_free_memory, by_total_memory, by_disk))
