"""The host's running agents, and the records of those that are not."""

import asyncio
import time
import weakref

from pomelo.core.records import Address, Session
from pomelo.core.settings import Home
from pomelo.sessions.machine import Machine
from pomelo.store import sessions
from pomelo.store.host_store import HostStore
from pomelo.workers.host.agent import Agent
from pomelo.workers.host.journal import Journal


class Registry:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.store = HostStore(home.redis_url, home.node)
        self.journal = Journal(home.path / "journal", self.store, self.fence)
        self.agents: dict[str, Agent] = {}  # by Address.key
        self.by_secret: dict[str, Agent] = {}
        self.lease_until = 0.0  # see lease.py
        self._locks: weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock] = weakref.WeakValueDictionary()

    def is_cut_off(self, agent: Agent) -> bool:
        """Whether it works on a ticket that another node may take, since this node's lease has lapsed."""
        return agent.session.ticket and time.time() > self.lease_until

    def lock(self, address: Address) -> asyncio.Lock:
        """Held while a workspace's roles are read and one of them is launched."""
        return self._locks.setdefault((address.project, address.workspace), asyncio.Lock())

    async def roles(self, address: Address) -> dict[str, Session]:
        """The sessions of its workspace, as they are now."""
        await self.journal.flushed()
        stored = await self.store.sessions(address)
        return {
            role: agent.session if (agent := self.agents.get(found.key)) else found for role, found in stored.items()
        }

    async def machine(self, address: Address) -> Machine:
        session = None if address.key in self.agents else (await self.roles(address)).get(address.role)
        if session and not session.alive:  # the loss of its node raised the epoch that its changes need
            session.epoch = await self.store.epoch(address) or session.epoch
        if agent := self.agents.get(address.key):
            return agent.machine
        if session is None:
            raise sessions.missing(address)
        return Machine(session)

    async def save(self, machine: Machine) -> None:
        """Returns once Redis has it, so that the caller's next read sees it."""
        if (agent := self.agents.get(machine.session.key)) and agent.machine is machine:
            agent.save()
        else:
            self.journal.record(machine.session, machine.take())
        await self.journal.flushed()

    def fence(self, project: str, workspace: str, epoch: int) -> None:
        """Kills the agents of a workspace that has moved on from that epoch."""
        for agent in self.agents.values():
            if (agent.session.project, agent.session.workspace, agent.session.epoch) == (project, workspace, epoch):
                agent.kill("killed", "its node lost the workspace")
