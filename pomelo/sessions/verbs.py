"""The session verbs, written once for HTTP, MCP and Celery signatures.

A verb takes a request, finds its session, and refuses what can be refused without the host. A verb that only reads
returns its reply. Any other returns the call of the task that does the work: the API publishes that task, and a
signature, which is already running, goes on with that task's parameters.
"""

from dataclasses import dataclass
from typing import Any

from pomelo.agents import registry
from pomelo.core import deadlines, mcp_configs, names, requests, stack, wire
from pomelo.core.errors import Invalid
from pomelo.core.records import Address, Caller, Send, Session
from pomelo.core.settings import Home
from pomelo.sessions import guards, host_commands, reading, scopes, task_types, waiting
from pomelo.sessions.task_types import (
    AnswerParams,
    InterruptParams,
    ReleaseParams,
    SendParams,
    StartParams,
    StopParams,
    WaitParams,
)
from pomelo.store import sessions, workspaces
from pomelo.store.connection import Store
from pomelo.store.queue.task_type import TaskCall
from pomelo.workspaces import placing

QUEUE_TIMEOUT_S = 30 * 60  # how long a send with no timeout of its own may stay in its session's queue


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

    def session_to_read(self, asked: requests.Target) -> Address:
        """Return the address of the session that a request names, if the caller may look at it."""
        to = self._address(asked)
        guards.check(guards.Attempt("look", self.caller, to.project, to.workspace))
        return to

    def workspace_to_watch(self, asked: requests.Watch) -> scopes.Place:
        """Return the workspace whose events a request asks for, if the caller may watch it for that long."""
        place = self._locate(asked)
        guards.check(guards.Attempt("look", self.caller, place.project, place.workspace, timeout=asked.timeout))
        return place

    def timeout_of_wait(self, timeout: float | None) -> float | None:
        """Return the timeout that applies to the caller's wait or watch. An agent never waits without one."""
        if self.caller and timeout is None:
            return guards.MAX_WAIT_S
        return timeout

    def start(self, asked: requests.Start) -> TaskCall[StartParams, wire.Started]:
        if asked.agent is not None and registry.is_drivable(asked.agent):
            registry.get(asked.agent)  # an unknown name is refused before a workspace is made for it
        place = self._locate(asked)
        guards.check(guards.Attempt("start", self.caller, place.project, place.workspace, trust=asked.trust))
        if self.caller and asked.extra_mcp_config:
            raise Invalid("--extra-mcp-config is for a person or an orchestrator, never an agent")
        return self._start(place, asked, host_commands.CallerSetup(mcp_config=asked.extra_mcp_config))

    def takeover(self, asked: requests.Takeover) -> TaskCall[StartParams, wire.Started]:
        """Return a start that hands the session to a person."""
        guards.check(guards.Attempt("operate", self.caller))
        place = self._locate(asked)
        session = self._session_to_take_over(place, asked)
        place.workspace = session.workspace
        fields: dict[str, Any] = {"request_id": asked.request_id, "env": asked.env}
        if session.drivable:
            fields["role"] = session.role
        else:
            fields["agent"] = session.cli
        files = host_commands.CallerSetup(mcp_config=asked.mcp_config, settings=asked.settings)
        call = self._start(place, requests.parse(requests.Start, fields), files)
        call.params.command.takeover_of = session.session_id
        return call

    def send(self, asked: requests.Send) -> TaskCall[SendParams, wire.Sent]:
        """Return the call of a send. One with `queue` takes its place in line here, so no task can overtake another."""
        to = self._address(asked)
        attempt = guards.Attempt(
            "look",
            self.caller,
            to.project,
            to.workspace,
            take=asked.take,
            as_person=asked.as_person,
            command=asked.command,
            timeout=asked.timeout,
        )
        guards.check(attempt)
        session = sessions.get(self.store, to)
        deadline_ms = None
        if asked.timeout is not None and not asked.detach:
            deadline_ms = self.store.now_ms() + int(max(asked.timeout, deadlines.SHORTEST_S) * 1000)
        send = host_commands.send(asked, to, session.conversation_id, self.caller, deadline_ms)
        node: str | None = session.node
        if asked.queue:
            self._enqueue(send, session)
            node = None  # it is in the queue already, so only its task may give up on the node
        queue_timeout = QUEUE_TIMEOUT_S if asked.timeout is None else asked.timeout
        params = SendParams(send=send, detach=asked.detach, timeout=queue_timeout)
        return TaskCall(task_types.SEND, params, to.handle, node, timeout=asked.timeout)

    def ask(self, asked: requests.Ask) -> TaskCall[SendParams, wire.Sent]:
        """Return the send of an ask. `wait_for_turn` follows it."""
        if asked.detach:
            raise Invalid("--detach goes with send, since ask waits for the turn")
        return self.send(asked)

    def wait_for_turn(
        self, to: Address, turn: int | None, timeout: float | None, spent_s: float
    ) -> TaskCall[WaitParams, wire.Waited]:
        """Return the wait of an ask whose send took `spent_s` of its timeout."""
        if timeout is not None:
            timeout = max(0.0, timeout - spent_s)
        return self._wait(to, "turn-end", turn, timeout)

    def wait(self, asked: requests.Wait) -> TaskCall[WaitParams, wire.Waited]:
        to = self._address(asked)
        guards.check(guards.Attempt("look", self.caller, to.project, to.workspace, timeout=asked.timeout))
        return self._wait(to, asked.until, asked.turn, asked.timeout)

    def interrupt(self, asked: requests.Driving) -> TaskCall[InterruptParams, wire.Interrupted]:
        to = self._address(asked)
        take, as_person = asked.take, asked.as_person
        guards.check(guards.Attempt("interrupt", self.caller, to.project, to.workspace, take=take, as_person=as_person))
        command = host_commands.Interrupt(
            to=to, caller=self.caller, request_id=asked.request_id, take=take, as_person=as_person
        )
        return TaskCall(task_types.INTERRUPT, InterruptParams(command=command), to.handle, self._node_of(to))

    def stop(self, asked: requests.Target) -> TaskCall[StopParams, wire.Stopped]:
        to = self._address(asked)
        guards.check(guards.Attempt("stop", self.caller, to.project, to.workspace))
        command = host_commands.Stop(to=to, caller=self.caller, request_id=asked.request_id)
        return TaskCall(task_types.STOP, StopParams(command=command), to.handle, self._node_of(to))

    def release(self, asked: requests.Target) -> TaskCall[ReleaseParams, wire.Leased]:
        to = self._address(asked)
        guards.check(guards.Attempt("operate", self.caller, to.project, to.workspace))
        command = host_commands.Release(to=to, caller=self.caller, request_id=asked.request_id)
        return TaskCall(task_types.RELEASE, ReleaseParams(command=command), to.handle, self._node_of(to))

    def answer(self, asked: requests.Answer) -> TaskCall[AnswerParams, wire.Answered]:
        to = self._address(asked)
        attempt = guards.Attempt(
            "answer", self.caller, to.project, to.workspace, as_person=asked.as_person, always=asked.always
        )
        guards.check(attempt)
        command = host_commands.Answer(to=to, caller=self.caller, request_id=asked.request_id, answer=asked)
        return TaskCall(task_types.ANSWER, AnswerParams(command=command), to.handle, self._node_of(to))

    def _locate(self, asked: requests.Scope) -> scopes.Place:
        return scopes.locate(self.store, self.home.node, asked, self.caller)

    def _address(self, asked: requests.Target) -> Address:
        return scopes.address(self.store, self.home.node, asked, asked.handle, self.caller)

    def _node_of(self, to: Address) -> str:
        return sessions.get(self.store, to).node

    def _session_to_take_over(self, place: scopes.Place, asked: requests.Takeover) -> Session:
        if not asked.session_id:
            to = scopes.address(self.store, self.home.node, asked, asked.handle or "")
            return sessions.get(self.store, to)
        among = [asked.workspace] if asked.workspace else workspaces.names(self.store, place.project)
        return reading.by_session_id(self.store, place.project, among, asked.session_id)

    def _start(
        self, place: scopes.Place, asked: requests.Start, files: host_commands.CallerSetup
    ) -> TaskCall[StartParams, wire.Started]:
        """Choose the workspace's node, and return the start. `files` has the caller's MCP config and settings."""
        own_node = self.home.node
        place.register(self.store, own_node)
        if asked.role and not asked.fresh and asked.role not in (names.MAIN_ROLE, names.FIXER_ROLE):
            # Any other role must exist already, and a mistyped one must not create a workspace.
            sessions.get(self.store, Address(project=place.project, workspace=place.workspace, role=asked.role))
        workspace = placing.place(self.store, place.project, place.workspace, own_node)
        if place.local and workspace.node == own_node:
            placing.refuse_other_copy(workspace, place.local)
        command = host_commands.start(asked, workspace, self.caller)
        if not self.caller:  # a session that an agent starts gets that agent's environment and files
            if workspace.node == own_node:
                command.vault = stack.stash_given(self.home, asked.env, files.mcp_config, files.settings)
            else:
                mcp_configs.refuse_credentials(files.model_dump())  # they would pass through Redis
                command.inline = files
        needs_checkout = workspace.status != "ready"
        params = StartParams(command=command)
        return TaskCall(task_types.START, params, command.to.handle, workspace.node, slow=needs_checkout)

    def _enqueue(self, send: Send, session: Session) -> None:
        """Put a send in its session's queue. The guard rails judge it only once, and not on a repeat of the call."""
        known, _ = sessions.send_snapshot(self.store, send.id)
        if known is None:
            sender = sessions.get(self.store, self.caller) if self.caller else None
            attempt = guards.Attempt(
                "send", self.caller, session.project, session.workspace, session, sender, queue=True, take=send.take
            )
            guards.check(attempt)
        sessions.enqueue(self.store, send)

    def _wait(
        self, to: Address, until: wire.Until, turn: int | None, timeout: float | None
    ) -> TaskCall[WaitParams, wire.Waited]:
        condition = waiting.Condition(to=to, until=until, turn=turn, timeout=self.timeout_of_wait(timeout))
        label = to.handle
        if turn:
            label += f" turn {turn}"
        return TaskCall(task_types.WAIT, WaitParams(wait=condition), label, timeout=condition.timeout)
