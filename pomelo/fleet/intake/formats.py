"""The four formats of a ticket file. Each gives rows that know their line; `ticket_files.py` says what a row means."""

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
HEADER_WITHIN_LINES = 50
_FORMAT_BY_ENDING = {".yml": "yaml", ".yaml": "yaml", ".csv": "csv", ".tsv": "csv"}
_TWO_JSON_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")
_YAML_START = re.compile(r"-(\s|$)|---|%YAML|(tickets|defaults|id|prompt)\s*:", re.IGNORECASE)
_JSON_SEPARATORS = re.compile(r"[\s,:]*")


@dataclass
class Rows:
    """The tickets of a file as they were written, and the file's `defaults`. None of them is checked yet."""

    items: list[Any]
    line_of: Callable[[int], int | None] = lambda index: None  # the line of the item at an index, if that is known
    defaults: Any = field(default_factory=dict)


def field_name(name: object) -> str:
    """Return the usual spelling of a field's name: `Max Tokens` and `max-tokens` are both `max_tokens`."""
    visible = str(name).replace("\u200b", "").replace("\ufeff", "")
    words = visible.replace("-", " ").lower().split()
    return "_".join(words)


def read(text: str, source: str, id_column: str, allow_repeats: bool) -> Rows:
    """Parse a file in the format that the ending of its name `source` says, or else that its text suggests.

    With `allow_repeats`, a CSV may have a column twice, as a tracker's export does.
    """
    if not text.strip():
        return Rows([])
    kind = _FORMAT_BY_ENDING.get(PurePath(source).suffix.lower()) or _recognise(text, source)
    if kind == "csv":
        return _read_csv(text, source, field_name(id_column), allow_repeats)
    if kind == "yaml":
        return _read_yaml(text, source)
    if kind == "json":
        return _read_json(text, source)
    return _read_json_lines(text, source)


def _recognise(text: str, source: str) -> str:
    name = source.lower()
    if _TWO_JSON_LINES.match(text):
        return "jsonl"
    if name.endswith((".jsonl", ".ndjson")) and not text.lstrip().startswith("["):
        return "jsonl"
    if name.endswith(".json") or re.match(r"\s*[\[{]", text):
        return "json"
    if _YAML_START.match(_first_content_line(text)):
        return "yaml"
    return "csv"


def _first_content_line(text: str) -> str:
    """Return the first line that is neither blank nor a comment."""
    for line in text[:100_000].split("\n"):
        stripped = line.strip()
        if stripped and not stripped.startswith("#"):
            return stripped
    return ""


def _tickets_and_defaults(data: Any, source: str) -> tuple[list[Any], Any]:
    """Take apart a document that is a list of tickets, a mapping with `tickets` and `defaults`, or one ticket."""
    if data is None or isinstance(data, list):
        return data or [], {}
    if not isinstance(data, dict):
        raise Invalid(f"{source}: expected a list of tickets, each with an id and a prompt")
    parts = {field_name(name): value for name, value in data.items()}
    if "tickets" not in parts:
        return [data], {}
    unknown = parts.keys() - {"tickets", "defaults"}
    if unknown:
        raise Invalid(f"{source}: unknown key {min(unknown)!r}; beside `tickets` there is only `defaults`")
    items = parts["tickets"] or []
    if not isinstance(items, list):
        raise Invalid(f"{source}: `tickets` must be a list")
    return items, parts.get("defaults") or {}


# JSON and JSON Lines


def _read_json(text: str, source: str) -> Rows:
    items, defaults = _tickets_and_defaults(documents.parse_json(text, source), source)

    def line_of(index: int) -> int:
        """Find the line by parsing the items before it again. Only a message needs it."""
        opening = re.match(r"\s*\[", text) or re.search(r'(?<!\\)"tickets"\s*:\s*\[', text, re.IGNORECASE)
        position = _skip_separators(text, opening.end() if opening else 0)
        for _ in range(index):
            _, end = json.JSONDecoder().raw_decode(text, position)
            position = _skip_separators(text, end)
        return text.count("\n", 0, position) + 1

    return Rows(items, line_of, defaults)


def _skip_separators(text: str, position: int) -> int:
    separators = _JSON_SEPARATORS.match(text, position)
    return separators.end() if separators else position


def _read_json_lines(text: str, source: str) -> Rows:
    items = []
    numbers = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            items.append(documents.parse_json(line, source, number))
            numbers.append(number)
    return Rows(items, numbers.__getitem__)


# YAML


def _read_yaml(text: str, source: str) -> Rows:
    builder = _YamlBuilder(source)
    root = documents.compose_yaml(text, source)
    items, defaults = _tickets_and_defaults(builder.build(root) if root else None, source)
    return Rows(items, lambda index: builder.line_of(items[index]), defaults)


class _YamlBuilder:
    """Builds values from YAML's nodes. A scalar stays the text that was typed.

    YAML's own rules would make the id 007 a number, and `check: true` a boolean.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        self._lines: dict[int, int] = {}  # by the `id` of each mapping that was built

    def line_of(self, value: Any) -> int | None:
        """Return the line on which a mapping began, or None for any other value."""
        if not isinstance(value, dict):
            return None
        return self._lines.get(id(value))

    def build(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.ScalarNode):
            is_null = not node.style and node.value in ("", "~", "null")
            return None if is_null else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item) for item in node.value]
        mapping = self._build_mapping(node)
        self._lines[id(mapping)] = node.start_mark.line + 1
        return mapping

    def _build_mapping(self, node: yaml.Node) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._invalid(key, "a key is not text")
            if key.value in mapping:
                raise self._invalid(key, f"{key.value!r} is given twice")
            mapping[key.value] = self.build(value)

        merged = mapping.pop("<<", [])
        if not isinstance(merged, list):
            merged = [merged]
        for other in merged:
            if not isinstance(other, dict):
                raise self._invalid(node, "<< takes a mapping")
            mapping = other | mapping
        return mapping

    def _invalid(self, node: yaml.Node, problem: str) -> Invalid:
        return Invalid(f"{self._source}:{node.start_mark.line + 1}: bad YAML: {problem}")


# CSV


def _read_csv(text: str, source: str, id_column: str, allow_repeats: bool) -> Rows:
    csv.field_size_limit(texts.MAX_FILE_BYTES)
    delimiter, header_line = _find_header(text, source, id_column)
    from_header_on = text.split("\n", header_line - 1)[-1]
    reader = _csv_reader(from_header_on, delimiter, strict=True)
    items = []
    lines = []
    line = header_line  # where the next row begins; a row can have several lines
    try:
        header = [name.strip() for name in next(reader)]
        if not allow_repeats:
            _refuse_repeated_column(header, f"{source}:{line}")
        line = header_line + reader.line_num
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells) and cells != header:  # joined exports repeat their header
                items.append(_by_column(header, raw_cells, f"{source}:{line}"))
                lines.append(line)
            line = header_line + reader.line_num
    except csv.Error as error:
        raise Invalid(f'{source}:{line}: bad CSV: {error}; a quote inside quotes is written twice, as ""') from None
    return Rows(items, lines.__getitem__)


def _csv_reader(text: str, delimiter: str, strict: bool) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter, strict=strict, skipinitialspace=True)


def _find_header(text: str, source: str, id_column: str) -> tuple[str, int]:
    """Return the delimiter and the number of the first line that has the id column among others.

    A title above that line is passed over.
    """
    for number, line in enumerate(islice(io.StringIO(text), HEADER_WITHIN_LINES), 1):
        for delimiter in DELIMITERS:
            cells: list[str] = next(_csv_reader(line, delimiter, strict=False), [])
            names = [field_name(cell) for cell in cells if cell]
            if id_column in names and len(names) > 1:
                return delimiter, number
    raise Invalid(f"{source}: no header row has the column {id_column!r} among others; name it with --id-column")


def _refuse_repeated_column(header: list[str], where: str) -> None:
    names = [field_name(name) for name in header if name]
    for name in names:
        if names.count(name) > 1:
            raise Invalid(f"{where}: the column {name!r} is there twice")


def _by_column(header: list[str], cells: list[str], where: str) -> dict[str, str]:
    """Return a row's cells by their columns. The cells of a repeated column are joined with commas."""
    row = {column: "" for column in header if column}
    for position, cell in enumerate(cells):
        value = cell.strip()
        if not value:
            continue
        column = header[position] if position < len(header) else ""
        if not column:
            raise Invalid(f"{where}: the cell {cell[:40]!r} has no column; put quotes around text with a delimiter")
        if row[column]:
            value = f"{row[column]}, {value}"
        row[column] = value
    return row
