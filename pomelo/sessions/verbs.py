"""The session verbs, written once for HTTP, MCP and Celery signatures.

Each verb takes a request and a caller. It finds the session, refuses what can be refused without the host, and returns
the task that does the work. The API publishes that task; a signature, which is already running, goes on as that task.
"""

from dataclasses import dataclass
from typing import Any

from pomelo.agents import registry
from pomelo.core import mcp_configs, names, requests, stack, wire
from pomelo.core.errors import Invalid
from pomelo.core.records import Address, Caller, Send, Session
from pomelo.core.settings import Home
from pomelo.core.wire import Model
from pomelo.sessions import guards, host_commands, reading, scopes
from pomelo.store import sessions, workspaces
from pomelo.store.connection import Store
from pomelo.workspaces import placing

QUEUE_TIMEOUT_S = 30 * 60


class StartParams(Model):
    order: host_commands.Start


class SendParams(Model):
    order: Send
    detach: bool = False
    timeout: float | None = None


class WaitParams(Model):
    wait: host_commands.Wait


class OrderParams(Model):
    """Of a task that only hands an order to the session's host."""

    order: host_commands.Answer | host_commands.Interrupt | host_commands.Order


@dataclass
class TaskCall:
    """The task `pomelo.<name>`, and where it runs. `label` is what Flower shows."""

    name: str
    params: Model
    to: Address
    label: str
    node: str | None = None  # None for any node
    slow: bool = False
    timeout: float | None = None


@dataclass
class Verbs:
    """The verbs of one caller, on one node. They block on Redis."""

    store: Store
    home: Home
    caller: Caller = None

    def ls(self, asked: requests.List) -> wire.Sessions:
        place = self._locate(asked)
        workspace = None if asked.all_workspaces else place.workspace
        guards.check(guards.Attempt("look", self.caller, place.project, workspace))
        found = reading.list_sessions(self.store, place.project, workspace)
        if asked.workspace and not found.sessions:
            workspaces.get(self.store, place.project, asked.workspace)  # a mistyped name is an error
        return found

    def start(self, asked: requests.Start) -> TaskCall:
        if asked.agent is not None and registry.is_drivable(asked.agent):
            registry.get(asked.agent)  # an unknown name is refused before a workspace is made for it
        place = self._locate(asked)
        guards.check(guards.Attempt("start", self.caller, place.project, place.workspace, trust=asked.trust))
        if self.caller and asked.extra_mcp_config:
            raise Invalid("--extra-mcp-config is for a person or an orchestrator, never an agent")
        return self._start(place, asked, {"mcp_config": asked.extra_mcp_config})

    def takeover(self, asked: requests.Takeover) -> TaskCall:
        """A start that hands the session to a person."""
        guards.check(guards.Attempt("operate", self.caller))
        place = self._locate(asked)
        if asked.session_id:
            among = [asked.workspace] if asked.workspace else workspaces.names(self.store, place.project)
            session = reading.by_session_id(self.store, place.project, among, asked.session_id)
        else:
            session = sessions.get(self.store, scopes.address(self.store, self.home.node, asked, asked.handle or ""))
        place.workspace = session.workspace
        which = {"role": session.role} if session.drivable else {"agent": session.cli}
        start = requests.parse(requests.Start, {"request_id": asked.request_id, "env": asked.env, **which})
        files = {"mcp_config": asked.mcp_config, "settings": asked.settings}
        return self._start(place, start, files, takeover_of=session.session_id)

    def send(self, asked: requests.Send) -> TaskCall:
        flags = asked.model_dump(include={"take", "as_person", "command", "timeout"})
        to = self.address(asked, "look", **flags)
        order, session = host_commands.admit_send(self.store, asked, to, self.caller)
        timeout = QUEUE_TIMEOUT_S if asked.timeout is None else asked.timeout
        params = SendParams(order=order, detach=asked.detach, timeout=timeout)
        node = None if asked.queue else session.node  # it is in the queue already, so only its task may give up
        return TaskCall("send", params, to, to.handle, node)

    def ask(self, asked: requests.Ask) -> TaskCall:
        """The send of an ask. `wait_for_turn` follows it."""
        if asked.detach:
            raise Invalid("--detach goes with send, since ask waits for the turn")
        return self.send(asked)

    def wait_for_turn(self, to: Address, turn: int | None, timeout: float | None, spent_s: float) -> TaskCall:
        """The wait of an ask, whose send took `spent_s` of the timeout."""
        if timeout is not None:
            timeout = max(0.0, timeout - spent_s)
        return self._wait(host_commands.Wait(to=to, turn=turn, timeout=timeout))

    def wait(self, asked: requests.Wait) -> TaskCall:
        to = self.address(asked, "look", timeout=asked.timeout)
        return self._wait(host_commands.Wait(to=to, until=asked.until, turn=asked.turn, timeout=asked.timeout))

    def interrupt(self, asked: requests.Driving) -> TaskCall:
        flags: dict[str, Any] = {"take": asked.take, "as_person": asked.as_person}
        session = self._session(asked, "interrupt", **flags)
        return _for_host("interrupt", session, host_commands.Interrupt(**self._order_fields(session, asked), **flags))

    def stop(self, asked: requests.Target) -> TaskCall:
        session = self._session(asked, "stop")
        return _for_host("stop", session, host_commands.Order(**self._order_fields(session, asked)))

    def release(self, asked: requests.Target) -> TaskCall:
        session = self._session(asked, "operate")
        return _for_host("release", session, host_commands.Order(**self._order_fields(session, asked)))

    def answer(self, asked: requests.Answer) -> TaskCall:
        session = self._session(asked, "answer", as_person=asked.as_person, always=asked.always)
        return _for_host("answer", session, host_commands.Answer(**self._order_fields(session, asked), answer=asked))

    def address(self, asked: requests.Target, verb: Any, **facts: Any) -> Address:
        """The session that a request names. Refuses what can be refused without reading that session."""
        to = scopes.address(self.store, self.home.node, asked, asked.handle, self.caller)
        guards.check(guards.Attempt(verb, self.caller, to.project, to.workspace, **facts))
        return to

    def _locate(self, asked: requests.Scope) -> scopes.Place:
        return scopes.locate(self.store, self.home.node, asked, self.caller)

    def _session(self, asked: requests.Target, verb: str, **facts: bool) -> Session:
        return sessions.get(self.store, self.address(asked, verb, **facts))

    def _order_fields(self, session: Session, asked: requests.Target) -> dict[str, Any]:
        return {"to": session.address, "caller": self.caller, "request_id": asked.request_id}

    def _start(
        self, place: scopes.Place, asked: requests.Start, files: dict[str, Any], takeover_of: str | None = None
    ) -> TaskCall:
        """`files` holds the MCP config and the settings that the caller brought."""
        node = self.home.node
        place.register(self.store, node)
        if asked.role and not asked.fresh and asked.role not in (names.MAIN_ROLE, names.FIXER_ROLE):
            sessions.get(self.store, Address(project=place.project, workspace=place.workspace, role=asked.role))
        workspace = placing.place(self.store, place.project, place.workspace, node)
        if place.local and workspace.node == node:
            placing.refuse_other_copy(workspace, place.local)
        secrets = self._secrets(workspace.node, asked.env, files)
        order = host_commands.start(asked, workspace, self.caller, takeover_of=takeover_of, **secrets)
        slow = workspace.status != "ready"
        return TaskCall("start", StartParams(order=order), order.to, order.to.handle, workspace.node, slow)

    def _secrets(self, node: str, env: dict[str, str] | None, files: dict[str, Any]) -> dict[str, Any]:
        """How the caller's environment and files reach the host on `node`, with no credential in Redis."""
        if self.caller:  # an agent's session hands on its own
            return {}
        if node != self.home.node:
            mcp_configs.refuse_credentials(files)
            return {"inline": files}
        return {"vault": stack.stash_given(self.home, {"env": env, **files})}

    def _wait(self, order: host_commands.Wait) -> TaskCall:
        if self.caller and order.timeout is None:
            order.timeout = guards.MAX_WAIT_S
        label = order.to.handle
        if order.turn:
            label += f" turn {order.turn}"
        return TaskCall("wait", WaitParams(wait=order), order.to, label, timeout=order.timeout)


def _for_host(name: str, session: Session, order: host_commands.Order) -> TaskCall:
    return TaskCall(name, OrderParams(order=order), session.address, session.handle, session.node)
