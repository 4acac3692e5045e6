"""Finding a scenario's seed, and sharing it out between its twins."""

import glob
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pomelo import twins
from pomelo.core import hints, texts
from pomelo.core.errors import Invalid
from pomelo.scenarios import typos
from pomelo.scenarios.outline import SEED, SETUP, Outline, Section

_MAX_LOCATED = 1_000_000  # characters; finding a line takes hundreds of bytes of memory for each value
_OBJECT = re.compile(r"""^[ ]*\{\s*(?:["“”'}]|\w+:)""", re.MULTILINE)


@dataclass
class Source:
    """Where a seed is written."""

    name: str
    file: str
    text: str
    line: int = 1


def sources(outline: Outline, file: Path) -> list[Source]:
    """Return each place that holds a default seed. The first is the one to use."""
    sidecar = file.with_name(f"{file.stem}.seed.json")
    section = outline.sections.get(SEED)
    found = [_inline(outline.sections.get(SETUP))]
    if sidecar.exists():
        found.append(_file(sidecar))
    found.append(_inline(section))
    if section and section.text and not any(found):
        raise section.error(section.line, f"`## {SEED}` holds no JSON; add a json block or write {sidecar.name}")
    return [source for source in found if source]


def variant(file: Path, name: str, where: str) -> Source:
    """Return the seed of that name beside the scenario's file. `where` begins an error."""
    path = file.with_name(f"{file.stem}.{name}.seed.json")
    if not path.exists():
        others = file.parent.glob(f"{glob.escape(file.stem)}.*.seed.json")
        known = ["default", *sorted(o.name[len(file.stem) + 1 : -len(".seed.json")] for o in others)]
        raise Invalid(f"{where}: the seed `{name}` needs {path.name}; {hints.suggest(name, known)}")
    return _file(path)


def by_twin(source: Source | None, names: list[str]) -> dict[str, Any]:
    """Return each twin's valid seed, or None for its default.

    One twin takes a flat seed. Several take an object with each twin's name as a key.
    """
    if source is None:
        return dict.fromkeys(names)
    data = typos.parse_json(source.text, source.file, source.line)
    if not isinstance(data, dict):
        raise Invalid(f"{source.file}:{source.line}: a seed must be a JSON object")
    data = {key: value for key, value in data.items() if key not in ("_meta", "$schema")}
    keyed = len(names) > 1 or (bool(data) and data.keys() <= {*names, *twins.names()})
    if keyed:
        for key in data:
            if key not in names:
                advice = f"put each seed under its twin's name, and list that in `twins` ({', '.join(names)})"
                raise Invalid(f"{source.file}:{_line(source, [key])}: `{key}` is not one of the twins; {advice}")
        seeds = {name: data.get(name) for name in names}
    else:
        seeds = {names[0]: data}
    for name, seed in seeds.items():
        try:
            twins.load_seed(name, seed)
        except Invalid as error:
            path = _path_in(error.message)
            if keyed:
                path.insert(0, name)
            raise Invalid(f"{source.file}:{_line(source, path)}: {error}") from None
    return seeds


def _file(path: Path) -> Source:
    return Source(path.name, str(path), texts.read(path))


def _inline(section: Section | None) -> Source | None:
    """Return the seed that a section holds, in a code block or as bare JSON."""
    if section is None:
        return None
    blocks = section.code_blocks("json", "jsonc", "json5")
    fenced = any(token.type == "fence" for token in section.tokens)
    if fenced and not blocks:
        blocks = [(text, line) for text, line in section.code_blocks() if text.lstrip().startswith("{")]
    if len(blocks) > 1:
        _, line = blocks[1]
        raise section.error(line - 1, f"`## {section.name}` has a second JSON block; keep one seed")
    if blocks:
        text, line = blocks[0]
        return Source(f"## {section.name}", section.source, text, line)

    yaml_blocks = section.code_blocks("yaml", "yml")
    if yaml_blocks:
        _, line = yaml_blocks[0]
        raise section.error(line - 1, "a seed is written in JSON, not YAML")
    if fenced:
        return None
    text = "\n".join(section.lines)
    bare = _OBJECT.search(text)
    if not bare:
        return None
    end = text.rfind("}") + 1 or len(text)
    line = section.first_line + text.count("\n", 0, bare.start())
    return Source(f"## {section.name}", section.source, text[bare.start() : end], line)


def _path_in(message: str) -> list[str]:
    """Return the path of the field that an error such as "x seed: a[0].b: unknown field `c`" names."""
    found = re.match(r".*? seed: (?:([\w.\[\]]+): )?(?:unknown field `([^`]*)`)?", message)
    if not found:
        return []
    parents = re.findall(r"\w+", found[1] or "")
    return [*parents, found[2] or ""]


def _line(source: Source, path: list[str]) -> int:
    """Return the line of as much of `path` as exists in the seed.

    JSON is nearly always valid YAML, whose parser keeps positions.
    """
    line = 0
    if len(source.text) > _MAX_LOCATED:
        return source.line
    with suppress(yaml.YAMLError, LookupError):
        node = yaml.compose(typos.as_yaml(source.text), yaml.CSafeLoader)
        for step in path:
            steps: dict[str, Any] = {}
            if isinstance(node, yaml.MappingNode):
                steps = {str(key.value): (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                steps = {str(index): (item, item) for index, item in enumerate(node.value)}
            start, node = steps[step]
            line = start.start_mark.line
    return source.line + line
