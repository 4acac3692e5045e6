"""Typing one prompt so that it runs once. No key is pressed while a dialog is up."""

import asyncio
import time

from pomelo.agents.claude import prompts
from pomelo.core.errors import NotSubmitted, PomeloError
from pomelo.core.records import Send
from pomelo.core.settings import write_private
from pomelo.workers.host import turns
from pomelo.workers.host.agent import Agent, Typing, spawn

SUBMIT_TIMEOUT_S = 10
TOOLS_TIMEOUT_S = 8
KEYS_SETTLE_S = 0.3


def reserve(agent: Agent, send: Send) -> Typing:
    """From here on the session is busy to other senders."""
    text = send.text if send.command else prompts.as_text(send.text)
    if send.caller:
        text = prompts.without_mentions(text)
    elif agent.under_policy:
        text = prompts.without_mentions(text, agent.workspace.path)
    agent.typing = Typing(send, text)
    return agent.typing


async def deliver(agent: Agent, typing: Typing) -> None:
    """Returns when the send has become a turn or has failed, or, with its status unchanged, if a turn got ahead."""
    send = typing.send
    try:
        if agent.unfit_for_policy and agent.under_policy:  # the policy came after the launch
            agent.machine.fail_send(send, PomeloError(agent.unfit_for_policy), untyped=True)
            return agent.save()
        # A turn that starts before the MCP tools are listed runs without them.
        await agent.until(lambda: agent.has_tools, agent.launched_at + TOOLS_TIMEOUT_S - time.monotonic())
        if agent.dirty or agent.is_in_dialog():  # two interrupts that each came too late open the Rewind dialog
            await _leave_dialogs(agent)
        if agent.touched:
            await _yield_to_persons_turn(agent)
        if agent.session.state != "idle" or (agent.session.lease.driver == "person" and not send.as_person):
            return
        agent.machine.typing(send)
        agent.save()
        await (_command(agent, typing) if send.command else _prompt(agent, typing))
        if typing.mangled and send.status == "typing":  # it was blocked, so nothing ran: the box held something
            await agent.until(lambda: send.status != "typing", KEYS_SETTLE_S)
            if send.status == "typing" and await agent.until(agent.is_idle, 2, 0.01):
                typing.mangled, typing.retyped, agent.dirty = False, True, True
                await _prompt(agent, typing)
    finally:
        if agent.typing is typing:
            agent.typing = None
        if send.status == "typing":
            agent.dirty, agent.abandoned = True, typing.text
            why = "Claude Code changed its text" if typing.mangled else "Claude Code did not take it"
            error = NotSubmitted(
                f"the prompt started no turn in {agent.session.handle}: {why}; it is safe to send again"
            )
            agent.machine.fail_send(send, error, untyped=True)
            agent.save()
        agent.notify()


async def _leave_dialogs(agent: Agent) -> None:
    """Lets a person's last keys take effect, and closes what is open."""
    await asyncio.sleep(agent.keys_at + KEYS_SETTLE_S - time.monotonic())
    for _ in range(3):
        if agent.reader or not agent.is_in_dialog():
            return
        agent.terminal.write(prompts.ESCAPE)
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
        return agent.typing is not typing or typing.mangled or agent.reader is not None

    keys = b""
    if not agent.dirty and prompts.can_paste(typing.text):
        keys = prompts.paste(typing.text)
    elif not await _fill_box(agent, typing.text + " "):
        return
    deadline, pause = time.monotonic() + SUBMIT_TIMEOUT_S + len(typing.text) / 50_000, 0.25
    while not settled() and time.monotonic() < deadline and agent.session.alive:
        if not agent.is_in_dialog():
            typing.entered = True
            agent.terminal.write(keys + prompts.ENTER)
            keys = b""
        await agent.until(settled, pause)
        pause = min(pause * 2, 2)


async def _fill_box(agent: Agent, text: str) -> bool:
    """Through the external editor, which takes any text as it is and replaces what was in the box."""
    draft, output = agent.run_folder / "draft", bytearray()
    write_private(draft, text)

    def closed() -> bool:
        return prompts.EDITOR_CLOSED in output and not draft.exists()

    def listen(more: bytes) -> None:
        output.extend(more)
        agent.notify()

    if agent.is_in_dialog():
        return False
    agent.terminal.listeners.add(listen)
    try:
        agent.terminal.write(prompts.EDIT)
        done = await agent.until(closed, SUBMIT_TIMEOUT_S)
    finally:
        agent.terminal.listeners.discard(listen)
        draft.unlink(missing_ok=True)
    if done and text and agent.touched:
        # A person may have left the box in `!` mode, where the prompt would run as a shell line.
        agent.dirty = False
        if not await _fill_box(agent, ""):
            return False
        agent.terminal.write(prompts.CLEAR_ROW)
        return await _fill_box(agent, text)
    return done


async def _command(agent: Agent, typing: Typing) -> None:
    """Most slash commands fire no prompt hook, so the turn runs from Enter until Claude is idle again."""
    if agent.dirty and not await _fill_box(agent, ""):
        return
    agent.terminal.write(prompts.CLEAR_ROW * agent.dirty + prompts.paste(typing.text) + prompts.ENTER)
    turns.begin_sent(agent, typing.send, None)
    spawn(_await_command(agent))


async def _await_command(agent: Agent) -> None:
    reader = agent.reader

    def over() -> bool:
        return agent.reader is not reader or (reader is not None and reader.prompt_id is not None)

    await agent.until(lambda: over() or not agent.is_idle(), 1, 0.01)
    while not over() and agent.session.alive:
        if agent.status().get("waitingFor") == "dialog open" and agent.session.lease.driver != "person":
            agent.terminal.write(prompts.ESCAPE)
        if await agent.until(agent.is_idle, 1, 0.01) and not over() and not agent.interrupting:
            agent.dirty = True  # an unknown command stays in the box
            turns.end_unannounced(agent)
        await agent.until(over, 0.05)
