"""The Markdown files in which Claude Code's skills, commands and subagents are defined: YAML fields, then text."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pomelo.core import documents, texts
from pomelo.core.errors import Invalid

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$\n?", re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+):[ \t]+(\S.*)$", re.MULTILINE)
_PROSE_FIELDS = ("description", "argument-hint", "when_to_use")


@dataclass(frozen=True)
class Definition:
    """One such file."""

    path: Path
    fields: dict[str, Any]
    body: str

    def text(self) -> str:
        """Return the content of a file that has these fields and this body."""
        fields = yaml.safe_dump(self.fields, sort_keys=False, allow_unicode=True, width=math.inf)
        return f"---\n{fields}---\n{self.body}"


def read(path: Path) -> Definition:
    """Return the file's fields, if it has any, and its text. Raise Invalid, naming it, if they cannot be read."""
    text = texts.read(path)
    opening = _OPENING.match(text)
    if not opening:
        return Definition(path, {}, text)
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise Invalid(f"{path}: its front matter has no closing `---` line")
    written = text[opening.end() : closing.start()]
    fields = documents.parse_yaml(_FIELD.sub(_quoted_if_needed, written), str(path), first_line=2) or {}
    if not isinstance(fields, dict):
        raise Invalid(f"{path}: its front matter must be `key: value` lines")
    stated = {str(name): value for name, value in fields.items() if value is not None}
    return Definition(path, stated, text[closing.end() :])


def _quoted_if_needed(line: re.Match[str]) -> str:
    """Claude takes lines such as `description: Use it when: ...` and `tools: *`, which YAML refuses."""
    name, value = line.groups()
    if name not in _PROSE_FIELDS and value.startswith(("[", "{")):
        return line[0]
    is_left_open = value[0] in "\"'" and value.count(value[0]) == 1  # it goes on in the next line
    if is_left_open:
        return line[0]
    try:
        yaml.safe_load(line[0])
    except (yaml.YAMLError, ValueError):
        return f"{name}: {json.dumps(value.strip(), ensure_ascii=False)}"
    return line[0]
