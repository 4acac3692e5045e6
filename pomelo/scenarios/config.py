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
    """Read a list of names that may also be written as one name, or as several with commas."""
    if isinstance(value, str):
        value = value.split(",")
    elif not isinstance(value, list):
        value = [value]
    names = []
    for item in value:
        if type(item) in (str, int):
            item = str(item).strip()
        if item != "":
            names.append(item)
    return names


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
    """Return the settings, and the line that each key is on."""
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
    """Reword a message of pydantic's so that it can follow the name of a field."""
    return re.sub(r"^(Value error,|Input|String|Value|List)\s", "it ", message)


def _blocks(section: Section) -> list[tuple[str, int]]:
    """Return the text and first line of each fenced block, and then of the text outside them."""
    blocks = []
    skipped: set[int] = set()  # the lines of fenced blocks and of comments
    for token in section.tokens:
        if token.type in ("fence", "html_block") and token.map:
            first, last = token.map
            skipped.update(range(first + 1, last + 1))
            if token.type == "fence":
                blocks.append((token.content, first + 2))
    bare = []
    for number, line in enumerate(section.lines, section.first_line):
        line = re.sub(r"^[-*] (?=\w+:)", "", line)
        is_prose = bool(blocks) and not _looks_like_setting(line)
        is_rule = re.fullmatch(r"[-*_]{3,}", line)
        if number in skipped or is_prose or is_rule:
            line = ""
        bare.append(line)
    return [*blocks, ("\n".join(bare), section.first_line)]


def _looks_like_setting(line: str) -> bool:
    """Tell a setting from the prose that may stand beside a fenced block."""
    is_pair = re.match(r"\w+: +\S+$|\w+: +\[", line)
    is_list_item = re.match(r"\s+- \S+$", line)
    has_known_key = line.partition(":")[0].lower() in _BY_SPELLING
    return bool(is_pair or is_list_item or has_known_key)


def _pairs(section: Section, text: str, first_line: int) -> list[tuple[str, Any, int]]:
    """Return the key, value and line of each setting in a block of YAML."""
    values = documents.parse_yaml(text, section.source, first_line)
    node = yaml.compose(text, yaml.CSafeLoader)
    if values is None or node is None:
        return []
    if not isinstance(values, dict):
        line = first_line + node.start_mark.line
        raise section.error(line, "write each setting as `key: value`, with a space after the colon")
    pairs = []
    for key, _ in node.value:
        pairs.append((str(key.value), values.get(key.value), first_line + key.start_mark.line))
    return pairs
