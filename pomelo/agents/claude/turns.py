"""Following Claude Code's turns from prompt to end, through its hooks, its transcript and its status file."""

import asyncio
import logging

from pomelo.agents.claude import files, keys, screens, transcript
from pomelo.agents.claude.hooks import Hook
from pomelo.agents.claude.input_box import InputBox
from pomelo.agents.claude.program import Program
from pomelo.agents.claude.side_work import SideWork
from pomelo.agents.claude.transcript import Transcript, TurnReader
from pomelo.agents.claude.usage import Meter
from pomelo.agents.conversation import TurnEnd
from pomelo.core import metering, wire
from pomelo.core.background import spawn
from pomelo.core.durations import now_ms
from pomelo.core.errors import PomeloError

REPLY_TIMEOUT_S = 10
FILE_POLL_S = 0.003
LAG_S = 2  # how far a transcript may be behind a hook or Claude's status, where nothing says what it will hold
CALLS_WAIT_S = 1.5  # Claude writes a call within 0.1 s, but much later on a busy machine
RECENT_MS = 5 * LAG_S * 1000  # for how long after the last event the transcripts are still read
OUTDATED_TICKS = 3  # after which Claude's status is believed over the session's state
log = logging.getLogger(__name__)


class Turns:
    """Owns the turn that is being followed. `reader` is None between two turns."""

    def __init__(self, program: Program, box: InputBox) -> None:
        self.reader: TurnReader | None = None
        self.is_interrupting = False
        self._program = program
        self._events = program.events
        self._waiter = program.waiter
        self._box = box
        self._meter = Meter()
        self._side_work = SideWork(self._meter)
        self._finishing: asyncio.Task[None] | None = None  # waits for the last lines of a turn that has stopped
        self._last_offset = 0  # in the transcript, of the last turn that began
        self._ended_prompt_id: str | None = None
        self._outdated_ticks = 0  # for how many in a row Claude's status has contradicted the session's state
        given_settings = program.spec.extras.settings or {}
        self._has_extra_stop_hook = files.has_stop_hook(given_settings) or "Stop" in program.project_setup.hooks

    # Beginning a turn

    def begin_sent(self, prompt_id: str | None) -> None:
        """Begin the turn of the prompt that the host is submitting."""
        offset = transcript.size(self._program.session.transcript)
        turn = self._events.sent_turn_began(prompt_id, offset)
        self._start_reading(turn, prompt_id, offset)

    def begin_own(self, hook: Hook, by_person: bool) -> None:
        """Begin the turn of a prompt that the host did not submit."""
        offset = transcript.size(self._program.session.transcript)
        turn = self._events.own_turn_began(hook.prompt, by_person, hook.prompt_id, offset)
        self._start_reading(turn, hook.prompt_id, offset)

    def begin_unannounced(self, prompt_id: str | None = None) -> None:
        """Begin a turn that fired no prompt hook: a person's `!` line, or text that they typed ahead."""
        turn = self._events.own_turn_began("", self._box.person_has_typed, prompt_id, self._last_offset)
        self._start_reading(turn, prompt_id, self._last_offset)

    def name(self, prompt_id: str | None) -> None:
        """Give its id to a running turn that began without one.

        Its entries were skipped, so they are read again.
        """
        session = self._program.session
        if self.reader is None or session.current is None or prompt_id in (None, self._ended_prompt_id):
            return
        self._events.turn_named(prompt_id)
        self.reader.restart(prompt_id, Transcript(session.transcript or "", session.current.offset))

    async def follow(self, hook: Hook) -> bool:
        """Return whether the hook belongs to the running turn.

        The turn is begun if the hook is its first sign.
        """
        reader = self.reader
        if reader and reader.prompt_id is None and not reader.turn.prompt:
            self.name(hook.prompt_id)
        if reader and reader.prompt_id in (hook.prompt_id, None):
            return True
        if hook.agent_id or hook.prompt_id in (None, self._ended_prompt_id):
            return False
        await self.close_previous()
        if self.reader is None:  # else a parallel call's hook has begun it
            self.begin_unannounced(hook.prompt_id)
        return True

    def _start_reading(self, turn: wire.Turn, prompt_id: str | None, offset: int) -> None:
        source = Transcript(self._program.session.transcript or "", offset)
        results = self._program.spec.folder / transcript.RESULTS_FOLDER
        self.reader = TurnReader(turn, prompt_id, source, results, self._meter)
        self._last_offset = offset
        self._outdated_ticks = 0
        self._box.note_turn_began()

    # What the hooks tell about the transcripts

    def note_new_transcript(self) -> None:
        self._last_offset = 0

    def note_possible_skill(self) -> None:
        """Note that a skill may have been loaded, which can bring a Stop hook of its own."""
        self._has_extra_stop_hook = True

    def expect_call(self, tool_use_id: str) -> None:
        if self.reader:
            self.reader.expect_call(tool_use_id)

    def expect_compaction(self, path: str) -> None:
        self._side_work.follow_compactions(path, transcript.size(path))

    def expect_subagent_reply(self, path: str) -> None:
        self._side_work.expect_reply(path)

    # Progress

    def catch_up(self) -> bool:
        """Report what the transcripts have gained, as deferred events.

        Return False if that is nothing.
        """
        self._side_work.read(self._program.session.transcript)
        if self.reader is None:
            spent = self._meter.take()
            if not spent:
                return False
            self._events.tokens_spent(metering.usage_of(spent), spent)
            return True
        self.reader.read()
        changed = self.reader.take_changed()
        head_changed = self.reader.take_head_changed()
        if not changed and not head_changed:
            return False
        self._events.turn_progressed(changed)
        return True

    async def show_calls(self) -> bool:
        """Add the announced calls to the turn.

        Return False if the turn ended before they were on disk.
        """
        reader = self.reader
        if reader:
            await self._waiter.until(reader.has_calls, CALLS_WAIT_S, FILE_POLL_S)
            self.catch_up()
        return self.reader is reader and self._program.session.alive

    def tick(self) -> None:
        """Report the turn's progress, and notice a beginning or an end that nothing announced."""
        session = self._program.session
        recently_active = now_ms() - session.last_event_ms < RECENT_MS
        if (self.reader or recently_active) and self.catch_up():
            self._events.save()
        self._report_retry()

        if not self._state_is_outdated():
            self._outdated_ticks = 0
            return
        self._outdated_ticks += 1
        if self._outdated_ticks < OUTDATED_TICKS:
            return
        self._outdated_ticks = 0
        if self.reader:
            self.end_unannounced()
        elif session.state == "compacting":  # one that fails or is interrupted has no PostCompact
            self._events.compaction_abandoned()
        else:
            self.begin_unannounced()

    def _report_retry(self) -> None:
        if self.reader is None:
            return
        retrying = screens.retry(self._program.terminal.text())
        if not retrying and self._side_work.is_retrying:
            retrying = wire.TurnError(code="retrying", message="a subagent's request to the model's API failed")
        if retrying != self.reader.turn.retrying:
            self.reader.turn.retrying = retrying
            self._events.turn_progressed([])
            self._events.save()

    def _state_is_outdated(self) -> bool:
        program = self._program
        if self._finishing or program.hosted.prompt:
            return False
        if self.reader or program.session.state == "compacting":
            return program.is_idle()
        return program.session.state == "idle" and self._box.is_touched and program.is_busy()

    # Ending a turn

    def stopped(self, hook: Hook) -> None:
        """Take a Stop or StopFailure hook.

        Claude writes a turn's last lines after it, so the turn ends later.
        """
        if self._finishing:
            self._finishing.cancel()
        self._finishing = spawn(self._finish(hook))

    async def close_previous(self) -> None:
        """End the running turn, if there is one, because the next has begun."""
        reader = self.reader
        if self._finishing:
            await asyncio.wait([self._finishing])
        if reader and self.reader is reader:
            self.end_unannounced()

    def end_unannounced(self) -> None:
        """End a turn that is over though no hook said so.

        With no whole reply, it was interrupted.
        """
        reader = self.reader
        if reader is None:
            return
        reader.read()
        is_command = reader.prompt_id is None and bool(reader.turn.prompt)
        if reader.failure and not self.is_interrupting:
            reader.turn.error = reader.failure
            self._end(reader, "error")
        elif reader.is_whole or (is_command and not self.is_interrupting):
            self._end(reader, "end_turn")
        else:
            self._box.mark_dirty()  # an early interrupt puts the prompt back in the box
            self._end(reader, "cancelled")

    def close(self) -> None:
        """Report what Claude wrote before it exited.

        A turn that had stopped, and is all on disk, has ended.
        """
        reader = self.reader
        if self._finishing and reader and not reader.turn.error and reader.has_reply(None):
            self.end_unannounced()
        self.catch_up()
        self.reader = None

    async def _finish(self, hook: Hook) -> None:
        reader = self.reader
        if reader is None:  # the turn has ended since its Stop hook
            self._finishing = None
            return
        failed = hook.hook_event_name == "StopFailure"
        reply = hook.last_assistant_message
        if failed:
            arrived = await self._waiter.until(lambda: reader.has_reply(None), LAG_S, FILE_POLL_S)
        else:
            if self._has_extra_stop_hook or self._program.config.may_continue_after_stop():
                # Another Stop hook can send the agent back to work. Its next Stop then takes over from here.
                await self._until_closed(reader)
            arrived = await self._waiter.until(lambda: reader.has_reply(reply), REPLY_TIMEOUT_S, FILE_POLL_S)
        session = self._program.session
        await self._waiter.until(lambda: self._side_work.has_replies(session.transcript), LAG_S, FILE_POLL_S)
        self._finishing = None
        if self.reader is not reader:
            return

        if failed:
            reader.turn.error = _turn_error(hook, reader.failure)
        elif reply and not arrived:
            log.warning("%s: the transcript lacks the reply of turn %s", session.handle, reader.turn.turn)
            reader.add_text(reply)

        if failed and hook.error == "authentication_failed":
            self._events.login_refused()
        elif reader.interrupted:
            self._end(reader, "cancelled")
        elif failed:
            self._end(reader, "error")
        else:
            self._end(reader, "end_turn")

    async def _until_closed(self, reader: TurnReader) -> None:
        """Wait for the turn's closing entry.

        The status runs ahead of the transcript, so idle must last to count.
        """
        is_idle = self._program.is_idle
        while await self._waiter.until(lambda: reader.has_ended() or is_idle(), None, poll=0.02):
            if reader.has_ended():
                return
            if not await self._waiter.until(lambda: reader.has_ended() or not is_idle(), LAG_S, FILE_POLL_S):
                return

    def _end(self, reader: TurnReader, stop_reason: TurnEnd) -> None:
        self.catch_up()
        self._ended_prompt_id = reader.prompt_id
        self.reader = None
        self._side_work.end_turn()
        self._events.turn_ended(stop_reason)

    # Interrupting

    async def interrupt(self) -> None:
        """Press the cancel key until Claude leaves the running turn."""
        if self.reader is None or self.is_interrupting:  # a second Esc would open the Rewind dialog
            return
        self.is_interrupting = True
        try:
            await self._press_cancel(self.reader)
        finally:
            self.is_interrupting = False

    async def after_cancel_key(self) -> None:
        """End the turn if a key that was just pressed has stopped it. No hook tells of that."""
        reader = self.reader
        if reader and await self._waiter.until(self._program.is_idle, 1, 0.02):
            await self._settle(reader)

    async def _press_cancel(self, reader: TurnReader) -> None:
        program = self._program

        def has_begun() -> bool:
            return self.reader is not reader or not program.is_idle()

        def is_over() -> bool:
            return self.reader is not reader or program.is_idle()

        await self._waiter.until(has_begun, 0.5, FILE_POLL_S)
        for _ in range(5):
            if not is_over():
                key = program.config.key("chat:cancel") if program.is_busy() else keys.ESCAPE
                program.terminal.write(key)
            if await self._waiter.until(is_over, 2, FILE_POLL_S) or not program.status().exists:
                await self._settle(reader)
                return
        raise PomeloError(f"{program.session.handle} ignores the interrupt; `pom agent stop` ends it")

    async def _settle(self, reader: TurnReader) -> None:
        """End a turn that Claude has left, once its last lines are on disk.

        An early interrupt writes none.
        """
        await self._waiter.until(lambda: self.reader is not reader or reader.has_ended(), 0.3, FILE_POLL_S)
        if self.reader is reader and not self._finishing:
            self.end_unannounced()


def _turn_error(hook: Hook, failure: wire.TurnError | None) -> wire.TurnError:
    """Return the error of a StopFailure hook, with what the transcript's own entry adds to it."""
    error = wire.TurnError(code=hook.error, message=hook.last_assistant_message or hook.error)
    if failure:
        error.status = failure.status
        error.type = failure.type
    return error
