"""The texts of a message, file or bookmark, for sentences to search."""

import re
from collections.abc import Iterator
from typing import Any

from pomelo.twins.kit import Db, Row
from pomelo.twins.slack.operations.emoji import standard_pictures

_SPOKEN = frozenset(("text", "title", "value", "pretext", "footer", "url", "title_link"))
_STRUCTURAL = frozenset(("type", "id", "channel", "channels", "user", "ts", "thread_ts", "edited", "filetype"))
# In rich text a mention or an emoji is an element of its own.
_ELEMENTS = {"range": "<!{}>", "user_id": "<@{}>", "channel_id": "<#{}>", "name": ":{}:", "text": "{}", "url": "{}"}
_EMOJI = re.compile(r"(?<![^\W_]):([a-z0-9_+-]+):")
_MENTION = re.compile(r"<([@#!])(\w+)(?:\|[^<>]*)?>")


def spoken(db: Db, message: Row) -> list[str]:
    """Return what a reader sees of a message: text, blocks and attachments, with mentions also by name.

    Beside blocks, the text is only for notifications.
    """
    texts = []
    if not message["blocks"]:
        texts.append(message["text"] or "")
    for part in (message["blocks"], message["attachments"]):
        if part:
            texts.append("\n".join(text for key, text in _pieces(part) if key in _SPOKEN))
    return _with_names(db, texts)


def everything(db: Db, row: Row) -> list[str]:
    """Return every text of a row, also an attachment's author, a file's content and split words."""
    texts = [text for key, text in _pieces(row) if key not in _STRUCTURAL]
    for part in (row.get("blocks"), row.get("attachments")):
        if part:
            lines = [text for key, text in _pieces(part) if key in _SPOKEN]
            texts += ["".join(lines), "\n".join(lines)]
    return _with_names(db, texts)


def pictured(text: str) -> str:
    """Return `text` with the character of each standard emoji in place of its `:name:`."""
    return _EMOJI.sub(lambda found: standard_pictures().get(found[1], found[0]), text)


def _pieces(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text with its field's name.

    A paragraph of rich text is one text, however styled.
    """
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for inner in value:
            yield from _pieces(inner, key)
    elif isinstance(value, dict) and _is_paragraph(value):
        yield "text", "".join(map(_inline, value["elements"]))
        for element in value["elements"]:
            yield from _pieces({name: inner for name, inner in element.items() if inner != _inline(element)})
    elif isinstance(value, dict):
        for name, inner in value.items():
            is_payload = name == "value" and "text" in value  # a button's, which only its app gets
            yield from _pieces(inner, "payload" if is_payload else name)


def _is_paragraph(block: Row) -> bool:
    elements = block.get("elements")
    if block.get("type") in ("actions", "context") or not isinstance(elements, list):
        return False
    return all(isinstance(element, dict) and "elements" not in element for element in elements)


def _inline(element: Row) -> str:
    """Return the text that an element of a paragraph stands for, if any."""
    for name, form in _ELEMENTS.items():
        if isinstance(element.get(name), str):
            return form.format(element[name])
    return ""


def _with_names(db: Db, texts: list[str]) -> list[str]:
    """Return the texts, and their other forms with mentions as names and emoji as characters."""
    named = [_MENTION.sub(lambda found: _named(db, found), text) for text in texts if "<" in text]
    forms = list(dict.fromkeys(texts + named))
    return list(dict.fromkeys(forms + [pictured(text) for text in forms if ":" in text]))


def _named(db: Db, mention: re.Match[str]) -> str:
    sign, id_ = mention.groups()
    if sign == "!":
        return f"@{id_}"
    table = "users" if sign == "@" else "channels"
    row = db.find(table, id=id_)
    if row is None:
        return f"{sign}{id_}"
    return f"{sign}{row['name']}"
