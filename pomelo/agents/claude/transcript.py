"""Building a turn from Claude Code's transcript, as the file grows."""

import hashlib
import logging
import mmap
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pomelo.agents.claude.files import loads
from pomelo.agents.claude.prompts import TERMINAL_CODES
from pomelo.agents.claude.usage import SYNTHETIC_MODEL, Meter, model_of
from pomelo.core import metering, wire
from pomelo.core.durations import timestamp

RESULTS_FOLDER = "results"  # in the conversation's folder
INLINE_RESULT_CHARS = 64 * 1024
PREVIEW_CHARS = 2048
Entry = dict[str, Any]
CONVERSATION = ("user", "assistant", "system", "attachment")
UNKNOWN_FORM = (LookupError, TypeError, AttributeError, ValueError)  # what reading such an entry raises
_CUT_SHORT = ("max_tokens", "model_context_window_exceeded")  # Claude then asks the model for the rest
_COMMAND_OUTPUT = re.compile(r"<local-command-(stdout|stderr)>(.*)</local-command-\1>", re.DOTALL)
log = logging.getLogger(__name__)


class Transcript:
    """A transcript's file, and how far it has been read."""

    def __init__(self, path: str, offset: int = 0) -> None:
        self.path = path
        self.offset = offset

    def new_entries(self, types: tuple[str, ...] = CONVERSATION) -> Iterator[Entry]:
        """Yield the entries of those types since the last call.

        A line that is still being written waits.
        """
        if size(self.path) <= self.offset:
            return
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self.offset += len(line)
                try:
                    entry = loads(line)
                except ValueError:
                    continue
                if isinstance(entry, dict) and entry.get("type") in types:
                    yield entry

    def last_model(self) -> str | None:
        """Return the model that last answered in the part that has been read. The search goes backwards."""
        with open(self.path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            end = self.offset
            while end > 0:
                start = text.rfind(b"\n", 0, end - 1) + 1
                model = _model_in(text[start:end])
                if model:
                    return model
                end = start
        return None


def _model_in(line: bytes) -> str | None:
    try:
        entry = loads(line)
        if entry["type"] == "assistant" and entry["message"]["model"] != SYNTHETIC_MODEL:
            return model_of(entry)
    except UNKNOWN_FORM:
        pass
    return None


def has_conversation(path: Path | None) -> bool:
    """Whether the transcript can be resumed.

    That of an agent killed as its first turn began cannot.
    """
    if path is None:
        return False
    return any(entry["type"] == "user" for entry in Transcript(str(path)).new_entries())


def has_prompt_since(path: str | None, offset: int, time: float) -> bool:
    """Whether the transcript, from that offset on, has a prompt that was typed at that time or later."""
    since = timestamp(time)
    for entry in Transcript(path or "", offset).new_entries():
        if entry.get("promptSource") == "typed" and entry.get("timestamp", "") >= since:
            return True
    return False


def size(path: str | None) -> int:
    """Return the size of a file, or 0 if there is none."""
    if not path:
        return 0
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


class TurnReader:
    """Fills in `turn` from the entries of one prompt.

    Very large results go to files in `results`.
    """

    def __init__(
        self, turn: wire.Turn, prompt_id: str | None, transcript: Transcript, results: Path, meter: Meter | None = None
    ) -> None:
        self.turn = turn
        self.prompt_id = prompt_id
        self.failure: wire.TurnError | None = None  # after which the model said no more
        self.command_ended = False  # a slash command that never became a prompt has given its output
        self.closed = False  # Claude has written the entry that closes the turn
        self.interrupted = False
        self._transcript = transcript
        self._results = results
        self._expected_calls: set[str] = set()  # announced by hooks
        self._begun = False  # the turn's first entry has been read
        self._inside = False  # the entry that was read last belongs to the turn
        self._copied = False  # that entry is part of the past that a fork has copied
        # On a busy machine Claude can write a first turn's reply ahead of its prompt, and a result ahead of its call.
        self._early: list[Entry] = []
        self._early_results: dict[str, tuple[Entry, Entry]] = {}
        self._changed: set[int] = set()
        self._head = (turn.usage, turn.prompt, 0)
        self._calls: dict[str, int] = {}  # the place of each call among the items, by its id
        self._meter = meter or Meter()
        self._cut_message: str | None = None  # the id of a message that ended in the middle of the last text

    @property
    def is_whole(self) -> bool:
        """Whether the model has finished its reply, and Claude has closed the turn."""
        finished = self.turn.model_stop not in (None, "tool_use", *_CUT_SHORT)
        return self.closed and finished and not self.failure and not self.interrupted

    def restart(self, prompt_id: str | None, transcript: Transcript) -> None:
        """Read the turn under the id that it has now, from a transcript that is back at its start."""
        self.prompt_id = prompt_id
        self._transcript = transcript

    def expect_call(self, tool_use_id: str) -> None:
        """Note a call that a hook has announced. The reply is not complete before it is on disk."""
        self._expected_calls.add(tool_use_id)

    def fail(self, error: wire.TurnError) -> None:
        """Make this the turn's error, unless the model says more after it."""
        self.failure = error

    def read(self) -> None:
        """Add the transcript's new entries to the turn."""
        for entry in self._transcript.new_entries():
            try:
                if not entry.get("isSidechain"):
                    self._take(entry)
            except UNKNOWN_FORM as error:  # the turn must still end
                log.warning("skipping an entry of an unknown form in %s: %s", self._transcript.path, type(error))

    def take_changed(self) -> list[int]:
        """Return the places of the items that changed since the last call, and bring the usage up to date."""
        changed = sorted(self._changed)
        self._changed.clear()
        metering.add_to(self.turn, self._meter.take())
        return changed

    def take_head_changed(self) -> bool:
        """Whether the turn's own fields have changed since the last call."""
        head = (self.turn.usage, self.turn.prompt, len(self.turn.added_prompts))
        changed = head != self._head
        self._head = head
        return changed

    def has_reply(self, reply: str | None) -> bool:
        """Whether the turn is on disk up to `reply`, the last words that its Stop hook named."""
        self.read()
        if self.closed:
            return True
        if not reply or self.turn.model_stop in ("tool_use", *_CUT_SHORT):
            return False
        if not self._expected_calls <= self._calls.keys():
            return False
        if not self.turn.items or not isinstance(self.turn.items[-1], wire.Text):
            return False
        return self._ends_with(reply)

    def has_ended(self) -> bool:
        """Whether the turn's closing entry, or the mark of an interrupt, is on disk."""
        self.read()
        return self.closed or self.interrupted

    def has_calls(self) -> bool:
        """Whether every call that a hook has announced is on disk."""
        self.read()
        return self._expected_calls <= self._calls.keys()

    def add_text(self, text: str) -> None:
        self._add(wire.Text(text=text))

    def _ends_with(self, reply: str) -> bool:
        tail = ""
        for item in reversed(self.turn.items):
            if not isinstance(item, wire.Text):
                break
            tail = item.text + tail
        return "".join(tail.split()).endswith("".join(reply.split()))

    def _take(self, entry: Entry) -> None:
        if self.prompt_id is None and self.turn.prompt and self._is_since_start(entry):
            self._take_command_output(entry)
        if entry["type"] == "user" and entry.get("promptId"):
            if entry.get("promptSource"):  # a fork copies its past under the id of its own first prompt
                self._copied = entry.get("turnPromptId", entry["promptId"]) != entry["promptId"]
            self._inside = entry["promptId"] == self.prompt_id and not self._copied
            if self._inside:
                self._begun = True
        if not self._inside:
            if entry["type"] == "assistant" and not self._begun and self._is_since_start(entry):
                self._early.append(entry)
            return
        while self._early:
            self._take_assistant(self._early.pop(0))
        if entry["type"] == "system":
            if entry.get("subtype") == "turn_duration":
                self.closed = True
        elif entry["type"] == "assistant":
            self._take_assistant(entry)
        elif entry["type"] == "attachment":
            self._take_attachment(entry["attachment"])
        elif not any(entry.get(flag) for flag in ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly")):
            self._take_user(entry)

    def _is_since_start(self, entry: Entry) -> bool:
        return self.turn.started_at is not None and entry.get("timestamp", "") >= self.turn.started_at

    def _take_command_output(self, entry: Entry) -> None:
        content = entry.get("content")
        if entry["type"] == "user":
            content = entry["message"]["content"]
        if not isinstance(content, str):
            return
        if entry["type"] == "system" and content.startswith("Unknown command:"):
            self.command_ended = True
            self.failure = wire.TurnError(code="unknown_command", message=content)
            return
        output = _COMMAND_OUTPUT.match(content)
        if output:
            self.command_ended = True
            text = TERMINAL_CODES.sub("", output[2]).strip()
            if output[1] == "stderr" or entry.get("commandOutcome", {}).get("kind") == "failed":
                self.failure = wire.TurnError(code="command_failed", message=text)
            elif text:  # Claude tells of many a command's failure only here
                self.add_text(text)

    def _take_attachment(self, attachment: Entry) -> None:
        """What is typed during a turn joins it as an attachment, beside the next tool result."""
        if attachment["type"] != "queued_command" or attachment.get("commandMode") != "prompt":
            return
        if attachment.get("origin", {}).get("kind", "human") == "human":
            added = wire.AddedPrompt(text=_text(attachment["prompt"]), position=len(self.turn.items))
            self.turn.added_prompts.append(added)

    def _take_assistant(self, entry: Entry) -> None:
        message = entry["message"]
        if entry.get("isApiErrorMessage"):
            self.closed = True
            self.failure = wire.TurnError(
                code=entry.get("error") or "unknown",
                message=_text(message["content"]),
                status=entry.get("apiErrorStatus"),
                type=entry.get("apiErrorType"),
            )
            return
        if message.get("model") == SYNTHETIC_MODEL:
            return
        self.closed = False
        self.failure = None
        self._meter.count_message(message, model_of(entry))
        self.turn.model_stop = message.get("stop_reason") or None
        for block in _blocks(message["content"]):
            if block["type"] == "text":
                self._take_text(block["text"], message.get("id"))
                continue
            if block["type"] == "tool_use" or message.get("id") == self._cut_message:
                self._cut_message = None  # the text before this block was complete
            if block["type"] == "tool_use" and block["id"] not in self._calls:
                self._calls[block["id"]] = len(self.turn.items)
                self._add(wire.ToolCall(id=block["id"], name=block["name"], input=block["input"]))
                early = self._early_results.pop(block["id"], None)
                if early:
                    self._take_result(*early)

    def _take_text(self, text: str, message_id: str | None) -> None:
        """The rest of a text that was cut short goes into the same item."""
        if self._cut_message not in (None, message_id):
            last = self.turn.items[-1]
            assert isinstance(last, wire.Text)
            last.text += text
            self._changed.add(len(self.turn.items) - 1)
        elif text.strip():
            self.add_text(text)
        else:
            return
        self._cut_message = message_id if self.turn.model_stop in _CUT_SHORT else None

    def _take_user(self, entry: Entry) -> None:
        for block in _blocks(entry["message"]["content"]):
            if block["type"] == "tool_result" and block["tool_use_id"] in self._calls:
                self._take_result(block, entry)
            elif block["type"] == "tool_result":
                self._early_results[block["tool_use_id"]] = block, entry
            elif block["type"] == "text" and not entry.get("promptSource") and _is_interrupt(block["text"]):
                self.interrupted = True
            elif block["type"] == "text" and not self.turn.prompt:
                self.turn.prompt = block["text"]

    def _take_result(self, block: Entry, entry: Entry) -> None:
        place = self._calls[block["tool_use_id"]]
        call = self.turn.items[place]
        assert isinstance(call, wire.ToolCall)
        call.result = _text(block.get("content") or "")
        call.is_error = bool(block.get("is_error"))
        call.denied = True if entry.get("toolDenialKind") else None
        self._changed.add(place)
        outcome = entry.get("toolUseResult")
        persisted = outcome.get("persistedOutputPath") if isinstance(outcome, dict) else None
        if size(persisted) or len(call.result) > INLINE_RESULT_CHARS:
            try:
                self._move_to_file(call, persisted)
            except OSError as error:  # a full disk: the turn keeps what the transcript has
                log.warning("cannot keep the result of %s in a file: %s", call.id, error)
                call.truncated = bool(persisted)

    def _move_to_file(self, call: wire.ToolCall, persisted: str | None) -> None:
        self._results.mkdir(parents=True, exist_ok=True)
        kept = self._results / hashlib.sha256(call.id.encode()).hexdigest()[:24]
        if persisted and size(persisted):
            shutil.copyfile(persisted, kept)  # Claude deletes its own copy after some weeks
        else:
            kept.write_text(call.result or "", encoding="utf-8")
        with kept.open(encoding="utf-8", errors="replace") as file:
            call.result = file.read(PREVIEW_CHARS)
        call.result_file = str(kept)
        call.truncated = True

    def _add(self, item: wire.Text | wire.ToolCall) -> None:
        self._changed.add(len(self.turn.items))
        self.turn.items.append(item)


def _blocks(content: str | list[Entry]) -> list[Entry]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content


def _text(content: str | list[Entry]) -> str:
    parts = []
    for block in _blocks(content):
        if block["type"] == "text":
            parts.append(block["text"])
        else:
            parts.append(f"[{block['type']}]")
    return "\n".join(parts)


def _is_interrupt(text: str) -> bool:
    return text.startswith("[Request interrupted by user")
