"""Tool calls: the policy's verdict, the agent's own prompts, and the answers to both."""

from collections.abc import Awaitable, Callable
from typing import Any

from pomelo.agents.claude import elicitation, hooks
from pomelo.agents.claude.hooks import Hook
from pomelo.core import requests, wire
from pomelo.core.durations import now_ms
from pomelo.core.errors import Invalid, Refused
from pomelo.core.records import Grant
from pomelo.sessions import approvals, delegation, guards, host_commands, policy
from pomelo.sessions.machine import name_of
from pomelo.workers.host import held_hooks, open_dialogs, turns
from pomelo.workers.host.agent import Agent

NOBODY_TO_ASK = "This needs an approval, and nobody is there to give one. Go on without it."


async def ask_policy(agent: Agent, tool_name: str, tool_input: Any) -> policy.Verdict | None:
    asked = policy.question(agent.session, agent.workspace.path, tool_name, tool_input)
    verdict = await agent.policy.decide(asked, agent.session.had_policy)
    if (
        verdict and not agent.session.had_policy and agent.under_policy(if_unknown=False)
    ):  # it came after the launch, and stays
        agent.session.had_policy = True
        agent.save()
    return verdict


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
    reply = await _permission_reply(agent, hook, hung_up)
    if reply:
        agent.hook_answered_ms = now_ms()
    return reply


async def _permission_reply(agent: Agent, hook: Hook, hung_up: Callable[[], Awaitable[Any]]) -> dict[str, Any]:
    if hook.tool_name != wire.QUESTION and (
        grant := approvals.spend(agent.machine, hook.tool_name, hook.tool_input, "hook")
    ):
        agent.save()
        return hooks.permission_decision(grant.scope != "deny", grant.reason)
    if agent.declines_requests:
        return hooks.permission_decision(False, NOBODY_TO_ASK)
    return await held_hooks.hold(agent, hook, hook.tool_name, hook.tool_input, hung_up)


async def elicited(agent: Agent, hook: Hook, hung_up: Callable[[], Awaitable[Any]]) -> dict[str, Any]:
    """An MCP server asks for input. Claude shows its form only once the hook has ended, so a person gets that."""
    await agent.until(lambda: agent.session.state != "starting", None)
    if agent.declines_requests:
        return elicitation.declined()
    if agent.session.lease.driver == "person":
        return {}
    return await held_hooks.hold(agent, hook, wire.ELICITATION, elicitation.request(hook), hung_up)


async def answer(agent: Agent, order: host_commands.Answer, approver: Agent | None) -> wire.Answered:
    asked, session = order.answer, agent.session

    def admitted(request_id: str | None) -> wire.Permission:
        guards.check(
            guards.Attempt("answer", order.caller, session.project, session.workspace, session, always=asked.always)
        )
        return approvals.find(session, request_id)

    await held_hooks.settle_keys(agent)
    open_dialogs.withdraw_closed(agent)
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
        _check_form(request, asked)
        if request.tool_name == wire.DIALOG and asked.answers and not asked.deny:
            await open_dialogs.select(agent, request, asked.answers[0])
            admitted(request.id)
        _tell_agent(agent, request, asked)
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


def _check_form(request: wire.Permission, asked: requests.Answer) -> None:
    if asked.always and request.tool_name in (wire.ELICITATION, wire.DIALOG):
        raise Invalid(f"--always is for a tool call, and the request {request.id} asks for input")
    if not asked.deny:
        approvals.check_answers(request, asked.answers)


def _tell_agent(agent: Agent, request: wire.Permission, asked: requests.Answer) -> None:
    if request.tool_name != wire.DIALOG:
        agent.held[request.id].reply.set_result(_hook_reply(request, asked))
    elif asked.deny:
        open_dialogs.decline(agent, request.tool_input["screen"])
    else:
        open_dialogs.accept(agent)


def _hook_reply(request: wire.Permission, asked: requests.Answer) -> dict[str, Any]:
    if request.tool_name == wire.ELICITATION:
        if asked.deny:
            return elicitation.declined()
        return elicitation.accepted(request.tool_input["schema"], asked.answers)
    if asked.deny:
        return hooks.permission_decision(False, asked.reason)
    return hooks.permission_decision(True, asked.reason, hooks.answered_input(request, asked.answers))


async def _check_approver(approver: Agent | None, request: wire.Permission) -> None:
    """An agent approves only what it could do itself."""
    if request.kind == "agent" and request.tool_name == wire.QUESTION:
        return
    if request.tool_name in (wire.ELICITATION, wire.DIALOG):
        raise Refused("only a person or an orchestrator can answer that; you can deny it", "allow_needs_person")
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
