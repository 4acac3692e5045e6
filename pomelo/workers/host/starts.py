"""`start` and `takeover`: which conversation a role gets, with which limits, and for whom."""

import asyncio
import hashlib
import os
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pomelo.agents.claude import mcp_log
from pomelo.agents.claude.files import ConfigFolder
from pomelo.agents.claude.launch import Extras
from pomelo.agents.claude.transcript import has_conversation
from pomelo.core import names, stack, wire
from pomelo.core.durations import now_ms
from pomelo.core.errors import Died, Invalid, NotFound, PomeloError, Refused, from_wire
from pomelo.core.records import Address, Lease, Send, Session
from pomelo.core.requests import Limits
from pomelo.core.restrictions import Restrictions
from pomelo.sessions import delegation, guards, host_commands
from pomelo.sessions.machine import Machine, lease_of
from pomelo.store import sessions
from pomelo.workers.host import deaths, startup
from pomelo.workers.host.agent import Agent
from pomelo.workers.host.launcher import Launcher, off_loop
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.sends import Sends
from pomelo.workspaces import config

SIDE_MODES = {"ask": "plan", "review": "plan", "fix": "acceptEdits"}
PERSON = Lease(driver="person")


@dataclass
class _Setup:
    """What a launch takes from whoever asked for it."""

    env: dict[str, str]
    held: Restrictions
    notices: list[str] = field(default_factory=list)


@dataclass
class Starts:
    registry: Registry
    launcher: Launcher
    sends: Sends

    async def start(self, order: host_commands.Start) -> wire.Started:
        async with self.registry.lock(order.to):
            agent, notices = await self._admit(order)
            session = agent.session
            first = self._first_send(order, session)
            # In the queue it survives a trust prompt. An agent's is an ordinary send, with all its limits.
            if first and first.queue:
                await self._enqueue(agent, first)
        if order.trust:
            agent.trust = True
            agent.notify()
        await agent.until(
            lambda: session.state != "starting" and not (agent.trust and session.state == "needs_trust"), None
        )
        await self.registry.journal.flushed()
        if agent.start_failure:
            raise PomeloError(agent.start_failure, details=guards.death_details(session))
        if not session.alive:
            how = f" ({session.death.description})" if session.death else ""
            message = f"{session.handle} exited as it started{how}. {startup.last_words(agent)}"
            raise Died(message, details=guards.death_details(session))
        if session.state == "needs_trust" and not order.takeover_of:
            raise guards.needs_trust(session)
        turn = await self._first_turn(agent, first) if first else None
        for name, state in (await off_loop(mcp_log.states, agent.run_folder)).items():
            if state != "ready":
                notices.append(f"the MCP server {name} did not connect, so {session.handle} lacks its tools")
        return wire.Started(session=session.view(now_ms()), turn=turn, notice="; ".join(notices) or None)

    async def _admit(self, order: host_commands.Start) -> tuple[Agent, list[str]]:
        roles = await self.registry.roles(order.to)
        repeated = next((s for s in roles.values() if s.start_id == order.request_id), None)
        if repeated:
            order.to, order.fresh = repeated.address, False
        elif order.side:
            taken = [
                int(role.partition("-")[2]) for role in roles if names.is_side(role) and role.startswith(order.side)
            ]
            order.to, order.fresh = order.to.peer(f"{order.side}-{max(taken, default=0) + 1}"), True
        known = roles.get(order.to.role)
        if (agent := self.registry.agents.get(order.to.key)) and agent.session.epoch < order.workspace.epoch:
            deaths.end(self.registry, agent, "killed")
        if agent and agent.ending:
            await asyncio.wait([agent.ending])
        elif agent:
            return agent, [] if repeated else await self._reuse(order, agent)
        if (
            not known
            and not order.fresh
            and order.to.role not in (names.MAIN_ROLE, names.FIXER_ROLE, *names.LISTED_CLIS)
        ):
            raise NotFound(f"no session {order.to.handle}; pass --fresh to open it")
        if order.caller:
            await self._check_agent(order, known, roles)
        return await self._launch(order, known, roles)

    async def _reuse(self, order: host_commands.Start, agent: Agent) -> list[str]:
        session = agent.session
        if order.takeover_of:
            if order.takeover_of != session.session_id:
                raise Invalid(f"{session.handle} runs a newer conversation; stop it first")
            agent.machine.hand_to(PERSON)
            agent.save()
        elif order.fresh and (order.caller or session.state != "needs_trust"):
            raise Invalid(f"{session.handle} is running; stop it first, or pick another role")
        other = {name for name, value in order.limits.stated().items() if getattr(session.limits, name) != value}
        kept = await off_loop(self.launcher.extras, session.conversation_id)
        stashed = await self._stashed(order)
        given = {
            "system_prompt": order.system_prompt,
            **{name: stashed.get(name) for name in ("mcp_config", "settings")},
        }
        other |= {name for name, value in given.items() if value and value != getattr(kept, name)}
        if other and order.fresh:
            raise Invalid(f"{session.handle} waits at its trust prompt with other options; stop it first")
        return [f"{session.handle} was running, so it keeps its own {', '.join(sorted(other))}"] if other else []

    async def _check_agent(self, order: host_commands.Start, known: Session | None, roles: dict[str, Session]) -> None:
        guards.check(
            guards.Attempt("start", order.caller, order.to.project, order.to.workspace, known, trust=order.trust)
        )
        if order.cli != "claude" or order.drop_policy or order.inline or order.vault:
            raise Invalid("an agent cannot start another CLI, add MCP servers or drop the policy")
        if order.to.role == names.MAIN_ROLE:
            raise Refused("only a person or an orchestrator starts the main agent", "lease")
        most = (await off_loop(config.load, Path(order.workspace.root))).agents.max_started
        if sum(bool(session.alive and session.started_by) for session in roles.values()) >= most:
            raise Refused(
                f"agents have started {most} sessions here, the most allowed; reuse or stop one", "session_cap"
            )
        if order.prompt and order.caller:
            send = Send(id="", request_id="", to=order.to, caller=order.caller, text=order.prompt)
            guards.check(self.sends.attempt(send, None, (await self.registry.store.send_ages(order.caller))[0]))

    async def _launch(
        self, order: host_commands.Start, known: Session | None, roles: dict[str, Session]
    ) -> tuple[Agent, list[str]]:
        settings = (await off_loop(config.load, Path(order.workspace.root))).agents
        resumed = None if order.fresh else known
        if known and order.takeover_of not in (None, known.session_id):
            resumed = await self.registry.store.past(order.to, order.takeover_of or "")
        lease = _lease(order, resumed)
        machine = Machine(resumed.model_copy(deep=True) if resumed else self._new_session(order, lease))
        machine.hand_to(lease)
        session = machine.session
        extras = await off_loop(self.launcher.extras, session.conversation_id)
        extras.system_prompt = order.system_prompt or extras.system_prompt
        continued = resumed
        if order.side and not resumed and names.MAIN_ROLE in roles:
            continued = roles[names.MAIN_ROLE]
            extras.fork_of = continued.session_id
        session.limits = _limits(order, session.limits)
        if not resumed and not order.ticket and names.MAIN_ROLE in roles:
            await self._join_ticket(roles[names.MAIN_ROLE], session, extras)
        if order.caller:
            setup = await self._from_agent(order.caller, session, extras)
        else:
            setup = await self._from_operator(order, session, extras)
        session.limits.permission_mode = session.limits.permission_mode or settings.permission_mode or "manual"
        has_policy = bool(settings.policy or setup.held.policy)
        if order.needs_policy and not has_policy:
            raise Invalid(f"this work began under a policy, and pom.yml in {order.workspace.root} now names none")
        session.had_policy = has_policy or (session.had_policy and not order.drop_policy)
        session.start_id, session.node, session.epoch = order.request_id, self.registry.home.node, order.workspace.epoch
        if continued:
            setup.notices += await off_loop(_check_conversation, continued, session.node, setup.env)
        if known and known.conversation_id != session.conversation_id:
            await self.sends.fail_queue(known)
            sessions.archive(machine.change, known)
        agent = await self.launcher.launch(machine, order.workspace, extras, setup.env, setup.held)
        agent.trust = order.trust
        return agent, setup.notices

    async def _join_ticket(self, main: Session, session: Session, extras: Extras) -> None:
        """A session that is opened beside a ticket's agent works on that ticket's files, and so has its bans."""
        if main.ticket and main.alive:
            extras.ticket = (await off_loop(self.launcher.extras, main.conversation_id)).ticket
            bans = [*(main.limits.disallowed_tools or []), *(session.limits.disallowed_tools or [])]
            session.limits.disallowed_tools = list(dict.fromkeys(bans))

    async def _from_agent(self, caller: Address, session: Session, extras: Extras) -> _Setup:
        """A session that an agent starts gets that agent's environment, and all that binds it."""
        parent = self.registry.agents.get(caller.key)
        if parent is None:
            raise Refused("your own session has ended", "lease")
        session.limits = delegation.within(parent.session.limits, session.limits)
        session.vault, session.ticket = parent.session.vault, parent.session.ticket
        session.had_policy |= parent.session.had_policy
        extras.ticket = (await off_loop(self.launcher.extras, parent.session.conversation_id)).ticket
        return _Setup(parent.env, parent.policy.restrictions)

    async def _from_operator(self, order: host_commands.Start, session: Session, extras: Extras) -> _Setup:
        """A resumed session that is given no environment gets the one that it had."""
        stashed = await self._stashed(order)
        extras.mcp_config = stashed.get("mcp_config") or extras.mcp_config
        extras.settings = stashed.get("settings")
        session.ticket = order.ticket
        if order.ticket:
            extras.ticket = order.restrictions or extras.ticket or Restrictions()
        if extras.ticket and order.drop_policy:
            extras.ticket.policy = None
        env = stashed.get("env")
        if env:
            session.vault = order.vault
        else:
            env = (await off_loop(stack.fetch, self.registry.home, session.vault)).get("env")
        setup = _Setup(env or dict(os.environ), extras.ticket or Restrictions())
        if not env and (session.vault or (order.vault and not stashed)):
            setup.notices.append(
                f"{session.handle} has the environment of its node, since that of its caller was lost in a restart; "
                "to give it yours, stop it and run `pom agent start` on that node"
            )
        return setup

    async def _stashed(self, order: host_commands.Start) -> dict[str, Any]:
        return await off_loop(stack.fetch, self.registry.home, order.vault) or order.inline

    def _new_session(self, order: host_commands.Start, lease: Lease) -> Session:
        conversation = str(uuid.uuid4())
        return Session(
            **order.to.model_dump(),
            node=self.registry.home.node,
            epoch=order.workspace.epoch,
            cli=order.cli,
            session_id=conversation if order.cli == "claude" else "",
            conversation_id=conversation,
            limits=Limits(),
            lease=lease,
            started_by=order.caller.role if order.caller else None,
        )

    def _first_send(self, order: host_commands.Start, session: Session) -> Send | None:
        if order.prompt is None:
            return None
        # Until the agent is ready, the same prompt again is the same turn: that is a retry with --trust.
        unready = session.state in ("starting", "needs_trust") or session.start_id == order.request_id
        identity = f"{session.conversation_id}\0{session.start_id if unready else order.request_id}\0{order.prompt}"
        send_id = hashlib.sha256(identity.encode()).hexdigest()[:32]
        queue = unready and not order.caller
        return Send(
            id=send_id, request_id=order.request_id, to=order.to, caller=order.caller, text=order.prompt, queue=queue
        )

    async def _enqueue(self, agent: Agent, send: Send) -> None:
        if await self.registry.store.send(send.id) is None:
            sessions.put_send(agent.machine.change, send.model_copy(update={"status": "queued"}))
            agent.queue_changed = True
            await self.registry.save(agent.machine)

    async def _first_turn(self, agent: Agent, send: Send) -> int | None:
        """None if it is still queued: behind earlier turns, or because a person drives."""
        if send.queue:
            await agent.until(lambda: not agent.draining or agent.reader, None)
            await self.registry.journal.flushed()
            send = await self.registry.store.send(send.id) or send
        else:
            send = await self.sends.submit(send)
            await self.registry.journal.flushed()
        if send.error:
            raise from_wire(send.error)
        return send.turn


def _lease(order: host_commands.Start, resumed: Session | None) -> Lease:
    """Whoever starts a session drives it, except that a resumed one stays with the agent that drove it."""
    if order.takeover_of or order.cli != "claude":
        return PERSON
    if resumed and not order.caller:
        for lease in (resumed.lease, resumed.previous_lease):
            if lease and lease.driver == "agent":
                return lease
    return lease_of(order.caller)


def _limits(order: host_commands.Start, earlier: Limits) -> Limits:
    limits = earlier.model_copy(update=order.limits.stated())
    if order.side:
        return Limits(**{"permission_mode": SIDE_MODES[order.side], **limits.stated()})
    return limits


def _check_conversation(earlier: Session, node: str, env: dict[str, str]) -> list[str]:
    """Refuses to go on without a conversation that lies elsewhere. Returns a notice for one that is gone. Blocks."""
    folder = ConfigFolder(env)
    if earlier.cli != "claude" or not earlier.turn or folder.transcript(earlier.session_id):
        return []
    if earlier.node == node and earlier.transcript and has_conversation(Path(earlier.transcript)):
        file = Path(earlier.transcript)
        raise Invalid(
            f"the conversation of {earlier.handle} is in {file.parents[2]}, but Claude Code would now look in "
            f"{folder.path}; start it with the CLAUDE_CONFIG_DIR and HOME that it had, "
            f"or copy {file} into {folder.path / 'projects' / file.parent.name}"
        )
    return [f"{folder.path} no longer holds the conversation of {earlier.handle}, so the agent does not remember it"]
