"""What Claude Code's Write, Edit and NotebookEdit would make of a file. No I/O."""

import json
import re
from typing import Any

from pomelo.core.errors import Invalid

_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


def before_and_after(tool_name: str, tool_input: dict[str, Any], text: str) -> tuple[str, str]:
    """Return the two texts to compare, for a file that holds `text`. Raise Invalid if the call does not fit the file.

    A notebook is given as the sources of its cells, since its JSON would bury the change.
    """
    if tool_name == "Write":
        return text, tool_input["content"]
    if tool_name == "Edit":
        return text, _edited(text, tool_input)
    try:
        cells = json.loads(text)["cells"]
        return _listing(cells), _listing(_edited_cells(cells, tool_input))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Invalid("the file is not a notebook") from None


def _edited(text: str, edit: dict[str, Any]) -> str:
    """Return the text after an Edit. Claude matches across both kinds of line ending, and keeps the file's own."""
    new: str = edit["new_string"]
    if not edit["old_string"]:
        return str(new)
    unix_text = text.replace("\r\n", "\n")
    old = _as_in_file(edit["old_string"], unix_text)
    if not new and not old.endswith("\n") and f"{old}\n" in unix_text:
        old += "\n"  # Claude deletes the line break with the text
    count = -1 if edit.get("replace_all") else 1
    edited = unix_text.replace(old, new, count)
    is_mostly_crlf = text.count("\r\n") > text.count("\n") / 2
    if is_mostly_crlf:
        return edited.replace("\n", "\r\n")
    return edited


def _as_in_file(old: str, text: str) -> str:
    """Return the text to replace as the file spells it. Claude takes curly and straight quotation marks for equal."""
    if old in text:
        return old
    start = text.translate(_STRAIGHT_QUOTES).find(old.translate(_STRAIGHT_QUOTES))
    if start < 0:
        raise Invalid("the text to replace is not in the file")
    return text[start : start + len(old)]


def _edited_cells(cells: list[dict[str, Any]], edit: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a notebook's cells after a NotebookEdit."""
    mode = edit.get("edit_mode") or "replace"
    cell_id = edit.get("cell_id")
    edited = list(cells)
    if mode == "insert":
        index = _index_of(cells, cell_id) + 1 if cell_id else 0
        edited.insert(index, {"cell_type": edit.get("cell_type") or "code", "source": edit["new_source"]})
    elif mode == "delete":
        del edited[_index_of(cells, cell_id)]
    else:
        index = _index_of(cells, cell_id)
        cell_type = edit.get("cell_type") or cells[index]["cell_type"]
        edited[index] = {"id": cells[index].get("id"), "cell_type": cell_type, "source": edit["new_source"]}
    return edited


def _index_of(cells: list[dict[str, Any]], cell_id: str | None) -> int:
    """Return the index of the cell that is named by its id, or as `cell-N` by its position."""
    for index, cell in enumerate(cells):
        if cell_id and cell.get("id") == cell_id:
            return index
    numbered = re.fullmatch(r"cell-(\d+)", cell_id or "")
    if numbered and int(numbered[1]) < len(cells):
        return int(numbered[1])
    raise Invalid(f"the notebook has no cell {cell_id}")


def _listing(cells: list[dict[str, Any]]) -> str:
    """Return the cells as text: the source of each, under a title."""
    parts = []
    for cell in cells:
        title = " ".join(filter(None, [cell["cell_type"], "cell", cell.get("id")]))
        source = "".join(cell["source"]).removesuffix("\n")
        parts.append(f"[{title}]\n{source}\n")
        if cell.get("outputs"):
            parts.append("[its saved output]\n")
    return "".join(parts)
