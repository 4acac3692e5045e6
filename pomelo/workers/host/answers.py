"""Answering a session's requests, and who may do so."""

import weakref

from pomelo.agents import registry as agent_clis
from pomelo.agents.cli import AgentCli
from pomelo.agents.conversation import Call, Reply
from pomelo.core import requests, wire
from pomelo.core.errors import Invalid, Refused
from pomelo.core.records import Grant
from pomelo.sessions import approvals, guards, host_commands
from pomelo.sessions.machine import name_of
from pomelo.workers.host import permissions
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.running import RunningSession

_ASK_FOR_INPUT = (wire.ELICITATION, wire.DIALOG)


class Answers:
    """Owns the last answer to each session, so that a repeat of that call gets the same reply and not `stale`."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._last: weakref.WeakKeyDictionary[RunningSession, tuple[str, wire.Answered]] = weakref.WeakKeyDictionary()

    async def answer(self, running: RunningSession, command: host_commands.Answer) -> wire.Answered:
        if running in self._last:
            request_id, answered = self._last[running]
            if request_id == command.request_id:
                return answered
        answered = await _answer(running, command, self._registry.get(command.caller))
        self._last[running] = (command.request_id, answered)
        return answered


async def _answer(
    running: RunningSession, command: host_commands.Answer, approver: RunningSession | None
) -> wire.Answered:
    asked = command.answer
    session = running.session

    def admit(request_id: str | None) -> wire.Permission:
        """Return the open request, if the caller may answer it. Each wait may have changed both."""
        place = (session.project, session.workspace)
        guards.check(guards.Attempt("answer", command.caller, *place, session, always=asked.always))
        return approvals.find(session, request_id)

    await running.conversation.refresh_requests()
    request = admit(asked.request)
    if command.caller and not asked.deny:
        await _check_approver(agent_clis.get(session.cli), approver, request)
        admit(request.id)

    if request.kind == "agent":
        if running.person_drives and not asked.as_person:
            raise Refused(f"a person drives {session.handle}; answer in its terminal, or pass --as-person", "lease")
        _check_form(request, asked)
        reply = Reply(allow=not asked.deny, reason=asked.reason, answers=asked.answers)
        await running.conversation.prepare_answer(request, reply)
        admit(request.id)
        running.conversation.answer(request, reply)

    decided_by = name_of(command.caller, asked.as_person)
    grant = Grant(request=request.id, scope=_scope(asked), decided_by=decided_by, reason=asked.reason)
    approvals.answer(running.machine, request, grant)
    running.save()
    return wire.Answered(
        handle=session.handle,
        id=request.id,
        request=request.id,
        allow=not asked.deny,
        scope=grant.scope,
        via=request.answer_by,
    )


def _scope(asked: requests.Answer) -> wire.Scope:
    if asked.deny:
        return "deny"
    return "always" if asked.always else "once"


def _check_form(request: wire.Permission, asked: requests.Answer) -> None:
    if asked.always and request.tool_name in _ASK_FOR_INPUT:
        raise Invalid(f"--always is for a tool call, and the request {request.id} asks for input")
    if not asked.deny:
        approvals.check_answers(request, asked.answers)


async def _check_approver(cli: AgentCli, approver: RunningSession | None, request: wire.Permission) -> None:
    """Refuse an agent's approval of anything that it could not do itself.

    `cli` is the one that made the request.
    """
    if request.kind == "agent" and request.tool_name == wire.QUESTION:
        return
    if request.tool_name in _ASK_FOR_INPUT:
        raise _needs_person("only a person or an orchestrator can answer that; you can deny it")
    if request.kind == "agent" and approver and cli.may_ask_about(approver.policy.rules, request.tool_name):
        raise _needs_person("the project has an `ask` rule for that tool, so only a person can approve it")
    if approver is None or not await _could_call(cli, approver, Call(request.tool_name, request.tool_input)):
        raise _needs_person("you could not make that call yourself, so only a person can approve it")


async def _could_call(cli: AgentCli, running: RunningSession, call: Call) -> bool:
    """Whether the session could make the call with nobody's approval."""
    limits = running.session.limits
    if not cli.has_tool(limits, call.tool_name):
        return False
    decision = await permissions.ask_policy(running, call)
    if decision:
        return decision.action == "allow"
    return cli.runs_unasked(limits, cli.classify(call.tool_name, call.tool_input), running.workspace.path)


def _needs_person(message: str) -> Refused:
    return Refused(message, "allow_needs_person")
