"""Reading text in spite of the curly quotes, tabs and stray bytes that editors leave in it."""

import re
from typing import Any

from pomelo.core import documents

_STRAIGHT = str.maketrans("“”„‘’\u00a0", '"""\'\' ')
_JSON_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"|([“”„](?:[^“”"\\\n]|\\.)*+[“”"]|\u00a0)')


def straighten(text: str) -> str:
    """Replace curly quotes and no-break spaces with plain ones."""
    return text.translate(_STRAIGHT)


def is_text(text: str) -> bool:
    """Return False for undecodable bytes, as the system hands them over, and for a lone surrogate."""
    return not re.search("[\ud800-\udfff]", text)


def as_yaml(text: str) -> str:
    """Return the text without the curly quotes and tabs that YAML would misread or refuse."""
    return straighten(text).expandtabs(2)


def parse_json(text: str, source: str, first_line: int = 1) -> Any:
    """Parse JSON whose strings may be delimited by curly quotes."""
    if not text.isascii():
        text = _JSON_STRING.sub(_straighten_delimiters, text)
    return documents.parse_json(text, source, first_line)


def _straighten_delimiters(found: re.Match[str]) -> str:
    if found[1]:
        return straighten(found[0])
    return found[0]  # curly quotes inside a straight string are content
