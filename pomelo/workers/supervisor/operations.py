"""What callers can ask of a supervisor. `core/supervisor_client.py` is the other end."""

import os
from typing import TYPE_CHECKING, Any

from pomelo.core.errors import not_an_operator
from pomelo.core.settings import without_password
from pomelo.core.supervisor_client import Secrets, Status
from pomelo.workers import identity
from pomelo.workers.supervisor import home_files

if TYPE_CHECKING:
    from pomelo.workers.supervisor.supervisor import Supervisor


class Operations:
    """Each `do_NAME` method is the operation NAME."""

    def __init__(self, supervisor: "Supervisor") -> None:
        self._supervisor = supervisor
        self._home = supervisor.home

    async def handle(self, pid: int, operation: str, arguments: dict[str, Any]) -> Any:
        """Answer an operator, or one of the node's own processes. What the stack runs may only ask who is there."""
        if self._is_trusted(pid, operation):
            return await getattr(self, f"do_{operation}")(**arguments)
        if operation == "status":
            return Status(node=self._home.node, version=self._supervisor.version)
        raise not_an_operator()

    def _is_trusted(self, pid: int, operation: str) -> bool:
        if pid in self._supervisor.children.pids():
            return True
        ancestry = identity.ancestry(pid)
        if operation == "step_down":
            ancestry = ancestry[1:]  # the caller is a supervisor itself
        return not ancestry or not identity.is_inside(ancestry, self._home)

    async def do_status(self) -> Status:
        children = self._supervisor.children
        running = [name for name in children.names if name in children.running]
        return Status(
            node=self._home.node,
            version=self._supervisor.version,
            home=str(self._home.path),
            api_url=self._supervisor.listeners.url("api"),
            flower_url=self._supervisor.listeners.url("flower"),
            redis_url=without_password(self._home.redis_url),
            failing=children.failing(),
            exits=children.exits,
            supervisor_pid=os.getpid(),
            processes=[{"name": name, "pid": children.running[name].pid} for name in running],
        )

    async def do_stash(self, secrets: Secrets) -> str:
        return self._supervisor.vault.stash(self._home.token, secrets)

    async def do_fetch(self, reference: str) -> Secrets:
        return self._supervisor.vault.fetch(reference)

    async def do_restart(self, python: str, version: str) -> None:
        await self._supervisor.restart(python, version)

    async def do_down(self) -> None:
        self._supervisor.ask_to_shut_down()

    async def do_step_down(self) -> dict[str, Secrets]:
        """Leave the processes and the vault to a `pom node` that was killed and has been started again."""
        if not (self._supervisor.is_successor and self._supervisor.is_node):
            raise home_files.already_runs(self._home)
        self._supervisor.step_down()
        return self._supervisor.vault.entries
