"""The operations of a node's host, and the client that calls them over the host's unix socket.

`workers/host/operations.py` is the other end. A host outlives `pom restart`, so the host of an earlier release may be
the one that answers: an operation keeps its name and the names of its fields.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pomelo.core import rpc, wire
from pomelo.core.errors import PomeloError, Unavailable
from pomelo.core.records import Address, Send
from pomelo.core.settings import Home
from pomelo.sessions import host_commands

CommandT = TypeVar("CommandT", bound=wire.Model)
ReplyT = TypeVar("ReplyT")
RETRY_S = 0.1


@dataclass(frozen=True)
class Operation(Generic[CommandT, ReplyT]):
    """One thing that a host does: its name on the socket, the model that it takes, and how its reply is read."""

    name: str
    command: type[CommandT]
    parse_reply: Callable[[Any], ReplyT]


def _no_reply(reply: None) -> None:
    return None


def _optional_address(reply: object) -> Address | None:
    if reply is None:
        return None
    return Address.model_validate(reply)


PING = Operation("ping", host_commands.Ping, int)
IDENTIFY = Operation("identify", host_commands.Identify, _optional_address)
START = Operation("start", host_commands.Start, wire.Started.model_validate)
SEND = Operation("send", Send, Send.model_validate)
WITHDRAW = Operation("withdraw", host_commands.Withdraw, _no_reply)
INTERRUPT = Operation("interrupt", host_commands.Interrupt, wire.Interrupted.model_validate)
ANSWER = Operation("answer", host_commands.Answer, wire.Answered.model_validate)
STOP = Operation("stop", host_commands.Stop, wire.Stopped.model_validate)
STOP_WORKSPACE = Operation("stop_workspace", host_commands.StopWorkspace, _no_reply)
RELEASE = Operation("release", host_commands.Release, wire.Leased.model_validate)


@dataclass
class HostClient:
    """Calls the host of the node at `home`. Each method blocks, and raises the host's own error or Unavailable."""

    home: Home
    retry_for_s: float = 0  # for how long a call is repeated while the host is unavailable, as during its restart
    timeout_s: float | None = None  # for each reply

    def start(self, command: host_commands.Start) -> wire.Started:
        """Start or resume a session, and return once it is ready for a prompt."""
        return self.call(START, command)

    def send(self, send: Send) -> Send:
        """Submit a send, and return its record without the text. A send that failed has its `error` set."""
        return self.call(SEND, send)

    def send_prompt(self, to: Address, text: str, send_id: str, keyed: bool = False) -> Send:
        """Send one turn as an orchestrator, and return the send's record. A repeated `send_id` types nothing.

        The record of a `keyed` send is kept for as long as the session's turns.
        """
        return self.send(Send(id=send_id, request_id=send_id, to=to, text=text, keyed=keyed))

    def withdraw(self, send_id: str, error: PomeloError) -> None:
        """Fail a send with `error`, unless it has been typed. The send's record says which happened."""
        self.call(WITHDRAW, host_commands.Withdraw(send_id=send_id, error=wire.WireError.of(error)))

    def interrupt(self, command: host_commands.Interrupt) -> wire.Interrupted:
        """Cancel the session's running turn, if it has one."""
        return self.call(INTERRUPT, command)

    def answer(self, command: host_commands.Answer) -> wire.Answered:
        """Approve or deny a request that the session waits on."""
        return self.call(ANSWER, command)

    def stop(self, command: host_commands.Stop) -> wire.Stopped:
        """End the session's agent, and fail the sends in its queue."""
        return self.call(STOP, command)

    def stop_workspace(self, project: str, workspace: str) -> None:
        """Stop every session of the workspace that runs on this node."""
        self.call(STOP_WORKSPACE, host_commands.StopWorkspace(project=project, workspace=workspace))

    def release(self, command: host_commands.Release) -> wire.Leased:
        """Hand the session back to whoever drove it before a person took it over."""
        return self.call(RELEASE, command)

    def session_of_process(self, ancestry: list[int]) -> Address | None:
        """Return the session whose agent is among those pids, if any. This call does not wait for Redis."""
        return self.call(IDENTIFY, host_commands.Identify(line=ancestry))

    def session_of_secret(self, secret: str, lists_tools: bool = False) -> Address:
        """Return the session that an MCP call's secret belongs to, or raise Unauthorized."""
        address = self.call(IDENTIFY, host_commands.Identify(secret=secret, lists_tools=lists_tools))
        assert address is not None
        return address

    def call(self, operation: Operation[CommandT, ReplyT], command: CommandT) -> ReplyT:
        """Send one command to the host, and return its reply."""
        fields = command.model_dump(mode="json")
        give_up_at = time.monotonic() + self.retry_for_s
        while True:
            try:
                reply = rpc.call(self.home, "host", operation.name, self.timeout_s, **fields)
                return operation.parse_reply(reply)
            except Unavailable:
                if time.monotonic() >= give_up_at:
                    raise
            time.sleep(RETRY_S)
