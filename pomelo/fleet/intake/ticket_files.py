"""Reading a ticket file, and checking all of it before anything runs."""

import graphlib
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from pomelo.core import hints, mcp_configs, requests, texts
from pomelo.core.errors import Invalid
from pomelo.fleet.intake import formats
from pomelo.fleet.requests import MAX_TICKETS, PRIORITIES, Options, Source, Spec

MOST_PROBLEMS = 10
MOST_UNUSED_NAMED = 12
MOST_CYCLE_IDS_NAMED = 20
MAX_EXPANDED_BYTES = 10 * texts.MAX_FILE_BYTES
_FROM_FILES = {"prompt_file": "prompt", "system_prompt_file": "system_prompt"}
_FIELDS = frozenset([*Spec.model_fields, *_FROM_FILES, "fresh"])  # a ticket's conversation is always fresh
# Any other unknown field is an error, since it may be a check or an order under another name.
_FOR_PEOPLE = frozenset(["note", "notes", "remarks", "comment", "comments", "status", "owner", "assignee", "url"])
_PLACEHOLDER = re.compile(r"\{(\w[\w .#/()-]*)\}")
_WHOLE_NUMBER_OR_NOTHING = re.compile(r"([-+−]?\d+([.,]0+)?)?")
_field_name = lru_cache(maxsize=1024)(formats.field_name)

# Turns an MCP config, or its file, into the path under which a node finds it.
LocateMcpConfig = Callable[[Path | dict[str, Any]], str]


class Problem(NamedTuple):
    position: int  # of the ticket in its file, from 0
    message: str


@dataclass
class TicketFile:
    """The checked tickets of one file, in its order."""

    name: str
    specs: list[Spec]
    line_of: Callable[[int], int | None]
    notices: list[str] = field(default_factory=list)

    @property
    def bases(self) -> set[str]:
        """The revisions that its tickets start from. An empty one is HEAD."""
        return {spec.base or "" for spec in self.specs}

    @property
    def branches(self) -> set[str]:
        """The branches that its tickets name."""
        return {spec.workspace for spec in self.specs if spec.workspace}

    def where(self, position: int) -> str:
        """Say where a ticket is in the file, for a message."""
        line = self.line_of(position)
        if line:
            return f"{self.name}:{line}"
        return f"{self.name}: ticket {position + 1}"

    def refuse(self, problems: list[Problem]) -> None:
        """Raise Invalid if there are problems. The first is its message, and the next few are its `output`."""
        if not problems:
            return
        first, *rest = [f"{self.where(position)}: {message}" for position, message in problems[:MOST_PROBLEMS]]
        if rest:
            raise Invalid(first, details={"output": "\n".join(rest)})
        raise Invalid(first)


def read(source: Source, locate: LocateMcpConfig = str) -> TicketFile:
    """Read and check a ticket file. A ticket's own fields beat the caller's defaults, which beat the file's."""
    reader = _RowReader(source, locate)
    rows = _rows(source, reader.from_tracker)
    try:
        defaults = reader.defaults(rows.defaults)
    except Invalid as error:
        raise Invalid(f"{source.name}: defaults: {error.message}") from None
    defaults |= reader.defaults(source.defaults)

    file = TicketFile(source.name, [], rows.line_of)
    problems = []
    size = 0
    for position, row in enumerate(rows.items):
        try:
            spec = reader.spec(row, defaults)
        except Invalid as error:
            problems.append(Problem(position, error.message))
            if len(problems) == MOST_PROBLEMS:
                break
            continue
        file.specs.append(spec)
        size += len(spec.prompt) + len(spec.system_prompt or "") + len(spec.check or "")
        if size > MAX_EXPANDED_BYTES:
            raise Invalid(f"{source.name} expands to more than the limit of {MAX_EXPANDED_BYTES >> 20} MiB")
    file.refuse(problems)

    positions = _positions_by_id(file)
    _resolve_after(file, positions)
    _refuse_cycle(file, positions)
    if reader.unused:
        file.notices.append(_unused_notice(sorted(reader.unused)))
    return file


def _rows(source: Source, from_tracker: bool) -> formats.Rows:
    if source.tickets is None:
        text = texts.decode((source.text or "").encode(errors="surrogatepass"), source.name)
        rows = formats.read(text, source.name, source.id_column or "id", allow_repeats=from_tracker)
    else:
        rows = formats.Rows(source.tickets)
    if not rows.items:
        raise Invalid(f"{source.name} has no tickets")
    if len(rows.items) > MAX_TICKETS:
        raise Invalid(f"{source.name} has more than the limit of {MAX_TICKETS:,} tickets")
    return rows


def _unused_notice(unused: list[str]) -> str:
    named = unused[:MOST_UNUSED_NAMED]
    if len(unused) > MOST_UNUSED_NAMED:
        named.append("...")
    return f"not used: {', '.join(named)}"


# From a row to a Spec


class _RowReader:
    """Turns the rows of one file into specs, and notes what it passes over."""

    def __init__(self, source: Source, locate: LocateMcpConfig) -> None:
        self.from_tracker = bool(source.id_column or source.prompt_template)
        self.unused: set[str] = set()
        self._source = source
        self._locate = locate
        self._locate_file = cache(locate)  # many tickets can name one file
        self._read_file = cache(texts.read)
        self._id_column = _field_name(source.id_column or "id")
        template_columns = _PLACEHOLDER.findall(source.prompt_template or "")
        self._used_columns = {self._id_column, *map(_field_name, template_columns)}
        self._seen_columns: set[str] = set()

    def defaults(self, given: Any) -> dict[str, Any]:
        """Return the checked fields of a set of defaults."""
        fields = self._fields(_by_field_name(given), lenient=False)
        return _validate(Options, fields).model_dump(exclude_none=True)

    def spec(self, row: Any, defaults: dict[str, Any]) -> Spec:
        named = _by_field_name(row)
        fields = self._fields(named, lenient=self.from_tracker)
        if named.get(self._id_column) in (None, ""):
            raise Invalid(f"the ticket has no {self._source.id_column or 'id'}")
        fields["id"] = _ticket_id(named[self._id_column])

        template = self._source.prompt_template
        if template:  # it is filled in once, so braces in a cell stay text
            fields["prompt"] = _PLACEHOLDER.sub(lambda found: self._cell(named, found[1]), template).strip()
        if "prompt" not in fields:
            advice = "give it one, or build one from columns with --prompt-template"
            raise Invalid(f"{fields['id']} has no prompt; {advice}")

        title = fields.get("title")
        if not title and self.from_tracker:
            title = named.get("summary")
        if title:
            fields["title"] = " ".join(str(title).split())[:200]

        if "after" in fields:
            after = fields["after"]
            if not isinstance(after, list):
                after = [after]
            fields["after"] = [str(entry).strip() for entry in after if entry not in (None, "")]
        return _validate(Spec, defaults | fields)

    def _fields(self, named: dict[str, Any], lenient: bool) -> dict[str, Any]:
        """Return the fields of a ticket that the row states, with its files read. An empty value is no value.

        With `lenient`, a tracker's own columns and priorities are passed over.
        """
        fields = {name: value for name, value in named.items() if value is not None and value != ""}
        if lenient:
            self._translate_priority(fields)
        for name in named.keys() - _FIELDS:
            if not lenient and name not in _FOR_PEOPLE:
                raise _unknown_field(name)
            fields.pop(name, None)
            if name not in self._used_columns:
                self.unused.add(name)
        fields.pop("fresh", None)
        self._read_files(fields)
        return fields

    def _translate_priority(self, fields: dict[str, Any]) -> None:
        """Replace a tracker's word for a priority with its number. An unknown word counts as 0."""
        word = str(fields.get("priority", "")).lower()
        if _WHOLE_NUMBER_OR_NOTHING.fullmatch(word):
            return
        fields["priority"] = PRIORITIES.get(word, 0)
        if word not in PRIORITIES:
            self.unused.add(f"the priority {word[:20]!r}")

    def _read_files(self, fields: dict[str, Any]) -> None:
        """Replace each field that names a file with the file's text, and an MCP config with its stored path."""
        for file_field, text_field in _FROM_FILES.items():
            if file_field not in fields:
                continue
            if text_field in fields:
                raise Invalid(f"{file_field} and {text_field} exclude each other")
            fields[text_field] = self._read_file(self._path(fields.pop(file_field))).strip()

        config = fields.get("extra_mcp_config")
        if isinstance(config, dict):
            mcp_configs.check(config)
            fields["extra_mcp_config"] = self._locate(config)
        elif config and self._source.folder:
            fields["extra_mcp_config"] = self._locate_file(self._path(config))

    def _path(self, name: object) -> Path:
        if self._source.folder is None or "\0" in str(name):
            raise Invalid(f"cannot read {str(name)[:100]!r} from here; give its text")
        return Path(self._source.folder, str(name))

    def _cell(self, named: dict[str, Any], column: str) -> str:
        """Return the text for one placeholder of the prompt's template."""
        self._seen_columns.update(named)
        if _field_name(column) not in self._seen_columns:
            raise Invalid(f"--prompt-template names {{{column}}}, and the columns are {', '.join(named)[:300]}")
        value = named.get(_field_name(column))
        if value is None:
            return ""
        if isinstance(value, list):
            return ", ".join(map(str, value))
        return str(value)


def _by_field_name(row: Any) -> dict[str, Any]:
    """Return the row with its names in their usual spelling, and its texts stripped."""
    if not isinstance(row, dict):
        raise Invalid("expected fields, such as `id` and `prompt`")
    named = {}
    for name, value in row.items():
        named[_field_name(name)] = value.strip() if isinstance(value, str) else value
    if len(named) < len(row):
        raise Invalid("a field is given twice")
    return named


def _unknown_field(name: str) -> Invalid:
    nearest = hints.nearest(name, _FIELDS)
    advice = "for a tracker's export, pass --id-column"
    if nearest:
        advice = f"did you mean {nearest}?"
    return Invalid(f"unknown field {name[:60]!r}; {advice}")


def _validate(kind: type[requests.M], fields: dict[str, Any]) -> requests.M:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Invalid(f"{problem['loc'][0]}: {problem['msg']}, not {str(problem['input'])[:40]!r}") from None


def _ticket_id(value: Any) -> str:
    words = str(value).replace("\u200b", "").split()
    text = unicodedata.normalize("NFC", " ".join(words))
    if isinstance(value, bool | float | list | dict) or not text.isprintable() or not 0 < len(text) <= 200:
        raise Invalid(f"bad id {text[:40]!r}: it must be text of at most 200 printable characters")
    return text


# Ids and `after`. Within a file, ids are compared without regard to case.


def _positions_by_id(file: TicketFile) -> dict[str, int]:
    """Return each ticket's position by its case-folded id. Raise Invalid if two have the same."""
    positions: dict[str, int] = {}
    problems = []
    for position, spec in enumerate(file.specs):
        first = positions.setdefault(spec.id.casefold(), position)
        if first != position:
            problems.append(Problem(position, f"duplicate id {spec.id!r}; it is also at {file.where(first)}"))
            if len(problems) == MOST_PROBLEMS:
                break
    file.refuse(problems)
    return positions


def _resolve_after(file: TicketFile, positions: dict[str, int]) -> None:
    """Make each `after` a sorted list of ids as their tickets spell them. Raise Invalid for an unknown one."""
    problems = []
    for position, spec in enumerate(file.specs):
        if spec.after is None:
            continue
        ids = set()
        for entry in spec.after:
            for name in _split_entry(entry, positions):
                if name in positions:
                    ids.add(file.specs[positions[name]].id)
                else:
                    problems.append(Problem(position, f"after: no ticket has the id {name[:60]!r}"))
        spec.after = sorted(ids) or None
    file.refuse(problems)


def _split_entry(entry: str, known: dict[str, int]) -> list[str]:
    """Split an entry of `after` into case-folded ids. An id may hold a comma or a blank, so a known one stays whole."""
    parts = [unicodedata.normalize("NFC", entry).casefold()]
    for separator in (r"[,;|\n]", r"\s+"):
        pieces = []
        for part in parts:
            if part in known:
                pieces.append(part)
            else:
                pieces += re.split(separator, part)
        parts = [piece.strip() for piece in pieces]
    return [part for part in parts if part]


def _refuse_cycle(file: TicketFile, positions: dict[str, int]) -> None:
    graph = {spec.id: spec.after for spec in file.specs if spec.after}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        cycle = list(reversed(error.args[1]))
        named = cycle[:MOST_CYCLE_IDS_NAMED]
        if len(cycle) > MOST_CYCLE_IDS_NAMED:
            named.append("...")
        file.refuse([Problem(positions[cycle[0].casefold()], f"a cycle: {' after '.join(named)}")])
