"""What editors and fingers do to a file: curly quotes, tabs and stray bytes."""

import re
from typing import Any

from pomelo.core import documents

_STRAIGHT = str.maketrans("“”„‘’\u00a0", '"""\'\' ')
_JSON_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"|([“”„](?:[^“”"\\\n]|\\.)*+[“”"]|\u00a0)')


def straighten(text: str) -> str:
    return text.translate(_STRAIGHT)


def is_text(text: str) -> bool:
    """False for bytes of another encoding, as the system hands them over, and for half a surrogate pair."""
    return not re.search("[\ud800-\udfff]", text)


def as_yaml(text: str) -> str:
    """Without the curly quotes and tabs that YAML would misread or refuse."""
    return straighten(text).expandtabs(2)


def parse_json(text: str, source: str, first_line: int = 1) -> Any:
    """JSON whose strings may be delimited by curly quotes. Those inside a straight string are content."""
    if not text.isascii():
        text = _JSON_STRING.sub(lambda found: straighten(found[0]) if found[1] else found[0], text)
    return documents.parse_json(text, source, first_line)
