"""`pomelo.Client`: the command line's verbs, with pydantic results and the errors of `pomelo.core.errors`."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from pomelo.client.transport import Transport
from pomelo.core import durations, wire

if TYPE_CHECKING:
    from pomelo.client.fleet import Fleet
    from pomelo.client.scenarios import Scenarios

ReplyT = TypeVar("ReplyT", bound=wire.Reply)
Duration = float | str | None  # seconds, or text such as "1h30m"


class Client(Transport):
    """Works on the project that `cwd` is in. Keyword options are those of the command line, with underscores."""

    def ls(self, workspace: str | None = None, *, all_workspaces: bool = False) -> wire.Sessions:
        """List the sessions of a workspace, or of all the project's workspaces."""
        return self._agent(wire.Sessions, "ls", workspace=workspace, all_workspaces=all_workspaces)

    def start(
        self,
        workspace: str | None = None,
        *,
        role: str | None = None,
        fresh: bool = False,
        trust: bool = False,
        **options: Any,
    ) -> wire.Started:
        """Start or resume a session, and create its workspace if that is missing.

        The options are those of `pom agent start`, and the fields of `requests.Start`. `extra_mcp_config` is a dict.
        """
        fields = {"workspace": workspace, "role": role, "fresh": fresh, "trust": trust, **options}
        return wire.Started.model_validate(self.call("/v1/agent/start", fields, private=True))

    def send(self, handle: str, text: str, *, queue: bool = False, key: str | None = None, **options: Any) -> wire.Sent:
        """Submit exactly one turn. Options: detach, timeout (both with queue), take, as_person, command."""
        return self._agent(wire.Sent, "send", handle=handle, text=text, queue=queue, key=key, **options)

    def wait(
        self, handle: str, *, until: wire.Until = "turn-end", turn: int | None = None, timeout: Duration = None
    ) -> wire.Waited:
        """Wait for a session. A timeout, a request for permission and a death raise nothing: see `reached`."""
        return self._agent(wire.Waited, "wait", handle=handle, until=until, turn=turn, timeout=timeout)

    def ask(self, handle: str, text: str, *, timeout: Duration = None, **options: Any) -> wire.Asked:
        """Send, wait and read. Check `wait.reached` and `wait.stop_reason`. Options: those of `send`, and full."""
        return self._agent(wire.Asked, "ask", handle=handle, text=text, timeout=timeout, **options)

    def read(
        self, handle: str, *, turn: int | None = None, since: int | None = None, full: bool = False, **options: Any
    ) -> wire.Turns:
        """Return what the agent did in a turn. Options: live, session_id."""
        return self._agent(wire.Turns, "read", handle=handle, turn=turn, since=since, full=full, **options)

    def watch(
        self, workspace: str | None = None, *, timeout: Duration = None, **options: Any
    ) -> Iterator[dict[str, Any]]:
        """Return the events from the moment of this call. Options: from_start, role, until, live."""
        seconds = durations.parse(timeout) if isinstance(timeout, str) else timeout
        return map(json.loads, self.events({"workspace": workspace, "timeout": seconds, **options}))

    def interrupt(self, handle: str, *, take: bool = False, as_person: bool = False) -> wire.Interrupted:
        """Cancel the session's running turn."""
        return self._agent(wire.Interrupted, "interrupt", handle=handle, take=take, as_person=as_person)

    def stop(self, handle: str) -> wire.Stopped:
        """End the session and every process that it started."""
        return self._agent(wire.Stopped, "stop", handle=handle)

    def approve(
        self, handle: str, request: str | None = None, *, always: bool = False, **options: Any
    ) -> wire.Answered:
        """Approve a request that the session waits on. Options: answers (one for each question), reason, as_person."""
        return self._agent(wire.Answered, "answer", handle=handle, request=request, always=always, **options)

    def deny(
        self, handle: str, request: str | None = None, *, reason: str | None = None, as_person: bool = False
    ) -> wire.Answered:
        """Deny a request that the session waits on."""
        return self.approve(handle, request, deny=True, reason=reason, as_person=as_person)

    def takeover(self, handle: str | None = None, **options: Any) -> wire.Leased:
        """Make a person the session's driver. Options: session_id, workspace, settings and mcp_config (dicts)."""
        reply = self.call("/v1/agent/takeover", {"handle": handle, **options}, private=True)
        return wire.Leased.model_validate(reply)

    def release(self, handle: str) -> wire.Leased:
        """Hand the session back to whoever drove it before the takeover."""
        return self._agent(wire.Leased, "release", handle=handle)

    def workspaces(self) -> list[wire.Workspace]:
        """List the project's workspaces."""
        return wire.Workspaces.model_validate(self.call("/v1/ws/ls", {})).workspaces

    def create_workspace(self, name: str, *, base: str | None = None) -> wire.Workspace:
        """Create a workspace. If it exists, return it."""
        reply = self.call("/v1/ws/create", {"name": name, "base": base}, private=True)
        return wire.Created.model_validate(reply).workspace

    def delete_workspace(self, name: str, *, force: bool = False) -> None:
        """Stop a workspace's sessions and remove its worktree. Its branch and its turns stay."""
        self.call("/v1/ws/delete", {"name": name, "force": force}, private=True)

    @cached_property
    def fleet(self) -> "Fleet":
        """The verbs of `pom fleet` and `pom gc`."""
        from pomelo.client.fleet import Fleet

        return Fleet(self)

    @cached_property
    def scenarios(self) -> "Scenarios":
        """The verbs of `pom scenario`."""
        from pomelo.client.scenarios import Scenarios

        return Scenarios(self)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _agent(self, kind: type[ReplyT], verb: str, **fields: Any) -> ReplyT:
        return kind.model_validate(self.call(f"/v1/agent/{verb}", fields))
