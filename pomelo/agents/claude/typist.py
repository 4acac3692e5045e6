"""Typing one prompt into Claude Code so that it runs once.

No key is pressed while a dialog is up.
"""

import asyncio
import logging
import time
from dataclasses import dataclass
from typing import Any

from pomelo.agents.claude import hooks, keys, prompts, transcript
from pomelo.agents.claude.hooks import Hook
from pomelo.agents.claude.input_box import InputBox
from pomelo.agents.claude.program import Program
from pomelo.agents.claude.turns import LAG_S, Turns
from pomelo.agents.conversation import Prompt
from pomelo.core.background import spawn
from pomelo.core.errors import NotSubmitted

SUBMIT_TIMEOUT_S = 10
CHARS_PER_S = 50_000  # a long prompt gets that much more time
HELD_TIMEOUT_S = 660  # Claude holds a first prompt until the user's SessionStart hooks end, by default within 600 s
TOOLS_TIMEOUT_S = 8
KEYS_SETTLE_S = 0.3
log = logging.getLogger(__name__)


@dataclass
class _Typing:
    """How far the typing of one prompt has got."""

    prompt: Prompt
    text: str  # as it is typed, with its escapes
    is_mangled: bool = False  # Claude took something else, which was blocked
    is_retyped: bool = False


class Typist:
    """Types the host's prompts, and decides for each prompt that Claude takes whether it may run."""

    def __init__(self, program: Program, box: InputBox, turns: Turns) -> None:
        self._program = program
        self._waiter = program.waiter
        self._box = box
        self._turns = turns
        self._typing: _Typing | None = None  # the latest, also after it has ended
        self._last_sent = ""  # the typed text of the last prompt that became a turn
        self._withdrawn: str | None = None  # a prompt that was given up after Enter, and that Claude may still hold

    # Before typing

    async def prepare_for(self, prompt: Prompt) -> None:
        """Wait until a prompt that is typed would start a turn of its own."""
        program = self._program
        self._typing = _Typing(prompt, prompts.to_type(prompt, program.spec.workspace.path))
        await self._until_tools_are_listed(prompt)
        await self._until_withdrawn_is_gone(prompt)
        if prompt.withdrawal:
            raise prompt.withdrawal
        if self._box.is_dirty or program.is_in_dialog():  # two interrupts that came too late open the Rewind dialog
            await self._leave_dialogs()
        if self._box.is_touched:
            await self._yield_to_persons_turn()

    async def _until_tools_are_listed(self, prompt: Prompt) -> None:
        """A turn that starts before Pomelo's MCP tools are listed runs without them."""
        program = self._program
        patience = program.launched_at + TOOLS_TIMEOUT_S - time.monotonic()
        if not await self._waiter.until(lambda: program.hosted.has_tools or prompt.withdrawal, patience):
            log.warning("%s has not loaded Pomelo's MCP tools; managed settings may bar them", program.session.handle)

    async def _until_withdrawn_is_gone(self, prompt: Prompt) -> None:
        """A prompt typed while Claude still holds a withdrawn one would be mistaken for it, or run behind it unseen."""
        program = self._program

        def is_over() -> bool:
            return not self._withdrawn or prompt.withdrawal is not None or not program.session.alive

        while not is_over():
            if not await self._waiter.until(lambda: is_over() or not program.is_busy(), HELD_TIMEOUT_S, 0.05):
                handle = program.session.handle
                raise NotSubmitted(f"{handle} still holds an earlier prompt; it is safe to send this again")
            if not await self._waiter.until(lambda: is_over() or program.is_busy(), 1, 0.05):
                self._withdrawn = None  # it never left the input box

    async def _leave_dialogs(self) -> None:
        """Let a person's last keys take effect, and close what is open."""
        await asyncio.sleep(self._box.keys_at + KEYS_SETTLE_S - time.monotonic())
        for _ in range(3):
            if self._turns.reader or not self._program.is_in_dialog():
                return
            self._program.terminal.write(keys.ESCAPE)
            await self._waiter.until(self._program.is_idle, 1, 0.01)

    async def _yield_to_persons_turn(self) -> None:
        """Give way to a turn that a person has left running, which may have had no hook yet.

        A prompt typed now would be given its reply.
        """
        is_busy = self._program.is_busy
        for _ in range(3):  # Claude is still busy just after a turn, and idle for a moment between two
            if not await self._waiter.until(is_busy, KEYS_SETTLE_S, 0.01):
                return
            if not await self._waiter.until(lambda: not is_busy(), 1, 0.01):
                break
        if self._program.session.state == "idle":
            self._turns.begin_unannounced()

    # Typing

    async def submit(self, prompt: Prompt) -> None:
        """Type the prompt.

        It is typed again only if Claude took something else, and that was blocked.
        """
        typing = self._typing_of(prompt)
        if prompt.is_command:
            await self._type_command(typing)
        else:
            await self._type_prompt(typing)
        if not typing.is_mangled or not self._is_pending(typing):
            return
        # Nothing ran: the box held something.
        await self._waiter.until(lambda: not self._is_pending(typing), KEYS_SETTLE_S)
        if self._is_pending(typing) and await self._waiter.until(self._program.is_idle, 2, 0.01):
            typing.is_mangled = False
            typing.is_retyped = True
            self._box.mark_dirty()
            await self._type_prompt(typing)

    def abandon(self, prompt: Prompt) -> str:
        """Have the prompt blocked if Claude takes it later, and return why it began no turn."""
        typing = self._typing_of(prompt)
        self._box.note_abandoned(typing.text, prompt.is_entered)
        if prompt.withdrawal and prompt.is_entered:
            self._withdrawn = typing.text
        if typing.is_mangled:
            return "Claude Code changed its text"
        return "Claude Code did not take it"

    def _typing_of(self, prompt: Prompt) -> _Typing:
        assert self._typing and self._typing.prompt is prompt, "prepare_for comes first"
        return self._typing

    def _is_pending(self, typing: _Typing) -> bool:
        """Whether the prompt has neither become a turn nor failed."""
        return self._program.hosted.prompt is typing.prompt

    async def _type_prompt(self, typing: _Typing) -> None:
        """Put the text in the box once, and repeat only the submit key, which is harmless in an empty box."""
        program = self._program

        def is_settled() -> bool:
            if not self._is_pending(typing) or typing.is_mangled:
                return True
            return self._turns.reader is not None or typing.prompt.withdrawal is not None

        submit_key = program.config.key("chat:submit")
        pasted = b""
        if not self._box.is_dirty and prompts.can_paste(typing.text):
            pasted = prompts.paste(typing.text)
        elif not await self._box.fill(typing.text + " "):
            return

        began = time.time()
        offset = transcript.size(program.session.transcript)
        timeout = SUBMIT_TIMEOUT_S + len(typing.text) / CHARS_PER_S
        pause = 0.25
        while not is_settled() and program.session.alive:
            status = program.status()
            waited = time.time() - began
            is_held = status.state == "busy" and status.updated_ms >= began * 1000 - 1
            is_running = transcript.has_prompt_since(program.session.transcript, offset, began)
            if is_running and not await self._waiter.until(is_settled, 1):
                raise self._abort(hooks.NO_HOOKS)
            if is_held:
                if waited > HELD_TIMEOUT_S:
                    raise self._abort("Claude Code holds the prompt and does not begin")
            elif waited > timeout:
                return
            elif status.state != "waiting":
                typing.prompt.mark_entered()
                program.terminal.write(pasted + submit_key)
                pasted = b""
            await self._waiter.until(is_settled, pause)
            if not is_held:
                pause = min(pause * 2, 2)

    def _abort(self, why: str) -> NotSubmitted:
        """Have Claude killed, since a prompt runs, or may yet run, with no turn to show for it."""
        self._program.events.control_lost(why)
        handle = self._program.session.handle
        return NotSubmitted(f"{handle} was stopped, and the prompt may have begun to run: {why}")

    async def _type_command(self, typing: _Typing) -> None:
        """Most slash commands fire no prompt hook, so the turn runs from Enter until Claude is idle again."""
        program = self._program
        if self._box.is_dirty and not await self._box.fill(""):
            return
        if self._turns.reader or program.is_in_dialog() or typing.prompt.withdrawal:
            return
        pressed = prompts.paste_command(typing.text) + program.config.key("chat:submit")
        if self._box.is_dirty:
            pressed = keys.CLEAR_ROW + pressed
        self._begin_turn(typing, None)
        program.terminal.write(pressed)
        spawn(self._follow_command())

    async def _follow_command(self) -> None:
        """End a slash command's turn, unless the command becomes a prompt, whose hooks then end it."""
        program = self._program
        session_id = program.session.session_id
        reader = self._turns.reader
        assert reader

        def is_over() -> bool:
            return self._turns.reader is not reader or reader.prompt_id is not None

        def has_output() -> bool:
            reader.read()
            return reader.command_ended or program.session.session_id != session_id

        while not is_over() and program.session.alive:
            if program.status().waiting_for == "dialog open" and not program.person_drives:
                program.terminal.write(keys.ESCAPE)
            if await self._waiter.until(lambda: is_over() or program.is_idle(), 1, 0.01):
                # Claude is idle before it has begun, and before its output is on disk. Some commands write none.
                await self._waiter.until(lambda: is_over() or has_output() or not program.is_idle(), LAG_S, 0.01)
                if program.is_idle() and not is_over() and not self._turns.is_interrupting:
                    self._box.mark_dirty()  # a command that Claude refuses can stay in the box
                    self._turns.end_unannounced()
            await self._waiter.until(is_over, 0.05)

    # The prompt hook

    async def on_prompt(self, hook: Hook) -> dict[str, Any]:
        """Return the answer to UserPromptSubmit.

        Its turn is on disk first, and an unanswered hook drops the prompt.
        """
        if self._withdrawn and prompts.is_same(self._withdrawn, hook.prompt):
            self._withdrawn = None
            self._waiter.notify()
            return hooks.block_prompt("Pomelo: this prompt was withdrawn.")
        if hook.prompt.startswith("/"):
            self._turns.note_possible_skill()

        reader = self._turns.reader
        if reader and reader.prompt_id == hook.prompt_id:
            if not self._program.person_drives and prompts.is_same(self._last_sent, hook.prompt):
                return hooks.block_prompt("Pomelo: this prompt is already running.")
            return {}  # a person typed ahead: it joins this turn, or `Turns.follow` begins the next for it
        if reader and reader.prompt_id is None:  # a slash command became a prompt, or a person typed ahead
            self._turns.name(hook.prompt_id)
            return {}
        await self._turns.close_previous()
        return self._admit(hook)

    def _admit(self, hook: Hook) -> dict[str, Any]:
        """Begin a turn for the prompt that Claude has taken, or block it."""
        is_automatic = hook.prompt.lstrip().startswith(hooks.AUTOMATIC_PROMPTS)
        typing = self._typing
        if typing and self._is_pending(typing) and typing.prompt.is_entered:
            if prompts.is_same(typing.text, hook.prompt):
                self._last_sent = typing.text
                self._begin_turn(typing, hook.prompt_id)
                return {}
            if not is_automatic:
                typing.is_mangled = True
                self._waiter.notify()
                return hooks.block_prompt("Pomelo: this is not the prompt that was sent.")
        if self._box.was_abandoned(hook.prompt):
            return hooks.block_prompt("Pomelo: this prompt was reported as not submitted.")
        may_be_typed = self._box.person_has_typed and (self._program.person_drives or self._box.is_dirty)
        self._turns.begin_own(hook, by_person=may_be_typed and not is_automatic)
        return {}

    def _begin_turn(self, typing: _Typing, prompt_id: str | None) -> None:
        self._box.note_sent(typing.is_retyped)
        self._turns.begin_sent(prompt_id)
