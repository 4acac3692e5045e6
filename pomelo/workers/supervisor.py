"""Starts a node's processes and restarts what dies. It holds their sockets, so callers wait out a restart.

Usage: python -m pomelo.workers.supervisor HOME [--detach | --down | [--inherit JSON] [--offered PROJECT_FOLDER...]]

`--down` ends what a killed supervisor left running. `--inherit` is how a standby takes over (see standby.py).
"""

import asyncio
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from pomelo import __version__
from pomelo.core import platform, processes, rpc, stack
from pomelo.core.errors import Invalid, PomeloError, not_an_operator
from pomelo.core.processes import STACK_MARK
from pomelo.core.settings import Home, without_password
from pomelo.runner.command import COMMAND_MARK
from pomelo.workers import children, housekeeping, identity, serving, standby
from pomelo.workers.children import Child
from pomelo.workers.standby import Inheritance, Standby
from pomelo.workers.vault import Secrets, Vault

DEFAULT_PORTS = {"api": 7411, "flower": 5555}
UNIX_SOCKETS = ("supervisor", "api", "host", "redis")
TICK_S = 2
YOUNG_S = 3
FAILING_DELAY_S = 1.5  # reached after five early deaths in a row
STOPPED_TICKS = stack.STOPPED_S // TICK_S  # counted in ticks, so that a pause of the whole machine does not count
log = logging.getLogger("pomelo.supervisor")


class Supervisor:
    def __init__(self, home: Home, offered: list[str], inheritance: Inheritance) -> None:
        """`offered` is `--offered` and the folders after it, or empty."""
        self.home, self.offered = home, offered
        self.python, self.version = sys.executable, __version__
        self.lock = inheritance.lock
        self.vault = Vault(inheritance.vault)
        self.sockets = {name: socket.socket(fileno=number) for name, number in inheritance.sockets.items()}
        self.is_successor = bool(self.sockets)
        self.standby: Standby | None = None
        self.server: asyncio.Server | None = None
        self.running = stack.recorded_processes(home)  # what a killed supervisor left
        self.running.pop("supervisor", None)
        self.has_adopted = bool(self.running)
        self.paused: set[str] = set()
        self.delays: dict[str, float] = {}
        self.exits: dict[str, int | None] = {}  # how each one last ended: a status, minus a signal, or None if unknown
        self.stopped_ticks: Counter[str] = Counter()
        self.redis_had_socket = False
        self.owner = stack.scratch_owner(home)
        self.home_id = inheritance.home_id
        self.kept_files: dict[Path, str] = {}
        self.down = asyncio.Event()
        self.busy = asyncio.Lock()
        self.names = [name for name in children.NAMES if name != "redis" or not os.environ.get("POM_REDIS_URL")]
        if os.environ.get("POM_FLOWER_PORT") == "off":
            self.names.remove("flower")

    async def start(self) -> None:
        if not self.is_successor:
            await self._prepare()
        self.home_id = self.home.id
        self.kept_files = housekeeping.read_files(self.home)
        await self._serve()
        self._start_missing()
        self._renew_standby()

    async def run(self) -> None:
        """Looks after the node until it is told to shut down, or its home or its owner is gone."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.down.wait(), TICK_S)
            if self._home_is_gone():
                return self._end_at_once()
            if self.down.is_set() or (self.owner and not processes.is_running(self.owner)):
                return await self.shut_down()
            try:
                await self._tick()
            except OSError as error:  # such as a full disk
                log.warning("cannot look after the stack: %s", error)

    async def shut_down(self) -> None:
        async with self.busy:
            self._dismiss_standby()
            self._unlink_socket("api")
            await self.stop([*self.names, *self.running])
            self._end_orphans(everything=True)
            self._write_state()
            self._unlink_socket("supervisor")

    def child(self, name: str) -> Child:
        if name == "redis":
            program = children.redis_server()
            return Child(self.home.command("pomelo.workers.private_redis", program, python=self.python))
        if name == "host" and name not in self.sockets:
            self.sockets[name] = children.unix_listener(self.home, name)
        sockets = [self.sockets[key] for key in (name, f"{name}-tcp") if key in self.sockets]
        arguments = [str(listener.fileno()) for listener in sockets]
        if name == "host":
            arguments += self.offered[:1]
        module = {"api": "api", "host": "workers.host", "flower": "workers.flower"}.get(name, "workers.worker")
        if module == "workers.worker":
            arguments.append(name)
        if name == "scenario-worker":
            arguments += self.offered[1:]
        return Child(self.home.command(f"pomelo.{module}", *arguments, python=self.python), sockets)

    def url(self, name: str) -> str | None:
        if (listener := self.sockets.get(f"{name}-tcp")) is None:
            return None
        address, port = listener.getsockname()
        return f"http://{'127.0.0.1' if address == '0.0.0.0' else address}:{port}"

    def spawn(self, name: str) -> None:
        if name in self.running or name in self.paused or self._home_is_gone():
            return
        try:
            child = self.child(name)
            self.home.logs.mkdir(mode=0o700, exist_ok=True)
            with open(self.home.logs / f"{name}.log", "ab") as output:
                pid = subprocess.Popen(
                    child.command,
                    env={**os.environ, "POM_HOME": str(self.home.path), STACK_MARK: self.home_id},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[listener.fileno() for listener in child.sockets],
                    start_new_session=True,
                ).pid
        except (OSError, PomeloError) as error:  # no memory, or a program that is being reinstalled
            log.error("cannot start %s: %s", name, error)
            return self._spawn_later(name, failed_early=True)
        self.running[name] = psutil.Process(pid)
        log.info("started %s, pid %s", name, pid)
        self._write_state()

    def reap(self) -> None:
        statuses = _collect_children()
        for name, process in list(self.running.items()):
            if processes.is_running(process):
                continue
            del self.running[name]
            statuses |= _collect_children()  # it may have ended only now
            self.exits[name] = statuses.get(process.pid)
            if name == "redis":
                self.redis_had_socket = False
            if name in ("host", "scenario-worker"):
                self._end_orphans(everything=False)
            if name not in self.paused:
                log.warning("%s died; restarting it", name)
                self._spawn_later(name, failed_early=_is_young(process))

    async def stop(self, names: list[str]) -> None:
        self.paused.update(names)
        for group in ([n for n in names if n not in ("host", "redis")], ["host"], ["redis"]):
            stopping = [self.running[name] for name in group if name in names and name in self.running]
            for process in self.running.values():  # a stopped one would hold up itself and those that need it
                processes.send_signal(process, signal.SIGCONT)
            for process in stopping:
                processes.send_signal(process, signal.SIGTERM)
            deadline = time.monotonic() + 10
            while alive := [process.pid for process in stopping if processes.is_running(process)]:
                if time.monotonic() > deadline:
                    processes.end_trees(alive)
                await asyncio.sleep(0.01)
            self.reap()

    async def handle(self, pid: int, operation: str, arguments: dict[str, Any]) -> Any:
        own = pid in [process.pid for process in self.running.values()]
        line = [] if own else identity.ancestry(pid)
        if operation == "step_down":
            line = line[1:]  # the caller is a supervisor itself
        if line and identity.is_inside(line, self.home):
            if operation == "status":
                return {"node": self.home.node, "version": self.version}
            raise not_an_operator()
        return await getattr(self, f"do_{operation}")(**arguments)

    async def do_status(self) -> dict[str, Any]:
        return {
            "node": self.home.node,
            "version": self.version,
            "home": str(self.home.path),
            "api_url": self.url("api"),
            "flower_url": self.url("flower"),
            "redis_url": without_password(self.home.redis_url),
            "failing": [name for name in self.names if self._keeps_dying(name)],
            "exits": self.exits,
            "supervisor_pid": os.getpid(),
            "processes": [{"name": name, "pid": self.running[name].pid} for name in self.names if name in self.running],
        }

    async def do_stash(self, secrets: Secrets) -> str:
        return self.vault.stash(self.home.token, secrets)

    async def do_fetch(self, reference: str) -> Secrets:
        return self.vault.fetch(reference)

    async def do_restart(self, python: str, version: str) -> None:
        """All but the host, so that agents live on."""
        async with self.busy:
            await self.stop([name for name in self.names if name != "host"])
            self.python, self.version = python, version
            self.delays.clear()
            housekeeping.furnish(self.home, self.python, bool(self.offered))
            self.kept_files = housekeeping.read_files(self.home)
            self._start_missing()
            self._renew_standby()

    async def do_down(self) -> None:
        self.down.set()

    async def do_step_down(self) -> dict[str, Secrets]:
        """Leaves the processes and the vault to a `pom node` that was killed and has been started again."""
        if not (self.is_successor and self.offered):
            raise _already_runs(self.home)
        self.paused.update(self.names)
        self._dismiss_standby()
        self.standby = None  # so that no tick renews it
        asyncio.get_running_loop().call_later(0.5, os._exit, 0)  # after the reply
        return self.vault.entries

    async def _prepare(self) -> None:
        housekeeping.furnish(self.home, self.python, bool(self.offered))
        if "redis" in self.names:
            children.redis_server()  # raises if there is none
        else:
            children.check_redis(self.home, joining=True)
        # Of what a killed supervisor left, the host stays, with its agents. The rest holds ports that we need.
        await self.stop([name for name in self.running if name not in ("host", "redis")])
        patience_s = 3 if "host" in self.running else 0  # a process that was just stopped can hold its port a moment
        last_ports = stack.recorded_state(self.home).get("ports", {})
        for name, default in DEFAULT_PORTS.items():
            if name in self.names:
                chosen = os.environ.get(f"POM_{name.upper()}_PORT", "")
                if chosen and not (chosen.isdigit() and int(chosen) < 65536):
                    raise Invalid(f"POM_{name.upper()}_PORT must be a port number, not {chosen!r}")
                # Also where any port will do, the last one comes first: browsers and other machines call it.
                fixed = int(chosen or 0)
                port = fixed or last_ports.get(name, 0 if chosen else default)
                address = os.environ.get("POM_BIND", "127.0.0.1")
                self.sockets[f"{name}-tcp"] = children.tcp_listener(address, port, bool(fixed), patience_s)
        for name in ("api", "supervisor"):
            self.sockets[name] = children.unix_listener(self.home, name)

    async def _serve(self) -> None:
        if self.server:
            self.server.close()
        self.server = await serving.serve(self.sockets["supervisor"].dup(), self.handle)

    async def _tick(self) -> None:
        self.reap()  # an adopted process sends no SIGCHLD
        self.continue_stopped()
        housekeeping.rotate_logs(self.home)
        if self.standby and not self.standby.is_running:
            self._renew_standby()
        files = [*self.kept_files, self.home.path / stack.LOCK_FILE, self.home.path / stack.STATE_FILE]
        if self._lost_sockets() or not all(path.exists() for path in files):
            await asyncio.sleep(0.5)  # the whole home may be on its way out
            async with self.busy:
                if not self._home_is_gone():
                    self._mend_files()
                    await self._mend_sockets()

    def continue_stopped(self) -> None:
        """Nobody may be there to do it, and it can lose nothing."""
        for name, process in self.running.items():
            if not platform.is_stopped(process.pid):
                del self.stopped_ticks[name]
                continue
            self.stopped_ticks[name] += 1
            if self.stopped_ticks[name] >= STOPPED_TICKS:
                log.warning("%s has been stopped for %s s; continuing it", name, stack.STOPPED_S)
                processes.send_signal(process, signal.SIGCONT)

    def _lost_sockets(self) -> list[str]:
        """The processes whose socket files have been deleted."""
        owners = [name for name in UNIX_SOCKETS if name == "supervisor" or name in self.running]
        lost = [name for name in owners if not os.path.exists(self.home.socket(name))]
        if "redis" in owners and "redis" not in lost:
            self.redis_had_socket = True
        if lost == ["redis"] and not self.redis_had_socket:  # it makes its own, and is still starting
            return []
        return lost

    def _mend_files(self) -> None:
        """Without the lock a second supervisor could start, and without the state a standby would find nothing."""
        self.home.create()
        housekeeping.restore_files(self.kept_files)
        self._write_state()
        if not (self.home.path / stack.LOCK_FILE).exists():
            deleted, self.lock = self.lock, _take_lock(self.home)
            os.close(deleted)
            self._renew_standby()

    async def _mend_sockets(self) -> None:
        """A process cannot be given a new socket, so it is restarted. The sessions of a host can be resumed."""
        lost = self._lost_sockets()
        if not lost:
            return
        log.warning("sockets in %s were deleted; restarting: %s", self.home.run, ", ".join(lost))
        for name in lost:
            if name in self.sockets:
                self.sockets.pop(name).close()
            if name != "redis":
                self.sockets[name] = children.unix_listener(self.home, name)
        if "supervisor" in lost:
            await self._serve()
        self._renew_standby()
        await self.stop([name for name in lost if name != "supervisor"])
        self._start_missing()

    def _home_is_gone(self) -> bool:
        return housekeeping.is_gone(self.home, self.home_id)

    def _end_at_once(self) -> None:
        """Nothing can be saved without the home, and a process that ended in order might write to a new one."""
        log.error("%s has been deleted; ending the stack", self.home.path)
        self._dismiss_standby()
        self.paused.update(self.names)
        processes.end_trees({*platform.children(os.getpid()), *(process.pid for process in self.running.values())})
        self._end_orphans(everything=True)
        if not self.home.path.exists():
            shutil.rmtree(self.home.run, ignore_errors=True)  # that of a long path lies outside it

    def _renew_standby(self) -> None:
        sockets = {name: listener.fileno() for name, listener in self.sockets.items()}
        inheritance = Inheritance(self.lock, self.vault.memory_file, sockets, self.home_id)
        self._dismiss_standby()
        self.standby = Standby(self.home, self.python, inheritance, self.offered)

    def _dismiss_standby(self) -> None:
        if self.standby:
            self.standby.dismiss()

    def _spawn_later(self, name: str, failed_early: bool) -> None:
        """One that keeps failing as it starts is tried more and more slowly."""
        self.delays[name] = min(self.delays.get(name, 0) * 2 + 0.05, 5) if failed_early else 0
        asyncio.get_running_loop().call_later(self.delays[name], self.spawn, name)

    def _keeps_dying(self, name: str) -> bool:
        process = self.running.get(name)
        return self.delays.get(name, 0) >= FAILING_DELAY_S and (process is None or _is_young(process))

    def _start_missing(self) -> None:
        self.paused.clear()
        for name in reversed(self.names):
            self.spawn(name)
        self._write_state()

    def _end_orphans(self, everything: bool) -> None:
        """What a dead host's agents left. A server that a set-up command started lives until `pom down`."""
        orphans = set(platform.children(os.getpid())) - {process.pid for process in self.running.values()}
        if self.standby:
            orphans.discard(self.standby.pid)
        if everything and self.has_adopted:  # the orphans of adopted processes go to init
            orphans.update(_marked(self.home_id))
        processes.end_trees(pid for pid in orphans if everything or not processes.variable(pid, COMMAND_MARK))

    def _unlink_socket(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.home.socket(name))

    def _write_state(self) -> None:
        ports = {key[:-4]: listener.getsockname()[1] for key, listener in self.sockets.items() if key.endswith("-tcp")}
        with suppress(OSError):  # a full disk must stop neither a restart nor a shutdown
            stack.record_state(self.home, self.home_id, ports, self.running)


def _marked(home_id: str) -> list[int]:
    """The processes that any supervisor of that home has started, and those that have their environment."""
    return [pid for pid in psutil.pids() if pid != os.getpid() and processes.variable(pid, STACK_MARK) == home_id]


def _collect_children() -> dict[int, int]:
    """The exit codes of the children that have ended, by pid."""
    statuses = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return statuses


def _is_young(process: psutil.Process) -> bool:
    return time.time() - process.create_time() < YOUNG_S


def _already_runs(home: Home) -> PomeloError:
    return PomeloError(f"a stack already runs in {home.path}; see `pom status`")


def _take_lock(home: Home) -> int:
    lock = os.open(home.path / stack.LOCK_FILE, os.O_WRONLY | os.O_CREAT, 0o600)
    deadline = time.monotonic() + 5  # a command that only looks at the lock holds it for a moment
    while not stack.try_lock(lock):
        if time.monotonic() > deadline:
            raise _already_runs(home)
        time.sleep(0.01)
    return lock


async def main(home: Home, options: list[str], offered: list[str]) -> None:
    entries: dict[str, Secrets] = {}
    if standby.FLAG in options:
        inheritance = Inheritance.parse(options[options.index(standby.FLAG) + 1])
        if housekeeping.is_gone(home, inheritance.home_id):
            return processes.end_trees(_marked(inheritance.home_id))
    else:
        home.create()
        if offered and stack.is_supervised(home):
            entries = rpc.call(home, "supervisor", "step_down", stack.ANSWER_S)
        inheritance = Inheritance(_take_lock(home), platform.memory_file("pom-vault"), {})
        with suppress(FileNotFoundError):  # a new home gets one at the start
            inheritance.home_id = home.id
    os.chdir(home.path)
    supervisor = Supervisor(home, offered, inheritance)
    for reference, secrets in entries.items():
        supervisor.vault.put(reference, secrets)
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGCHLD, supervisor.reap)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(number, supervisor.down.set)
    if "--down" in options or (supervisor.is_successor and not supervisor.running):  # all were killed on purpose
        return await supervisor.shut_down()
    await supervisor.start()
    if "--detach" in options:
        os.dup2(2, 1)
    await supervisor.run()


if __name__ == "__main__":
    words = sys.argv[2:]
    first_offered = words.index("--offered") if "--offered" in words else len(words)
    if "--detach" in words[:first_offered]:
        if os.fork():
            os._exit(0)
        os.setsid()
    serving.start_logging()
    platform.adopt_orphans()
    platform.raise_file_limit()
    own_home = Home(sys.argv[1])
    try:
        asyncio.run(main(own_home, words[:first_offered], words[first_offered:]))
    except (PomeloError, OSError) as error:
        print(error if isinstance(error, PomeloError) else f"the stack cannot run in {own_home.path}: {error}")
        sys.exit(1)
