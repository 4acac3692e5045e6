"""The four formats of a ticket file. Each gives rows that know their line; what a row means is in `tickets.py`."""

import csv
import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePath
from typing import Any

import yaml

from pomelo.core import documents, texts
from pomelo.core.errors import Invalid

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # rows
_ENDINGS = {".yml": "yaml", ".yaml": "yaml", ".csv": "csv", ".tsv": "csv"}
_BLANKS = re.compile(r"[\s,:]*")


@dataclass
class Rows:
    items: list[Any]
    line_of: Callable[[int], int | None]  # by index
    defaults: Any = field(default_factory=dict)


def plain(name: object) -> str:
    """`Max Tokens`, `max-tokens` and `max_tokens` are one name."""
    return "_".join(str(name).replace("\u200b", "").replace("\ufeff", "").replace("-", " ").lower().split())


def read(text: str, source: str, id_column: str, repeats: bool) -> Rows:
    """The format follows the name's ending, else the text. With `repeats`, a CSV may have a column twice."""
    if not text.strip():
        return Rows([], lambda _: None)
    kind = _ENDINGS.get(PurePath(source).suffix.lower()) or _recognise(text, source)
    if kind == "csv":
        return _csv(text, source, plain(id_column), repeats)
    return {"yaml": _yaml, "json": _json, "jsonl": _json_lines}[kind](text, source)


def _recognise(text: str, source: str) -> str:
    if re.match(r"\s*\{[^\n]*\}[ \t]*\n\s*\{", text):
        return "jsonl"
    if source.lower().endswith((".jsonl", ".ndjson")) and not text.lstrip().startswith("["):
        return "jsonl"
    if source.lower().endswith(".json") or re.match(r"\s*[\[{]", text):
        return "json"
    first = next((line.strip() for line in text[:100_000].split("\n") if line.strip()[:1] not in ("", "#")), "")
    return "yaml" if re.match(r"-(\s|$)|---|%YAML|(tickets|defaults|id|prompt)\s*:", first, re.IGNORECASE) else "csv"


def _listed(data: Any, source: str) -> tuple[list[Any], Any]:
    """A list of tickets, a mapping with `tickets` and `defaults`, or one ticket."""
    if data is None or isinstance(data, list):
        return data or [], {}
    if not isinstance(data, dict):
        raise Invalid(f"{source}: expected a list of tickets, each with an id and a prompt")
    parts = {plain(name): value for name, value in data.items()}
    if "tickets" not in parts:
        return [data], {}
    if stray := sorted(parts.keys() - {"tickets", "defaults"}):
        raise Invalid(f"{source}: unknown key {stray[0]!r}; beside `tickets` there is only `defaults`")
    if not isinstance(parts["tickets"] or [], list):
        raise Invalid(f"{source}: `tickets` must be a list")
    return parts["tickets"] or [], parts.get("defaults") or {}


def _json(text: str, source: str) -> Rows:
    items, defaults = _listed(documents.parse_json(text, source), source)

    def line_of(index: int) -> int:
        opening = re.match(r"\s*\[", text) or re.search(r'(?<!\\)"tickets"\s*:\s*\[', text, re.IGNORECASE)
        place = _skip(text, opening.end() if opening else 0)
        for _ in range(index):
            place = _skip(text, json.JSONDecoder().raw_decode(text, place)[1])
        return text.count("\n", 0, place) + 1

    return Rows(items, line_of, defaults)


def _skip(text: str, place: int) -> int:
    blanks = _BLANKS.match(text, place)
    return blanks.end() if blanks else place


def _json_lines(text: str, source: str) -> Rows:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    return Rows([documents.parse_json(line, source, number) for number, line in lines], lambda index: lines[index][0])


def _yaml(text: str, source: str) -> Rows:
    """Every value stays the text that was typed: YAML would make 007 a number, and `check: true` a boolean."""
    lines: dict[int, int] = {}

    def value_of(node: yaml.Node) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in ("", "~", "null") else node.value
        built = [value_of(item) for item in node.value] if isinstance(node, yaml.SequenceNode) else mapping_of(node)
        lines[id(built)] = node.start_mark.line + 1
        return built

    def mapping_of(node: yaml.Node) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in own:
                problem = f"{key.value!r} is given twice" if isinstance(key, yaml.ScalarNode) else "a key is not text"
                raise Invalid(f"{source}:{key.start_mark.line + 1}: bad YAML: {problem}")
            own[key.value] = value_of(value)
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise Invalid(f"{source}:{node.start_mark.line + 1}: bad YAML: << takes a mapping")
            own = other | own
        return own

    root = documents.compose_yaml(text, source)
    items, defaults = _listed(root and value_of(root), source)
    return Rows(items, lambda index: lines.get(id(items[index])) if isinstance(items[index], dict) else None, defaults)


def _csv(text: str, source: str, id_column: str, repeats: bool) -> Rows:
    csv.field_size_limit(texts.MAX_FILE_BYTES)
    delimiter, header_line = _find_header(text, source, id_column)
    reader = _reader(text.split("\n", header_line - 1)[-1], delimiter, strict=True)
    items, lines, line = [], [], header_line
    try:
        header = [name.strip() for name in next(reader)]
        names = [plain(name) for name in header if name]
        if not repeats and (twice := [name for name in names if names.count(name) > 1]):
            raise Invalid(f"{source}:{line}: the column {twice[0]!r} is there twice")
        line = header_line + reader.line_num
        for cells in reader:
            if any(map(str.strip, cells)) and [cell.strip() for cell in cells] != header:
                items.append(_cells(header, cells, f"{source}:{line}"))
                lines.append(line)
            line = header_line + reader.line_num
    except csv.Error as error:
        raise Invalid(f'{source}:{line}: bad CSV: {error}; a quote inside quotes is written twice, as ""') from None
    return Rows(items, lines.__getitem__)


def _reader(text: str, delimiter: str, strict: bool) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter, strict=strict, skipinitialspace=True)


def _find_header(text: str, source: str, id_column: str) -> tuple[str, int]:
    """The first line that has the id column among others. A title above it is passed over."""
    for number, line in enumerate(islice(io.StringIO(text), HEADER_WITHIN), 1):
        rows: dict[str, list[str]] = {
            delimiter: next(_reader(line, delimiter, strict=False), []) for delimiter in DELIMITERS
        }
        for delimiter, cells in rows.items():
            if id_column in map(plain, cells) and sum(map(bool, cells)) > 1:
                return delimiter, number
    raise Invalid(f"{source}: no header row has the column {id_column!r} among others; name it with --id-column")


def _cells(header: list[str], cells: list[str], where: str) -> dict[str, str]:
    row = dict.fromkeys(filter(None, header), "")
    for place, cell in enumerate(cells):
        if name := header[place] if place < len(header) else "":
            row[name] = ", ".join(filter(None, [row[name], cell.strip()]))
        elif cell.strip():
            raise Invalid(f"{where}: the cell {cell[:40]!r} has no column; put quotes around text with a delimiter")
    return row
