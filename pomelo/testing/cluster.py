"""Nodes with homes and clones of their own on one Redis, all of which a test may kill."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import psutil

from pomelo.client.client import Client
from pomelo.core import processes, stack
from pomelo.store import gc, nodes
from pomelo.store.connection import Store
from pomelo.testing import standin
from pomelo.testing.sandbox import Project, Sandbox, eventually
from pomelo.workers.redis_checks import redis_server
from pomelo.workspaces import projects

# What outlives every ticket: Celery's bindings, nodes, projects, and the logs of bounded length.
_LASTING = re.compile(
    r"_kombu\..*|pom:(format|nodes(:\w+)?|node:[^:]+:applied|projects|project:[^:]+:(folders|policies)"
    r"|metrics|history)"
)


def settled_leftovers(store: Store, patience_s: float = 10) -> list[str]:
    """The keys that never expire and belong to some piece of work, once the last tasks have had time to end."""

    def look() -> list[str]:
        return [key for key in gc.keys_without_expiry(store) if not _LASTING.fullmatch(key)]

    with suppress(AssertionError):
        eventually(lambda: not look(), patience_s)
    return look()


class Node:
    """`pom node` in a sandbox. `prefix` is a command that it runs under."""

    def __init__(
        self, cluster: "Cluster", name: str, env: dict[str, str], prefix: Sequence[str], retries: bool
    ) -> None:
        self.name = name
        self._prefix = prefix
        self.sandbox = Sandbox({"POM_REDIS_URL": cluster.redis_url, **env}, cluster.laptop.model, retries)
        self.sandbox.env["POM_CLAUDE"] = standin.install(self.sandbox.root / "claude", self.sandbox.env["POM_CLAUDE"])
        self.clone = cluster.clone(self.sandbox)
        self.start()

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    @property
    def up(self) -> bool:
        return self.exit_status is None

    def start(self) -> None:
        command = [sys.executable, "-Pm", "pomelo", "node", "--name", self.name, "--project", str(self.clone.path)]
        with (self.sandbox.home.logs / "supervisor.log").open("ab") as log:
            self._process = subprocess.Popen([*self._prefix, *command], env=self.sandbox.env, stdout=log, stderr=log)

    def kill(self) -> None:
        """Kill every process of the node at once, as when its machine loses power."""
        adopted = [process.pid for process in stack.recorded_processes(self.sandbox.home).values()]
        processes.end_trees([self._process.pid, *adopted, *(process.pid for process in self.processes())])
        self._process.wait()

    def processes(self) -> list[psutil.Process]:
        """The processes that run with this node's HOME, wherever they are in the process tree."""
        home = str(self.sandbox.user_home)
        found = [process for process in psutil.process_iter() if processes.variable(process.pid, "HOME") == home]
        return [process for process in found if process.pid != os.getpid()]

    def close(self) -> None:
        if self.up:
            self.kill()
        processes.end_trees(process.pid for process in self.processes())
        (self.sandbox.home.path / "supervisor.json").unlink(missing_ok=True)  # nothing is left to shut down
        self.sandbox.close()


class Cluster:
    """Nodes on one Redis. `origin` is the project's remote, and `mine` its clone on a laptop that runs no node."""

    def __init__(self, files: dict[str, str] | None = None, redis_options: Sequence[str] = ()) -> None:
        self.laptop = Sandbox()
        self.origin = self.laptop.project(files)
        self.nodes: dict[str, Node] = {}
        self.mine = self.clone(self.laptop, "repo-1")
        self.project = projects.find(self.mine.path).id
        socket = self.laptop.root / "redis.sock"
        self.redis_url = f"unix://{socket}"
        self._redis_command = [redis_server(), "--port", "0", "--unixsocket", str(socket), "--save", ""]
        self._redis_command += ["--appendonly", "yes", "--dir", str(self.laptop.root), *redis_options]
        self.store = Store(self.redis_url, patient=True)
        self.start_redis()

    def clone(self, sandbox: Sandbox, folder: str = "repo-0") -> Project:
        self.origin.git("clone", "--quiet", str(self.origin.path), str(sandbox.root / folder))
        return Project(sandbox, sandbox.root / folder)

    def start_redis(self) -> None:
        self.redis = subprocess.Popen(self._redis_command, stdout=subprocess.DEVNULL)
        self.store.now_ms()

    def kill_redis(self) -> None:
        self.redis.kill()
        self.redis.wait()

    def add(
        self, name: str, env: dict[str, str] | None = None, prefix: Sequence[str] = (), retries: bool = False
    ) -> Node:
        self.nodes[name] = Node(self, name, env or {}, prefix, retries)
        return self.nodes[name]

    def wait_until_ready(self) -> None:
        eventually(lambda: len(nodes.can_take(self.store, self.project)) == len(self.nodes), 60)

    def remote(self, through: str) -> Project:
        """The laptop's clone, with a client and a `pom` that call that node's API."""
        home = self.nodes[through].sandbox.home
        self.laptop.env |= {"POM_URL": eventually(lambda: stack.status(home) or {})["api_url"], "POM_TOKEN": home.token}
        self.mine.client = Client(self.mine.path, env=self.laptop.env)
        return self.mine

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes.values():
            node.close()
        self.kill_redis()
        self.laptop.close()
