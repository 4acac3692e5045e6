"""Parsing the YAML and JSON that users write, within the stated limits."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml

from pomelo.core.errors import Invalid

MAX_DEPTH = 100
MAX_VALUES = 5_000_000
_YAML_MISTAKES = {
    r"^ *\t": "indent with spaces, not tabs",
    r"^```": "remove the Markdown fence around it",
    r"(^ *|:)\xa0": "replace the no-break space with a plain one",
}


def parse_json(text: str, source: str, first_line: int = 1) -> Any:
    """Return the JSON's value, or raise Invalid. `first_line` is where `text` begins in `source`, for messages."""
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats, parse_float=_finite, parse_constant=_finite)
    except json.JSONDecodeError as error:
        raise Invalid(f"{source}:{error.lineno + first_line - 1}: bad JSON: {_cause(error)}") from None
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        raise Invalid(f"{source}: bad JSON: {error}") from None
    check_extent(value, source)
    return value


def check_extent(value: Any, source: str, widest: float = math.inf) -> None:
    """Raise Invalid for parsed JSON that is nested too deeply, or has more than `widest` values at one depth."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
        if len(level) > widest:
            raise Invalid(f"{source} has more values at one depth than the limit of {widest:,}")
    raise _too_deep(source)


def _cause(error: json.JSONDecodeError) -> str:
    """Name the mistake if it is a usual one. The parser says only what it expected."""
    before = error.doc[: error.pos].rstrip()
    rest = error.doc[error.pos :]
    if not (before or rest):
        return "it is empty"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove this one"
    if rest.startswith("```"):
        return "remove the Markdown fence around it"
    if before.endswith(",") and rest.startswith(("}", "]")):
        return f"remove the comma before `{rest[0]}`"
    return error.msg


def _finite(text: str) -> float:
    """Parse a number. NaN and infinities are refused: they are not JSON, and would be written back as null."""
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:30]} is not a finite number; write a number, or put it in quotes")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build an object. A repeated key is refused, since it would silently drop the first value."""
    found = dict(pairs)
    if len(found) < len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"{repeated!r} is given twice")
    return found


def parse_yaml(text: str, source: str, first_line: int = 1) -> Any:
    """Return the YAML's value, or raise Invalid. `first_line` is where `text` begins in `source`, for messages."""
    return _read_yaml(lambda: yaml.load(text, _Loader), text, source, first_line)


def compose_yaml(text: str, source: str) -> yaml.Node | None:
    """Return the YAML's tree of nodes, which know their lines and hold each value as it was typed."""
    root: yaml.Node | None = _read_yaml(lambda: yaml.compose(text, yaml.CBaseLoader), text, source, 1)
    return root


def _read_yaml(read: Callable[[], Any], text: str, source: str, first_line: int) -> Any:
    try:
        _measure_yaml(text, source)
        return read()
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # the scanner's own limit, far above ours
            raise _too_deep(source) from None
        line = error.problem_mark.line if error.problem_mark else 0
        raise Invalid(f"{source}:{first_line + line}: bad YAML: {error.problem}{_advice(text, line)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise Invalid(f"{source}: bad YAML: {str(error).splitlines()[0]}") from None


def _advice(text: str, line: int) -> str:
    """Return a clause about a mistake that is hard to see, in the line where the parser stopped or the one before."""
    lines = text.split("\n", line + 1)
    near = "\n".join(lines[max(0, line - 1) : line + 1])
    for pattern, advice in _YAML_MISTAKES.items():
        if re.search(pattern, near, re.MULTILINE):
            return f"; {advice}"
    return ""


class _Loader(yaml.CSafeLoader):
    """A YAML loader that refuses a repeated key, which would silently drop the first value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<" and not hasattr(node, "merged"):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        node.merged = True  # type: ignore[attr-defined]  # from here on, an override looks like a repeat
        super().flatten_mapping(node)


@dataclass(slots=True)
class _OpenCollection:
    """A YAML list or mapping that is being measured, with its extent so far."""

    anchor: str | None
    values: int
    depth: int = 0


def _measure_yaml(text: str, source: str) -> None:
    """Raise Invalid, before anything is built, if the YAML would be too deep or too large with its aliases expanded."""
    anchors: dict[str | None, tuple[int, int]] = {}  # the number of values and the depth of each
    open_collections = [_OpenCollection(anchor=None, values=0)]  # the first stands for the whole text
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append(_OpenCollection(event.anchor, values=1))
            anchors[event.anchor] = (1, MAX_DEPTH + 1)  # an alias inside its own anchor never ends
            values, depth = 0, 0
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = open_collections.pop()
            values, depth = closed.values, closed.depth + 1
            anchors[closed.anchor] = (values, depth)
        elif isinstance(event, yaml.AliasEvent):
            values, depth = anchors.get(event.anchor, (1, 0))
        else:
            values, depth = 1, 0
        parent = open_collections[-1]
        parent.values += values
        parent.depth = max(parent.depth, depth)
        if len(open_collections) - 1 + depth > MAX_DEPTH:
            raise _too_deep(source)
        if parent.values > MAX_VALUES:
            raise Invalid(f"{source} expands to more than the limit of {MAX_VALUES:,} values")


def _too_deep(source: str) -> Invalid:
    return Invalid(f"{source} is nested deeper than the limit of {MAX_DEPTH}")
