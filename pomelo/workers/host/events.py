"""What each of Claude's hooks means for its session."""

from collections.abc import Awaitable, Callable
from typing import Any

from pomelo.agents.claude import transcript
from pomelo.agents.claude.hooks import Hook
from pomelo.sessions import approvals
from pomelo.store import sessions
from pomelo.workers.host import held_hooks, permissions, turns
from pomelo.workers.host.agent import Agent


async def on_hook(agent: Agent, hook: Hook, hung_up: Callable[[], Awaitable[Any]]) -> dict[str, Any]:
    """Returns the hook's answer."""
    event, machine = hook.hook_event_name, agent.machine
    if event in ("UserPromptSubmit", "PreToolUse", "Stop") and hook.transcript_path and not hook.agent_id:
        agent.session.transcript = hook.transcript_path  # SessionStart can name the wrong file after a resume
    if event == "UserPromptSubmit":
        return await turns.prompt_taken(agent, hook)
    if event in ("PreCompact", "PostCompact", "SessionEnd", "Notification", "SubagentStop"):
        _between_calls(agent, hook)
        return {}
    if event == "Elicitation":
        return await permissions.elicited(agent, hook, hung_up)
    in_turn = await turns.follow(agent, hook)
    if event in ("Stop", "StopFailure"):
        if in_turn and not hook.agent_id:  # the turn goes on after a subagent or a compaction has failed
            turns.stopped(agent, hook)
        return {}
    if event == "PermissionRequest":
        return await permissions.prompted(agent, hook, hung_up)
    if event == "MessageDisplay":
        sessions.show_text(
            machine.change, agent.session, hook.model_dump(include={"message_id", "index", "final", "delta"})
        )
    elif event == "PostToolBatch":
        held_hooks.release_batch(agent, hook)
        turns.catch_up(agent)
        machine.note(event, "thinking" if in_turn and not hook.agent_id else None)
    else:
        if event != "PreToolUse":
            held_hooks.release_call(agent, hook)
        elif agent.reader and in_turn and not hook.agent_id:
            agent.reader.expected_calls.add(hook.tool_use_id)
        agent.extra_stop_hook |= hook.tool_name == "Skill"
        call = approvals.call_key(hook.tool_name, hook.tool_input)[:12]
        machine.note(event, "tool_use" if in_turn else None, hook.tool_name, call=call)
    agent.save()
    return await permissions.before_tool(agent, hook) if event == "PreToolUse" else {}


def on_session_start(agent: Agent, hook: Hook) -> None:
    """It also comes after /clear, with a new conversation, and after a compaction."""
    session = agent.session
    agent.hooks_work = True
    if hook.source != "compact":
        session.transcript = str(agent.config.transcript(hook.session_id) or hook.transcript_path)
        if hook.session_id != session.session_id:
            session.session_id, agent.last_offset = hook.session_id, 0
            session.last_sent = session.turn if agent.reader else 0
    agent.machine.note("SessionStart", source=hook.source)
    agent.save()


def _between_calls(agent: Agent, hook: Hook) -> None:
    event, machine = hook.hook_event_name, agent.machine
    if event == "PreCompact":
        path = hook.transcript_path or ""
        agent.side_work.follow_compactions(path, transcript.size(path))
        machine.note(event, "compacting", trigger=hook.trigger)
    elif event == "PostCompact":
        machine.note(event, "thinking" if agent.reader else "idle")
    elif event == "SessionEnd":
        if hook.reason in ("prompt_input_exit", "logout"):
            agent.cause = agent.cause or ("auth_failed" if hook.reason == "logout" else "user_exited")
        machine.note(event, reason=hook.reason)
    elif event == "Notification":
        if hook.notification_type == "idle_prompt" and agent.session.state == "idle":
            agent.session.reason = "idle_notification"
        machine.note(event, type=hook.notification_type)
    else:
        if hook.agent_type and hook.agent_transcript_path:
            agent.side_work.expect_reply(hook.agent_transcript_path)
        machine.note(event)
    agent.save()
