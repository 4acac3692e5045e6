"""Asking the project's policy about a tool call. Whatever goes wrong, the answer is deny."""

import asyncio
import json
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from pomelo.core import stopwatch
from pomelo.core.errors import PomeloError
from pomelo.core.records import Session
from pomelo.core.wire import Model
from pomelo.workspaces import config, shell

MAX_OUTPUT_BYTES = 64 * 1024


class Verdict(Model):
    decision: Literal["allow", "deny", "ask"]
    reason: str | None = None


def question(session: Session, folder: str, tool_name: str, tool_input: Any) -> dict[str, Any]:
    """What the policy reads. `origin` is the turn's, and `driven_by` holds the lease."""
    lease = session.lease
    return {
        "tool_name": tool_name,
        "tool_input": tool_input,
        "session_id": session.session_id,
        "role": session.role,
        "workspace": session.workspace,
        "workspace_path": folder,
        "origin": session.current.origin if session.current else "agent",
        "driven_by": session.peer(lease.role).holder if lease.role else lease.driver,
    }


async def decide(root: Path, asked: dict[str, Any], env: dict[str, str], required: bool) -> Verdict | None:
    """None if the project has no policy, unless one is `required`."""
    try:
        agents = config.load(root).agents
    except (PomeloError, OSError) as error:
        return deny(f"the project's configuration cannot be read: {error}")
    if not agents.policy or not agents.policy.strip():
        return deny("this session began with a policy, and pom.yml now names none") if required else None
    return await ask(agents.policy, root, asked, env, agents.policy_timeout)


async def ask(command: str, folder: Path, asked: dict[str, Any], env: dict[str, str], timeout: float) -> Verdict:
    """Runs a policy's command in `folder`."""
    try:
        status, output = await _within(timeout, _run(command, folder, json.dumps(asked).encode(), env))
    except TimeoutError:
        return deny(f"the policy took longer than {timeout:g} s")
    except (OSError, ValueError) as error:
        return deny(f"the policy cannot run: {error}")
    if status:
        return deny("the policy cannot run" if status in (126, 127) else f"the policy exited with {status}")
    try:
        return Verdict.model_validate_json(output)
    except ValidationError:
        return deny('the policy did not print {"decision": "allow" | "deny" | "ask"} as JSON')


def strictest(*verdicts: Verdict) -> Verdict:
    return min(verdicts, key=lambda verdict: ("deny", "ask", "allow").index(verdict.decision))


async def _within(timeout: float, run: Coroutine[Any, Any, tuple[int, bytes]]) -> tuple[int, bytes]:
    """Raises TimeoutError after that many seconds. Time in which the machine slept does not count."""
    task = asyncio.create_task(run)
    watch = stopwatch.Stopwatch()
    try:
        while not task.done():
            left = timeout - watch.elapsed()
            if left <= 0:
                raise TimeoutError
            await asyncio.wait([task], timeout=min(left, stopwatch.POLL_S))
        return task.result()
    finally:
        task.cancel()


async def _run(command: str, root: Path, stdin: bytes, env: dict[str, str]) -> tuple[int, bytes]:
    process = await asyncio.create_subprocess_exec(
        *("/bin/sh", "-c", command),
        cwd=root,
        env={**shell.child_environment(env), shell.COMMAND_MARK: "1"},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    try:
        with suppress(RuntimeError):  # it has answered without reading
            process.stdin.write(stdin + b"\n")
        process.stdin.close()
        try:
            await process.stdout.readexactly(MAX_OUTPUT_BYTES)
        except asyncio.IncompleteReadError as whole:
            return await process.wait(), whole.partial
        return 0, b""
    finally:
        shell.kill_group(process.pid)


def deny(reason: str) -> Verdict:
    return Verdict(decision="deny", reason=reason)
