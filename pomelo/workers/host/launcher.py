"""Starting a session's process."""

import asyncio
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pomelo.agents import registry as agent_clis
from pomelo.agents import undriven
from pomelo.agents.conversation import Extras, Launch, LaunchSpec
from pomelo.core import processes
from pomelo.core.errors import Invalid, PomeloError
from pomelo.core.records import Workspace
from pomelo.core.restrictions import Restrictions
from pomelo.core.settings import write_private
from pomelo.runner.command import Command, child_environment
from pomelo.sessions import briefing, restrictions, setups
from pomelo.sessions.machine import Machine
from pomelo.workers.host.events import SessionEvents
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.running import RunningSession, conversation_folder
from pomelo.workspaces import config

T = TypeVar("T")
EXTRAS_FILE = "extras.json"  # in the conversation's folder
# Not the loop's own pool: starts that wait for a frozen supervisor would use it up, and the hooks need it.
_threads = ThreadPoolExecutor(32, "start")


async def off_loop(function: Callable[..., T], *arguments: Any) -> T:
    """Run a blocking part of a start in a thread, while the hooks of other sessions go on."""
    return await asyncio.get_running_loop().run_in_executor(_threads, function, *arguments)


@dataclass(frozen=True)
class Launcher:
    registry: Registry
    hook_url: str
    mcp_url: str
    changed: Callable[[RunningSession], None]  # is called at each change of a session that was launched here

    async def extras(self, conversation_id: str) -> Extras:
        """Return the extras of the conversation's last launch."""
        return await off_loop(self._read_extras, conversation_id)

    async def launch(
        self, machine: Machine, workspace: Workspace, extras: Extras, env: dict[str, str], recorded: Restrictions
    ) -> RunningSession:
        """Start the session's process.

        `recorded` binds it beside what the project's folder says now.
        """
        registry = self.registry
        running = RunningSession(registry.home, registry.journal, machine, workspace, child_environment(env))
        try:
            launch = await off_loop(self._prepare, running, extras, recorded)
            running.open(launch, self._command(running, launch.command), SessionEvents(registry, running))
        except (PomeloError, OSError, ValueError) as error:
            shutil.rmtree(running.run_folder, ignore_errors=True)
            kind = Invalid if isinstance(error, Invalid) else PomeloError
            raise kind(f"cannot start {machine.session.handle}: {error}") from None
        registry.add(running)
        running.waiter.watch(lambda: self.changed(running))
        running.waiter.watch(lambda: self._follow_senders_policy(running))
        machine.launched(running.pid)
        running.save()
        return running

    def _read_extras(self, conversation_id: str) -> Extras:
        path = conversation_folder(self.registry.home, conversation_id) / EXTRAS_FILE
        if not path.exists():
            return Extras()
        return Extras.model_validate_json(path.read_bytes())

    def _prepare(self, running: RunningSession, extras: Extras, recorded: Restrictions) -> Launch:
        """Write the session's files. Blocks."""
        running.folder.mkdir(parents=True, exist_ok=True)
        running.run_folder.mkdir(parents=True, exist_ok=True)
        if running.session.drivable:
            launch = self._prepare_agent_cli(running, extras, recorded)
        else:
            launch = undriven.prepare(running.session.cli, running.workspace.path, running.env)
        # A takeover's settings are for this launch: kept, they would loosen or break each later one.
        write_private(running.folder / EXTRAS_FILE, extras.model_dump_json(exclude={"settings"}))
        return launch

    def _prepare_agent_cli(self, running: RunningSession, extras: Extras, recorded: Restrictions) -> Launch:
        session = running.session
        workspace = running.workspace
        cli = agent_clis.get(session.cli)
        rules = restrictions.session_rules(cli, workspace, [*recorded.rules, *extras.rules])
        if extras.ticket is None:  # a ticket's rules are its batch's, which `retry` can replace
            extras.rules = rules
        guarded_files = restrictions.guarded_files(cli, workspace, has_rules=bool(rules))
        policy_timeout = config.load(Path(workspace.root)).agents.policy_timeout

        running.policy.note_rules(rules)
        if recorded.policy:
            policy_timeout = max(policy_timeout, recorded.policy.timeout)
            running.policy.keep(recorded.policy)
        if extras.ticket is None and any(checkout.borrowed for checkout in workspace.checkouts):
            running.policy.keep_during_turns()
        if session.ticket:
            running.policy.wait_for_config(give_up=lambda: running.kill("killed"))

        setup = None
        if extras.setup:
            setup = setups.restore(extras.setup, Path(workspace.root), running.run_folder / "setup")

        spec = LaunchSpec(
            session=session,
            workspace=workspace,
            extras=extras,
            briefing=briefing.system_prompt(session, workspace),
            env=running.env,
            folder=running.folder,
            run_folder=running.run_folder,
            secret=running.secret,
            hook_url=self.hook_url,
            mcp_url=self.mcp_url,
            policy_timeout=policy_timeout,
            rules=rules,
            guarded_files=guarded_files,
            setup=setup,
        )
        return cli.prepare(spec)

    def _command(self, running: RunningSession, command: Command) -> Command:
        """Return the agent CLI's command with the variables by which Pomelo and the session know each other."""
        session = running.session
        home = self.registry.home
        path = running.env.get("PATH", os.defpath)
        env = {
            **command.env,
            "PATH": os.pathsep.join([path, str(home.path / "bin")]),
            "POM_HOME": str(home.path),
            "POM_PROJECT_SESSION": session.project,
            "POM_WORKSPACE": session.workspace,
            "POM_AGENT_ROLE": session.role,
            "POM_AGENT_HOLDER": session.holder,
            processes.AGENT_MARK: running.mark,
        }
        return Command(command.argv, command.folder, env)

    def _follow_senders_policy(self, running: RunningSession) -> None:
        """While another agent's send is delivered, let that agent's version of the policy bind the session."""
        if running.delivery:
            sender = self.registry.get(running.delivery.send.caller)
            if sender:
                running.policy.sent_by(sender.policy)
