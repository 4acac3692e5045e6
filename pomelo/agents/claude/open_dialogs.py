"""Dialogs that stop a turn and fire no hook. Only Claude's status and its screen show them."""

from pomelo.agents.claude import keys, screens
from pomelo.agents.claude.program import Program
from pomelo.agents.claude.turns import LAG_S, Turns
from pomelo.agents.conversation import Call, Reply
from pomelo.core import wire
from pomelo.core.background import spawn
from pomelo.core.durations import now_ms
from pomelo.core.errors import PomeloError

TICKS = 2  # the dialog of a permission shows a moment before its hook arrives
CLOSING_MS = 15_000  # for which an answered dialog may still show on a busy machine


class OpenDialogs:
    """Makes a request of each such dialog, and answers it with keys."""

    def __init__(self, program: Program, turns: Turns) -> None:
        self._program = program
        self._turns = turns
        self._ticks = 0  # for how many in a row a dialog has shown that is no request
        self._hook_answered_ms = 0

    def note_hook_answer(self) -> None:
        """Note that a hook has just decided a dialog, which Claude has yet to close."""
        self._hook_answered_ms = now_ms()

    def tick(self) -> None:
        """Open a request for a dialog that stays, or close the dialog if nobody is there to answer."""
        self.withdraw_closed()
        if not self._shows_unknown_dialog():
            self._ticks = 0
            return
        self._ticks += 1
        if self._ticks < TICKS:
            return
        self._ticks = 0
        program = self._program
        asked = screens.dialog_request(program.terminal.text())
        if program.hosted.declines_requests:
            self._decline(asked["screen"])
        else:
            self._turns.catch_up()
            program.events.input_needed(Call(wire.DIALOG, asked))

    def withdraw_closed(self) -> None:
        """End the request of a dialog that has gone, or that another has replaced."""
        program = self._program
        for request in list(program.session.requests):
            if request.kind != "agent" or request.tool_name != wire.DIALOG:
                continue
            text = request.tool_input["screen"]
            if not program.is_in_dialog() or not screens.is_same_dialog(text, program.terminal.text()):
                program.events.input_withdrawn(request)

    async def select(self, request: wire.Permission, choice: str) -> None:
        """Move the dialog's mark to that choice, so that Enter picks it."""
        program = self._program

        def keys_left() -> bytes:
            return screens.keys_to_choice(program.terminal.text(), choice)

        def is_over() -> bool:
            self.withdraw_closed()
            return request not in program.session.requests or not keys_left()

        program.terminal.write(keys_left())
        if not await program.waiter.until(is_over, LAG_S, 0.02):
            handle = program.session.handle
            raise PomeloError(f"cannot select {choice!r}; answer in `pom agent attach {handle} --take`")

    def answer(self, request: wire.Permission, reply: Reply) -> None:
        if reply.allow:
            self._program.terminal.write(keys.ENTER)
        else:
            self._decline(request.tool_input["screen"])

    def _decline(self, text: str) -> None:
        """Close the dialog.

        If Claude ends the turn for that, the turn fails with the dialog's text.
        """
        self._program.terminal.write(keys.ESCAPE)
        reader = self._turns.reader
        if reader:
            reader.fail(wire.TurnError(code="dialog_declined", message=f"a dialog was declined: {text}"))
            spawn(self._turns.after_cancel_key())

    def _shows_unknown_dialog(self) -> bool:
        """Whether a turn waits at a dialog that no request and no interrupt accounts for."""
        if self._turns.reader is None or self._turns.is_interrupting:
            return False
        if any(request.kind == "agent" for request in self._program.session.requests):
            return False
        return self._program.is_in_dialog() and not self._is_closing()

    def _is_closing(self) -> bool:
        """Whether the dialog that shows was there before a hook's last answer, and so is the one that it decided."""
        opened_before = self._program.status().updated_ms <= self._hook_answered_ms
        return opened_before and now_ms() - self._hook_answered_ms < CLOSING_MS
