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
        """Return a path that the project file gives relative to its own folder."""
        if not self.file or not relative:
            return None
        return self.file.parent / relative

    def argv(self, cwd: Path) -> list[str] | None:
        """Return the words of `command`, to be run in `cwd`.

        A word that names a file beside the project file becomes that file's path from `cwd`.
        """
        if not self.command or not self.file:
            return None
        words = split_command(typos.straighten(self.command), f"{self.file}: `command`")
        if self.file.parent == cwd:
            return words
        argv = []
        for word in words:
            path = os.path.join(self.file.parent, word)
            if path != word and os.path.isfile(path):
                word = os.path.join(".", os.path.relpath(path, cwd))
            argv.append(word)
        return argv


def split_command(command: str, source: str) -> list[str]:
    """Split a command into words as a shell would. No shell runs, so its operators are refused."""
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
    """Read the nearest project file in or above one of `folders`, or else return the defaults."""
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
        if key in _KEYS:
            continue
        meant = hints.nearest(key.strip().lower(), _KEYS, cutoff=0.8)
        if meant:
            raise Invalid(f"{file}:{_line(text, key)}: unknown key `{key}`; did you mean `{meant}`?")
    try:
        return Project.model_validate({**values, "file": file})
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        raise Invalid(f"{file}:{_line(text, key)}: `{key}`: {complaint(problem['msg'])}") from None


def _line(text: str, key: str) -> int:
    return text.count("\n", 0, max(text.find(key), 0)) + 1
