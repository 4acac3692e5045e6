"""A scenario's agent as a hosted session of an agent CLI, whose only tools are the twins'."""

import os
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pomelo.agents import registry
from pomelo.core import requests, wire
from pomelo.core.errors import Cancelled, Invalid, PomeloError
from pomelo.core.records import Address, Workspace
from pomelo.core.settings import Home
from pomelo.scenarios import command, runner
from pomelo.scenarios.batch import Batch
from pomelo.scenarios.results import Outcome
from pomelo.sessions import host_commands, waiting
from pomelo.sessions import reading as session_reading
from pomelo.sessions.host_client import HostClient
from pomelo.store import events, sessions, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.workspaces import projects

NO_PROJECT = "pom-scenarios"  # holds the sessions of batches from outside any project
ROLE = "run"
CONNECT_TIMEOUT_S = 30
SYSTEM_PROMPT = "In this session you have no files and no peers. Do the task with the tools that you are given."


class ToolsMissing(PomeloError):
    """The agent lacked the twins' tools, so it would pass every prohibition.

    The run is tried again.
    """


@dataclass
class HostedSession:
    """The session of one run, in a workspace of its own with no checkout. Its turns outlive it."""

    store: Store
    home: Home
    host: HostClient
    batch: Batch
    task_id: str

    @property
    def address(self) -> Address:
        project = self.batch.project or NO_PROJECT
        return Address(project=project, workspace=f"scenario-{self.task_id[:8]}", role=ROLE)

    def agent(self, stop: Callable[[], bool]) -> runner.Agent:
        """Return an agent that does its task in this session, until it ends or `stop` says so."""

        def drive(task: runner.Task) -> Outcome:
            try:
                self._start(task)
                turn = self._prompt(task)
                failure = self._await(turn, task.timeout, stop)
            finally:
                self.close()
            self._require_tools(task)
            return self._outcome(failure)

        return drive

    def close(self) -> None:
        """Stop the session and delete its workspace, if it has one."""
        to = self.address
        if workspaces.snapshot(self.store, to.project, to.workspace)[0]:
            self.host.stop_workspace(to.project, to.workspace)
            deleted = self._workspace().model_copy(update={"status": "deleted"})
            self.store.commit(workspaces.put(Change(), deleted))

    def _require_tools(self, task: runner.Task) -> None:
        """Raise `ToolsMissing` if the agent began its turn without the tools of some twin."""
        cli = registry.default()
        had = cli.first_turn_servers(sessions.get(self.store, self.address))
        if had is None:
            return
        absent = task.twins.twins.keys() - had
        if absent:
            raise ToolsMissing(f"{cli.title} began its turn without the tools of {min(absent)}")

    def _workspace(self) -> Workspace:
        # One empty folder serves every run, so the agent asks to trust it only once.
        folder = str(self.home.path / "scenario-desk")
        to = self.address
        return Workspace(
            project=to.project, name=to.workspace, node=self.home.node, root=folder, path=folder, status="ready"
        )

    def _register(self, workspace: Workspace) -> None:
        """Register the session's project on this node, or the app and `pom gc` would not find it."""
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
        limits = registry.default().mcp_only_limits(servers)
        limits.model = self.batch.model
        setup = host_commands.CallerSetup(env=task.env, mcp_config={"mcpServers": servers})
        start = host_commands.Start(
            to=self.address,
            request_id=uuid.uuid4().hex,
            workspace=workspace,
            limits=limits,
            cli=registry.default_name(),
            fresh=True,
            trust=True,
            system_prompt=SYSTEM_PROMPT,
            inline=setup,  # over the host's socket, not Redis
        )
        try:
            self.host.start(start)
        except PomeloError as error:
            raise PomeloError(f"the agent did not start: {error}") from None

    def _prompt(self, task: runner.Task) -> int | None:
        """Send the task once the agent has listed every twin's tools, and return its turn's number."""
        for name, twin in task.twins.twins.items():
            if not twin.tools_listed.wait(CONNECT_TIMEOUT_S):
                raise ToolsMissing(f"{registry.default().title} did not connect to the {name} twin")
        sent = self.host.send_prompt(self.address, task.prompt, uuid.uuid4().hex)
        if sent.error:
            raise sent.error.to_exception()
        return sent.turn

    def _await(self, turn: int | None, timeout: float, stop: Callable[[], bool]) -> str | None:
        """Wait for the turn to end. Return why it did not end well, or None if it did."""
        to = self.address
        deadline = time.monotonic() + timeout
        while True:
            seq = events.last_seq(self.store, to.project, to.workspace)
            seen = waiting.look(self.store, to, "turn-end", turn)
            if isinstance(seen, wire.Waited):
                break
            if stop():
                raise Cancelled("the run was cancelled")
            if time.monotonic() >= deadline:
                return command.timed_out(timeout)
            events.wait_after(self.store, to.project, to.workspace, seq, 200)
        if seen.stop_reason == "end_turn":
            return None
        failure = f"the agent's turn ended with {seen.stop_reason or seen.reached}"
        detail = seen.error.message if seen.error else seen.cause
        if detail:
            failure += f": {detail}"
        return failure

    def _outcome(self, failure: str | None) -> Outcome:
        to = self.address
        read = session_reading.read(self.store, to, requests.Read(handle=to.handle, since=0))
        if len(read.turns) > 1:
            failure = failure or "someone else also prompted the agent"
        usage = sum((turn.usage for turn in read.turns), wire.Usage())
        session = {
            "handle": to.handle,
            "project": to.project,
            "usage": usage.model_dump(),
            "turns": [turn.model_dump(mode="json") for turn in read.turns],
        }
        said = [item.text for turn in read.turns for item in turn.items if isinstance(item, wire.Text)]
        return Outcome(stdout="\n\n".join(said), failure=failure, session=session)
