"""The project file, which holds the defaults of the scenarios in and below its folder."""

import os
import shlex
from pathlib import Path

from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from pomelo.core import documents, hints, texts
from pomelo.core.errors import Invalid
from pomelo.scenarios import typos
from pomelo.scenarios.config import Names, complaint
from pomelo.scenarios.scenario import Threshold

FILE_NAMES = (".pome.json", "pome.json", "pome.yaml", "pome.yml", "pome.config.json")
_KEYS = ("twins", "command", "tasks", "scenarios", "artifacts_dir", "pass_threshold", "passThreshold", "agent")


class Project(BaseModel):
    file: Path | None = None
    twins: Names = []
    command: str | None = Field(default=None, validation_alias=AliasChoices("command", AliasPath("agent", "command")))
    tasks: str | None = Field(default=None, validation_alias=AliasChoices("tasks", "scenarios"))
    artifacts_dir: str | None = None
    pass_threshold: Threshold = Field(default=100, validation_alias=AliasChoices("pass_threshold", "passThreshold"))

    def path(self, relative: str | None) -> Path | None:
        return self.file.parent / relative if self.file and relative else None

    def argv(self, cwd: Path) -> list[str] | None:
        """`command`, to be run in `cwd`: words that name a file beside the project file lead there."""
        if not self.command or not self.file:
            return None
        words = split_command(typos.straighten(self.command), f"{self.file}: `command`")
        if self.file.parent == cwd:
            return words
        moved = [os.path.join(self.file.parent, word) for word in words]
        return [
            os.path.join(".", os.path.relpath(path, cwd)) if path != word and os.path.isfile(path) else word
            for word, path in zip(words, moved, strict=True)
        ]


def split_command(command: str, source: str) -> list[str]:
    """Words as a shell would split them. No shell runs, so its operators are refused, not passed on."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise Invalid(f"{source}: {str(error).lower()} in {command!r}") from None
    if "\0" in command:
        raise Invalid(f"{source} holds a NUL character; remove it")
    if not words:
        raise Invalid(f"{source} is empty; name the agent's command")
    for word in words:
        if word in ("|", "||", "&&", ";", ">", ">>", "<", "2>&1") and word in command.split():
            raise Invalid(f"{source}: no shell runs the command, so `{word}` does nothing; use sh -c '...'")
    return words


def find(*folders: Path) -> Project:
    """The nearest project file in or above the first of `folders` that has one; else the defaults."""
    for start in folders:
        for folder in (start, *start.parents):
            files = [folder / name for name in FILE_NAMES if os.path.isfile(folder / name)]
            if len(files) > 1:
                raise Invalid(f"{folder} has both {files[0].name} and {files[1].name}; keep one")
            if files:
                return read(files[0])
    return Project()


def read(file: Path) -> Project:
    text = texts.read(file)
    if file.suffix == ".json":
        values = typos.parse_json(text, str(file))
    else:
        values = documents.parse_yaml(typos.as_yaml(text), str(file))
    if not isinstance(values, dict):
        raise Invalid(f'{file}:1: should hold settings, such as {{"twins": ["github"]}}')
    values = {str(key): value for key, value in values.items() if value is not None}
    # Other tools keep their own keys in this file, so only a near miss of ours is an error.
    for key in values:
        if key not in _KEYS and (meant := hints.nearest(key.strip().lower(), _KEYS, cutoff=0.8)):
            raise Invalid(f"{file}:{_line(text, key)}: unknown key `{key}`; did you mean `{meant}`?")
    try:
        return Project.model_validate({**values, "file": file})
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        raise Invalid(f"{file}:{_line(text, key)}: `{key}`: {complaint(problem['msg'])}") from None


def _line(text: str, key: str) -> int:
    return text.count("\n", 0, max(text.find(key), 0)) + 1
