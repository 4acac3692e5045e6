"""What only the screen of a running Claude Code shows: a retry of the model's API, and a dialog with no hook."""

import os
import re
import textwrap
from collections.abc import Iterable
from typing import Any

from pomelo.agents.claude import keys
from pomelo.core import wire
from pomelo.core.errors import Invalid

# The spinner's line. What the model or a tool wrote begins with a bullet or is indented.
_RETRY = re.compile(r"^[·✢✳✶✻✽*] ((?:.|\n  )+?)\s+·\s+retrying\s+in\s", re.MULTILINE | re.IGNORECASE)
_RULE = re.compile(r"^[─▔]{20,}.*$", re.MULTILINE)
_SELECTED = re.compile(r" *❯ ")
_NUMBER = re.compile(r"^\d+\.\s+")
_PLACE = re.compile(r".*\s(\d+) of \d+$", re.MULTILINE)
DIALOG_LINES = 60


def retry(screen: str) -> wire.TurnError | None:
    """Return the failure after which Claude is waiting to try again."""
    found = _RETRY.search(screen)
    if not found:
        return None
    error = wire.TurnError(code="retrying", message=" ".join(found[1].split()))
    status = re.match(r"[45]\d\d\b", error.message)
    if status:
        error.status = int(status[0])
    return error


def dialog_text(screen: str) -> str:
    """Return the dialog's text.

    It takes the place of the input box, under a rule across the screen.
    """
    parts = [part for part in _RULE.split(screen) if part.strip()]
    if not parts:
        return ""
    lines = [line.rstrip() for line in parts[-1].splitlines() if line.strip(" ╌")]
    return textwrap.dedent("\n".join(lines[-DIALOG_LINES:]))


def dialog_request(screen: str) -> dict[str, Any]:
    """Return the `tool_input` of a request for the dialog.

    It has a question if the dialog has choices.
    """
    text = dialog_text(screen)
    labels, _ = _choices(text)
    questions = []
    if labels:
        title = text.partition("\n")[0]
        options = [{"label": label} for label in labels]
        questions.append({"question": title, "options": options, "multiSelect": False})
    return {"screen": text, "questions": questions}


def is_same_dialog(text: str, screen: str) -> bool:
    """Whether the screen still shows that dialog, whatever is selected and however it is wrapped."""
    return _squeeze(text) == _squeeze(dialog_text(screen))


def dialog_place(screen: str) -> int:
    """Return the dialog's place among those that wait together.

    Its title says so, as in `2 of 3`.
    """
    found = _PLACE.match(dialog_text(screen))
    return int(found[1]) if found else 1


def match_score(screen: str, request: wire.Permission) -> int:
    """Return the length of the request's command, file name or URL if the dialog shows it, else 0."""
    subject = request.summary
    if isinstance(request.tool_input, dict) and "file_path" in request.tool_input:
        subject = os.path.basename(str(request.tool_input["file_path"]))
    if _squeeze(subject) in _squeeze(dialog_text(screen)):
        return len(subject)
    return 0


def keys_to_choice(screen: str, answer: str) -> bytes:
    """Return the arrow keys that move the dialog's mark to the choice with that label."""
    labels, selected = _choices(dialog_text(screen))
    for place, label in enumerate(labels):
        if label.casefold() == answer.casefold():
            if place < selected:
                return keys.UP * (selected - place)
            return keys.DOWN * (place - selected)
    raise Invalid(f"the dialog has no choice {answer!r}; it has {labels}")


def _choices(text: str) -> tuple[list[str], int]:
    """Return the labels that line up with the marked one, and its place among them."""
    lines = text.splitlines()
    for row in reversed(range(len(lines))):
        mark = _SELECTED.match(lines[row])
        if mark:
            column = mark.end()
            above = _labels(reversed(lines[:row]), column)
            below = _labels(lines[row + 1 :], column)
            labels = [*reversed(above), lines[row][column:], *below]
            return [_NUMBER.sub("", label) for label in labels], len(above)
    return [], 0


def _labels(lines: Iterable[str], column: int) -> list[str]:
    """Return the labels that begin in that column, up to the first line that begins before it."""
    labels = []
    for line in lines:
        if line[:column].strip():
            break
        if line[column] != " ":  # a deeper line describes a choice
            labels.append(line[column:])
    return labels


def _squeeze(text: str) -> str:
    return re.sub(r"[\s❯]", "", text)
