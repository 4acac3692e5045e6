"""A node's processes: starting them, restarting those that die, and ending them with all that they leave."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil

from pomelo.core import platform, processes, stack
from pomelo.core.errors import PomeloError
from pomelo.core.processes import STACK_MARK
from pomelo.core.settings import Home
from pomelo.runner.command import COMMAND_MARK
from pomelo.workers import redis_checks
from pomelo.workers.supervisor import anchor
from pomelo.workers.supervisor.home_files import HomeFiles
from pomelo.workers.supervisor.listeners import Listeners
from pomelo.workers.supervisor.standby import Standby

# Each process's module, in the order in which they stop.
MODULES = {
    "api": "pomelo.api",
    "flower": "pomelo.workers.flower",
    stack.SLOW_WORKER: "pomelo.workers.worker",
    "worker": "pomelo.workers.worker",
    "host": "pomelo.workers.host",
    "redis": "pomelo.workers.private_redis",
}
NODE_FLAG = "--offered"  # tells a supervisor or a host that it runs for `pom node`
CHECK_INTERVAL_S = 2
STOPPED_CHECKS = stack.STOPPED_S // CHECK_INTERVAL_S  # a count, so that a pause of the whole machine adds nothing
STOP_WAIT_S = 10  # between SIGTERM and SIGKILL
YOUNG_S = 3  # a process that dies before this age has failed to start
LONGEST_DELAY_S = 5
FAILING_DELAY_S = 1.5  # reached after five early deaths in a row
log = logging.getLogger("pomelo.supervisor")


class Children:
    """The processes of one node, by name. It begins with those that a killed supervisor left running."""

    def __init__(
        self, home: Home, projects: list[str] | None, files: HomeFiles, listeners: Listeners, standby: Standby
    ) -> None:
        self.names = _wanted_names()
        self.python = sys.executable
        self.running = stack.recorded_processes(home)
        self.running.pop("supervisor", None)
        self.exits: dict[str, int | None] = {}  # how each last ended: a status, minus a signal, or None if unknown
        self._home = home
        self._projects = projects
        self._files = files
        self._listeners = listeners
        self._standby = standby
        self._anchor = stack.recorded_anchor(home)
        self._has_adopted = bool(self.running or self._anchor)
        self._paused: set[str] = set()  # stopped on purpose, so not to be restarted
        self._delays: dict[str, float] = {}
        self._checks_while_stopped: Counter[str] = Counter()

    def pids(self) -> set[int]:
        return {process.pid for process in self.running.values()}

    def failing(self) -> list[str]:
        """Return the names of the processes that keep dying as they start."""
        return [name for name in self.names if self._keeps_dying(name)]

    def use_interpreter(self, python: str) -> None:
        """Start processes with that interpreter from now on, and forget how they failed with the last one."""
        self.python = python
        self._delays.clear()

    def watch_adopted_host(self) -> None:
        """Watch the host that a killed supervisor left, or end what that host left if it has died too."""
        if "host" in self.running:
            self._reap_on_exit(self.running["host"].pid)
        else:
            self._end_anchor()

    def start_missing(self) -> None:
        """Start every process that does not run, and restart from now on each one that dies."""
        self._paused.clear()
        for name in reversed(self.names):
            self._start(name)
        self.write_state()

    def reap(self) -> None:
        """Notice the processes that have ended, end what they left, and restart them unless they are paused."""
        statuses = _collect_exit_statuses()
        for name, process in list(self.running.items()):
            if processes.is_running(process):
                continue
            del self.running[name]
            if name == "host":
                self._end_anchor()  # which passes the host, and so its exit status, to this process
            statuses |= _collect_exit_statuses()  # it may have ended only now
            self.exits[name] = statuses.get(process.pid)
            if name == "redis":
                self._listeners.redis_ended()
            if name in ("host", stack.SLOW_WORKER):
                self._end_orphaned_agents()
            if name not in self._paused:
                log.warning("%s died; restarting it", name)
                self._start_later(name, failed_early=_is_young(process))

    def continue_stopped(self) -> None:
        """Continue each process that a signal has kept stopped for long. Nobody else may be there to do it."""
        for name, process in self.running.items():
            if not platform.is_stopped(process.pid):
                del self._checks_while_stopped[name]
                continue
            self._checks_while_stopped[name] += 1
            if self._checks_while_stopped[name] >= STOPPED_CHECKS:
                log.warning("%s has been stopped for %s s; continuing it", name, stack.STOPPED_S)
                processes.send_signal(process, signal.SIGCONT)

    def pause_all(self) -> None:
        """Restart nothing until `start_missing`."""
        self._paused.update(self.names)

    async def stop(self, names: list[str]) -> None:
        """Stop those processes until `start_missing`. The host and then Redis come last, as the others need them."""
        self._paused.update(names)
        await self._stop_together([name for name in names if name not in ("host", "redis")])
        await self._stop_together([name for name in names if name == "host"])
        await self._stop_together([name for name in names if name == "redis"])

    async def stop_all(self) -> None:
        """Stop every process in order, and then kill all that they have left."""
        await self.stop([*self.names, *(name for name in self.running if name not in self.names)])
        self._end_all_orphans()
        self.write_state()

    def kill_all(self) -> None:
        """Kill every process at once, with all that they have started."""
        self.pause_all()
        processes.end_trees({*platform.children(os.getpid()), *self.pids()})
        self._end_all_orphans()

    def write_state(self) -> None:
        """Record the processes and ports, so that they can be found when this supervisor is killed or hangs."""
        with suppress(OSError):  # a full disk must stop neither a restart nor a shutdown
            stack.record_state(self._home, self._files.home_id, self._listeners.ports(), self.running, self._anchor)

    def _start(self, name: str) -> None:
        if name in self.running or name in self._paused or self._files.home_is_gone():
            return
        try:
            pid = self._launch(name)
        except (OSError, PomeloError) as error:  # no memory, or a program that is being reinstalled
            log.error("cannot start %s: %s", name, error)
            self._start_later(name, failed_early=True)
            return
        self.running[name] = psutil.Process(pid)
        log.info("started %s, pid %s", name, pid)
        self.write_state()

    def _start_later(self, name: str, failed_early: bool) -> None:
        """Start the process from the event loop. One that keeps failing as it starts is tried more and more slowly."""
        delay = 0.0
        if failed_early:
            delay = min(self._delays.get(name, 0) * 2 + 0.05, LONGEST_DELAY_S)
        self._delays[name] = delay
        asyncio.get_running_loop().call_later(delay, self._start, name)

    def _launch(self, name: str) -> int:
        """Start the process, and return its pid."""
        sockets = self._listeners.descriptors_for(name)
        command = self._home.command(MODULES[name], *map(str, sockets), *self._arguments(name), python=self.python)
        env = {**os.environ, "POM_HOME": str(self._home.path), STACK_MARK: self._files.home_id}
        self._home.logs.mkdir(mode=0o700, exist_ok=True)
        with open(self._home.logs / f"{name}.log", "ab") as log_file:

            def launch() -> int:
                process = subprocess.Popen(
                    command,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log_file,
                    stderr=log_file,
                    pass_fds=sockets,
                    start_new_session=True,
                )
                return process.pid

            if name != "host" or not platform.LINUX:
                return launch()
            self._anchor, pid = anchor.start(launch, env)
        self._reap_on_exit(pid)
        return pid

    def _arguments(self, name: str) -> list[str]:
        """Return the process's arguments that follow its home and its sockets."""
        if name == "redis":
            return [redis_checks.redis_server()]
        if name == "worker":
            return [name]
        if name == stack.SLOW_WORKER:
            return [name, *(self._projects or [])]
        if name == "host" and self._projects is not None:
            return [NODE_FLAG]
        return []

    def _reap_on_exit(self, pid: int) -> None:
        """Reap as soon as the process exits, although it is not a child and so sends no SIGCHLD."""
        descriptor = platform.exit_descriptor(pid)
        if descriptor is None:  # the periodic check finds it
            return
        loop = asyncio.get_running_loop()

        def exited() -> None:
            loop.remove_reader(descriptor)
            os.close(descriptor)
            self.reap()

        loop.add_reader(descriptor, exited)

    async def _stop_together(self, names: list[str]) -> None:
        stopping = [self.running[name] for name in names if name in self.running]
        for process in self.running.values():  # a stopped one would hold up itself and those that need it
            processes.send_signal(process, signal.SIGCONT)
        for process in stopping:
            processes.send_signal(process, signal.SIGTERM)
        deadline = time.monotonic() + STOP_WAIT_S
        while True:
            alive = [process.pid for process in stopping if processes.is_running(process)]
            if not alive:
                break
            if time.monotonic() > deadline:
                processes.end_trees(alive)
            await asyncio.sleep(0.01)
        self.reap()

    def _keeps_dying(self, name: str) -> bool:
        if self._delays.get(name, 0) < FAILING_DELAY_S:
            return False
        return name not in self.running or _is_young(self.running[name])

    def _end_anchor(self) -> None:
        if self._anchor is not None:
            anchor.end(self._anchor)
            self._anchor = None

    def _orphans(self) -> set[int]:
        """Return the processes that this supervisor has adopted from its descendants."""
        orphans = set(platform.children(os.getpid())) - self.pids()
        if self._standby.pid is not None:
            orphans.discard(self._standby.pid)
        if self._anchor is not None:
            orphans.discard(self._anchor.pid)
        return orphans

    def _end_orphaned_agents(self) -> None:
        """End the orphans of a dead host or worker. A server of a set-up command ends with its own owner."""
        processes.end_trees(pid for pid in self._orphans() if not processes.variable(pid, COMMAND_MARK))

    def _end_all_orphans(self) -> None:
        self._end_anchor()
        processes.end_trees(self._orphans())
        if self._has_adopted:  # the orphans of adopted processes go to init
            end_marked(self._files.home_id)


def end_marked(home_id: str) -> None:
    """Kill the processes that any supervisor of that home has started, and those that have their environment."""
    marked = processes.with_variable(STACK_MARK, home_id)
    processes.end_trees(pid for pid in marked if pid != os.getpid())


def _wanted_names() -> list[str]:
    names = list(MODULES)
    if os.environ.get("POM_REDIS_URL"):
        names.remove("redis")
    if os.environ.get("POM_FLOWER_PORT") == "off":
        names.remove("flower")
    return names


def _collect_exit_statuses() -> dict[int, int]:
    """Collect the children that have ended, and return their exit statuses by pid."""
    statuses = {}
    with suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            statuses[pid] = os.waitstatus_to_exitcode(status)
    return statuses


def _is_young(process: psutil.Process) -> bool:
    return time.time() - process.create_time() < YOUNG_S
