"""What Claude Code's Write, Edit and NotebookEdit would make of a file. No I/O."""

import json
import re
from typing import Any

from pomelo.core.errors import Invalid

_PATH_FIELDS = {"Write": "file_path", "Edit": "file_path", "NotebookEdit": "notebook_path"}
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


def path_of(tool_name: str, tool_input: Any) -> str:
    """The file that the call changes. Raises Invalid for a call of another tool."""
    if tool_name not in _PATH_FIELDS:
        raise Invalid(f"{tool_name} is not a tool that changes one file")
    return str(tool_input[_PATH_FIELDS[tool_name]])


def before_and_after(tool_name: str, tool_input: dict[str, Any], text: str) -> tuple[str, str]:
    """The two texts to compare, for a file that holds `text`. Raises Invalid if the call does not fit the file.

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
    """Claude matches across either kind of line ending and of quotation mark, and keeps the file's line endings."""
    old, new = edit["old_string"], edit["new_string"]
    if not old:
        return str(new)
    unix = text.replace("\r\n", "\n")
    if old not in unix:
        start = unix.translate(_STRAIGHT_QUOTES).find(old.translate(_STRAIGHT_QUOTES))
        if start < 0:
            raise Invalid("the text to replace is not in the file")
        old = unix[start : start + len(old)]
    if not new and not old.endswith("\n") and f"{old}\n" in unix:
        old += "\n"  # Claude deletes the line break with the text
    edited = unix.replace(old, new, -1 if edit.get("replace_all") else 1)
    if 2 * text.count("\r\n") > text.count("\n"):
        return edited.replace("\n", "\r\n")
    return edited


def _edited_cells(cells: list[dict[str, Any]], edit: dict[str, Any]) -> list[dict[str, Any]]:
    mode = edit.get("edit_mode") or "replace"
    cell_id = edit.get("cell_id")
    edited = list(cells)
    if mode == "insert":
        place = _place(cells, cell_id) + 1 if cell_id else 0
        edited.insert(place, {"cell_type": edit.get("cell_type") or "code", "source": edit["new_source"]})
    elif mode == "delete":
        del edited[_place(cells, cell_id)]
    else:
        place = _place(cells, cell_id)
        kind = edit.get("cell_type") or cells[place]["cell_type"]
        edited[place] = {"id": cells[place].get("id"), "cell_type": kind, "source": edit["new_source"]}
    return edited


def _place(cells: list[dict[str, Any]], cell_id: str | None) -> int:
    """A cell is named by its id, or as `cell-N` by its position."""
    for place, cell in enumerate(cells):
        if cell_id and cell.get("id") == cell_id:
            return place
    numbered = re.fullmatch(r"cell-(\d+)", cell_id or "")
    if numbered and int(numbered[1]) < len(cells):
        return int(numbered[1])
    raise Invalid(f"the notebook has no cell {cell_id}")


def _listing(cells: list[dict[str, Any]]) -> str:
    parts = []
    for cell in cells:
        title = " ".join(filter(None, [cell["cell_type"], "cell", cell.get("id")]))
        source = "".join(cell["source"]).removesuffix("\n")
        parts.append(f"[{title}]\n{source}\n")
        if cell.get("outputs"):
            parts.append("[its saved output]\n")
    return "".join(parts)
