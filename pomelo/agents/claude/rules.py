"""The `deny` and `ask` rules of a project's Claude settings.

A rule is a tool's name, with or without a pattern in brackets. The pattern of `Read` and `Edit` is a path in the syntax
of .gitignore: `//path` is absolute, `~/path` is in the home folder, `/path` starts at the folder of the settings file,
and any other starts at the folder that Claude was started in. `!path` is an exception to the rules before it.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pathspec

from pomelo.core import documents, requests, texts
from pomelo.core.errors import Invalid
from pomelo.core.restrictions import Rules
from pomelo.core.wire import Model

FILE_NAMES: tuple[str, ...] = (".claude/settings.json", ".claude/settings.local.json")
_RULE = re.compile(r"[\w*][\w.*-]*(\(.*\))?", re.DOTALL)
_PATH_RULE = re.compile(r"(Read|Edit)\((.+)\)", re.DOTALL)
# The other tools to which Claude applies a rule for one tool.
_ALSO_COVERS = {"Read": ("Bash", "Glob", "Grep"), "Edit": ("Bash", "NotebookEdit", "Write"), "Task": ("Agent",)}


class _Permissions(Model):
    deny: list[str] = []
    ask: list[str] = []


class _Settings(Model):
    permissions: _Permissions = _Permissions()


def tool_of(rule: str) -> str:
    """Return the tool that a rule is about: `Bash` for `Bash(git diff:*)`."""
    return rule.partition("(")[0]


def read(folder: Path, place: str) -> list[Rules]:
    """Return the rules in `folder`, whose counterpart in a workspace is `place`. An unreadable file is an error."""
    found = []
    for name in FILE_NAMES:
        if os.path.lexists(folder / name):
            permissions = _read_file(folder / name)
            if permissions.deny or permissions.ask:
                found.append(Rules(folder=place, deny=permissions.deny, ask=permissions.ask))
    return found


def _read_file(path: Path) -> _Permissions:
    if path.exists() and not path.is_file():
        raise Invalid(f"{path} is no file, so its deny rules cannot be read")
    text = texts.read(path)
    if not text.strip():
        return _Permissions()
    settings = documents.parse_json(text, str(path))
    if not isinstance(settings, dict):
        raise Invalid(f"{path} must hold a JSON object")
    permissions = requests.parse(_Settings, settings, str(path)).permissions
    deny = [rule.strip() for rule in permissions.deny]
    ask = [rule.strip() for rule in permissions.ask]
    for rule in (*deny, *ask):
        if not _RULE.fullmatch(rule):
            raise Invalid(f"{path}: bad rule {rule[:60]!r}: write it like WebFetch or Read(./secrets/**)")
    return _Permissions(deny=deny, ask=ask)


def for_session(files: Iterable[Rules], cwd: str, root: str) -> dict[str, list[str]]:
    """Return the `permissions` for a session that works in `cwd`. They cover the project's folder, `root`, too.

    An exception, such as `Read(!sample.env)`, lifts the rules before it. So that it lifts none of another file,
    the first file with exceptions comes first, and the exceptions of the others are left out.
    """
    permissions: dict[str, list[str]] = {"deny": [], "ask": []}
    ordered = sorted(files, key=lambda file: not _has_exceptions(file))
    for number, file in enumerate(ordered):
        for kind, rules in (("deny", file.deny), ("ask", file.ask)):
            for rule in rules:
                if not _is_exception(rule):
                    permissions[kind] += _placed(rule, file.folder, cwd, root)
                elif number == 0 and file.folder == ".":
                    permissions[kind].append(rule)
    return permissions


def in_project_folder(bans: Iterable[str], cwd: str, root: str) -> list[str]:
    """Return the rules that extend a session's bans on paths under `cwd` to the same paths under `root`."""
    extended = []
    for ban in bans:
        if not _is_exception(ban):
            extended += _placed(ban, ".", cwd, root)[1:]
    return extended


def may_ask_about(files: Iterable[Rules], tool_name: str) -> bool:
    """Return whether an `ask` rule covers some uses of that tool. Claude alone knows which."""
    for file in files:
        for rule in file.ask:
            name = tool_of(rule)
            patterns = (name, f"{name}__*", *_ALSO_COVERS.get(name, ()))  # a rule can name a whole MCP server
            if any(fnmatchcase(tool_name, pattern) for pattern in patterns):
                return True
    return False


def ban_on_editing(path: Path) -> str:
    """Return a rule for Claude's command line that covers editing that file."""
    pattern = _escaped(str(path)).replace(")", "?")  # there any `)` ends a rule, so a wildcard stands for it
    return f"Edit(/{pattern})"


def for_file(tool_name: str, path: Path) -> str:
    """Return a rule for Claude's settings that covers reading or editing that file."""
    return f"{tool_name}(/{_escaped(os.path.realpath(path))})"


def for_folder(tool_name: str, folder: Path) -> str:
    """Return a rule for Claude's settings that covers reading or editing anything in that folder."""
    return f"{tool_name}(/{_escaped(os.path.realpath(folder))}/**)"


def bans_reading(bans: Iterable[str], path: Path, cwd: str, home: str) -> bool:
    """Return whether one of a session's deny rules covers reading that file. Exceptions are not made."""
    patterns = []
    for rule in bans:
        match = _PATH_RULE.fullmatch(rule)
        if not match or match[1] != "Read" or _is_exception(rule):
            continue
        pattern = match[2]
        if pattern.startswith("//"):
            patterns.append(pattern[1:])
        elif pattern.startswith("~/"):
            patterns.append(_escaped(os.path.realpath(home)) + pattern[1:])
        else:
            patterns.append(_escaped(os.path.realpath(cwd)) + _from_its_folder(pattern))
    return matches(patterns, path.relative_to("/"))


def matches(patterns: list[str], path: Path) -> bool:
    """Return whether patterns in the syntax of .gitignore match a relative path. A malformed one matches nothing."""
    valid: list[Any] = []
    for pattern in patterns:
        with suppress(ValueError):
            valid += pathspec.GitIgnoreSpec.from_lines([pattern]).patterns
    return pathspec.GitIgnoreSpec(valid).match_file(path)


def _has_exceptions(file: Rules) -> bool:
    return any(_is_exception(rule) for rule in (*file.deny, *file.ask))


def _is_exception(rule: str) -> bool:
    return rule.startswith(("Read(!", "Edit(!"))


def _placed(rule: str, folder: str, cwd: str, root: str) -> list[str]:
    """Return the rule that applies one of `folder` to its counterpart under `cwd`, and then any for its original.

    Claude gets the rule in a settings file that lies elsewhere, so a path that starts at that file is made absolute.
    """
    match = _PATH_RULE.fullmatch(rule)
    if not match or match[2].startswith(("//", "~/")):
        return [rule]
    tool, pattern = match.groups()
    counterpart = os.path.realpath(os.path.join(cwd, folder))
    original = os.path.realpath(os.path.join(root, folder))
    placed = [rule]
    if pattern.startswith("/") or folder != ".":
        placed = [f"{tool}(/{_escaped(counterpart)}{_from_its_folder(pattern)})"]
    if not Path(counterpart).is_relative_to(original):
        placed.append(f"{tool}(/{_escaped(original)}{_from_its_folder(pattern)})")
    return placed


def _from_its_folder(pattern: str) -> str:
    """Return the pattern with a leading slash. A single name, such as `.env` or `./secrets/**`, has any depth."""
    if pattern.startswith("/"):
        return pattern
    pattern = pattern.removeprefix("./")
    if "/" in pattern.removesuffix("/**").rstrip("/"):
        return f"/{pattern}"
    return f"/**/{pattern}"


def _escaped(path: str) -> str:
    """Return a pattern that matches only that path."""
    return re.sub(r"[*?\[\]\\]", r"\\\g<0>", path)
