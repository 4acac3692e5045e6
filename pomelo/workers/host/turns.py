"""Following a turn from its prompt to its end."""

import asyncio
import logging
from typing import Any

from pomelo.agents.claude import hooks, keys, prompts, screens, transcript
from pomelo.agents.claude.hooks import Hook
from pomelo.agents.claude.transcript import Transcript, TurnReader
from pomelo.core import wire
from pomelo.core.durations import now_ms
from pomelo.core.errors import PomeloError
from pomelo.core.records import Send
from pomelo.sessions import withdrawals
from pomelo.workers.host.agent import Agent, spawn

REPLY_TIMEOUT_S = 10
FILE_POLL_S = 0.003
LAG_S = 2  # how far a transcript may be behind a hook or Claude's status, where nothing says what it will hold
log = logging.getLogger(__name__)


async def prompt_taken(agent: Agent, hook: Hook) -> dict[str, Any]:
    """The turn is on disk before the hook is answered, and an unanswered hook drops the prompt."""
    if agent.withdrawn and prompts.is_same(agent.withdrawn, hook.prompt):
        agent.withdrawn = None
        agent.notify()
        return hooks.block_prompt("Pomelo: this prompt was withdrawn.")
    reader = agent.reader
    agent.extra_stop_hook |= hook.prompt.startswith("/")  # it may be a skill
    if reader and reader.prompt_id == hook.prompt_id:
        if agent.session.lease.driver != "person" and prompts.is_same(agent.last_typed, hook.prompt):
            return hooks.block_prompt("Pomelo: this prompt is already running.")
        return {}  # a person typed ahead: it joins this turn, or `follow` opens the next for it
    if reader and reader.prompt_id is None:  # a slash command became a prompt, or a person typed ahead
        _name(agent, reader, hook.prompt_id)
        return {}
    await close_previous(agent)
    typing, offset = agent.typing, transcript.size(agent.session.transcript)
    unsent = hook.prompt.lstrip().startswith(hooks.UNSENT_PROMPTS)
    if typing and typing.entered and prompts.is_same(typing.text, hook.prompt):
        agent.last_typed = typing.text
        begin_sent(agent, typing.send, hook.prompt_id)
    elif typing and typing.entered and not unsent:
        typing.mangled = True
        agent.notify()
        return hooks.block_prompt("Pomelo: this is not the prompt that was sent.")
    elif agent.abandoned and prompts.is_same(agent.abandoned, hook.prompt):
        return hooks.block_prompt("Pomelo: this prompt was reported as not submitted.")
    else:
        by_person = agent.keys_at > 0 and not unsent and (agent.session.lease.driver == "person" or agent.dirty)
        _read_from(agent, agent.machine.begin_own_turn(hook.prompt, by_person, hook.prompt_id, offset))
    return {}


def begin_sent(agent: Agent, send: Send, prompt_id: str | None) -> None:
    offset = transcript.size(agent.session.transcript)
    agent.typing, agent.dirty = None, bool(agent.typing and agent.typing.retyped)
    _read_from(agent, agent.machine.begin_sent_turn(send, prompt_id, offset))


def begin_unannounced(agent: Agent, prompt_id: str | None = None) -> None:
    """A person's `!` line, and text that they typed ahead, start a turn with no prompt hook."""
    _read_from(agent, agent.machine.begin_own_turn("", agent.keys_at > 0, prompt_id, agent.last_offset))


async def follow(agent: Agent, hook: Hook) -> bool:
    """Whether the hook belongs to the running turn, which it may be the first sign of."""
    reader = agent.reader
    if reader and reader.prompt_id is None and not reader.turn.prompt:
        _name(agent, reader, hook.prompt_id)
    if reader and reader.prompt_id in (hook.prompt_id, None):
        return True
    if hook.agent_id or hook.prompt_id in (None, agent.ended_prompt):
        return False
    await close_previous(agent)
    if not agent.reader:  # else a parallel call's hook has opened it
        begin_unannounced(agent, hook.prompt_id)
    return True


async def close_previous(agent: Agent) -> None:
    reader = agent.reader
    if agent.finishing:
        await asyncio.wait([agent.finishing])
    if reader and agent.reader is reader:
        end_unannounced(agent)


def stopped(agent: Agent, hook: Hook) -> None:
    """Claude writes a turn's last lines after its Stop hook, so the turn ends a little later."""
    if agent.finishing:
        agent.finishing.cancel()
    agent.finishing = spawn(_finish(agent, hook))


async def _finish(agent: Agent, hook: Hook) -> None:
    reader, reply = agent.reader, hook.last_assistant_message
    failed = hook.hook_event_name == "StopFailure"
    if reader is None:
        return
    if not failed and (agent.extra_stop_hook or agent.config.may_continue_after_stop()):
        # Another Stop hook can send the agent back to work. Its next Stop then takes over from here.
        await _until_over(agent, reader)
    arrived = await agent.until(
        lambda: reader.has_reply(None if failed else reply), LAG_S if failed else REPLY_TIMEOUT_S, FILE_POLL_S
    )
    await agent.until(lambda: agent.side_work.has_replies(agent.session.transcript), LAG_S, FILE_POLL_S)
    agent.finishing = None
    if agent.reader is not reader:
        return
    if failed:
        details = reader.failure.model_dump(include={"status", "type"}) if reader.failure else {}
        reader.turn.error = wire.TurnError(code=hook.error, message=reply or hook.error, **details)
    elif not arrived and reply:
        log.warning("%s: the transcript lacks the reply of turn %s", agent.session.handle, reader.turn.turn)
        reader.add_text(reply)
    if failed and hook.error == "authentication_failed":
        agent.cause, agent.why_ended = "auth_failed", "the model's API refused its login"
        agent.terminal.terminate()
    elif reader.interrupted:
        end(agent, "Interrupted", "cancelled")
    else:
        end(agent, hook.hook_event_name, "error" if failed else "end_turn")


async def _until_over(agent: Agent, reader: TurnReader) -> None:
    """Until the turn's closing entry. Claude's status runs ahead of its transcript, so idle counts only if it lasts."""

    def closed() -> bool:
        return reader.has_reply(None) or reader.interrupted

    while await agent.until(lambda: closed() or agent.is_idle(), None, poll=0.02) and not closed():
        if not await agent.until(lambda: closed() or not agent.is_idle(), 2, FILE_POLL_S):
            return


async def show_calls(agent: Agent) -> bool:
    """Whoever is asked about a call should find it in the turn. False if the turn ended before it was on disk."""
    if reader := agent.reader:
        await agent.until(reader.has_calls, 0.3, FILE_POLL_S)
        catch_up(agent)
    return agent.reader is reader and agent.session.alive


def catch_up(agent: Agent) -> bool:
    """Adds what the transcripts have gained to the running turn, or else to the session. False if that is nothing."""
    agent.side_work.read(agent.session.transcript)
    reader = agent.reader
    if reader is None:
        spent = agent.meter.take()
        if spent == wire.Usage():
            return False
        agent.machine.spend(spent)
        return True
    reader.read()
    changed = reader.take_changed()
    if not reader.take_head_changed() and not changed:
        return False
    agent.machine.progress(changed)
    return True


def end(agent: Agent, event: str, stop_reason: wire.StopReason) -> None:
    catch_up(agent)
    agent.ended_prompt, agent.reader = agent.reader.prompt_id if agent.reader else None, None
    agent.side_work.end_turn()
    agent.machine.end_turn(event, stop_reason)
    agent.save()


def end_unannounced(agent: Agent) -> None:
    """No hook tells of an interrupt, so a turn that is over and has no whole reply was cancelled."""
    if reader := agent.reader:
        reader.read()
        is_command = reader.prompt_id is None and bool(reader.turn.prompt)
        if reader.failure and not agent.interrupting:
            reader.turn.error = reader.failure
            return end(agent, "StopFailure", "error")
        if reader.is_whole or (is_command and not agent.interrupting):
            return end(agent, "Stop", "end_turn")
        agent.dirty = True  # an early interrupt puts the prompt back in the box
        end(agent, "Interrupted", "cancelled")


async def interrupt(agent: Agent) -> bool:
    """Whether it ended a turn, or withdrew a prompt that Claude was slow to take."""
    typing = agent.typing
    if typing and not await agent.until(lambda: agent.typing is not typing, LAG_S):
        agent.withdraw(typing, withdrawals.cancelled(agent.session))
        await typing.over.wait()
    reader = agent.reader
    if reader is None:
        return bool(typing and typing.withdrawal and typing.send.untyped)
    if not agent.interrupting:  # a second Esc would open the Rewind dialog
        agent.interrupting = True
        try:
            await _press_escape(agent, reader)
        finally:
            agent.interrupting = False
    await agent.until(lambda: agent.reader is not reader, 15)
    return reader.turn.stop_reason == "cancelled"


async def _press_escape(agent: Agent, reader: TurnReader) -> None:
    def over() -> bool:
        return agent.reader is not reader or agent.is_idle()

    await agent.until(lambda: agent.reader is not reader or not agent.is_idle(), 0.5, FILE_POLL_S)
    for _ in range(5):
        if not over():
            agent.terminal.write(agent.config.key("chat:cancel") if agent.is_busy() else keys.ESCAPE)
        if await agent.until(over, 2, FILE_POLL_S) or not agent.status():
            return await settle(agent, reader)
    raise PomeloError(f"{agent.session.handle} ignores the interrupt; `pom agent stop` ends it")


async def settle(agent: Agent, reader: TurnReader) -> None:
    """Ends a turn that Claude has left, once its last lines are on disk. An early interrupt writes none."""
    await agent.until(
        lambda: agent.reader is not reader or reader.has_reply(None) or reader.interrupted, 0.3, FILE_POLL_S
    )
    if agent.reader is reader and not agent.finishing:
        end_unannounced(agent)


async def after_escape(agent: Agent) -> None:
    """A key was pressed that may have ended the turn."""
    if (reader := agent.reader) and await agent.until(agent.is_idle, 1, 0.02):
        await settle(agent, reader)


def tick(agent: Agent) -> None:
    """Once a second: shows a turn's progress, and notices a start or an end that nothing announced."""
    recently_active = now_ms() - agent.session.last_event_ms < 5 * LAG_S * 1000
    if (agent.reader or recently_active) and catch_up(agent):
        agent.save()
    _note_retry(agent)
    agent.odd_ticks = agent.odd_ticks + 1 if _state_is_outdated(agent) else 0
    if agent.odd_ticks <= 2:
        return
    agent.odd_ticks = 0
    if agent.reader:
        end_unannounced(agent)
    elif agent.session.state == "compacting":  # one that fails or is interrupted has no PostCompact
        agent.machine.note("Ready", "idle")
        agent.save()
    else:
        begin_unannounced(agent)


def _note_retry(agent: Agent) -> None:
    if not agent.reader:
        return
    retrying = screens.retry(agent.terminal.text())
    if not retrying and agent.side_work.is_retrying:
        retrying = wire.TurnError(code="retrying", message="a subagent's request to the model's API failed")
    if retrying != agent.reader.turn.retrying:
        agent.reader.turn.retrying = retrying
        agent.machine.progress([])
        agent.save()


def _state_is_outdated(agent: Agent) -> bool:
    if agent.finishing or agent.typing:
        return False
    if agent.reader or agent.session.state == "compacting":
        return agent.is_idle()
    return agent.session.state == "idle" and agent.touched and agent.is_busy()


def _name(agent: Agent, reader: TurnReader, prompt_id: str | None) -> None:
    """Gives its id to a turn that began without one. Its entries were skipped so far."""
    if (running := agent.session.current) and prompt_id not in (None, agent.ended_prompt):
        reader.prompt_id = running.prompt_id = prompt_id
        reader.transcript = Transcript(agent.session.transcript or "", running.offset)


def _read_from(agent: Agent, turn: wire.Turn) -> None:
    running = agent.session.current
    assert running
    source = Transcript(agent.session.transcript or "", running.offset)
    agent.reader = TurnReader(turn, running.prompt_id, source, agent.folder / "results", agent.meter)
    agent.last_offset, agent.odd_ticks, agent.abandoned = running.offset, 0, None
    agent.save()
