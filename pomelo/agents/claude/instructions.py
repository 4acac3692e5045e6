"""The instructions that Claude Code loads when an agent touches a file: nested CLAUDE.md files and rules with `paths`.

Claude loads them only along with the repository's settings, which a hosted session must not read. So Pomelo finds
them by the same rules, and gives them to the model in its answers to hooks.
"""

import asyncio
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Any

from pomelo.agents.claude import rules
from pomelo.agents.claude.hooks import Hook
from pomelo.core import texts
from pomelo.core.errors import Invalid
from pomelo.core.records import Workspace

FILE_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
FILE_TOOLS = ("Read", "Edit", "Write", "NotebookEdit")
MAX_CONTEXT_BYTES = 9_900  # of a hook's answer that is longer than 10,000 characters, the model gets only the start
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


@dataclass
class _Context:
    """What the main agent, or one subagent, has been given."""

    given: set[Path] = field(default_factory=set)
    unsent: str = ""


class GivenInstructions:
    """Gives the model each instruction once, when it first touches a file that the instruction covers."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._contexts: defaultdict[str | None, _Context] = defaultdict(_Context)  # by the subagent's id

    def forget(self, agent_id: str | None = None) -> None:
        """Start afresh, because the main agent's context was cleared or compacted, or that subagent has ended."""
        self._contexts.pop(agent_id, None)

    async def next_text(self, hook: Hook, may_read: Callable[[Instruction], Awaitable[bool]]) -> str:
        """Return what to add to this hook's answer. What does not fit goes with the next."""
        context = self._contexts[hook.agent_id]
        if self._workspace.checkouts and (hook.tool_name or "@" in hook.prompt):
            for found in await asyncio.to_thread(self._find, hook):
                if found.path in context.given:
                    continue
                context.given.add(found.path)
                if await may_read(found):
                    context.unsent += f"Contents of {found.path}:\n\n{found.text}\n\n"
        text = _fitting_start(context.unsent)
        context.unsent = context.unsent[len(text) :]
        return text.strip()

    def _find(self, hook: Hook) -> list[Instruction]:
        """Return the instructions for the files that a hook's call or prompt names. Blocks."""
        cwd = hook.cwd or self._workspace.path
        files = touched_files(hook.tool_name, hook.tool_input, cwd)
        files += mentioned_files(hook.prompt[:MAX_CONTEXT_BYTES], Path(cwd))
        if not files:
            return []
        folders = [self._workspace.path, *(checkout.path for checkout in self._workspace.checkouts)]
        loaded = sorted(Path(folder).resolve() for folder in folders)
        found = []
        for file in files:
            real = file.parent.resolve() / file.name
            tops = [folder for folder in loaded if real.is_relative_to(folder)]
            if tops:
                found += for_file(real, tops[0], loaded)
        return found


def _fitting_start(text: str) -> str:
    """Return as much of the text as one answer can hold, in whole lines if possible."""
    encoded = text[:MAX_CONTEXT_BYTES].encode()
    start = encoded[:MAX_CONTEXT_BYTES].decode(errors="ignore")
    if start == text or "\n" not in start:
        return start
    return start[: start.rindex("\n") + 1]


def touched_files(tool_name: str, tool_input: Any, cwd: str) -> list[Path]:
    """Return the files that a finished call has read or written, as far as its input tells."""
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
    """Return the files that a prompt or an instruction names with `@`."""
    names = _MENTION.findall(_CODE.sub("", text))
    return _existing([name.replace("\\ ", " ") for name in names], folder)


def for_file(file: Path, top: Path, loaded: list[Path]) -> list[Instruction]:
    """Return what applies to a file under `top`, outermost first.

    Claude has itself read the unconditional instructions of the folders in `loaded`.
    """
    found = []
    for folder in reversed(file.parents):
        if not folder.is_relative_to(top):
            continue
        is_nested = folder not in loaded
        paths = list(_rule_files(folder))
        if is_nested:
            paths = [folder / name for name in FILE_NAMES] + paths
        for path in paths:
            patterns, text = _read(path)
            applies = is_nested
            if patterns:
                applies = rules.matches(patterns, file.relative_to(folder))
            if applies and text:
                real = path.resolve()
                found += _with_imports(Instruction(real, text, imported=real != path), top)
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
    """Return a file's `paths` and its text. Both are empty if it is not there or is no text."""
    if not os.path.isfile(path):
        return [], ""
    try:
        text = texts.read(path)
    except Invalid:
        return [], ""
    patterns = []
    front = _FRONT_MATTER.match(text)
    if front:
        patterns = _patterns(front[1])
        text = text[front.end() :]
    return patterns, _BLOCK_COMMENT.sub(r"\1", text).strip()


def _patterns(front_matter: str) -> list[str]:
    """Return the patterns of a rule's `paths`.

    There are none for a rule that applies to every file.
    """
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
    """Return the instruction and all that it imports.

    Like Claude by default, read nothing outside `top`.
    """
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
