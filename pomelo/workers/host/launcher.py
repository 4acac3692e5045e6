"""Putting a session's agent in a terminal."""

import asyncio
import os
import secrets
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pexpect

from pomelo.agents.claude import files, rules, trust
from pomelo.agents.claude.hooks import PERMISSION_TIMEOUT_S, Hook
from pomelo.agents.claude.launch import Extras, Launch
from pomelo.agents.terminal import Terminal
from pomelo.core import processes
from pomelo.core.errors import Invalid, PomeloError
from pomelo.core.records import Workspace
from pomelo.core.restrictions import Restrictions
from pomelo.core.settings import write_private
from pomelo.sessions import briefing, restrictions
from pomelo.sessions.machine import Machine
from pomelo.workers.host import deaths, events, startup
from pomelo.workers.host.agent import Agent, spawn
from pomelo.workers.host.registry import Registry
from pomelo.workspaces import config, shell

T = TypeVar("T")
HOOK_MARGIN_S = 15  # by which a tool's hook outlasts the policy's timeout; a ticket's call can be held for longer
UNGUARDED = "your plugins, hooks or skills could get past the project's new policy; stop it and start it again"
# Not the loop's own pool: starts that wait for a frozen supervisor would use it up, and the hooks need it.
_threads = ThreadPoolExecutor(32, "start")


async def off_loop(function: Callable[..., T], *arguments: Any) -> T:
    """Runs a blocking part of a start, while the hooks of other agents go on."""
    return await asyncio.get_running_loop().run_in_executor(_threads, function, *arguments)


@dataclass
class Launcher:
    registry: Registry
    hook_url: str
    mcp_url: str
    changed: Callable[[Agent], None]

    def extras(self, history: str) -> Extras:
        """Blocks."""
        path = deaths.conversation_folder(self.registry.home, history) / "extras.json"
        return Extras.model_validate_json(path.read_bytes()) if path.exists() else Extras()

    async def launch(
        self, machine: Machine, workspace: Workspace, extras: Extras, env: dict[str, str], held: Restrictions
    ) -> Agent:
        """`held` binds the session beside what the project's folder says now."""
        home, session, run_id = self.registry.home, machine.session, secrets.token_hex(6)
        agent = Agent(
            machine,
            workspace,
            self.registry.journal,
            shell.child_environment(env),
            secret=secrets.token_urlsafe(32),
            mark=deaths.mark_prefix(home) + run_id,
            folder=deaths.conversation_folder(home, session.conversation_id),
            run_folder=home.run / "agents" / run_id,  # a plain path: Claude splits VISUAL at blanks
            extra_stop_hook=files.has_stop_hook(extras.settings or {}),
        )
        try:
            command, env = await off_loop(self._prepare, agent, extras, held)
            agent.terminal = Terminal(
                command, workspace.path, env | self._own_variables(agent), lambda: self._end(agent)
            )
        except (PomeloError, OSError, ValueError, pexpect.ExceptionPexpect) as error:
            shutil.rmtree(agent.run_folder, ignore_errors=True)
            kind = Invalid if isinstance(error, Invalid) else PomeloError
            raise kind(f"cannot start {session.handle}: {error}") from None
        self.registry.agents[session.key] = self.registry.by_secret[agent.secret] = agent
        agent.watchers.add(lambda: self.changed(agent))
        machine.launched(agent.terminal.pid)
        agent.save()
        if session.cli == "claude":
            _hear_session_starts(agent)
            _tell_policy_of_turns(self.registry, agent)
            spawn(self._watch(agent, list(extras.servers)))
        return agent

    def _prepare(self, agent: Agent, extras: Extras, held: Restrictions) -> tuple[list[str], dict[str, str]]:
        """Writes the session's files, and returns its command line and environment. Blocks."""
        for folder in (agent.folder, agent.run_folder):
            folder.mkdir(parents=True, exist_ok=True)
        launch = self._claude(agent, extras, held) if agent.session.cli == "claude" else self._other(agent)
        # A takeover's settings are for this launch: kept, they would loosen or break each later one.
        write_private(agent.folder / "extras.json", extras.model_dump_json(exclude={"settings"}))
        return launch

    def _claude(self, agent: Agent, extras: Extras, held: Restrictions) -> tuple[list[str], dict[str, str]]:
        workspace, session = agent.workspace, agent.session
        project_rules = restrictions.rules_of(workspace, held)
        permissions = rules.for_session(project_rules, workspace.path, workspace.root)
        guarded_files = restrictions.files_of(workspace, has_rules=bool(project_rules))
        timeout = config.load(Path(workspace.root)).agents.policy_timeout
        if held.policy:
            timeout = max(timeout, held.policy.timeout)
            agent.policy.keep(held.policy)
        if extras.ticket is None and any(checkout.borrowed for checkout in workspace.checkouts):
            agent.policy.keep_during_turns()
        if session.ticket:
            agent.policy.wait_for_config(give_up=lambda: agent.kill("killed"))
        if not session.had_policy and agent.config.could_pass_a_policy():
            agent.unfit_for_policy = UNGUARDED
        agent.policy.rules = project_rules
        agent.instructions.bans = [*permissions["deny"], *(session.limits.disallowed_tools or [])]
        launch = Launch(
            folder=agent.run_folder,
            cwd=workspace.path,
            repos=[checkout.path for checkout in workspace.checkouts],
            session_id=session.session_id,
            limits=session.limits,
            extras=extras,
            briefing=briefing.system_prompt(session, workspace),
            env=agent.env | trust.variables(agent.env, workspace),
            secret=agent.secret,
            hook_url=self.hook_url,
            mcp_url=self.mcp_url,
            tool_timeout=PERMISSION_TIMEOUT_S if session.ticket else timeout + HOOK_MARGIN_S,
            has_policy=session.had_policy,
            permissions=permissions,
            bans=[rules.ban_on_editing(path) for path in guarded_files],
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

    async def _watch(self, agent: Agent, servers: list[str]) -> None:
        if failure := await startup.watch(agent, servers):
            agent.start_failure = failure
            deaths.end(self.registry, agent, "crashed")


def _tell_policy_of_turns(registry: Registry, agent: Agent) -> None:
    ended_turn = agent.session.turn

    def look() -> None:
        nonlocal ended_turn
        if agent.session.current is None and agent.session.turn != ended_turn:
            ended_turn = agent.session.turn
            agent.policy.turn_ended()
        if agent.typing and agent.typing.send.caller:
            sender = registry.agents.get(agent.typing.send.caller.key)
            if sender:
                agent.policy.sent_by(sender.policy)

    agent.watchers.add(look)


def _hear_session_starts(agent: Agent) -> None:
    loop = asyncio.get_running_loop()
    fifo = os.open(agent.run_folder / "session-start", os.O_RDWR | os.O_NONBLOCK)

    def read() -> None:
        for line in os.read(fifo, 65536).splitlines():
            agent.instructions.forget()
            events.on_session_start(agent, Hook.model_validate(files.loads(line)))

    def close_at_death() -> None:
        if not agent.session.alive:
            agent.watchers.discard(close_at_death)
            loop.remove_reader(fifo)
            os.close(fifo)

    loop.add_reader(fifo, read)
    agent.watchers.add(close_at_death)
