"""The host's running sessions, and the records of those that do not run."""

import asyncio
import time
import weakref

from pomelo.core.records import Address, Session
from pomelo.core.settings import Home
from pomelo.sessions.machine import Machine
from pomelo.store import sessions
from pomelo.store.host_store import HostStore
from pomelo.workers.host.journal import Journal
from pomelo.workers.host.running import RunningSession


class Registry:
    """Owns the set of running sessions, and the time until which this node may run tickets."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.store = HostStore(home.redis_url, home.node)
        self.journal = Journal(home.path / "journal", self.store, self.fence)
        self._by_key: dict[str, RunningSession] = {}
        self._by_secret: dict[str, RunningSession] = {}
        self._lease_until = 0.0  # on the wall clock, since the monotonic one stands still while a laptop sleeps
        self._locks: weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock] = weakref.WeakValueDictionary()

    def add(self, running: RunningSession) -> None:
        self._by_key[running.session.key] = running
        self._by_secret[running.secret] = running

    def remove(self, running: RunningSession) -> None:
        del self._by_key[running.session.key]
        del self._by_secret[running.secret]

    def get(self, address: Address | None) -> RunningSession | None:
        """Return the session that runs here under that address.

        An operator, whose address is None, has none.
        """
        if address is None:
            return None
        return self._by_key.get(address.key)

    def with_key(self, key: str) -> RunningSession | None:
        return self._by_key.get(key)

    def with_secret(self, secret: str) -> RunningSession | None:
        return self._by_secret.get(secret)

    def all(self) -> list[RunningSession]:
        return list(self._by_key.values())

    @property
    def lease_has_lapsed(self) -> bool:
        """Whether the node's last heartbeat is so old that another node may take its tickets."""
        return time.time() > self._lease_until

    def extend_lease(self, until: float) -> None:
        self._lease_until = until

    def is_cut_off(self, running: RunningSession) -> bool:
        """Whether the session works on a ticket that another node may take."""
        return running.session.ticket and self.lease_has_lapsed

    def lock(self, address: Address) -> asyncio.Lock:
        """Return the lock that is held while a workspace's roles are read and one of them is launched."""
        return self._locks.setdefault((address.project, address.workspace), asyncio.Lock())

    async def roles(self, address: Address) -> dict[str, Session]:
        """Return the sessions of the address's workspace as they are now, by their roles."""
        await self.journal.flushed()
        found = {}
        for role, stored in (await self.store.sessions(address)).items():
            running = self.get(stored)
            found[role] = running.session if running else stored
        return found

    async def machine(self, address: Address) -> Machine:
        """Return the machine of a running session, or a new one over the stored record.

        Raise NotFound without one.
        """
        machine = None
        if self.get(address) is None:
            machine = await self._stored_machine(address)
        running = self.get(address)  # it may have been launched meanwhile
        if running:
            return running.machine
        if machine is None:
            raise sessions.missing(address)
        return machine

    async def _stored_machine(self, address: Address) -> Machine | None:
        session = (await self.roles(address)).get(address.role)
        if session is None:
            return None
        machine = Machine(session)
        if not session.alive:  # the loss of its node raised the epoch that its changes need
            machine.follow_epoch(await self.store.epoch(address) or session.epoch)
        return machine

    async def save(self, machine: Machine) -> None:
        """Store what a machine has recorded.

        Return once Redis has it, so that the caller's next read sees it.
        """
        running = self.get(machine.session)
        if running and running.machine is machine:
            running.save()
        else:
            self.journal.record(machine.session, machine.take())
        await self.journal.flushed()

    def fence(self, project: str, workspace: str, epoch: int) -> None:
        """Kill the sessions of a workspace that has moved on from that epoch."""
        for running in self.all():
            session = running.session
            if (session.project, session.workspace, session.epoch) == (project, workspace, epoch):
                running.kill("killed", "its node lost the workspace")
