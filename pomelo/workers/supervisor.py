"""Starts a node's processes and restarts what dies. It holds their sockets, so callers wait out a restart.

Usage: python -m pomelo.workers.supervisor HOME [--detach | --offered PROJECT_FOLDER...]
"""

import asyncio
import fcntl
import hashlib
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any

import psutil

from pomelo import __version__
from pomelo.core import platform, processes
from pomelo.core.errors import Invalid, PomeloError, not_an_operator
from pomelo.core.settings import Home, without_password, write_private
from pomelo.workers import children, housekeeping, identity, serving
from pomelo.workers.children import Child
from pomelo.workspaces.shell import COMMAND_MARK

DEFAULT_PORTS = {"api": 7411, "flower": 5555}
VAULT_ENTRIES = 2000
YOUNG_S = 3
FAILING_DELAY_S = 1.5  # reached after five early deaths in a row
log = logging.getLogger("pomelo.supervisor")


class Supervisor:
    def __init__(self, home: Home, offered: list[str]) -> None:
        """`offered` is `--offered` and the folders after it, or empty."""
        self.home, self.offered = home, offered
        self.python, self.version = sys.executable, __version__
        self.running: dict[str, psutil.Process] = {}
        self.paused: set[str] = set()
        self.delays: dict[str, float] = {}
        self.sockets: dict[str, socket.socket] = {}
        self.vault: OrderedDict[str, Any] = OrderedDict()
        self.down = asyncio.Event()
        self.busy = asyncio.Lock()
        self.names = [name for name in children.NAMES if name != "redis" or not os.environ.get("POM_REDIS_URL")]
        if os.environ.get("POM_FLOWER_PORT") == "off":
            self.names.remove("flower")

    async def start(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self.reap)
        earlier = self._read_state()
        housekeeping.furnish(self.home, self.python, bool(self.offered))
        if "redis" in self.names:
            children.redis_server()  # raises if there is none
        else:
            children.check_redis(self.home, joining=True)
        await self._adopt(earlier.get("processes", {}))
        patience_s = 3 if "host" in self.running else 0  # a process that was just stopped can hold its port a moment
        for name, default in DEFAULT_PORTS.items():
            if name in self.names:
                chosen = os.environ.get(f"POM_{name.upper()}_PORT", "")
                if chosen and not (chosen.isdigit() and int(chosen) < 65536):
                    raise Invalid(f"POM_{name.upper()}_PORT must be a port number, not {chosen!r}")
                # Also where any port will do, the last one comes first: an adopted host's agents call it.
                fixed = int(chosen or 0)
                port = fixed or earlier.get("ports", {}).get(name, 0 if chosen else default)
                address = os.environ.get("POM_BIND", "127.0.0.1")
                self.sockets[f"{name}-tcp"] = children.tcp_listener(address, port, bool(fixed), patience_s)
        self.sockets["api"] = children.unix_listener(self.home, "api")
        self._start_missing()

    def child(self, name: str) -> Child:
        if name == "redis":
            return children.redis(self.home)
        if name == "host" and name not in self.sockets:
            self.sockets[name] = children.unix_listener(self.home, name)
        sockets = [self.sockets[key] for key in (name, f"{name}-tcp") if key in self.sockets]
        arguments = [str(listener.fileno()) for listener in sockets]
        if name == "host":
            arguments += [f"{self.url('api')}/mcp", *self.offered[:1]]
        module = {"api": "api", "host": "workers.host", "flower": "workers.flower"}.get(name, "workers.worker")
        if module == "workers.worker":
            arguments += [name, *self.offered[1:] * (name == "scenario-worker")]
        return Child(self.home.command(f"pomelo.{module}", *arguments, python=self.python), sockets)

    def url(self, name: str) -> str | None:
        if (listener := self.sockets.get(f"{name}-tcp")) is None:
            return None
        address, port = listener.getsockname()
        return f"http://{'127.0.0.1' if address == '0.0.0.0' else address}:{port}"

    def spawn(self, name: str) -> None:
        if name in self.running or name in self.paused:
            return
        child = self.child(name)
        with open(self.home.logs / f"{name}.log", "ab") as output:
            pid = subprocess.Popen(
                child.command,
                env={**os.environ, "POM_HOME": str(self.home.path)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[listener.fileno() for listener in child.sockets],
                start_new_session=True,
            ).pid
        self.running[name] = psutil.Process(pid)
        log.info("started %s, pid %s", name, pid)
        with suppress(OSError):  # a full disk must not stop a restart
            self._write_state()

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        for name, process in list(self.running.items()):
            if _is_running(process):
                continue
            del self.running[name]
            if name in ("host", "scenario-worker"):
                self._end_orphans(everything=False)
            if name not in self.paused:
                # One that keeps dying at start-up is restarted more and more slowly.
                young = _is_young(process)
                self.delays[name] = min(self.delays.get(name, 0) * 2 + 0.05, 5) if young else 0
                log.warning("%s died; restarting it", name)
                asyncio.get_running_loop().call_later(self.delays[name], self.spawn, name)

    async def stop(self, names: list[str]) -> None:
        self.paused.update(names)
        for group in ([n for n in names if n not in ("host", "redis")], ["host"], ["redis"]):
            stopping = [self.running[name] for name in group if name in names and name in self.running]
            for process in stopping:
                with suppress(psutil.Error):
                    process.terminate()
            deadline = time.monotonic() + 10
            while alive := [process.pid for process in stopping if _is_running(process)]:
                if time.monotonic() > deadline:
                    processes.end_trees(alive)
                await asyncio.sleep(0.01)
            self.reap()

    async def handle(self, pid: int, operation: str, arguments: dict[str, Any]) -> Any:
        own = pid in [process.pid for process in self.running.values()]
        if not own and identity.is_inside(identity.ancestry(pid), self.home):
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
            "supervisor_pid": os.getpid(),
            "processes": [{"name": name, "pid": self.running[name].pid} for name in self.names if name in self.running],
        }

    async def do_stash(self, secrets: dict[str, Any]) -> str:
        reference = hashlib.sha256(json.dumps([self.home.token, secrets], sort_keys=True).encode()).hexdigest()[:32]
        self.vault[reference] = secrets
        await self.do_fetch(reference)
        if len(self.vault) > VAULT_ENTRIES:
            self.vault.popitem(last=False)
        return reference

    async def do_fetch(self, reference: str) -> Any:
        with suppress(KeyError):
            self.vault.move_to_end(reference)
        return self.vault.get(reference, {})

    async def do_restart(self, python: str, version: str) -> None:
        """All but the host, so that agents live on."""
        async with self.busy:
            await self.stop([name for name in self.names if name != "host"])
            self.python, self.version = python, version
            self.paused.clear()
            self.delays.clear()
            housekeeping.furnish(self.home, self.python, bool(self.offered))
            self._start_missing()

    async def do_down(self) -> None:
        self.down.set()

    async def run(self) -> None:
        while not self.down.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.down.wait(), 2)
            self.reap()  # an adopted process sends no SIGCHLD
            housekeeping.rotate_logs(self.home)

    async def shut_down(self) -> None:
        async with self.busy:
            with suppress(FileNotFoundError):
                os.unlink(self.home.socket("api"))
            await self.stop(self.names)
            self._end_orphans(everything=True)
            self._write_state()

    def _keeps_dying(self, name: str) -> bool:
        process = self.running.get(name)
        return self.delays.get(name, 0) >= FAILING_DELAY_S and (process is None or _is_young(process))

    def _start_missing(self) -> None:
        for name in reversed(self.names):
            self.spawn(name)

    async def _adopt(self, earlier: dict[str, list[Any]]) -> None:
        """A supervisor that was killed left its processes running. The host stays, with its agents."""
        for name, (pid, started) in earlier.items():
            with suppress(psutil.Error):
                if abs((process := psutil.Process(pid)).create_time() - started) < 2 and _is_running(process):
                    self.running[name] = process
        await self.stop([name for name in self.running if name not in ("host", "redis")])
        self.paused.clear()

    def _end_orphans(self, everything: bool) -> None:
        """What a dead host's agents left. A server that a set-up command started lives until `pom down`."""
        orphans = set(platform.children(os.getpid())) - {process.pid for process in self.running.values()}
        processes.end_trees(pid for pid in orphans if everything or not processes.variable(pid, COMMAND_MARK))

    def _read_state(self) -> dict[str, Any]:
        path = self.home.path / "supervisor.json"
        return dict(json.loads(path.read_text())) if path.exists() else {}

    def _write_state(self) -> None:
        ports = {key[:-4]: listener.getsockname()[1] for key, listener in self.sockets.items() if key.endswith("-tcp")}
        pids = {name: [process.pid, process.create_time()] for name, process in self.running.items()}
        write_private(self.home.path / "supervisor.json", json.dumps({"ports": ports, "processes": pids}))


def _is_young(process: psutil.Process) -> bool:
    return time.time() - process.create_time() < YOUNG_S


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


async def main(home: Home, offered: list[str], detached: bool) -> None:
    supervisor = Supervisor(home, offered)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, supervisor.down.set)
    await supervisor.start()
    await serving.serve(children.unix_listener(home, "supervisor"), supervisor.handle)
    if detached:
        os.dup2(2, 1)
    await supervisor.run()
    await supervisor.shut_down()
    os.unlink(home.socket("supervisor"))


if __name__ == "__main__":
    if "--detach" in sys.argv:
        if os.fork():
            os._exit(0)
        os.setsid()
    serving.start_logging()
    platform.adopt_orphans()
    own_home = Home(sys.argv[1])
    try:
        own_home.create()
        os.chdir(own_home.path)
        with open(own_home.path / "supervisor.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PomeloError(f"a stack already runs in {own_home.path}; see `pom status`") from None
            asyncio.run(main(own_home, sys.argv[2:] if "--offered" in sys.argv else [], "--detach" in sys.argv))
    except (PomeloError, OSError) as error:
        print(error if isinstance(error, PomeloError) else f"the stack cannot run in {own_home.path}: {error}")
        sys.exit(1)
