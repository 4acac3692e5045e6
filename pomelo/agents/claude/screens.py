"""What only the screen of a running Claude Code shows: a retry of the model's API, and a dialog with no hook."""

import re
from typing import Any

from pomelo.core import wire
from pomelo.core.errors import Invalid

# The spinner's line. What the model or a tool wrote begins with a bullet or is indented.
_RETRY = re.compile(r"^[·✢✳✶✻✽*] ((?:.|\n  )+?)\s+·\s+retrying\s+in\s", re.MULTILINE | re.IGNORECASE)
_RULE = re.compile(r"^[─▔]{20,}.*$", re.MULTILINE)
_CHOICE = re.compile(r"^[\s❯]*([1-9])\.\s+(.+?)\s*$", re.MULTILINE)
DIALOG_LINES = 30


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
    lines = [line.strip() for line in parts[-1].splitlines() if line.strip()]
    return "\n".join(lines[-DIALOG_LINES:])


def dialog_request(screen: str) -> dict[str, Any]:
    """The `tool_input` of a request for the dialog. It has a question if the dialog has numbered choices."""
    text = dialog_text(screen)
    options = [{"label": label} for _, label in _CHOICE.findall(text)]
    question = {"question": text.partition("\n")[0], "options": options, "multiSelect": False}
    return {"screen": text, "questions": [question] if options else []}


def is_same_dialog(text: str, screen: str) -> bool:
    """Whether the screen still shows that dialog, whatever is selected and however its lines are wrapped."""
    return re.sub(r"[\s❯]", "", text) == re.sub(r"[\s❯]", "", dialog_text(screen))


def choice_key(text: str, answer: str) -> bytes:
    """The key that picks the dialog's choice with that label or number."""
    choices = _CHOICE.findall(text)
    for number, label in choices:
        if answer.casefold() in (number, label.casefold()):
            return str(number).encode()
    raise Invalid(f"the dialog has no choice {answer!r}; it has {[label for _, label in choices]}")
