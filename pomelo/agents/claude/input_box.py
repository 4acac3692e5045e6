"""Claude Code's input box: what it may still hold, and how its text is replaced."""

import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pomelo.agents.claude import keys, prompts
from pomelo.agents.claude.program import Program
from pomelo.core.settings import write_private

EDITOR_TIMEOUT_S = 10
_DRAFT_FILE = "draft"  # while it exists, Ctrl-G puts its text in the box
_PERSON_FILE = "person-typed"  # exists while the last keys that the session got were a person's
_EDITOR_CLOSED = b"\x1b[?2004h"


def editor_script(run_folder: Path, env: Mapping[str, str]) -> str:
    """Return the script for VISUAL. It hands Claude the draft, or opens the editor of a person who presses Ctrl-G.

    A stalled Claude can read our Ctrl-G after the draft was taken back. Nobody would close an editor then.
    """
    persons_editor = env.get("VISUAL") or env.get("EDITOR") or "vi"
    draft = shlex.quote(str(run_folder / _DRAFT_FILE))
    person = shlex.quote(str(run_folder / _PERSON_FILE))
    return (
        "#!/bin/sh\n"
        f'if [ -e {draft} ]; then cat {draft} > "$1" && rm {draft}\n'
        f'elif [ -e {person} ]; then exec {persons_editor} "$@"\n'
        "fi\n"
    )


class InputBox:
    """Remembers what may be left in the box.

    Leftover text would be glued to the next prompt, or run late.
    """

    def __init__(self, program: Program) -> None:
        self.is_dirty = False  # it may hold something
        self.keys_at = 0.0  # when a person last typed, on the monotonic clock; 0 if none ever has
        self._program = program
        self._abandoned: str | None = None  # a prompt that was reported as not submitted

    @property
    def person_has_typed(self) -> bool:
        """Whether a person has typed at any time since the launch."""
        return self.keys_at > 0

    @property
    def is_touched(self) -> bool:
        """Whether a person may have typed since the last send."""
        return self.is_dirty and self.person_has_typed

    def mark_dirty(self) -> None:
        self.is_dirty = True

    def note_persons_keys(self) -> None:
        """Note that a person is typing. Whatever they submit from now on is their own prompt."""
        self.is_dirty = True
        self.keys_at = time.monotonic()
        self._abandoned = None
        with suppress(OSError):  # the key still counts on a full disk
            (self._program.spec.run_folder / _PERSON_FILE).touch()

    def note_sent(self, was_retyped: bool) -> None:
        """Note that Claude has taken a sent prompt.

        After a second try, the box may hold the rest of the first.
        """
        self.is_dirty = was_retyped

    def note_turn_began(self) -> None:
        self._abandoned = None

    def note_abandoned(self, text: str, was_entered: bool) -> None:
        """Note a prompt that began no turn, and that must not run late."""
        self.is_dirty = True
        if was_entered or self._abandoned is None:  # else the earlier one is still what could run
            self._abandoned = text

    def was_abandoned(self, taken: str) -> bool:
        """Whether a prompt that Claude has just taken is one that was reported as not submitted."""
        if not self._abandoned:
            return False
        return prompts.is_same(self._abandoned, taken)

    async def fill(self, text: str) -> bool:
        """Replace what the box holds.

        Return False if that failed, or the prompt was withdrawn meanwhile.
        """
        if not await self._fill_from_editor(text):
            return False
        if not text or not self.is_touched:
            return True
        # A person may have left the box in `!` mode, where the prompt would run as a shell line.
        self.is_dirty = False
        if not await self._fill_from_editor(""):
            return False
        self._program.terminal.write(keys.CLEAR_ROW)
        return await self.fill(text)

    async def _fill_from_editor(self, text: str) -> bool:
        """Use the external editor, which takes any text as it is."""
        program = self._program
        draft = program.spec.run_folder / _DRAFT_FILE
        (program.spec.run_folder / _PERSON_FILE).unlink(missing_ok=True)
        write_private(draft, text)
        output = bytearray()

        def has_closed() -> bool:
            return _EDITOR_CLOSED in output and not draft.exists()

        def is_withdrawn() -> bool:
            prompt = program.hosted.prompt
            return prompt is not None and prompt.withdrawal is not None

        def listen(more: bytes) -> None:
            output.extend(more)
            program.waiter.notify()

        if program.is_in_dialog():
            return False
        program.terminal.add_listener(listen)
        try:
            program.terminal.write(program.config.key("chat:externalEditor"))
            await program.waiter.until(lambda: has_closed() or is_withdrawn(), EDITOR_TIMEOUT_S)
            return has_closed()
        finally:
            program.terminal.remove_listener(listen)
            draft.unlink(missing_ok=True)
