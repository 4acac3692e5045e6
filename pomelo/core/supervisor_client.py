"""The client that calls a node's supervisor over its unix socket. `workers/supervisor/` is the other end.

Every `pom` command loads this module, so replies are typed dicts and not pydantic models. A supervisor outlives
`pom restart`, so an operation keeps its name and the names of its arguments.
"""

from typing import Any, NotRequired, TypedDict

from pomelo.core import rpc
from pomelo.core.settings import Home


class Secrets(TypedDict, total=False):
    """One entry of the vault."""

    # What a caller brings to a session, a workspace or a batch of tickets
    env: dict[str, str]
    mcp_config: dict[str, Any]
    settings: dict[str, Any]

    # The variables of a batch of scenario runs
    agent: dict[str, str]
    judge: dict[str, str]


class ProcessStatus(TypedDict):
    name: str
    pid: int


class Status(TypedDict):
    """What a supervisor says of its node. A caller that the stack itself runs is told only `node` and `version`."""

    node: str
    version: str
    home: NotRequired[str]
    api_url: NotRequired[str | None]
    flower_url: NotRequired[str | None]
    redis_url: NotRequired[str]
    failing: NotRequired[list[str]]  # the processes that keep dying as they start
    exits: NotRequired[dict[str, int | None]]  # each process's last exit status, where it is known
    supervisor_pid: NotRequired[int]
    processes: NotRequired[list[ProcessStatus]]


class SupervisorClient:
    """Each method blocks. It raises `rpc.NoAnswer` after `timeout_s`, and Unavailable if no supervisor listens."""

    def __init__(self, home: Home, timeout_s: float | None = None) -> None:
        self.home = home
        self.timeout_s = timeout_s

    def status(self) -> Status:
        """Return the node's addresses and processes."""
        status: Status = self._call("status")
        return status

    def stash(self, secrets: Secrets) -> str:
        """Keep secrets in the supervisor's memory, and return a reference that is safe to store."""
        reference: str = self._call("stash", secrets=secrets)
        return reference

    def fetch(self, reference: str) -> Secrets:
        """Return the secrets that were stashed under a reference. They are empty for one that is not known."""
        secrets: Secrets = self._call("fetch", reference=reference)
        return secrets

    def restart(self, python: str, version: str) -> None:
        """Restart every process but the host with that interpreter, which has that version of Pomelo."""
        self._call("restart", python=python, version=version)

    def down(self) -> None:
        """Ask the supervisor to end the stack. This returns before the processes have ended."""
        self._call("down")

    def step_down(self) -> dict[str, Secrets]:
        """Make a standby's supervisor leave its processes to the caller, and return its vault by reference."""
        vault: dict[str, Secrets] = self._call("step_down")
        return vault

    def _call(self, operation: str, **arguments: Any) -> Any:
        return rpc.call(self.home, "supervisor", operation, self.timeout_s, **arguments)
