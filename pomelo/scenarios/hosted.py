"""`--agent claude`: a hosted session whose only tools are the twins'."""

import os
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pomelo.agents.claude import offered_tools
from pomelo.core import requests, wire
from pomelo.core.errors import Cancelled, Invalid, PomeloError, from_wire
from pomelo.core.records import Address, Send, Workspace
from pomelo.core.settings import Home
from pomelo.scenarios import command, runner
from pomelo.scenarios.batch import Batch
from pomelo.scenarios.results import Outcome
from pomelo.sessions import host_commands, waiting
from pomelo.sessions import reading as session_reading
from pomelo.store import events, sessions, workspaces
from pomelo.store import scenarios as stored
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.workspaces import projects

Host = Callable[..., Any]  # calls an operation of this node's host

NO_PROJECT = "pom-scenarios"  # holds the sessions of batches from outside any project
ROLE = "run"
CONNECT_TIMEOUT_S = 30
SYSTEM_PROMPT = "In this session you have no files and no peers. Do the task with the tools that you are given."


class ToolsMissing(PomeloError):
    """The agent could not have acted, and would pass every prohibition. The run is worth another try."""


@dataclass
class Session:
    """Each run has a workspace of its own, with no checkout. Its turns outlive it, like any other's."""

    store: Store
    home: Home
    host: Host
    batch: Batch
    task_id: str

    @property
    def address(self) -> Address:
        project = self.batch.project or NO_PROJECT
        return Address(project=project, workspace=f"scenario-{self.task_id[:8]}", role=ROLE)

    def agent(self, stop: Callable[[], bool]) -> runner.Agent:
        def drive(task: runner.Task) -> Outcome:
            try:
                self._start(task)
                failure = self._await(self._prompt(task), task.timeout, stop)
            finally:
                self.close()
            transcript = sessions.get(self.store, self.address).transcript
            had = offered_tools.first_servers(transcript) if transcript else None
            if had is not None and (absent := task.twins.twins.keys() - had):
                raise ToolsMissing(f"Claude Code began its turn without the tools of {min(absent)}")
            return self._outcome(failure)

        return drive

    def close(self) -> None:
        to = self.address
        if workspaces.snapshot(self.store, to.project, to.workspace)[0]:
            self.host("stop_workspace", project=to.project, workspace=to.workspace)
            self.store.commit(workspaces.put(Change(), self._workspace().model_copy(update={"status": "deleted"})))

    def _workspace(self) -> Workspace:
        # One empty folder serves every run, so Claude Code asks to trust it only once.
        folder, to = str(self.home.path / "scenario-desk"), self.address
        return Workspace(
            project=to.project, name=to.workspace, node=self.home.node, root=folder, path=folder, status="ready"
        )

    def _register(self, workspace: Workspace) -> None:
        """The app and `pom gc` find sessions only through the projects that a node has."""
        if not self.batch.project:
            workspaces.register_project(self.store, NO_PROJECT, self.home.node, workspace.path, "none")
        elif self.home.node not in workspaces.project_folders(self.store, self.batch.project):
            with suppress(Invalid):  # POM_PROJECT may name one that is elsewhere
                projects.register(self.store, self.home.node, projects.find(self.batch.cwd))

    def _start(self, task: runner.Task) -> None:
        workspace = self._workspace()
        os.makedirs(workspace.path, exist_ok=True)
        self._register(workspace)
        self.store.commit(workspaces.put(Change(), workspace))
        servers = {name: {**server, "alwaysLoad": True} for name, server in task.twins.mcp_servers.items()}
        limits = requests.Limits(
            tools=[],
            allowed_tools=[f"mcp__{name}" for name in servers],
            disallowed_tools=["mcp__pom"],
            permission_mode="dontAsk",
            model=self.batch.model,
        )
        order = host_commands.Start(
            to=self.address,
            request_id=uuid.uuid4().hex,
            workspace=workspace,
            limits=limits,
            fresh=True,
            trust=True,
            system_prompt=SYSTEM_PROMPT,
            inline={"env": task.env, "mcp_config": {"mcpServers": servers}},  # over the host's socket, not Redis
        )
        try:
            self.host("start", order)
        except PomeloError as error:
            raise PomeloError(f"the agent did not start: {error}") from None

    def _prompt(self, task: runner.Task) -> int | None:
        for name, twin in task.twins.twins.items():
            if not twin.tools_listed.wait(CONNECT_TIMEOUT_S):
                raise ToolsMissing(f"Claude Code did not connect to the {name} twin")
        send_id = uuid.uuid4().hex
        sent = Send(**self.host("send", Send(id=send_id, request_id=send_id, to=self.address, text=task.prompt)))
        if sent.error:
            raise from_wire(sent.error)
        return sent.turn

    def _await(self, turn: int | None, timeout: float, stop: Callable[[], bool]) -> str | None:
        """Why the turn did not end well, if it did not."""
        to, deadline = self.address, time.monotonic() + timeout
        while True:
            seq = events.last_seq(self.store, to.project, to.workspace)
            seen = waiting.look(self.store, to, "turn-end", turn)
            if isinstance(seen, wire.Waited):
                break
            if stop():
                raise Cancelled("the run was cancelled")
            if time.monotonic() >= deadline:
                return command.timed_out(timeout)
            stored.await_event(self.store, to.project, to.workspace, seq, 200)
        if seen.stop_reason == "end_turn":
            return None
        detail = seen.error.message if seen.error else seen.cause
        return f"the agent's turn ended with {seen.stop_reason or seen.reached}" + (f": {detail}" if detail else "")

    def _outcome(self, failure: str | None) -> Outcome:
        to = self.address
        read = session_reading.read(self.store, to, requests.Read(handle=to.handle, since=0))
        if len(read.turns) > 1:
            failure = failure or "someone else also prompted the agent"
        usage = sum((turn.usage for turn in read.turns), wire.Usage())
        session: dict[str, Any] = {"handle": to.handle, "project": to.project, "usage": usage.model_dump()}
        session["turns"] = [turn.model_dump(mode="json") for turn in read.turns]
        said = [item.text for turn in read.turns for item in turn.items if isinstance(item, wire.Text)]
        return Outcome(stdout="\n\n".join(said), failure=failure, session=session)
