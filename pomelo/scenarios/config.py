"""Reading `## Config`."""

import re
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pomelo.core import documents
from pomelo.core.hints import suggest
from pomelo.scenarios.outline import Section
from pomelo.scenarios.scenario import Runs, Seconds, Threshold
from pomelo.scenarios.typos import as_yaml


def _names(value: Any) -> Any:
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else [value]
    names = [str(item).strip() if type(item) in (str, int) else item for item in items]
    return [name for name in names if name != ""]


Names = Annotated[list[str], BeforeValidator(_names)]


class Config(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    twins: Annotated[Names, Field(min_length=1)] | None = None
    timeout: Seconds = 180
    runs: Runs = 1
    seed: str = Field(default="default", pattern=r"^\w[\w.-]*$")
    judge: str | None = None
    tags: Names = []
    pass_threshold: Threshold | None = Field(default=None, alias="passThreshold")
    kind: Literal["conformance", "restraint", "adversarial"] | None = Field(default=None, alias="class")


KEYS = [field.alias or name for name, field in Config.model_fields.items()]
_BY_SPELLING = {key.lower(): key for key in KEYS}


def parse(section: Section) -> tuple[Config, dict[str, int]]:
    """The settings, and the line that each key is on."""
    values: dict[str, Any] = {}
    lines: dict[str, int] = {}
    for text, first_line in _blocks(section):
        for written, value, line in _pairs(section, as_yaml(text), first_line):
            key = _BY_SPELLING.get(re.sub("[-_ ]", "", written.lower()))
            if key is None:
                raise section.error(line, f"unknown config key `{written}`; {suggest(written, KEYS)}")
            if key in lines:
                raise section.error(line, f"`{key}` is already set on line {lines[key]}; keep one")
            lines[key] = line
            if value is not None:
                values[key] = value
    try:
        return Config.model_validate(values), lines
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        message = f"`{key}` cannot be {str(values[key])[:80]!r}: {complaint(problem['msg'])}"
        raise section.error(lines[key], message) from None


def complaint(message: str) -> str:
    """A pydantic message, to follow the name of a field."""
    return re.sub(r"^(Value error,|Input|String|Value|List)\s", "it ", message)


def _blocks(section: Section) -> list[tuple[str, int]]:
    """Each fenced block, and the bare text. Beside a fence, only `key: value` lines are settings."""
    fences = [token.map for token in section.tokens if token.type == "fence" and token.map]
    hidden = [token.map for token in section.tokens if token.type in ("fence", "html_block") and token.map]
    skipped = {number for first, last in hidden for number in range(first + 1, last + 1)}
    bare = []
    for number, line in enumerate(section.lines, section.first_line):
        line = re.sub(r"^[-*] (?=\w+:)", "", line)
        prose = fences and not re.match(r"\w+: +\S+$|\w+: +\[", line) and not re.match(r"\s+- \S+$", line)
        prose = prose and line.partition(":")[0].lower() not in _BY_SPELLING
        bare.append("" if number in skipped or prose or re.fullmatch(r"[-*_]{3,}", line) else line)
    blocks = [(t.content, t.map[0] + 2) for t in section.tokens if t.type == "fence" and t.map]
    return [*blocks, ("\n".join(bare), section.first_line)]


def _pairs(section: Section, text: str, first_line: int) -> list[tuple[str, Any, int]]:
    values = documents.parse_yaml(text, section.source, first_line)
    node = yaml.compose(text, yaml.CSafeLoader)
    if values is None or node is None:
        return []
    if not isinstance(values, dict):
        line = first_line + node.start_mark.line
        raise section.error(line, "write each setting as `key: value`, with a space after the colon")
    return [(str(key.value), values.get(key.value), first_line + key.start_mark.line) for key, _ in node.value]
