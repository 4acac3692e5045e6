"""Requests for approval or input, and their answers. Each function changes a session's `Machine`, and does no I/O.

A request has one of two kinds:

- `agent`: the agent CLI itself asks, and waits. The answer decides the call at once.
- `policy`: the project's policy said `ask`, so the call was denied for now. The answer is kept as a `Grant`, which
  decides the call when the agent makes it again.
"""

import secrets
from typing import Any, Literal

from pomelo.agents import registry
from pomelo.core import wire
from pomelo.core.durations import now_ms
from pomelo.core.errors import Invalid, NotFound, Stale
from pomelo.core.records import Grant, Session
from pomelo.sessions.machine import Machine

MAX_OPEN = 50  # requests of the policy; a further one closes the oldest
CALL_SUMMARY_CHARS = 80
INPUT_SUMMARY_CHARS = 300


def open_request(
    machine: Machine,
    kind: Literal["agent", "policy"],
    tool_name: str,
    tool_input: Any,
    reason: str | None = None,
) -> wire.Permission:
    """Open a request and return it. A policy's request keeps its id while the agent makes the same call again."""
    session = machine.session
    request_id = secrets.token_hex(6)
    if kind == "policy":
        earlier = _policy_request_for(session, tool_name, tool_input)
        if earlier and earlier.turn == session.turn:
            return earlier
        if earlier:
            request_id = earlier.id
    if all(other.id != request_id for other in session.requests):
        _make_room(machine)

    request = wire.Permission(
        id=request_id,
        kind=kind,
        tool_name=tool_name,
        tool_input=tool_input,
        summary=_summary(session, tool_name, tool_input),
        since_ms=now_ms(),
        answer_by="hook" if kind == "agent" else "policy",
        turn=session.turn,
        reason=reason,
    )
    machine.add_request(request)
    if kind == "agent":
        machine.note("PermissionRequest", "awaiting_input")
    detail = {
        "request": request.id,
        "tool": tool_name,
        "input": tool_input,
        "answer_by": request.answer_by,
        "reason": reason,
    }
    machine.line("permission_request", "awaiting_input", tool_name, detail)
    machine.wake("input")
    return request


def _policy_request_for(session: Session, tool_name: str, tool_input: Any) -> wire.Permission | None:
    """Return the policy's open request for the same call, if there is one."""
    key = _key(session, tool_name, tool_input)
    for request in session.requests:
        if request.kind == "policy" and _key(session, request.tool_name, request.tool_input) == key:
            return request
    return None


def _make_room(machine: Machine) -> None:
    """Close the policy's oldest request if it has as many open as are kept."""
    of_policy = [request for request in machine.session.requests if request.kind == "policy"]
    if len(of_policy) >= MAX_OPEN:
        machine.close_request(of_policy[0])


def find(session: Session, request_id: str | None) -> wire.Permission:
    """Return the open request with that id, or without an id the oldest one of the latest turn."""
    if request_id is None:
        pending = session.pending(session.turn)
        if pending is None:
            raise NotFound(f"{session.handle} waits for no approval")
        return pending

    for request in session.requests:
        if request.id == request_id:
            return request
    if request_id in session.closed_requests:
        raise Stale(f"the request {request_id} was already answered, or its call has ended")
    raise NotFound(f"{session.handle} has no request {request_id!r}")


def check_answers(request: wire.Permission, answers: list[str]) -> None:
    """Raise Invalid unless an approval brings exactly one answer for each of the request's questions."""
    questions = [entry["question"] for entry in request.questions]
    if answers and not questions:
        raise Invalid(f"--answer is for a question, and this request is for {request.tool_name}")
    if len(answers) != len(questions):
        raise Invalid(f"the agent asks {len(questions)} question(s); give --answer once for each: {questions}")


def answer(machine: Machine, request: wire.Permission, grant: Grant) -> None:
    """Close a request with its answer, and keep the answer if a later call needs it."""
    machine.close_request(request)
    machine.announce(
        "permission_answer",
        request=request.id,
        scope=grant.scope,
        decided_by=grant.decided_by,
        via=request.answer_by,
    )
    if request.kind == "policy" and grant.scope != "deny":
        grant = grant.model_copy(update={"held_turn": request.turn})
    if request.kind == "policy" or grant.scope == "always":
        machine.keep_grant(_key(machine.session, request.tool_name, request.tool_input), grant)
    if request.kind == "agent":
        _note_decision(machine, grant, request.tool_name, "hook")


def withdraw(machine: Machine, request: wire.Permission) -> None:
    """Close a request that a person has answered in the agent's terminal, unless it is closed already."""
    if request in machine.session.requests:
        machine.close_request(request)
        machine.note("permission_released", _state_after_answer(machine), request=request.id, why="person")


def spend(machine: Machine, tool_name: str, tool_input: Any, via: Literal["hook", "policy"]) -> Grant | None:
    """Return the answer that was kept for this call, if any. It is used up, unless its scope is `always`."""
    grant = machine.use_grant(_key(machine.session, tool_name, tool_input))
    if grant:
        _note_decision(machine, grant, tool_name, via)
    return grant


def _key(session: Session, tool_name: str, tool_input: Any) -> str:
    return registry.get(session.cli).classify(tool_name, tool_input).key


def _note_decision(machine: Machine, grant: Grant, tool_name: str, via: str) -> None:
    machine.note(
        "permission_decision",
        _state_after_answer(machine),
        tool_name,
        request=grant.request,
        allow=grant.scope != "deny",
        decided_by=grant.decided_by,
        via=via,
    )


def _state_after_answer(machine: Machine) -> wire.State:
    # A background subagent or an MCP server can ask between two turns.
    return "tool_use" if machine.session.current else "idle"


def _summary(session: Session, tool_name: str, tool_input: Any) -> str:
    """Return one line that tells a person what a request is about."""
    fields = tool_input if isinstance(tool_input, dict) else {}
    if tool_name == wire.ELICITATION:
        parts = [f"{fields['server']}:", fields["message"], fields.get("url")]
        words = [part for part in parts if part]
    elif tool_name == wire.DIALOG:
        words = fields["screen"].split()
    elif tool_name == wire.QUESTION:
        words = [str(entry.get("question")) for entry in fields.get("questions", [])]
    else:
        subject = registry.get(session.cli).classify(tool_name, tool_input).subject
        first_line = subject.strip().partition("\n")[0]
        return first_line[:CALL_SUMMARY_CHARS]
    return " ".join(words)[:INPUT_SUMMARY_CHARS]
