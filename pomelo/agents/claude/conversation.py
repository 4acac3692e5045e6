"""A conversation with Claude Code in a terminal. It joins the parts, each of which owns its own state.

| Part | Owns |
|---|---|
| `Startup` | the dialogs before the first prompt, and whether hooks arrive |
| `InputBox` | what may be left in the input box, and when a person last typed |
| `Typist` | the prompt that is being typed |
| `Turns` | the turn that is being followed |
| `HeldHooks` | the hooks that wait for an answer |
| `OpenDialogs` | the dialogs that fire no hook |
| `GivenInstructions` | the nested instructions that the model has been given |

Keys go in through the `Typist`, and hooks come back through the `HookHandler`.
"""

import asyncio
import functools
import os
import time

from pomelo.agents.claude import files, hooks, keys, mcp_log
from pomelo.agents.claude.held_hooks import HeldHooks
from pomelo.agents.claude.hook_handler import HookHandler
from pomelo.agents.claude.input_box import InputBox
from pomelo.agents.claude.instructions import GivenInstructions
from pomelo.agents.claude.open_dialogs import OpenDialogs
from pomelo.agents.claude.program import Program
from pomelo.agents.claude.startup import Startup
from pomelo.agents.claude.turns import Turns
from pomelo.agents.claude.typist import Typist
from pomelo.agents.conversation import Prompt, Reply, Screen
from pomelo.agents.terminal import Terminal
from pomelo.core import wire
from pomelo.core.background import spawn


class ClaudeConversation:
    """Implements `Conversation`, and the `Screen` that it offers."""

    def __init__(self, program: Program, fifo: int, deny_rules: list[str], unfit_for_policy: str | None) -> None:
        """`fifo` is the open pipe to which the SessionStart hook writes.

        The conversation closes it.
        """
        self.process: Terminal = program.terminal
        self.terminal: Terminal = program.terminal
        self._program = program
        self._fifo = fifo
        self._startup = Startup(program, unfit_for_policy)
        self._box = InputBox(program)
        self._turns = Turns(program, self._box)
        self._typist = Typist(program, self._box, self._turns)
        self._held = HeldHooks(program, self._box, self._turns)
        self._dialogs = OpenDialogs(program, self._turns)
        self.hooks = HookHandler(
            program=program,
            startup=self._startup,
            turns=self._turns,
            typist=self._typist,
            held=self._held,
            dialogs=self._dialogs,
            instructions=GivenInstructions(program.spec.workspace),
            deny_rules=deny_rules,
        )
        asyncio.get_running_loop().add_reader(fifo, self._read_session_starts)
        spawn(self._startup.watch())

    @property
    def screen(self) -> Screen:
        return self

    @property
    def unfit_for_policy(self) -> str | None:
        return self._startup.unfit_for_policy

    async def prepare_for(self, prompt: Prompt) -> None:
        await self._typist.prepare_for(prompt)

    async def submit(self, prompt: Prompt) -> None:
        await self._typist.submit(prompt)

    def abandon(self, prompt: Prompt) -> str:
        return self._typist.abandon(prompt)

    async def interrupt(self) -> None:
        await self._turns.interrupt()

    async def show_calls(self) -> bool:
        return await self._turns.show_calls()

    async def refresh_requests(self) -> None:
        await self._held.settle_keys()
        self._dialogs.withdraw_closed()

    async def prepare_answer(self, request: wire.Permission, reply: Reply) -> None:
        if request.tool_name == wire.DIALOG and reply.allow and reply.answers:
            await self._dialogs.select(request, reply.answers[0])

    def answer(self, request: wire.Permission, reply: Reply) -> None:
        if request.tool_name == wire.DIALOG:
            self._dialogs.answer(request, reply)
        else:
            self._held.answer(request, reply)

    def missing_servers(self) -> list[str]:
        states = mcp_log.states(self._program.spec.run_folder)
        return [name for name, state in states.items() if state != "ready"]

    def fault(self) -> str | None:
        """Claude reloads its managed settings, and would run on with no policy once they forbid our hooks."""
        if self._startup.hooks_work and _hooks_are_forbidden(int(time.monotonic())):
            return hooks.NO_HOOKS
        return None

    def tick(self) -> None:
        self._turns.tick()
        self._held.release_answered()
        if not self._held.is_opening:
            self._dialogs.tick()

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._fifo)
        os.close(self._fifo)
        self._turns.close()

    def before_keys(self) -> None:
        self._held.before_keys()

    def press(self, pressed: bytes) -> None:
        self._box.note_persons_keys()
        self.terminal.write(pressed)
        if self._turns.reader and keys.may_cancel(pressed):
            spawn(self._turns.after_cancel_key())

    def _read_session_starts(self) -> None:
        for line in os.read(self._fifo, 65536).splitlines():
            self.hooks.on_session_start(hooks.parse(line))


@functools.lru_cache(maxsize=1)
def _hooks_are_forbidden(second: int) -> bool:
    """Read the managed settings once in each second, however many sessions ask."""
    return files.hooks_are_forbidden()
