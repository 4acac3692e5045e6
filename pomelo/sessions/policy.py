"""Asking the project's policy about a tool call. Whatever goes wrong, the answer is deny."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from pomelo.core.errors import PomeloError
from pomelo.core.records import Session
from pomelo.core.wire import Model
from pomelo.runner import event_loop
from pomelo.runner.command import Command
from pomelo.workspaces import config

MAX_OUTPUT_BYTES = 64 * 1024
_STRICTEST_FIRST = ("deny", "ask", "allow")
_CANNOT_EXECUTE = (126, 127)  # the shell's exit statuses for a command that is not executable, or not found
_NO_VERDICT = 'the policy did not print {"decision": "allow" | "deny" | "ask"} as JSON'


class Verdict(Model):
    """What a policy prints."""

    decision: Literal["allow", "deny", "ask"]
    reason: str | None = None


def question(session: Session, folder: str, tool_name: str, tool_input: Any) -> dict[str, Any]:
    """Return what the policy reads about a call of a session that works in `folder`."""
    driven_by: str = session.lease.driver
    if session.lease.role:
        driven_by = session.peer(session.lease.role).holder
    return {
        "tool_name": tool_name,
        "tool_input": tool_input,
        "session_id": session.session_id,
        "role": session.role,
        "workspace": session.workspace,
        "workspace_path": folder,
        "origin": session.current.origin if session.current else "agent",
        "driven_by": driven_by,
    }


async def decide(root: Path, asked: dict[str, Any], env: dict[str, str], required: bool) -> Verdict | None:
    """Ask the policy that the project's folder names now. If it names none, return None, or deny if `required`."""
    try:
        settings = config.load(root).agents
    except (PomeloError, OSError) as error:
        return deny(f"the project's configuration cannot be read: {error}")
    if settings.policy and settings.policy.strip():
        return await ask(settings.policy, root, asked, env, settings.policy_timeout)
    if required:
        return deny("this session began with a policy, and pom.yml now names none")
    return None


async def ask(command: str, folder: Path, asked: dict[str, Any], env: dict[str, str], timeout: float) -> Verdict:
    """Run a policy's command in `folder` with the question on its stdin, and return its verdict."""
    try:
        stdin = json.dumps(asked).encode() + b"\n"
        status, output = await event_loop.run(Command.shell(command, folder, env), timeout, stdin, MAX_OUTPUT_BYTES)
    except TimeoutError:
        return deny(f"the policy took longer than {timeout:g} s")
    except event_loop.OutputTooLong:
        return deny(_NO_VERDICT)
    except (OSError, ValueError) as error:
        return deny(f"the policy cannot run: {error}")

    if status in _CANNOT_EXECUTE:
        return deny("the policy cannot run")
    if status != 0:
        return deny(f"the policy exited with {status}")
    try:
        return Verdict.model_validate_json(output)
    except ValidationError:
        return deny(_NO_VERDICT)


def strictest(*verdicts: Verdict) -> Verdict:
    """Return the first of the verdicts that allow the least."""
    return min(verdicts, key=lambda verdict: _STRICTEST_FIRST.index(verdict.decision))


def deny(reason: str) -> Verdict:
    return Verdict(decision="deny", reason=reason)
