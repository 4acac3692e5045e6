"""`start` and `takeover`: which conversation a role gets, with which limits, and for whom."""

import asyncio
import hashlib
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

from pomelo.core import names, stack, wire
from pomelo.core.durations import now_ms
from pomelo.core.errors import Died, Invalid, NotFound, PomeloError, Refused, from_wire
from pomelo.core.records import Lease, Send, Session
from pomelo.core.requests import Limits
from pomelo.sessions import delegation, guards, orders
from pomelo.sessions.machine import Machine, lease_of
from pomelo.store import sessions
from pomelo.workers.host import deaths, startup
from pomelo.workers.host.agent import Agent
from pomelo.workers.host.launcher import Launcher
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.sends import Sends
from pomelo.workspaces import config

SIDE_MODES = {"ask": "plan", "review": "plan", "fix": "acceptEdits"}
PERSON = Lease(driver="person")


@dataclass
class Starts:
    registry: Registry
    launcher: Launcher
    sends: Sends

    async def start(self, order: orders.Start) -> wire.Started:
        async with self.registry.lock(order.to):
            agent, notice = await self._admit(order)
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
            raise PomeloError(agent.start_failure)
        if not session.alive:
            raise Died(
                f"{session.handle} exited as it started. {startup.last_words(agent)}", details={"cause": session.cause}
            )
        if session.state == "needs_trust" and not order.takeover_of:
            raise guards.needs_trust(session)
        turn = await self._first_turn(agent, first) if first else None
        return wire.Started(session=session.view(now_ms()), turn=turn, notice=notice)

    async def _admit(self, order: orders.Start) -> tuple[Agent, str | None]:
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
            return agent, None if repeated else self._reuse(order, agent)
        if (
            not known
            and not order.fresh
            and order.to.role not in (names.MAIN_ROLE, names.FIXER_ROLE, *names.LISTED_CLIS)
        ):
            raise NotFound(f"no session {order.to.handle}; pass --fresh to open it")
        if order.caller:
            await self._check_agent(order, known, roles)
        return await self._launch(order, known, roles), None

    def _reuse(self, order: orders.Start, agent: Agent) -> str | None:
        session = agent.session
        stashed = stack.fetch(self.registry.home, order.vault) or order.inline
        if order.takeover_of:
            if order.takeover_of != session.session_id:
                raise Invalid(f"{session.handle} runs a newer conversation; stop it first")
            agent.machine.hand_to(PERSON)
            agent.save()
        elif order.fresh and (order.caller or session.state != "needs_trust"):
            raise Invalid(f"{session.handle} is running; stop it first, or pick another role")
        other = {name for name, value in order.limits.stated().items() if getattr(session.limits, name) != value}
        kept = self.launcher.extras(session.history)
        given = {
            "system_prompt": order.system_prompt,
            **{name: stashed.get(name) for name in ("mcp_config", "settings")},
        }
        other |= {name for name, value in given.items() if value and value != getattr(kept, name)}
        if other and order.fresh:
            raise Invalid(f"{session.handle} waits at its trust prompt with other options; stop it first")
        return f"{session.handle} was running, so it keeps its own {', '.join(sorted(other))}" if other else None

    async def _check_agent(self, order: orders.Start, known: Session | None, roles: dict[str, Session]) -> None:
        guards.check(
            guards.Attempt("start", order.caller, order.to.project, order.to.workspace, known, trust=order.trust)
        )
        if order.cli != "claude" or order.drop_policy or order.inline or order.vault:
            raise Invalid("an agent cannot start another CLI, add MCP servers or drop the policy")
        if order.to.role == names.MAIN_ROLE:
            raise Refused("only a person or an orchestrator starts the main agent", "lease")
        most = config.load(Path(order.workspace.root)).agents.max_started
        if sum(bool(session.alive and session.started_by) for session in roles.values()) >= most:
            raise Refused(
                f"agents have started {most} sessions here, the most allowed; reuse or stop one", "session_cap"
            )
        if order.prompt and order.caller:
            send = Send(id="", request_id="", to=order.to, caller=order.caller, text=order.prompt)
            guards.check(self.sends.attempt(send, None, (await self.registry.store.send_ages(order.caller))[0]))

    async def _launch(self, order: orders.Start, known: Session | None, roles: dict[str, Session]) -> Agent:
        settings = config.load(Path(order.workspace.root)).agents
        if order.needs_policy and not settings.policy:
            raise Invalid(f"this work began under a policy, and pom.yml in {order.workspace.root} now names none")
        resumed = None if order.fresh else known
        if known and order.takeover_of not in (None, known.session_id):
            resumed = await self.registry.store.past(order.to, order.takeover_of or "")
        lease = PERSON if order.takeover_of or order.cli != "claude" else lease_of(order.caller)
        machine = Machine(resumed.model_copy(deep=True) if resumed else self._new_session(order, lease))
        session = machine.session
        if known and known.history != session.history:
            await self.sends.fail_queue(known)
            sessions.archive(machine.change, known)
        machine.hand_to(lease)
        extras = self.launcher.extras(session.history)
        if order.side and not resumed and (main := roles.get(names.MAIN_ROLE)):
            extras.fork_of = main.session_id
        limits = session.limits.model_copy(update=order.limits.stated())
        if order.side:
            limits = Limits(**{"permission_mode": SIDE_MODES[order.side], **limits.stated()})
        if order.caller:
            parent = self.registry.agents.get(order.caller.key)
            if parent is None:
                raise Refused("your own session has ended", "lease")
            limits, env, session.vault = (
                delegation.within(parent.session.limits, limits),
                parent.env,
                parent.session.vault,
            )
            session.had_policy |= parent.session.had_policy
            order.ticket = parent.session.ticket
        else:
            stashed = stack.fetch(self.registry.home, order.vault) or order.inline
            extras.mcp_config = stashed.get("mcp_config") or extras.mcp_config
            extras.settings = stashed.get("settings")
            session.vault = order.vault if stashed.get("env") else session.vault
            env = stashed.get("env") or stack.fetch(self.registry.home, session.vault).get("env") or dict(os.environ)
        limits.permission_mode = limits.permission_mode or settings.permission_mode or "manual"
        extras.system_prompt = order.system_prompt or extras.system_prompt
        session.limits, session.start_id, session.ticket = limits, order.request_id, order.ticket
        session.node, session.epoch = self.registry.home.node, order.workspace.epoch
        session.had_policy = bool(settings.policy) or (session.had_policy and not order.drop_policy)
        agent = self.launcher.launch(machine, order.workspace, extras, env)
        agent.trust = order.trust
        return agent

    def _new_session(self, order: orders.Start, lease: Lease) -> Session:
        conversation = str(uuid.uuid4())
        return Session(
            **order.to.model_dump(),
            node=self.registry.home.node,
            epoch=order.workspace.epoch,
            cli=order.cli,
            session_id=conversation if order.cli == "claude" else "",
            history=conversation,
            limits=Limits(),
            lease=lease,
            started_by=order.caller.role if order.caller else None,
        )

    def _first_send(self, order: orders.Start, session: Session) -> Send | None:
        if order.prompt is None:
            return None
        # Until the agent is ready, the same prompt again is the same turn: that is a retry with --trust.
        unready = session.state in ("starting", "needs_trust") or session.start_id == order.request_id
        identity = f"{session.history}\0{session.start_id if unready else order.request_id}\0{order.prompt}"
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
