"""Claude Code's hooks: what they carry, how they are configured, and how they are answered."""

import shlex
from pathlib import Path
from typing import Any

from pomelo.core import wire
from pomelo.core.wire import Model

UNSENT_PROMPTS = ("<task-notification>", "<cross-session-message")
PERMISSION_TIMEOUT_S = 20 * 86400  # just under what a JavaScript timer holds
_REPORTED = (
    "PostToolUse PostToolUseFailure PostToolBatch MessageDisplay SubagentStop PreCompact PostCompact "
    "Notification Stop StopFailure SessionEnd"
)


class Hook(Model):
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


def configuration(url: str, secret: str, fifo: Path, tool_timeout: float) -> dict[str, list[Any]]:
    def http(**options: Any) -> list[Any]:
        return [{"hooks": [{"type": "http", "url": url, "headers": {"Authorization": secret}, **options}]}]

    return {
        # SessionStart ignores http hooks, and `cat` starts ten times faster than any HTTP client.
        "SessionStart": [{"hooks": [{"type": "command", "command": f"cat > {shlex.quote(str(fifo))}", "timeout": 5}]}],
        # Without onFailure, a hook that cannot be reached lets the prompt or the call through.
        "UserPromptSubmit": http(timeout=max(30, tool_timeout), onFailure="block"),
        "PreToolUse": http(timeout=tool_timeout, onFailure="block"),
        "PermissionRequest": http(timeout=PERMISSION_TIMEOUT_S),
        "Elicitation": http(timeout=PERMISSION_TIMEOUT_S),
        **{event: http(timeout=30) for event in _REPORTED.split()},
    }


def tool_decision(decision: str, reason: str) -> dict[str, Any]:
    output = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": output}


def permission_decision(allow: bool, reason: str | None, updated_input: Any = None) -> dict[str, Any]:
    decision: dict[str, Any] = {"behavior": "allow"} if allow else {"behavior": "deny", "message": reason or "Denied."}
    if allow and updated_input is not None:
        decision["updatedInput"] = updated_input
    return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}


def block_prompt(reason: str) -> dict[str, Any]:
    return {"decision": "block", "reason": reason}


def answered_input(request: wire.Permission, answers: list[str]) -> Any:
    """The input with which an approved call runs. A question is answered by putting the answers in it."""
    if request.tool_name == wire.QUESTION:
        questions = [entry["question"] for entry in request.questions]
        return {**request.tool_input, "answers": dict(zip(questions, answers, strict=True))}
    if request.tool_name == "ExitPlanMode":  # it keeps its dialog up without one
        return request.tool_input
    return None
