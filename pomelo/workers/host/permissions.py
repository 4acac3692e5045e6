"""Tool calls: the policy's verdict, the agent's own prompts, and the answers to both."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from pomelo.agents.claude import hooks
from pomelo.agents.claude.hooks import Hook
from pomelo.core import wire
from pomelo.core.errors import Refused
from pomelo.core.records import Grant
from pomelo.sessions import approvals, delegation, guards, orders, policy
from pomelo.sessions.machine import name_of
from pomelo.workers.host import turns
from pomelo.workers.host.agent import Agent

NOBODY_TO_ASK = "This needs an approval, and nobody is there to give one. Go on without it."


async def ask_policy(agent: Agent, tool_name: str, tool_input: Any) -> policy.Verdict | None:
    asked = policy.question(agent.session, agent.workspace.path, tool_name, tool_input)
    return await agent.policy.decide(asked, agent.session.had_policy)


async def before_tool(agent: Agent, hook: Hook) -> dict[str, Any]:
    verdict = await ask_policy(agent, hook.tool_name, hook.tool_input)
    if verdict is None:
        return {}  # no objection; `allow` would skip Claude's own prompt
    reason = verdict.reason or f"the project's policy says {verdict.decision}"
    if verdict.decision != "ask":
        return hooks.tool_decision(verdict.decision, reason)
    if not await turns.show_calls(agent):
        return hooks.tool_decision("deny", "the turn has ended")
    if grant := approvals.spend(agent.machine, hook.tool_name, hook.tool_input, "policy"):
        decision = "deny" if grant.scope == "deny" else "allow"
        reason = f"{'denied' if decision == 'deny' else 'approved'} by {grant.decided_by}: {grant.reason or reason}"
    elif agent.session.lease.driver == "person":
        decision = "ask"
    elif agent.session.limits.on_ask == "deny":
        decision, reason = "deny", f"{reason}. {NOBODY_TO_ASK}"
    else:
        request = approvals.open_request(agent.machine, "policy", hook.tool_name, hook.tool_input, reason)
        decision, reason = "deny", f"pending approval {request.id}: {reason}"
    agent.save()
    return hooks.tool_decision(decision, reason)


async def prompted(agent: Agent, hook: Hook, hung_up: Callable[[], Awaitable[Any]]) -> dict[str, Any]:
    """Holds the hook until someone answers. Its dialog shows meanwhile, so a person can answer there too."""
    session = agent.session
    if hook.tool_name != hooks.QUESTION_TOOL and (
        grant := approvals.spend(agent.machine, hook.tool_name, hook.tool_input, "hook")
    ):
        agent.save()
        return hooks.permission_decision(grant.scope != "deny", grant.reason)
    if session.limits.on_ask == "deny" and session.lease.driver != "person":
        return hooks.permission_decision(False, NOBODY_TO_ASK)
    if not await turns.show_calls(agent):
        return {}
    request = approvals.open_request(agent.machine, "agent", hook.tool_name, hook.tool_input)
    answered = agent.held[request.id] = asyncio.get_running_loop().create_future()
    agent.save()
    gone = asyncio.ensure_future(hung_up())
    await asyncio.wait([answered, gone], return_when=asyncio.FIRST_COMPLETED)
    gone.cancel()
    del agent.held[request.id]
    if request in session.requests:
        approvals.withdraw(agent.machine, request)
        agent.save()
    return answered.result() if answered.done() else {}


def release_prompts(agent: Agent, finished: Hook | None = None) -> None:
    """Lets go of the prompts that a person answered in the terminal: that of one finished call, or all."""
    key = finished and approvals.call_key(finished.tool_name, finished.tool_input)
    for request in [request for request in agent.session.requests if request.id in agent.held]:
        if key in (None, approvals.call_key(request.tool_name, request.tool_input)):
            approvals.withdraw(agent.machine, request)
            agent.held[request.id].set_result({})
            if key:
                return


async def answer(agent: Agent, order: orders.Answer, approver: Agent | None) -> wire.Answered:
    asked, session = order.answer, agent.session

    def admitted(request_id: str | None) -> wire.Permission:
        guards.check(
            guards.Attempt("answer", order.caller, session.project, session.workspace, session, always=asked.always)
        )
        return approvals.find(session, request_id)

    request = admitted(asked.request)
    if order.caller and not asked.deny:
        await _check_approver(approver, request)
        admitted(request.id)  # the policy took time
    if request.kind == "agent" and session.lease.driver == "person" and not asked.as_person:
        raise Refused(f"a person drives {session.handle}; answer in its terminal, or pass --as-person", "lease")
    scope: wire.Scope = "deny" if asked.deny else "always" if asked.always else "once"
    grant = Grant(
        request=request.id, scope=scope, decided_by=name_of(order.caller, asked.as_person), reason=asked.reason
    )
    if request.kind == "agent":
        updated = None if asked.deny else hooks.answered_input(request.tool_name, request.tool_input, asked.answers)
        agent.held[request.id].set_result(hooks.permission_decision(not asked.deny, asked.reason, updated))
    approvals.answer(agent.machine, request, grant)
    agent.save()
    return wire.Answered(
        handle=session.handle,
        id=request.id,
        request=request.id,
        allow=not asked.deny,
        scope=grant.scope,
        via=request.answer_by,
    )


async def _check_approver(approver: Agent | None, request: wire.Permission) -> None:
    """An agent approves only what it could do itself."""
    if request.kind == "agent" and request.tool_name == hooks.QUESTION_TOOL:
        return
    if request.kind == "agent" and approver and approver.policy.may_ask_about(request.tool_name):
        raise Refused(
            "the project has an `ask` rule for that tool, so only a person can approve it", "allow_needs_person"
        )
    if approver and delegation.has_tool(limits := approver.session.limits, request.tool_name):
        verdict = await ask_policy(approver, request.tool_name, request.tool_input)
        if (
            verdict.decision == "allow"
            if verdict
            else delegation.could_run_unasked(limits, request, approver.workspace.path)
        ):
            return
    raise Refused("you could not make that call yourself, so only a person can approve it", "allow_needs_person")
