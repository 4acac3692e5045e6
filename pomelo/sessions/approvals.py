"""Requests for permission and their answers. No I/O."""

import hashlib
import secrets
from typing import Any, Literal

import msgspec

from pomelo.core import wire
from pomelo.core.durations import now_ms
from pomelo.core.errors import Invalid, NotFound, Stale
from pomelo.core.records import Grant, Session
from pomelo.sessions.machine import Machine

MAX_OPEN = 50


def call_key(tool_name: str, tool_input: Any) -> str:
    """Equal for two calls that do the same thing. A model rewords its description of a command when it retries."""
    if tool_name == "Bash" and isinstance(tool_input, dict):
        tool_input = {name: value for name, value in tool_input.items() if name != "description"}
    return hashlib.sha256(msgspec.json.encode([tool_name, tool_input], order="sorted")).hexdigest()[:32]


def open_request(
    machine: Machine, kind: Literal["agent", "policy"], tool_name: str, tool_input: Any, reason: str | None = None
) -> wire.Permission:
    """A policy's request keeps its id while the agent retries the call."""
    session = machine.session
    key = call_key(tool_name, tool_input)
    held = [request for request in session.requests if request.kind == "policy"]
    same = next((r for r in held if kind == "policy" and call_key(r.tool_name, r.tool_input) == key), None)
    if same and same.turn == session.turn:
        return same
    if same:
        session.requests.remove(same)
    elif len(held) >= MAX_OPEN:
        machine.close_request(held[0])
    request = wire.Permission(
        id=same.id if same else secrets.token_hex(6),
        kind=kind,
        tool_name=tool_name,
        tool_input=tool_input,
        summary=_summary(tool_name, tool_input),
        since_ms=now_ms(),
        answer_by="hook" if kind == "agent" else "policy",
        turn=session.turn,
        reason=reason,
    )
    session.requests.append(request)
    detail = {"request": request.id, "tool": tool_name, "input": tool_input, "answer_by": request.answer_by}
    if kind == "agent":
        machine.note("PermissionRequest", "awaiting_input")
    machine.line("permission_request", "awaiting_input", tool_name, {**detail, "reason": reason})
    machine.wake("input")
    return request


def find(session: Session, request_id: str | None) -> wire.Permission:
    if request_id is None:
        if pending := session.pending(session.turn):
            return pending
        raise NotFound(f"{session.handle} waits for no approval")
    if found := next((request for request in session.requests if request.id == request_id), None):
        return found
    if request_id in session.closed_requests:
        raise Stale(f"the request {request_id} was already answered, or its call has ended")
    raise NotFound(f"{session.handle} has no request {request_id!r}")


def check_answers(request: wire.Permission, answers: list[str]) -> None:
    """An approval has one answer for each question."""
    questions = [entry["question"] for entry in request.questions]
    if answers and not questions:
        raise Invalid(f"--answer is for a question, and this request is for {request.tool_name}")
    if len(answers) != len(questions):
        raise Invalid(f"the agent asks {len(questions)} question(s); give --answer once for each: {questions}")


def answer(machine: Machine, request: wire.Permission, grant: Grant) -> None:
    """The agent's own prompt is decided now. A policy's request is decided when the call is made again."""
    machine.close_request(request)
    fields = {"request": request.id, "scope": grant.scope, "decided_by": grant.decided_by}
    machine.announce("permission_answer", **fields, via=request.answer_by)
    if request.kind == "policy" and grant.scope != "deny":
        grant.held_turn = request.turn
    if request.kind == "policy" or grant.scope == "always":
        machine.session.grants[call_key(request.tool_name, request.tool_input)] = grant
    if request.kind == "agent":
        _decided(machine, grant, request.tool_name, "hook")


def withdraw(machine: Machine, request: wire.Permission) -> None:
    """The agent's prompt was answered in its terminal."""
    if request in machine.session.requests:
        machine.close_request(request)
        machine.note("permission_released", _going_on(machine), request=request.id, why="person")


def spend(machine: Machine, tool_name: str, tool_input: Any, via: Literal["hook", "policy"]) -> Grant | None:
    """The answer that waits for this call. Unless it is `always`, it is used up."""
    grants, key = machine.session.grants, call_key(tool_name, tool_input)
    grant = grants.get(key)
    if grant:
        grant.held_turn = None
        if grant.scope != "always":
            del grants[key]
        _decided(machine, grant, tool_name, via)
    return grant


def _decided(machine: Machine, grant: Grant, tool_name: str, via: str) -> None:
    detail = {"request": grant.request, "allow": grant.scope != "deny", "decided_by": grant.decided_by, "via": via}
    machine.note("permission_decision", _going_on(machine), tool_name, **detail)


def _going_on(machine: Machine) -> wire.State:
    """The state after an answer. A background subagent or an MCP server can ask between two turns."""
    return "tool_use" if machine.session.current else "idle"


def _summary(tool_name: str, tool_input: Any) -> str:
    fields = tool_input if isinstance(tool_input, dict) else {}
    if tool_name == wire.ELICITATION:
        return " ".join(filter(None, [f"{fields['server']}:", fields["message"], fields.get("url")]))[:300]
    if tool_name == wire.DIALOG:
        return " ".join(fields["screen"].split())[:300]
    if tool_name == wire.QUESTION:
        return " ".join(str(entry.get("question")) for entry in fields.get("questions", []))[:300]
    text = next((fields[name] for name in ("command", "file_path", "url") if fields.get(name)), tool_name)
    return str(text).strip().partition("\n")[0][:80]
