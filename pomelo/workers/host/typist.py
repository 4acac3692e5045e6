"""Typing one prompt so that it runs once. No key is pressed while a dialog is up."""

import asyncio
import logging
import time

from pomelo.agents.claude import keys, launch, prompts, transcript
from pomelo.core.errors import NotSubmitted, PomeloError
from pomelo.core.records import Send
from pomelo.core.settings import write_private
from pomelo.workers.host import startup, turns
from pomelo.workers.host.agent import Agent, Typing, spawn

SUBMIT_TIMEOUT_S = 10
HELD_TIMEOUT_S = 660  # Claude holds a first prompt until the user's SessionStart hooks end, by default within 600 s
TOOLS_TIMEOUT_S = 8
KEYS_SETTLE_S = 0.3
log = logging.getLogger(__name__)


def reserve(agent: Agent, send: Send) -> Typing:
    """From here on the session is busy to other senders."""
    text = send.text if send.command else prompts.as_text(send.text)
    if send.caller:
        text = prompts.without_mentions(text)
    elif agent.under_policy(if_unknown=True):
        text = prompts.without_mentions(text, agent.workspace.path)
    agent.typing = Typing(send, text)
    return agent.typing


async def deliver(agent: Agent, typing: Typing) -> None:
    """Returns when the send has become a turn or has failed, or, with its status unchanged, if a turn got ahead."""
    send = typing.send
    try:
        if agent.unfit_for_policy and agent.under_policy(if_unknown=False):  # the policy came after the launch
            raise PomeloError(f"{agent.session.handle} takes no more turns: {agent.unfit_for_policy}")
        # A turn that starts before the MCP tools are listed runs without them.
        patience = agent.launched_at + TOOLS_TIMEOUT_S - time.monotonic()
        if not await agent.until(lambda: agent.has_tools or typing.withdrawal, patience):
            log.warning("%s has not loaded Pomelo's MCP tools; managed settings may bar them", agent.session.handle)
        await _until_withdrawn_is_gone(agent, typing)
        if typing.withdrawal:
            raise typing.withdrawal
        if agent.dirty or agent.is_in_dialog():  # two interrupts that each came too late open the Rewind dialog
            await _leave_dialogs(agent)
        if agent.touched:
            await _yield_to_persons_turn(agent)
        if agent.session.state != "idle" or (agent.session.lease.driver == "person" and not send.as_person):
            return
        agent.machine.typing(send)
        agent.save()
        if send.queue or send.keyed:  # these could come again after a power cut
            await agent.journal.synced()
        await (_command(agent, typing) if send.command else _prompt(agent, typing))
        if typing.mangled and send.status == "typing":  # it was blocked, so nothing ran: the box held something
            await agent.until(lambda: send.status != "typing", KEYS_SETTLE_S)
            if send.status == "typing" and await agent.until(agent.is_idle, 2, 0.01):
                typing.mangled, typing.retyped, agent.dirty = False, True, True
                await _prompt(agent, typing)
    except PomeloError as failure:
        agent.machine.fail_send(send, failure, untyped=not typing.entered)
        agent.save()
    finally:
        if agent.typing is typing:
            agent.typing = None
        if send.status == "typing":
            agent.dirty = True
            if typing.entered or agent.abandoned is None:  # else the earlier one is still what could run late
                agent.abandoned = typing.text
            why = "Claude Code changed its text" if typing.mangled else "Claude Code did not take it"
            if typing.withdrawal and typing.entered:
                agent.withdrawn = typing.text
            error = typing.withdrawal or NotSubmitted(
                f"the prompt started no turn in {agent.session.handle}: {why}; it is safe to send again"
            )
            agent.machine.fail_send(send, error, untyped=True)
            agent.save()
        agent.notify()


async def _until_withdrawn_is_gone(agent: Agent, typing: Typing) -> None:
    """A prompt typed while Claude still holds a withdrawn one would be mistaken for it, or run behind it unseen."""

    def over() -> bool:
        return not agent.withdrawn or typing.withdrawal is not None or not agent.session.alive

    while not over():
        if not await agent.until(lambda: over() or not agent.is_busy(), HELD_TIMEOUT_S, 0.05):
            raise NotSubmitted(f"{agent.session.handle} still holds an earlier prompt; it is safe to send this again")
        if not await agent.until(lambda: over() or agent.is_busy(), 1, 0.05):
            agent.withdrawn = None  # it never left the input box


async def _leave_dialogs(agent: Agent) -> None:
    """Lets a person's last keys take effect, and closes what is open."""
    await asyncio.sleep(agent.keys_at + KEYS_SETTLE_S - time.monotonic())
    for _ in range(3):
        if agent.reader or not agent.is_in_dialog():
            return
        agent.terminal.write(keys.ESCAPE)
        await agent.until(agent.is_idle, 1, 0.01)


async def _yield_to_persons_turn(agent: Agent) -> None:
    """What a person left may be running with no hook yet. A prompt typed now would be given its reply."""
    for _ in range(3):  # Claude is still busy just after a turn, and idle for a moment between two
        if not await agent.until(agent.is_busy, KEYS_SETTLE_S, 0.01):
            return
        if not await agent.until(lambda: not agent.is_busy(), 1, 0.01):
            break
    if agent.session.state == "idle":
        turns.begin_unannounced(agent)


async def _prompt(agent: Agent, typing: Typing) -> None:
    def settled() -> bool:
        return agent.typing is not typing or typing.mangled or bool(agent.reader or typing.withdrawal)

    pasted, submit = b"", agent.config.key("chat:submit")
    if not agent.dirty and prompts.can_paste(typing.text):
        pasted = prompts.paste(typing.text)
    elif not await _fill_box(agent, typing.text + " "):
        return
    began, pause, offset = time.time(), 0.25, transcript.size(agent.session.transcript)
    while not settled() and agent.session.alive:
        status, waited = agent.status(), time.time() - began
        held = status.get("status") == "busy" and status.get("statusUpdatedAt", 0) >= began * 1000 - 1
        running = transcript.has_prompt_since(agent.session.transcript, offset, began)
        if running and not await agent.until(settled, 1):
            raise _abort(agent, startup.NO_HOOKS)
        if held and waited > HELD_TIMEOUT_S:
            raise _abort(agent, "Claude Code holds the prompt and does not begin")
        if not held and waited > SUBMIT_TIMEOUT_S + len(typing.text) / 50_000:
            return
        if not held and status.get("status") != "waiting":
            typing.entered = True
            agent.terminal.write(pasted + submit)
            pasted = b""
        await agent.until(settled, pause)
        pause = pause if held else min(pause * 2, 2)


def _abort(agent: Agent, why: str) -> NotSubmitted:
    """For a prompt that runs, or may yet run, with no turn to show for it."""
    agent.kill("crashed", why)
    return NotSubmitted(f"{agent.session.handle} was stopped, and the prompt may have begun to run: {why}")


async def _fill_box(agent: Agent, text: str) -> bool:
    """Through the external editor, which takes any text as it is and replaces what was in the box."""
    draft, output = agent.run_folder / launch.DRAFT_FILE, bytearray()
    (agent.run_folder / launch.PERSON_FILE).unlink(missing_ok=True)
    write_private(draft, text)

    def closed() -> bool:
        return prompts.EDITOR_CLOSED in output and not draft.exists()

    def is_withdrawn() -> bool:
        return agent.typing is not None and agent.typing.withdrawal is not None

    def listen(more: bytes) -> None:
        output.extend(more)
        agent.notify()

    if agent.is_in_dialog():
        return False
    agent.terminal.listeners.add(listen)
    try:
        agent.terminal.write(agent.config.key("chat:externalEditor"))
        await agent.until(lambda: closed() or is_withdrawn(), SUBMIT_TIMEOUT_S)
        done = closed()
    finally:
        agent.terminal.listeners.discard(listen)
        draft.unlink(missing_ok=True)
    if done and text and agent.touched:
        # A person may have left the box in `!` mode, where the prompt would run as a shell line.
        agent.dirty = False
        if not await _fill_box(agent, ""):
            return False
        agent.terminal.write(keys.CLEAR_ROW)
        return await _fill_box(agent, text)
    return done


async def _command(agent: Agent, typing: Typing) -> None:
    """Most slash commands fire no prompt hook, so the turn runs from Enter until Claude is idle again."""
    if (agent.dirty and not await _fill_box(agent, "")) or agent.reader or agent.is_in_dialog():
        return
    if typing.withdrawal:
        return
    pressed = prompts.paste_command(typing.text) + agent.config.key("chat:submit")
    if agent.dirty:
        pressed = keys.CLEAR_ROW + pressed
    turns.begin_sent(agent, typing.send, None)
    agent.terminal.write(pressed)
    spawn(_await_command(agent))


async def _await_command(agent: Agent) -> None:
    reader, conversation = agent.reader, agent.session.session_id
    assert reader

    def over() -> bool:
        return agent.reader is not reader or reader.prompt_id is not None

    def has_output() -> bool:
        reader.read()
        return reader.command_ended or agent.session.session_id != conversation

    while not over() and agent.session.alive:
        if agent.status().get("waitingFor") == "dialog open" and agent.session.lease.driver != "person":
            agent.terminal.write(keys.ESCAPE)
        if await agent.until(lambda: over() or agent.is_idle(), 1, 0.01):
            # Claude is idle before it has begun, and before its output is on disk. Some commands write none.
            await agent.until(lambda: over() or has_output() or not agent.is_idle(), turns.LAG_S, 0.01)
            if agent.is_idle() and not over() and not agent.interrupting:
                agent.dirty = True  # a command that Claude refuses can stay in the box
                turns.end_unannounced(agent)
        await agent.until(over, 0.05)
