"""The instructions that Claude Code loads when an agent touches a file: nested CLAUDE.md files and rules with `paths`.

Claude loads them only along with the repository's settings, which a hosted session must not read. So the host finds
them by the same rules, and gives them to the model in its answers to hooks.
"""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

from pomelo.agents.claude import rules
from pomelo.core import texts
from pomelo.core.errors import Invalid

FILE_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
FILE_TOOLS = ("Read", "Edit", "Write", "NotebookEdit")
MAX_IMPORT_DEPTH = 4
MAX_COMMAND_WORDS = 50
MAX_EXPANSIONS = 1000
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
# Not read as YAML, which refuses a bare `**/*.py` that Claude takes.
_PATHS = re.compile(r"^paths:(.*(?:\n(?:[ \t#-].*)?)*)", re.MULTILINE)
_PATTERN = re.compile(r"""(?:\{[^}]*\}|[^,"'\n])+""")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_BLOCK_COMMENT = re.compile(r"(```.*?```)|^<!--.*?-->[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_MENTION = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")


@dataclass(frozen=True)
class Instruction:
    path: Path  # with its links resolved
    text: str
    imported: bool  # named by another file, or reached through a link


def touched_files(tool_name: str, tool_input: Any, cwd: str) -> list[Path]:
    """The files that a finished call has read or written, as far as its input tells."""
    if not isinstance(tool_input, dict):
        return []
    names = []
    if tool_name in FILE_TOOLS:
        names = [tool_input.get("file_path") or tool_input.get("notebook_path") or ""]
    elif tool_name == "Bash":
        try:
            names = shlex.split(tool_input.get("command", "")[:2000])[:MAX_COMMAND_WORDS]
        except ValueError:
            return []
    return _existing(names, Path(cwd))


def mentioned_files(text: str, folder: Path) -> list[Path]:
    """The files that a prompt or an instruction names with `@`."""
    names = _MENTION.findall(_CODE.sub("", text))
    return _existing([name.replace("\\ ", " ") for name in names], folder)


def for_file(file: Path, top: Path, loaded: list[Path]) -> list[Instruction]:
    """What applies to a file under `top`, outermost first. Claude has itself read what is unconditional in `loaded`."""
    found = []
    for folder in reversed(file.parents):
        if not folder.is_relative_to(top):
            continue
        is_nested = folder not in loaded
        names = FILE_NAMES if is_nested else ()
        for path in (*(folder / name for name in names), *_rule_files(folder)):
            patterns, text = _read(path)
            applies = rules.matches(patterns, file.relative_to(folder)) if patterns else is_nested
            if applies and text:
                found += _with_imports(Instruction(path.resolve(), text, imported=path.resolve() != path), top)
    return found


def _existing(names: list[str], folder: Path) -> list[Path]:
    paths = [os.path.normpath(os.path.join(folder, name)) for name in names]
    return [Path(path) for path in paths if os.path.isfile(path)]


def _rule_files(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, subfolders, names in os.walk(folder / ".claude/rules", followlinks=True):
        if os.path.realpath(parent) in seen:
            subfolders.clear()
            continue
        seen.add(os.path.realpath(parent))
        subfolders.sort()
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(".md"))


def _read(path: Path) -> tuple[list[str], str]:
    """A file's `paths` and its text. Both are empty if it is not there or is no text."""
    if not os.path.isfile(path):
        return [], ""
    try:
        text = texts.read(path)
    except Invalid:
        return [], ""
    patterns = []
    if front := _FRONT_MATTER.match(text):
        patterns = _patterns(front[1])
        text = text[front.end() :]
    return patterns, _BLOCK_COMMENT.sub(r"\1", text).strip()


def _patterns(front_matter: str) -> list[str]:
    """Empty for a rule that applies to every file."""
    value = _PATHS.search(front_matter)
    if not value:
        return []
    listed = re.sub(r"(^|\s)#.*|^\s*- ", "", value[1], flags=re.MULTILINE).strip()
    if listed.startswith("[") and listed.endswith("]"):
        listed = listed[1:-1]
    written = [pattern.strip() for pattern in _PATTERN.findall(listed) if pattern.strip()]
    patterns = [one.removesuffix("/**") for pattern in written for one in _expand_braces(pattern)]
    if set(patterns) == {"**"}:
        return []
    return patterns


def _expand_braces(pattern: str) -> Iterator[str]:
    """`*.{ts,tsx}` stands for `*.ts` and `*.tsx`."""
    choices = [part.split(",") for part in re.split(r"[{}]", pattern)]
    return map("".join, islice(product(*choices), MAX_EXPANSIONS))


def _with_imports(first: Instruction, top: Path) -> list[Instruction]:
    """Like Claude before a person has agreed to more, it reads nothing from outside the checkout."""
    found: dict[Path, Instruction] = {}

    def add(instruction: Instruction, depth: int) -> None:
        if instruction.path in found or not instruction.text or not instruction.path.is_relative_to(top):
            return
        found[instruction.path] = instruction
        if depth < MAX_IMPORT_DEPTH:
            for path in mentioned_files(instruction.text, instruction.path.parent):
                add(Instruction(path.resolve(), _read(path)[1], imported=True), depth + 1)

    add(first, 0)
    return list(found.values())
