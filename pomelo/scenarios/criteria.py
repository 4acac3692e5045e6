"""Reading the lines of `## Success Criteria`. A line that might be a criterion is never dropped."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from markdown_it.token import Token

from pomelo.scenarios.outline import CRITERIA, Section, line_of

MAX_CRITERIA = 1000
_MARKER = r"\\?\[\s*(?P<kind>d|p|code|model)(?:\s*:\s*(?P<twin>[a-z][\w-]*))?(?:\s+always-scored)?\s*\\?\](?!\()"
_BULLET = r"(?:[-*+•–—]|\d+[.)])\s*"
_START = re.compile(
    rf"(?:{_BULLET})??(?:\[[ x]\]\s*)?(?P<wrap>[*_`]*){_MARKER}:?(?P=wrap):?\s*(?P<text>.*)", re.IGNORECASE
)
_ANYWHERE = re.compile(rf"(?<!`){_MARKER}", re.IGNORECASE)
_LOOKS_LISTED = re.compile(r"(?:[-+•–]|\d+[.)])\s|\[\w+(?::\s*\w+)?\](?!\()")
_ADVICE = "begin it with [D] for a check of the twin's state or [P] for the judge"


@dataclass
class Line:
    """A criterion as it was written."""

    number: int
    text: str
    deterministic: bool
    twin: str | None


def parse(section: Section) -> tuple[list[Line], list[str]]:
    """Return the criteria, and notices about lines that were left out."""
    found: list[Line] = []
    notices: list[str] = []
    items: list[Line | None] = []  # the criterion of each open list item
    item_lines: list[int] = []
    for token in section.tokens:
        if token.type == "list_item_open":
            items.append(None)
            item_lines.append(line_of(token))
        elif token.type == "list_item_close":
            number = item_lines.pop()
            if items.pop() is None:
                raise section.error(number, f"this list item has no marker; {_ADVICE}")
        elif token.type == "fence" and items and items[-1]:
            items[-1].text += "\n" + token.content.rstrip()
        elif token.type == "fence" and _ANYWHERE.search(token.content):
            notices.append(f"{section.source}:{line_of(token)}: criteria inside a code block are not scored")
        elif token.type in ("inline", "code_block"):
            current = items[-1] if items else None
            for number, text in _lines(token):
                start = _START.fullmatch(text)
                if start:
                    deterministic = start["kind"].lower() in ("d", "code")
                    twin = start["twin"].lower() if start["twin"] else None
                    current = Line(number, start["text"], deterministic, twin)
                    found.append(current)
                elif current and (items or not _LOOKS_LISTED.match(text)):
                    current.text = f"{current.text} {text}".strip()
                elif items or _LOOKS_LISTED.match(text) or _ANYWHERE.search(text):
                    raise section.error(number, f"`{text[:80]}` does not begin with a marker; {_ADVICE}")
            if items:
                items[-1] = current
    if len(found) > MAX_CRITERIA:
        raise section.error(found[MAX_CRITERIA].number, f"more than the limit of {MAX_CRITERIA:,} criteria")
    for line in found:
        if not line.text:
            raise section.error(line.number, "this criterion is empty; write a sentence after the marker")
    if not found:
        raise section.error(section.line, f"no criteria; add a line and {_ADVICE}")
    return found, notices


def refuse_strays(section: Section) -> None:
    """Raise `Invalid` if a section that is not scored holds a criterion."""
    for token in section.tokens:
        if token.type == "inline":
            for number, text in _lines(token):
                if _START.fullmatch(text):
                    raise section.error(number, f"this criterion would not count; move it to `## {CRITERIA}`")


def _lines(token: Token) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that is not blank, without a comment at its end."""
    for number, line in enumerate(token.content.split("\n"), line_of(token)):
        if line.endswith("-->") and "<!--" in line:
            line = line.rpartition("<!--")[0]
        if line.strip():
            yield number, line.strip()
