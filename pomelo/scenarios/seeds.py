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
    """Each place that holds a default seed. The first is the one to use."""
    sidecar = file.with_name(f"{file.stem}.seed.json")
    prose = outline.sections.get(SEED)
    found = [_inline(outline.sections.get(SETUP)), _file(sidecar) if sidecar.exists() else None, _inline(prose)]
    if prose and prose.text and not any(found):
        raise prose.error(prose.line, f"`## {SEED}` holds no JSON; add a json block or write {sidecar.name}")
    return [source for source in found if source]


def variant(file: Path, name: str, where: str) -> Source:
    path = file.with_name(f"{file.stem}.{name}.seed.json")
    if not path.exists():
        others = file.parent.glob(f"{glob.escape(file.stem)}.*.seed.json")
        known = ["default", *sorted(o.name[len(file.stem) + 1 : -len(".seed.json")] for o in others)]
        raise Invalid(f"{where}: the seed `{name}` needs {path.name}; {hints.suggest(name, known)}")
    return _file(path)


def by_twin(source: Source | None, names: list[str]) -> dict[str, Any]:
    """Each twin's valid seed, or None for its default. One twin takes a flat seed, several a keyed one."""
    if source is None:
        return dict.fromkeys(names)
    data = typos.parse_json(source.text, source.file, source.line)
    if not isinstance(data, dict):
        raise Invalid(f"{source.file}:{source.line}: a seed must be a JSON object")
    data = {key: value for key, value in data.items() if key not in ("_meta", "$schema")}
    keyed = len(names) > 1 or (bool(data) and data.keys() <= {*names, *twins.names()})
    for key in data if keyed else ():
        if key not in names:
            mend = f"put each seed under its twin's name, and list that in `twins` ({', '.join(names)})"
            raise Invalid(f"{source.file}:{_line(source, [key])}: `{key}` is not one of the twins; {mend}")
    seeds = {name: data.get(name) for name in names} if keyed else {names[0]: data}
    for name, seed in seeds.items():
        try:
            twins.load_seed(name, seed)
        except Invalid as error:
            path = [name] * keyed + _path_in(error.message)
            raise Invalid(f"{source.file}:{_line(source, path)}: {error}") from None
    return seeds


def _file(path: Path) -> Source:
    return Source(path.name, str(path), texts.read(path))


def _inline(section: Section | None) -> Source | None:
    if section is None:
        return None
    blocks = section.code_blocks("json", "jsonc", "json5")
    fenced = any(token.type == "fence" for token in section.tokens)
    if fenced and not blocks:
        blocks = [block for block in section.code_blocks() if block[0].lstrip().startswith("{")]
    if len(blocks) > 1:
        raise section.error(blocks[1][1] - 1, f"`## {section.name}` has a second JSON block; keep one seed")
    if not blocks:
        if listed := section.code_blocks("yaml", "yml"):
            raise section.error(listed[0][1] - 1, "a seed is written in JSON, not YAML")
        text = "\n".join(section.lines)
        if fenced or not (bare := _OBJECT.search(text)):
            return None
        end = text.rfind("}") + 1 or None
        blocks = [(text[bare.start() : end], section.first_line + text.count("\n", 0, bare.start()))]
    return Source(f"## {section.name}", section.source, *blocks[0])


def _path_in(message: str) -> list[str]:
    """The field that a twin's complaint, such as "x seed: a[0].b: unknown field `c`", is about."""
    found = re.match(r".*? seed: (?:([\w.\[\]]+): )?(?:unknown field `([^`]*)`)?", message)
    return [*re.findall(r"\w+", found[1] or ""), found[2] or ""] if found else []


def _line(source: Source, path: list[str]) -> int:
    """The line of as much of `path` as exists. JSON is nearly always YAML, whose parser keeps positions."""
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
