"""`start` and `takeover`: which conversation a role gets, with which limits, and for whom."""

import asyncio
import hashlib
import os
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from pomelo.agents import registry as agent_clis
from pomelo.agents.conversation import Extras
from pomelo.core import names, stack, wire
from pomelo.core.durations import now_ms
from pomelo.core.errors import Died, Invalid, NotFound, PomeloError, Refused
from pomelo.core.records import Address, Lease, Send, Session, Workspace
from pomelo.core.requests import Limits
from pomelo.core.restrictions import Restrictions, Rules
from pomelo.sessions import delegation, guards, restrictions, setups
from pomelo.sessions.host_commands import CallerSetup, Start
from pomelo.sessions.machine import Machine, lease_of
from pomelo.workers.host import deaths, viewers
from pomelo.workers.host.launcher import Launcher, off_loop
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.running import RunningSession
from pomelo.workers.host.sends import Sends
from pomelo.workspaces import config

SIDE_MODES = {"ask": "plan", "review": "plan", "fix": "acceptEdits"}
PERSON = Lease(driver="person")
_NOT_FOR_AGENTS = "an agent cannot start another CLI, add MCP servers or drop the policy"
_STANDING_ROLES = (names.MAIN_ROLE, names.FIXER_ROLE, *names.UNDRIVEN_CLIS)  # these open without --fresh


@dataclass
class _Terms:
    """What a launch runs under.

    It begins as what the session had, and takes on what its caller brings.
    """

    limits: Limits
    extras: Extras
    vault: str | None
    had_policy: bool
    ticket: bool = False
    env: dict[str, str] = field(default_factory=dict)
    recorded: Restrictions = field(default_factory=Restrictions)
    notices: list[str] = field(default_factory=list)


class Starts:
    def __init__(self, registry: Registry, launcher: Launcher, sends: Sends) -> None:
        self._registry = registry
        self._launcher = launcher
        self._sends = sends

    async def start(self, command: Start) -> wire.Started:
        """Launch the session or find it running, and return once it is ready and has been given its first prompt."""
        async with self._registry.lock(command.to):
            roles = await self._registry.roles(command.to)
            command = _with_role(command, roles)
            running, notices = await self._find_or_launch(command, roles)
            session = running.session
            first = _first_send(command, session)
            if first and first.queue:
                await self._sends.enqueue(running, first)
        if command.trust:
            running.trust_folder()
        await self._until_started(running)
        if session.state == "needs_trust" and not command.takeover_of:
            raise guards.needs_trust(session)
        turn = None
        if first:
            turn = await self._first_turn(running, first)
        for name in await off_loop(running.conversation.missing_servers):
            notices.append(f"the MCP server {name} did not connect, so {session.handle} lacks its tools")
        return wire.Started(session=session.view(now_ms()), turn=turn, notice="; ".join(notices) or None)

    async def _until_started(self, running: RunningSession) -> None:
        """Wait until the session is ready, or asks for trust that nobody has given.

        Raise if it has died.
        """
        session = running.session

        def has_started() -> bool:
            if session.state == "needs_trust":
                return not running.trusts_folder
            return session.state != "starting"

        await running.waiter.until(has_started, None)
        await self._registry.journal.flushed()
        if running.lifetime.start_failure:
            raise PomeloError(running.lifetime.start_failure, details=guards.death_details(session))
        if not session.alive:
            how = f" ({session.death.description})" if session.death else ""
            screen = running.conversation.screen
            shown = screen.terminal.last_words() if screen else ""
            raise Died(f"{session.handle} exited as it started{how}. {shown}", details=guards.death_details(session))

    async def _first_turn(self, running: RunningSession, send: Send) -> int | None:
        """Return the first prompt's turn.

        None if it is still queued, behind earlier turns or since a person drives.
        """
        if send.queue:
            await running.waiter.until(lambda: not self._sends.is_draining(running) or running.session.current, None)
            await self._registry.journal.flushed()
            send = await self._registry.store.send(send.id) or send
        else:
            send = await self._sends.submit(send)
            await self._registry.journal.flushed()
        if send.error:
            raise send.error.to_exception()
        return send.turn

    # Finding the session

    async def _find_or_launch(self, command: Start, roles: dict[str, Session]) -> tuple[RunningSession, list[str]]:
        """Return the session that runs in the command's role, and notices for the caller."""
        running = self._registry.get(command.to)
        if running and running.session.epoch < command.workspace.epoch:
            deaths.end(self._registry, running, "killed")
        if running and running.lifetime.ending:
            await asyncio.wait([running.lifetime.ending])
        elif running and running.session.start_id == command.request_id:
            return running, []
        elif running:
            return running, await self._reuse(command, running)

        if command.to.role not in roles and not command.fresh and command.to.role not in _STANDING_ROLES:
            raise NotFound(f"no session {command.to.handle}; pass --fresh to open it")
        if command.caller:
            await self._check_agents_start(command, roles)
        return await self._launch(command, roles)

    async def _reuse(self, command: Start, running: RunningSession) -> list[str]:
        """Apply a start to a session that runs already.

        Return a notice if it has other options than those given.
        """
        session = running.session
        if command.takeover_of:
            if command.takeover_of != session.session_id:
                raise Invalid(f"{session.handle} runs a newer conversation; stop it first")
            _check_takeover(session)
            running.machine.hand_to(PERSON)
            running.save()
        elif command.fresh and (command.caller or session.state != "needs_trust"):
            raise Invalid(f"{session.handle} is running; stop it first, or pick another role")
        differing = await self._differing_options(command, session)
        if not differing:
            return []
        if command.fresh:
            raise Invalid(f"{session.handle} waits at its trust prompt with other options; stop it first")
        return [f"{session.handle} was running, so it keeps its own {', '.join(sorted(differing))}"]

    async def _differing_options(self, command: Start, session: Session) -> set[str]:
        """Return the names of the options that the command gives, and for which the session has other values."""
        differing = set()
        for name, value in command.limits.stated().items():
            if value != getattr(session.limits, name):
                differing.add(name)
        kept = await self._launcher.extras(session.conversation_id)
        setup = await self._caller_setup(command)
        given = {
            "system_prompt": command.system_prompt,
            "mcp_config": setup.mcp_config,
            "settings": setup.settings,
        }
        for name, value in given.items():
            if value and value != getattr(kept, name):
                differing.add(name)
        return differing

    async def _check_agents_start(self, command: Start, roles: dict[str, Session]) -> None:
        """Refuse what an agent may not start."""
        caller = command.caller
        to = command.to
        assert caller
        guards.check(guards.Attempt("start", caller, to.project, to.workspace, roles.get(to.role), trust=command.trust))
        brings_setup = command.vault or not command.inline.is_empty
        if not agent_clis.is_drivable(command.cli) or command.drop_policy or brings_setup:
            raise Invalid(_NOT_FOR_AGENTS)
        if to.role == names.MAIN_ROLE:
            raise Refused("only a person or an orchestrator starts the main agent", "lease")
        project_config = await off_loop(config.load, Path(command.workspace.root))
        most = project_config.agents.max_started
        started = [session for session in roles.values() if session.alive and session.started_by]
        if len(started) >= most:
            message = f"agents have started {most} sessions here, the most allowed; reuse or stop one"
            raise Refused(message, "session_cap")
        if command.prompt:
            send = Send(id="", request_id="", to=to, caller=caller, text=command.prompt)
            ages, _ = await self._registry.store.send_ages(caller)
            guards.check(self._sends.attempt(send, None, ages))

    # Launching

    async def _launch(self, command: Start, roles: dict[str, Session]) -> tuple[RunningSession, list[str]]:
        project_config = await off_loop(config.load, Path(command.workspace.root))
        node = self._registry.home.node
        known = roles.get(command.to.role)
        resumed = await self._to_resume(command, known)
        lease = _lease(command, resumed)
        if resumed:
            session = resumed.model_copy(deep=True)
        else:
            session = self._new_session(command, lease)
        if command.takeover_of:
            _check_takeover(session)
        machine = Machine(session)
        machine.hand_to(lease)

        main = None if resumed else roles.get(names.MAIN_ROLE)
        terms = await self._terms(command, session, main)
        _apply_project(terms, command, project_config.agents)
        machine.prepare_launch(
            start_id=command.request_id,
            node=node,
            epoch=command.workspace.epoch,
            limits=terms.limits,
            vault=terms.vault,
            ticket=terms.ticket,
            had_policy=terms.had_policy,
        )
        machine.use_prices(project_config.prices if command.prices is None else command.prices)

        continued = resumed
        if command.side and main:  # a side agent begins as a fork of the main conversation
            continued = main
        if continued and continued.drivable:
            terms.notices += await off_loop(agent_clis.get(continued.cli).check_resume, continued, node, terms.env)
        if terms.extras.rules:
            terms.notices += await off_loop(_notices_of_kept_rules, session, command.workspace, terms.extras.rules)
        if session.drivable and not command.caller:
            await off_loop(_choose_setup, terms, command, session, resumed is not None)
        if known and known.conversation_id != session.conversation_id:
            await self._sends.fail_queue(known)
            machine.replace(known)
        running = await self._launcher.launch(machine, command.workspace, terms.extras, terms.env, terms.recorded)
        if command.trust:
            running.trust_folder()
        return running, terms.notices

    async def _to_resume(self, command: Start, known: Session | None) -> Session | None:
        """Return the record of the conversation that goes on, or None if a new one begins."""
        if known and command.takeover_of is not None and command.takeover_of != known.session_id:
            return await self._registry.store.past(command.to, command.takeover_of)
        return None if command.fresh else known

    def _new_session(self, command: Start, lease: Lease) -> Session:
        conversation_id = str(uuid.uuid4())
        return Session(
            **command.to.model_dump(),
            node=self._registry.home.node,
            epoch=command.workspace.epoch,
            cli=command.cli,
            session_id=conversation_id if agent_clis.is_drivable(command.cli) else "",
            conversation_id=conversation_id,
            limits=Limits(),
            lease=lease,
            started_by=command.caller.role if command.caller else None,
        )

    async def _terms(self, command: Start, session: Session, main: Session | None) -> _Terms:
        """Return the terms of a launch.

        `main` is the workspace's main session, if a new one is opened beside it.
        """
        extras = await self._launcher.extras(session.conversation_id)
        extras.system_prompt = command.system_prompt or extras.system_prompt
        terms = _Terms(_limits(command, session.limits), extras, session.vault, session.had_policy)
        if main and command.side:
            extras.fork_of = main.session_id
        if main and main.ticket and main.alive and not command.ticket:
            await self._join_ticket(terms, main)
        if command.caller:
            await self._take_from_agent(terms, command.caller, session)
        else:
            await self._take_from_operator(terms, command, session)
        return terms

    async def _join_ticket(self, terms: _Terms, main: Session) -> None:
        """A session that is opened beside a ticket's agent works on that ticket's files, and so has its bans."""
        mains_extras = await self._launcher.extras(main.conversation_id)
        terms.extras.ticket = mains_extras.ticket
        bans = [*(main.limits.disallowed_tools or []), *(terms.limits.disallowed_tools or [])]
        terms.limits.disallowed_tools = list(dict.fromkeys(bans))

    async def _take_from_agent(self, terms: _Terms, caller: Address, session: Session) -> None:
        """A session that an agent starts gets that agent's environment, and all that binds it."""
        parent = self._registry.get(caller)
        if parent is None:
            raise Refused("your own session has ended", "lease")
        if parent.session.drivable and parent.session.cli != session.cli:  # its limits would mean nothing there
            raise Invalid(_NOT_FOR_AGENTS)
        terms.limits = delegation.child_limits(agent_clis.get(session.cli), parent.session.limits, terms.limits)
        terms.vault = parent.session.vault
        terms.ticket = parent.session.ticket
        terms.had_policy = terms.had_policy or parent.session.had_policy
        parents_extras = await self._launcher.extras(parent.session.conversation_id)
        terms.extras.ticket = parents_extras.ticket
        terms.extras.setup = parents_extras.setup
        terms.env = parent.env
        terms.recorded = parent.policy.restrictions

    async def _take_from_operator(self, terms: _Terms, command: Start, session: Session) -> None:
        """A resumed session that is given no environment gets the one that it had."""
        setup = await self._caller_setup(command)
        extras = terms.extras
        extras.mcp_config = setup.mcp_config or extras.mcp_config
        extras.settings = setup.settings
        terms.ticket = command.ticket
        if command.ticket:
            extras.ticket = command.restrictions or extras.ticket or Restrictions()
        if extras.ticket and command.drop_policy:
            extras.ticket.policy = None
        if extras.ticket or command.drop_policy:
            extras.rules = []
        terms.recorded = extras.ticket or Restrictions()

        env = setup.env
        if env:
            terms.vault = command.vault
        else:
            earlier = await off_loop(stack.fetch, self._registry.home, terms.vault)
            env = earlier.get("env")
        terms.env = env or dict(os.environ)
        had_an_environment = terms.vault or (command.vault and setup.is_empty)
        if not env and had_an_environment:
            terms.notices.append(
                f"{session.handle} has the environment of its node, since that of its caller was lost in a restart; "
                "to give it yours, stop it and run `pom agent start` on that node"
            )

    async def _caller_setup(self, command: Start) -> CallerSetup:
        """Return what the caller brought: its environment, MCP config and settings."""
        stashed = await off_loop(stack.fetch, self._registry.home, command.vault)
        if stashed:
            return CallerSetup.model_validate(stashed)
        return command.inline


def _with_role(command: Start, roles: dict[str, Session]) -> Start:
    """Return the command with the role that it means: that of its own earlier try, or a side agent's next free one."""
    for session in roles.values():
        if session.start_id == command.request_id:
            return command.model_copy(update={"to": session.address, "fresh": False})
    if not command.side:
        return command
    numbers = [int(role.partition("-")[2]) for role in roles if names.is_side(role) and role.startswith(command.side)]
    role = f"{command.side}-{max(numbers, default=0) + 1}"
    return command.model_copy(update={"to": command.to.peer(role), "fresh": True})


def _check_takeover(session: Session) -> None:
    if session.drivable and not agent_clis.get(session.cli).capabilities.has_screen:
        raise viewers.no_screen(session)


def _lease(command: Start, resumed: Session | None) -> Lease:
    """Whoever starts a session drives it, except that a resumed one stays with the agent that drove it."""
    if command.takeover_of or not agent_clis.is_drivable(command.cli):
        return PERSON
    if resumed and not command.caller:
        for lease in (resumed.lease, resumed.previous_lease):
            if lease and lease.driver == "agent":
                return lease
    return lease_of(command.caller)


def _limits(command: Start, earlier: Limits) -> Limits:
    limits = earlier.model_copy(update=command.limits.stated())
    if command.side:
        return Limits(**{"permission_mode": SIDE_MODES[command.side], **limits.stated()})
    return limits


def _apply_project(terms: _Terms, command: Start, settings: config.Agents) -> None:
    """Add the project's default mode and its policy.

    A session that had a policy keeps needing one.
    """
    terms.limits.permission_mode = terms.limits.permission_mode or settings.permission_mode or "manual"
    has_policy = bool(settings.policy or terms.recorded.policy)
    if command.needs_policy and not has_policy:
        raise Invalid(f"this work began under a policy, and pom.yml in {command.workspace.root} now names none")
    terms.had_policy = has_policy or (terms.had_policy and not command.drop_policy)


def _choose_setup(terms: _Terms, command: Start, session: Session, is_resumed: bool) -> None:
    """Give an operator's launch a version of the project's own set-up: its batch's, or else the present one. Blocks.

    A conversation in the project's own checkout keeps the one that it had, since its agent can change the files.
    """
    extras = terms.extras
    if extras.ticket:
        extras.setup = extras.ticket.setup
        return
    workspace = command.workspace
    present = setups.record(agent_clis.get(session.cli), Path(workspace.root))
    is_in_own_checkout = any(checkout.borrowed for checkout in workspace.checkouts)
    if not is_resumed or not is_in_own_checkout or command.drop_policy:
        extras.setup = present
    elif extras.setup != present:
        terms.notices.append(
            f"{session.handle} keeps the project's set-up as it was, since it works in the project's own checkout; "
            "to give it the present one, stop it and start it with --drop-policy"
        )


def _notices_of_kept_rules(session: Session, workspace: Workspace, kept: list[Rules]) -> list[str]:
    """Return a notice if a resumed session keeps rules that its project no longer has. Blocks."""
    removed = restrictions.removed_rules(agent_clis.get(session.cli), workspace, kept)
    if not removed:
        return []
    return [
        f"{session.handle} keeps rules that the project's folder no longer has: {', '.join(removed)}; "
        "to lift them, stop it and start it with --drop-policy"
    ]


def _first_send(command: Start, session: Session) -> Send | None:
    """Return the send of the start's prompt.

    An operator's goes in the queue of a session that is not ready, where it survives a question about trust. An
    agent's is an ordinary send, with all its limits.
    """
    if command.prompt is None:
        return None
    # Until the session is ready, the same prompt again is the same turn: that is a retry with --trust.
    is_unready = session.state in ("starting", "needs_trust") or session.start_id == command.request_id
    start_id = session.start_id if is_unready else command.request_id
    identity = f"{session.conversation_id}\0{start_id}\0{command.prompt}"
    return Send(
        id=hashlib.sha256(identity.encode()).hexdigest()[:32],
        request_id=command.request_id,
        to=command.to,
        caller=command.caller,
        text=command.prompt,
        queue=is_unready and not command.caller,
    )
