"""The life of a supervisor: its start, its periodic checks, a restart and its shutdown."""

import asyncio
import logging
import os
import shutil
from contextlib import suppress

from pomelo import __version__
from pomelo.core import processes, stack
from pomelo.core.settings import Home
from pomelo.workers import redis_checks, serving
from pomelo.workers.supervisor import home_files
from pomelo.workers.supervisor.children import CHECK_INTERVAL_S, NODE_FLAG, Children
from pomelo.workers.supervisor.home_files import HomeFiles
from pomelo.workers.supervisor.listeners import Listeners
from pomelo.workers.supervisor.operations import Operations
from pomelo.workers.supervisor.standby import Inheritance, Standby
from pomelo.workers.supervisor.vault import Vault

PORT_WAIT_S = 3  # a process that was just stopped can hold its port for a moment
log = logging.getLogger("pomelo.supervisor")


class Supervisor:
    """Looks after one node. `projects` are the folders of `pom node`, and None for a private stack."""

    def __init__(self, home: Home, projects: list[str] | None, inheritance: Inheritance, vault: Vault) -> None:
        self.home = home
        self.version = __version__
        self.vault = vault
        self.is_successor = bool(inheritance.sockets)  # it was the standby of a supervisor that was killed
        self.listeners = Listeners(home, inheritance.sockets)
        self._files = HomeFiles(home, inheritance.home_id, inheritance.lock)
        self._standby = Standby(home)
        self.children = Children(home, projects, self._files, self.listeners, self._standby)
        self._projects = projects
        self._scratch_owner = stack.scratch_owner(home)
        self._server: asyncio.Server | None = None
        self._shutdown_asked = asyncio.Event()
        self._busy = asyncio.Lock()  # held while processes are stopped, so that two changes do not interleave

    @property
    def is_node(self) -> bool:
        """Whether it runs for `pom node`."""
        return self._projects is not None

    async def start(self) -> None:
        """Start the node's processes that do not run yet. Raises what keeps the node from starting."""
        if not self.is_successor:
            home_files.prepare_home(self.home, self.children.python, self.is_node)
        self._files.remember()
        self.children.watch_adopted_host()
        if not self.is_successor:
            self._check_redis()
            await self._open_listeners()
        await self._serve()
        self.children.start_missing()
        self._renew_standby()

    async def run(self) -> None:
        """Look after the node until it is told to shut down, or its home or a scratch stack's owner is gone."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._shutdown_asked.wait(), CHECK_INTERVAL_S)
            if self._files.home_is_gone():
                self._end_at_once()
                return
            if self._shutdown_asked.is_set() or self._scratch_owner_is_gone():
                await self.shut_down()
                return
            try:
                await self._check()
            except OSError as error:  # such as a full disk
                log.warning("cannot look after the stack: %s", error)

    def ask_to_shut_down(self) -> None:
        """Make `run` shut the node down and return."""
        self._shutdown_asked.set()

    async def shut_down(self) -> None:
        """Stop the node's processes in order, and end all that they leave."""
        async with self._busy:
            self._standby.dismiss()
            self.listeners.unlink("api")
            await self.children.stop_all()
            self.listeners.unlink("supervisor")

    async def restart(self, python: str, version: str) -> None:
        """Restart the node's processes with that interpreter. The host stays, so that agents live on."""
        async with self._busy:
            await self.children.stop([name for name in self.children.names if name != "host"])
            self.children.use_interpreter(python)
            self.version = version
            home_files.prepare_home(self.home, python, self.is_node)
            self._files.remember()
            self.children.start_missing()
            self._renew_standby()

    def step_down(self) -> None:
        """Exit in a moment, and leave the node's processes running for another supervisor."""
        self.children.pause_all()
        self._standby.dismiss()
        asyncio.get_running_loop().call_later(0.5, os._exit, 0)  # after the reply to the caller

    def _check_redis(self) -> None:
        if "redis" in self.children.names:
            redis_checks.redis_server()  # raises if there is none
        else:
            redis_checks.check_redis(self.home, joining=True)

    async def _open_listeners(self) -> None:
        # Of what a killed supervisor left, the host stays, with its agents. The rest holds ports that are needed.
        await self.children.stop([name for name in self.children.running if name not in ("host", "redis")])
        patience_s = PORT_WAIT_S if "host" in self.children.running else 0
        self.listeners.open_ports(self.children.names, patience_s)
        self.listeners.open_unix("api")
        self.listeners.open_unix("supervisor")

    async def _serve(self) -> None:
        if self._server:
            self._server.close()
        self._server = await serving.serve(self.listeners.unix("supervisor").dup(), Operations(self).handle)

    def _scratch_owner_is_gone(self) -> bool:
        return self._scratch_owner is not None and not processes.is_running(self._scratch_owner)

    async def _check(self) -> None:
        """Mend what has gone wrong without a signal that says so."""
        self.children.reap()  # an adopted process sends no SIGCHLD
        self.children.continue_stopped()
        home_files.rotate_logs(self.home)
        if self._standby.is_missing:
            self._renew_standby()
        if self.listeners.find_deleted(self.children.running) or self._files.any_is_deleted():
            await asyncio.sleep(0.5)  # the whole home may be on its way out
            async with self._busy:
                if not self._files.home_is_gone():
                    self._mend_files()
                    await self._mend_sockets()

    def _mend_files(self) -> None:
        """Write deleted files again.

        Without the lock a second supervisor could start, and without the state a standby would find no process.
        """
        self._files.restore()
        self.children.write_state()
        if self._files.lock_is_deleted():
            self._files.renew_lock()
            self._renew_standby()

    async def _mend_sockets(self) -> None:
        """Open deleted sockets again. A process cannot be given a new socket, so it is restarted."""
        deleted = self.listeners.find_deleted(self.children.running)
        if not deleted:
            return
        log.warning("sockets in %s were deleted; restarting: %s", self.home.run, ", ".join(deleted))
        for name in deleted:
            if name != "redis":  # it opens its own
                self.listeners.open_unix(name)
        if "supervisor" in deleted:
            await self._serve()
        self._renew_standby()
        await self.children.stop([name for name in deleted if name != "supervisor"])
        self.children.start_missing()

    def _end_at_once(self) -> None:
        """Kill the node's processes.

        Nothing can be saved without the home, and a process that ended in order might write to a new one.
        """
        log.error("%s has been deleted; ending the stack", self.home.path)
        self._standby.dismiss()
        self.children.kill_all()
        if not self.home.path.exists():
            shutil.rmtree(self.home.run, ignore_errors=True)  # that of a long path lies outside the home

    def _renew_standby(self) -> None:
        """Replace the standby by one that holds the present lock and sockets."""
        inheritance = Inheritance(
            lock=self._files.lock,
            vault=self.vault.memory_file,
            sockets=self.listeners.descriptors(),
            home_id=self._files.home_id,
        )
        arguments = []
        if self._projects is not None:
            arguments = [NODE_FLAG, *self._projects]
        self._standby.renew(self.children.python, inheritance, arguments)
