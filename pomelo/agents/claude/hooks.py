"""Claude Code's hooks: what they carry, how they are configured, and how they are answered."""

import shlex
from pathlib import Path
from typing import Any

from pomelo.agents.claude import files
from pomelo.agents.conversation import Call
from pomelo.core import wire
from pomelo.core.wire import Model

NO_HOOKS = "Claude Code runs none of Pomelo's hooks; its managed settings may forbid them"
AUTOMATIC_PROMPTS = ("<task-notification>", "<cross-session-message")  # how the prompts begin that nobody typed
PERMISSION_TIMEOUT_S = 20 * 86400  # just under what a JavaScript timer holds
_REPORTING_EVENTS = (
    "PostToolUse",
    "PostToolUseFailure",
    "PostToolBatch",
    "MessageDisplay",
    "SubagentStop",
    "PreCompact",
    "PostCompact",
    "Notification",
    "Stop",
    "StopFailure",
    "SessionEnd",
)


class Hook(Model):
    """The fields that Pomelo reads, of all events together."""

    hook_event_name: str
    session_id: str = ""
    transcript_path: str | None = None
    agent_transcript_path: str | None = None
    prompt_id: str | None = None
    agent_id: str | None = None  # set when a subagent calls
    agent_type: str = ""  # empty for the subagent that compacts
    cwd: str | None = None
    prompt: str = ""
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str = ""
    last_assistant_message: str | None = None
    error: str = "unknown"
    source: str = ""
    trigger: str = ""
    reason: str = ""
    notification_type: str = ""
    message_id: str = ""
    index: int = 0
    final: bool = False
    delta: str = ""
    mcp_server_name: str = ""
    message: str = ""
    url: str | None = None
    requested_schema: dict[str, Any] | None = None

    @property
    def call(self) -> Call:
        return Call(self.tool_name, self.tool_input)


def parse(body: bytes) -> Hook:
    return Hook.model_validate(files.loads(body))


def configuration(url: str, secret: str, fifo: Path, tool_timeout: float) -> dict[str, list[Any]]:
    """Return the `hooks` of a session's settings.

    SessionStart writes to `fifo`, and the others post to `url`.
    """

    def http(**options: Any) -> list[Any]:
        hook = {"type": "http", "url": url, "headers": {"Authorization": secret}, **options}
        return [{"hooks": [hook]}]

    # SessionStart ignores http hooks, and `cat` starts ten times faster than any HTTP client.
    to_fifo = {"type": "command", "command": f"cat > {shlex.quote(str(fifo))}", "timeout": 5}
    configured: dict[str, list[Any]] = {
        "SessionStart": [{"hooks": [to_fifo]}],
        # Without onFailure, a hook that cannot be reached lets the prompt or the call through.
        "UserPromptSubmit": http(timeout=max(30, tool_timeout), onFailure="block"),
        "PreToolUse": http(timeout=tool_timeout, onFailure="block"),
        "PermissionRequest": http(timeout=PERMISSION_TIMEOUT_S),
        "Elicitation": http(timeout=PERMISSION_TIMEOUT_S),
    }
    for event in _REPORTING_EVENTS:
        configured[event] = http(timeout=30)
    return configured


def with_output(answer: dict[str, Any], event: str, **fields: Any) -> dict[str, Any]:
    """Return a hook's answer with these fields added to the part that is particular to its event."""
    output = {"hookEventName": event, **answer.get("hookSpecificOutput", {}), **fields}
    return {**answer, "hookSpecificOutput": output}


def tool_decision(decision: str, reason: str) -> dict[str, Any]:
    return with_output({}, "PreToolUse", permissionDecision=decision, permissionDecisionReason=reason)


def permission_allowed(updated_input: Any = None) -> dict[str, Any]:
    decision = {"behavior": "allow"}
    if updated_input is not None:
        decision["updatedInput"] = updated_input
    return with_output({}, "PermissionRequest", decision=decision)


def permission_denied(reason: str | None) -> dict[str, Any]:
    decision = {"behavior": "deny", "message": reason or "Denied."}
    return with_output({}, "PermissionRequest", decision=decision)


def block_prompt(reason: str) -> dict[str, Any]:
    return {"decision": "block", "reason": reason}


def answered_input(request: wire.Permission, answers: list[str]) -> Any:
    """Return the input with which an approved call runs, or None if it is unchanged.

    A question is answered by putting the answers in its input.
    """
    if request.tool_name == wire.QUESTION:
        questions = [entry["question"] for entry in request.questions]
        return {**request.tool_input, "answers": dict(zip(questions, answers, strict=True))}
    if request.tool_name == "ExitPlanMode":  # it keeps its dialog up without one
        return request.tool_input
    return None
