"""Reading a ticket file, and checking all of it before anything runs."""

import graphlib
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pomelo.core import hints, mcp_configs, requests, texts
from pomelo.core.errors import Invalid
from pomelo.fleet.intake import formats
from pomelo.fleet.requests import MAX_TICKETS, PRIORITIES, Options, Source, Spec

MOST_PROBLEMS = 10
MAX_EXPANDED_BYTES = 10 * texts.MAX_FILE_BYTES
_FROM_FILES = {"prompt_file": "prompt", "system_prompt_file": "system_prompt"}
_FIELDS = frozenset([*Spec.model_fields, *_FROM_FILES, "fresh"])  # a ticket's conversation is always fresh
# Any other unknown field is an error, since it may be a check or an order under another name.
_FOR_PEOPLE = frozenset(["note", "notes", "remarks", "comment", "comments", "status", "owner", "assignee", "url"])
_PLACEHOLDER = re.compile(r"\{(\w[\w .#/()-]*)\}")
_plain = lru_cache(maxsize=1024)(formats.plain)
# Turns an MCP config, or its file, into the path under which a node finds it.
Locate = Callable[[Path | dict[str, Any]], str]


@dataclass
class TicketFile:
    name: str
    specs: list[Spec]
    line_of: Callable[[int], int | None]
    notices: list[str] = field(default_factory=list)

    @property
    def bases(self) -> set[str]:
        """An empty one is HEAD."""
        return {spec.base or "" for spec in self.specs}

    @property
    def branches(self) -> set[str]:
        return {spec.workspace for spec in self.specs if spec.workspace}

    def where(self, index: int) -> str:
        line = self.line_of(index)
        return f"{self.name}:{line}" if line else f"{self.name}: ticket {index + 1}"

    def refuse(self, problems: list[tuple[int, str]]) -> None:
        """Raises if there are any. The first is the message, and the next few are its `output`."""
        if problems:
            first, *rest = [f"{self.where(index)}: {problem}" for index, problem in problems[:MOST_PROBLEMS]]
            raise Invalid(first, details={"output": "\n".join(rest)} if rest else None)


def read(source: Source, locate: Locate = str) -> TicketFile:
    """A ticket's own fields beat the caller's defaults, which beat the file's."""
    reader = _Reader(source, locate)
    if source.tickets is None:
        text = texts.decode((source.text or "").encode(errors="surrogatepass"), source.name)
        rows = formats.read(text, source.name, source.id_column or "id", reader.from_tracker)
    else:
        rows = formats.Rows(source.tickets, lambda _: None)
    if not rows.items or len(rows.items) > MAX_TICKETS:
        raise Invalid(f"{source.name} has {f'more than the limit of {MAX_TICKETS:,}' if rows.items else 'no'} tickets")
    defaults = reader.defaults(rows.defaults, f"{source.name}: defaults") | reader.defaults(source.defaults, "")
    file, problems, size = TicketFile(source.name, [], rows.line_of), [], 0
    for index, row in enumerate(rows.items):
        try:
            file.specs.append(spec := reader.spec(row, defaults))
            size += len(spec.prompt) + len(spec.system_prompt or "") + len(spec.check or "")
        except Invalid as error:
            problems.append((index, error.message))
        if size > MAX_EXPANDED_BYTES:
            raise Invalid(f"{source.name} expands to more than the limit of {MAX_EXPANDED_BYTES >> 20} MiB")
        if len(problems) == MOST_PROBLEMS:
            break
    file.refuse(problems)
    _check_order(file)
    if unused := sorted(reader.unused):
        file.notices.append(f"not used: {', '.join(unused[:12])}{', ...' * (len(unused) > 12)}")
    return file


class _Reader:
    def __init__(self, source: Source, locate: Locate) -> None:
        self.source, self.locate = source, lru_cache(maxsize=None)(locate)
        self.locate_inline, self.text_of = locate, lru_cache(maxsize=None)(texts.read)
        self.from_tracker = bool(source.id_column or source.prompt_template)
        self.id_column = _plain(source.id_column or "id")
        self.used = {self.id_column, *map(_plain, _PLACEHOLDER.findall(source.prompt_template or ""))}
        self.unused: set[str] = set()
        self.seen: set[str] = set()

    def defaults(self, given: Any, where: str) -> dict[str, Any]:
        try:
            fields = self._fields(self._named(given), lenient=False)
            return _valid(Options, fields).model_dump(exclude_none=True)
        except Invalid as error:
            raise Invalid(": ".join(filter(None, [where, error.message]))) from None

    def spec(self, row: Any, defaults: dict[str, Any]) -> Spec:
        named = self._named(row)
        fields = self._fields(named, self.from_tracker)
        if self.id_column not in named or named[self.id_column] in (None, ""):
            raise Invalid(f"the ticket has no {self.source.id_column or 'id'}")
        fields["id"] = _ticket_id(named[self.id_column])
        if template := self.source.prompt_template:
            fields["prompt"] = _PLACEHOLDER.sub(lambda found: self._cell(named, found[1]), template).strip()
        if "prompt" not in fields:
            raise Invalid(
                f"{fields['id']} has no prompt; give it one, or build one from columns with --prompt-template"
            )
        if title := fields.get("title") or (self.from_tracker and named.get("summary")):
            fields["title"] = " ".join(str(title).split())[:200]
        if "after" in fields:
            after = fields["after"] if isinstance(fields["after"], list) else [fields["after"]]
            fields["after"] = [str(entry).strip() for entry in after if entry not in (None, "")]
        return _valid(Spec, defaults | fields)

    def _named(self, row: Any) -> dict[str, Any]:
        if not isinstance(row, dict):
            raise Invalid("expected fields, such as `id` and `prompt`")
        named = {_plain(name): value.strip() if isinstance(value, str) else value for name, value in row.items()}
        if len(named) < len(row):
            raise Invalid("a field is given twice")
        return named

    def _fields(self, named: dict[str, Any], lenient: bool) -> dict[str, Any]:
        """An empty value is no value. A tracker's own columns are passed over, and named in a notice."""
        fields = {name: value for name, value in named.items() if value is not None and value != ""}
        if lenient and not re.fullmatch(r"([-+−]?\d+([.,]0+)?)?", word := str(fields.get("priority", "")).lower()):
            fields["priority"] = PRIORITIES.get(word, 0)
            self.unused.update([] if word in PRIORITIES else [f"the priority {word[:20]!r}"])
        for name in named.keys() - _FIELDS:
            if not lenient and name not in _FOR_PEOPLE:
                near = hints.nearest(name, _FIELDS)
                advice = f"did you mean {near}?" if near else "for a tracker's export, pass --id-column"
                raise Invalid(f"unknown field {name[:60]!r}; {advice}")
            fields.pop(name, None)
            self.unused.update([] if name in self.used else [name])
        fields.pop("fresh", None)
        for name in _FROM_FILES.keys() & fields.keys():
            if _FROM_FILES[name] in fields:
                raise Invalid(f"{name} and {_FROM_FILES[name]} exclude each other")
            fields[_FROM_FILES[name]] = self.text_of(self._path(fields.pop(name))).strip()
        if isinstance(config := fields.get("extra_mcp_config"), dict):
            mcp_configs.check(config)
            fields["extra_mcp_config"] = self.locate_inline(config)
        elif config and self.source.folder:
            fields["extra_mcp_config"] = self.locate(self._path(config))
        return fields

    def _cell(self, named: dict[str, Any], column: str) -> str:
        """The template is filled in once, so braces in a cell stay text."""
        self.seen.update(named)
        if _plain(column) not in self.seen:
            raise Invalid(f"--prompt-template names {{{column}}}, and the columns are {', '.join(named)[:300]}")
        value = named.get(_plain(column))
        return ", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)

    def _path(self, name: object) -> Path:
        if self.source.folder is None or "\0" in str(name):
            raise Invalid(f"cannot read {str(name)[:100]!r} from here; give its text")
        return Path(self.source.folder, str(name))


def _valid(kind: type[requests.M], fields: dict[str, Any]) -> requests.M:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Invalid(f"{problem['loc'][0]}: {problem['msg']}, not {str(problem['input'])[:40]!r}") from None


def _ticket_id(value: Any) -> str:
    text = unicodedata.normalize("NFC", " ".join(str(value).replace("\u200b", "").split()))
    if isinstance(value, bool | float | list | dict) or not text.isprintable() or not 0 < len(text) <= 200:
        raise Invalid(f"bad id {text[:40]!r}: it must be text of at most 200 printable characters")
    return text


def _check_order(file: TicketFile) -> None:
    """Also settles each `after` as a list of ids."""
    places: dict[str, int] = {}
    problems = []
    for index, spec in enumerate(file.specs):
        if (first := places.setdefault(spec.id.casefold(), index)) != index:
            problems.append((index, f"duplicate id {spec.id!r}; it is also at {file.where(first)}"))
            file.refuse(problems if len(problems) == MOST_PROBLEMS else [])
    file.refuse(problems)
    for index, spec in enumerate(file.specs):
        named = [name for entry in spec.after or () for name in _split(entry, places)]
        problems += [(index, f"after: no ticket has the id {name[:60]!r}") for name in named if name not in places]
        if spec.after is not None:
            spec.after = sorted({file.specs[places[name]].id for name in named if name in places}) or None
    file.refuse(problems)
    try:
        graphlib.TopologicalSorter({spec.id: spec.after for spec in file.specs if spec.after}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        shown = " after ".join(cycle[:20]) + " after ..." * (len(cycle) > 20)
        file.refuse([(places[cycle[0].casefold()], f"a cycle: {shown}")])


def _split(entry: str, known: dict[str, int]) -> list[str]:
    """An id may hold a blank or a comma, so an entry is split only as far as it names nothing."""
    parts = [unicodedata.normalize("NFC", entry).casefold()]
    for separator in (r"[,;|\n]", r"\s+"):
        parts = [piece.strip() for part in parts for piece in ([part] if part in known else re.split(separator, part))]
    return [part for part in parts if part]
