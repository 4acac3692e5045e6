"""What only the screen of a running Claude Code shows: a retry of the model's API, and a dialog with no hook."""

import os
import re
import textwrap
from collections.abc import Iterable
from itertools import takewhile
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
    """The failure after which Claude is waiting to try again."""
    found = _RETRY.search(screen)
    if not found:
        return None
    message = " ".join(found[1].split())
    status = re.match(r"[45]\d\d\b", message)
    return wire.TurnError(code="retrying", message=message, status=int(status[0]) if status else None)


def dialog_text(screen: str) -> str:
    """A dialog takes the place of the input box, under a rule across the screen."""
    parts = [part for part in _RULE.split(screen) if part.strip()] or [""]
    lines = [line.rstrip() for line in parts[-1].splitlines() if line.strip(" ╌")]
    return textwrap.dedent("\n".join(lines[-DIALOG_LINES:]))


def dialog_request(screen: str) -> dict[str, Any]:
    """The `tool_input` of a request for the dialog. It has a question if the dialog has choices."""
    text = dialog_text(screen)
    options = [{"label": label} for label in _choices(text)[0]]
    question = {"question": text.partition("\n")[0], "options": options, "multiSelect": False}
    return {"screen": text, "questions": [question] if options else []}


def is_same_dialog(text: str, screen: str) -> bool:
    """Whether the screen still shows that dialog, whatever is selected and however its lines are wrapped."""
    return _squeeze(text) == _squeeze(dialog_text(screen))


def dialog_place(screen: str) -> int:
    """Of permission dialogs that wait together, each has its place in its title, as in `2 of 3`."""
    found = _PLACE.match(dialog_text(screen))
    return int(found[1]) if found else 1


def dialog_names(screen: str, request: wire.Permission) -> int:
    """How many characters of the request's command, file name or URL the dialog shows: all of them, or none."""
    subject = request.summary
    if isinstance(request.tool_input, dict) and "file_path" in request.tool_input:
        subject = os.path.basename(str(request.tool_input["file_path"]))
    return len(subject) if _squeeze(subject) in _squeeze(dialog_text(screen)) else 0


def keys_to_choice(screen: str, answer: str) -> bytes:
    """The arrow keys that move the dialog's mark to the choice with that label. Empty if it is there."""
    labels, selected = _choices(dialog_text(screen))
    for place, label in enumerate(labels):
        if label.casefold() == answer.casefold():
            if place < selected:
                return keys.UP * (selected - place)
            return keys.DOWN * (place - selected)
    raise Invalid(f"the dialog has no choice {answer!r}; it has {labels}")


def _choices(text: str) -> tuple[list[str], int]:
    """The labels that line up with the marked one, and its place among them. Deeper lines describe a choice."""
    lines = text.splitlines()
    marks = [(row, mark.end()) for row, line in enumerate(lines) if (mark := _SELECTED.match(line))]
    if not marks:
        return [], 0
    row, column = marks[-1]

    def labels(beside: Iterable[str]) -> list[str]:
        block = takewhile(lambda line: not line[:column].strip(), beside)
        return [line[column:] for line in block if line[column] != " "]

    above = labels(reversed(lines[:row]))[::-1]
    found = [*above, lines[row][column:], *labels(lines[row + 1 :])]
    return [_NUMBER.sub("", label) for label in found], len(above)


def _squeeze(text: str) -> str:
    return re.sub(r"[\s❯]", "", text)
