"""The text in a message, file or bookmark, as sentences search it."""

import re
from collections.abc import Iterator
from typing import Any

from pomelo.twins.kit import Db, Row

_SPOKEN = frozenset(("text", "title", "value", "pretext", "footer", "url", "title_link", "name"))
_STRUCTURAL = frozenset(("type", "id", "channel", "channels", "user", "ts", "thread_ts", "edited", "filetype"))
# In rich text a mention is an element of its own.
_ELEMENTS = {"range": "<!{}>", "user_id": "<@{}>", "channel_id": "<#{}>"}
_MENTION = re.compile(r"<([@#!])(\w+)(?:\|[^<>]*)?>")


def spoken(db: Db, row: Row) -> list[str]:
    """What a reader sees: a rich message's pieces, each alone and all run together, with mentions also by name."""
    texts = [text for key, text in _pieces(row) if key in _SPOKEN]
    texts.append("".join(text for key, text in _pieces(row.get("blocks")) if key in _SPOKEN))
    return texts + [_MENTION.sub(lambda found: _named(db, found), text) for text in texts if "<" in text]


def everything(db: Db, row: Row) -> list[str]:
    """Also what takes a closer look, such as an attachment's author or a file's content."""
    return spoken(db, row) + [text for key, text in _pieces(row) if key not in _SPOKEN and key not in _STRUCTURAL]


def _pieces(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _pieces(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _pieces(inner, key)
    elif isinstance(value, str):
        yield ("text", _ELEMENTS[key].format(value)) if key in _ELEMENTS else (key, value)


def _named(db: Db, mention: re.Match[str]) -> str:
    sign, id_ = mention.groups()
    if sign == "!":
        return f"@{id_}"
    row = db.find("users" if sign == "@" else "channels", id=id_)
    return f"{sign}{row['name'] if row else id_}"
