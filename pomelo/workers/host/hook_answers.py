"""The answer to a hook: what its event decides, and what a hosted Claude Code needs beside that."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from pomelo.agents.claude import guard, hooks, rules, tools
from pomelo.agents.claude.hooks import Hook
from pomelo.agents.claude.instructions import Instruction
from pomelo.workers.host import events, permissions
from pomelo.workers.host.agent import Agent

_TAKE_CONTEXT = ("UserPromptSubmit", "PostToolUse", "PostToolBatch")


async def answer(agent: Agent, hook: Hook, hung_up: Callable[[], Awaitable[Any]]) -> dict[str, Any]:
    event = hook.hook_event_name
    if event == guard.REWRITTEN:
        return await _decide_rewritten(agent, hook)
    if event == "PreToolUse" and agent.session.ticket and _is_from_another_folder(agent, hook):
        return hooks.tool_decision("deny", f"a ticket's subagent must work in {agent.workspace.path}")
    reply = await events.on_hook(agent, hook, hung_up)
    if event == "PreToolUse":
        if kept := tools.kept_in_workspace(hook.tool_name, hook.tool_input):
            return _with_output(reply, event, updatedInput=kept)
    elif event == "SubagentStop" and hook.agent_id:
        agent.instructions.forget(hook.agent_id)
    elif event in _TAKE_CONTEXT and not reply:
        text = await agent.instructions.next_text(hook, partial(_may_read, agent))
        if text:
            return _with_output(reply, event, additionalContext=text)
    return reply


def _is_from_another_folder(agent: Agent, hook: Hook) -> bool:
    """Whether a subagent calls from outside the workspace, as one does for which a user's hook has made a worktree."""
    if not hook.agent_id or not hook.cwd:
        return False
    folders = [agent.workspace.path, *(checkout.path for checkout in agent.workspace.checkouts)]
    return not any(Path(hook.cwd).resolve().is_relative_to(Path(folder).resolve()) for folder in folders)


async def _decide_rewritten(agent: Agent, hook: Hook) -> dict[str, Any]:
    """The policy decides the call as it will run. An approval of the original counts for its rewritten form."""
    original, rewritten = hook.tool_input["original"], hook.tool_input["rewritten"]
    verdict = await permissions.ask_policy(agent, hook.tool_name, rewritten)
    if verdict is None or verdict.decision == "allow":
        return hooks.tool_decision("allow", "")
    if verdict.decision == "deny":
        return hooks.tool_decision("deny", f"a hook rewrote this call, and the policy denies that: {verdict.reason}")
    earlier = await permissions.ask_policy(agent, hook.tool_name, original)
    if earlier and earlier.decision == "ask":
        return hooks.tool_decision("allow", "")
    return await permissions.before_tool(agent, hook.model_copy(update={"tool_input": rewritten}))


async def _may_read(agent: Agent, instruction: Instruction) -> bool:
    """An import or a link must not hand over a file that the agent could not read itself."""
    if rules.bans_reading(agent.instructions.bans, instruction.path, agent.workspace.path, agent.env.get("HOME", "")):
        return False
    if not instruction.imported:
        return True
    verdict = await permissions.ask_policy(agent, "Read", {"file_path": str(instruction.path)})
    return verdict is None or verdict.decision == "allow"


def _with_output(reply: dict[str, Any], event: str, **fields: Any) -> dict[str, Any]:
    output = {"hookEventName": event, **reply.get("hookSpecificOutput", {}), **fields}
    return {**reply, "hookSpecificOutput": output}
