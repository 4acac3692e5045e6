"""Putting a session's agent in a terminal."""

import asyncio
import os
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pexpect

from pomelo.agents.claude import files
from pomelo.agents.claude.hooks import Hook
from pomelo.agents.claude.launch import Extras, Launch
from pomelo.core import processes
from pomelo.core.errors import PomeloError
from pomelo.core.records import Workspace
from pomelo.core.settings import write_private
from pomelo.sessions import briefing
from pomelo.sessions.machine import Machine
from pomelo.workers.host import deaths, events, startup
from pomelo.workers.host.agent import Agent, spawn
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.terminal import Terminal
from pomelo.workspaces import config, shell


@dataclass
class Launcher:
    registry: Registry
    hook_url: str
    mcp_url: str
    changed: Callable[[Agent], None]

    def extras(self, history: str) -> Extras:
        path = deaths.conversation_folder(self.registry.home, history) / "extras.json"
        return Extras.model_validate_json(path.read_bytes()) if path.exists() else Extras()

    def launch(self, machine: Machine, workspace: Workspace, extras: Extras, env: dict[str, str]) -> Agent:
        home, session, run_id = self.registry.home, machine.session, secrets.token_hex(6)
        agent = Agent(
            machine,
            workspace,
            self.registry.journal,
            shell.child_environment(env),
            secret=secrets.token_urlsafe(32),
            mark=deaths.mark_prefix(home) + run_id,
            folder=deaths.conversation_folder(home, session.history),
            run_folder=home.run / "agents" / run_id,  # a plain path: Claude splits VISUAL at blanks
            extra_stop_hook=files.has_stop_hook(extras.settings or {}),
        )
        for folder in (agent.folder, agent.run_folder):
            folder.mkdir(parents=True, exist_ok=True)
        # A takeover's settings are for this launch: kept, they would loosen or break each later one.
        write_private(agent.folder / "extras.json", extras.model_dump_json(exclude={"settings"}))
        try:
            command, env = self._claude(agent, extras) if session.cli == "claude" else self._other(agent)
            agent.terminal = Terminal(
                command, workspace.path, env | self._own_variables(agent), lambda: self._end(agent)
            )
        except (PomeloError, OSError, ValueError, pexpect.ExceptionPexpect) as error:
            shutil.rmtree(agent.run_folder)
            raise PomeloError(f"cannot start {session.handle}: {error}") from None
        self.registry.agents[session.key] = self.registry.by_secret[agent.secret] = agent
        agent.watchers.add(lambda: self.changed(agent))
        machine.launched(agent.terminal.pid)
        agent.save()
        if session.cli == "claude":
            _hear_session_starts(agent)
            spawn(self._watch(agent))
        return agent

    def _claude(self, agent: Agent, extras: Extras) -> tuple[list[str], dict[str, str]]:
        workspace = agent.workspace
        launch = Launch(
            folder=agent.run_folder,
            cwd=workspace.path,
            repos=[checkout.path for checkout in workspace.checkouts],
            session_id=agent.session.session_id,
            limits=agent.session.limits,
            extras=extras,
            briefing=briefing.system_prompt(agent.session, workspace),
            env=agent.env,
            secret=agent.secret,
            hook_url=self.hook_url,
            mcp_url=self.mcp_url,
            tool_timeout=config.load(Path(workspace.root)).agents.policy_timeout + 15,
            has_policy=agent.session.had_policy,
        )
        os.mkfifo(launch.fifo, 0o600)
        return launch.prepare()

    def _other(self, agent: Agent) -> tuple[list[str], dict[str, str]]:
        program = shutil.which(agent.session.cli, path=agent.env.get("PATH"))
        if program is None:
            raise PomeloError(f"{agent.session.cli} is not on PATH")
        return [program], agent.env

    def _own_variables(self, agent: Agent) -> dict[str, str]:
        session, home = agent.session, self.registry.home
        return {
            "PATH": os.pathsep.join([agent.env.get("PATH", os.defpath), str(home.path / "bin")]),
            "POM_HOME": str(home.path),
            "POM_PROJECT_SESSION": session.project,
            "POM_WORKSPACE": session.workspace,
            "POM_AGENT_ROLE": session.role,
            "POM_AGENT_HOLDER": session.holder,
            processes.AGENT_MARK: agent.mark,
        }

    def _end(self, agent: Agent) -> None:
        deaths.end(self.registry, agent)

    async def _watch(self, agent: Agent) -> None:
        if failure := await startup.watch(agent):
            agent.start_failure = failure
            deaths.end(self.registry, agent, "crashed")


def _hear_session_starts(agent: Agent) -> None:
    loop = asyncio.get_running_loop()
    fifo = os.open(agent.run_folder / "session-start", os.O_RDWR | os.O_NONBLOCK)

    def read() -> None:
        for line in os.read(fifo, 65536).splitlines():
            events.on_session_start(agent, Hook.model_validate(files.loads(line)))

    def close_at_death() -> None:
        if not agent.session.alive:
            agent.watchers.discard(close_at_death)
            loop.remove_reader(fifo)
            os.close(fifo)

    loop.add_reader(fifo, read)
    agent.watchers.add(close_at_death)
