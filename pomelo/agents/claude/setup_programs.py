"""Finding the project's own programs in the command of a hook or an MCP server, and pointing it at other copies.

Such a command runs in the agent's checkout, so that a formatter works on the agent's files. Only the words that name
something to run, or something in `.claude`, are replaced. Nothing declares those, so they are known by their place in
the command: first, or after an interpreter or a wrapper such as `env`.
"""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl", ".php", ".sh", ".bash", ".jar")
_SHELL = re.compile(r"(ba|da|z|k)?sh")
_PYTHON = re.compile(r"python[\d.]*")
_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|python[\d.]*|node|tsx|ts-node|ruby|perl|php|pwsh|java|source|\.")
_WRAPPER = re.compile(r"env|exec|nohup|time|timeout|nice|xargs|uvx?|npx|pnpm|yarn|bunx?|deno|poetry|pipenv|bundle")
_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "!", "{")
_WRAPPERS_WORD = re.compile(r"run|exec|\{\}|[\d.]+[smh]?")
_OPTIONS_WITH_CODE = ("-r", "--require", "--import", "--loader")
_OPTIONS_WITH_VALUE = ("--with", "--python", "--project", "--extra", "--group", "--package", "--from", "-W", "-X", "-o")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=|--[\w-]+=")
_TOP_LEVEL = r"\$\(git rev-parse --show-toplevel\)"
_PROJECT_FOLDER = re.compile(rf"(?:\$CLAUDE_PROJECT_DIR|\$\{{CLAUDE_PROJECT_DIR(?::?-[^}}]*)?\}}|{_TOP_LEVEL})(?=/|$)")
_CURRENT_FOLDER = re.compile(r"(?:\$PWD|\$\{PWD\}|\$\(pwd\))(?=/|$)")
_NOT_LITERAL = re.compile(r"[$`*?\n\0]|^~|://")
_TOKEN = re.compile(
    rf"""(?P<comment>\#[^\n]*)
    |(?P<heredoc>(?<!<)<<-?[ ]*['"]?(?P<mark>\w+)['"]?.*?\n\t*(?P=mark)(?:\n|$))
    |(?P<redirection>\d*(?:&>>?|[<>]&|[<>]+))
    |(?P<operator>;;|[;&|\n()`])
    |(?P<continuation>\\\n)
    |(?P<word>(?:(?-x:{_TOP_LEVEL})|\$\(pwd\)|'[^']*'|"(?:\$\([^()]*\)|\\.|[^"\\])*+"|\\.|[^\s;&|()<>'"`\\])+)""",
    re.VERBOSE | re.DOTALL,
)
_SUBSTITUTION = re.compile(r"(?<=\$\()[^()]*(?=\))")
# `python -m` would look in the current folder first.
_RUN_MODULE = (
    "import runpy, sys; sys.path[:1] = {path!r}; runpy.run_module({module!r}, run_name='__main__', alter_sys=True)"
)
_REPLACED_MODULE = re.compile(r"-m\s+(?=-c 'import runpy, sys; )")  # the option that came before such a module

Locate = Callable[[str], str]  # from a path relative to the project's folder to the absolute one that is to be used
_Expected = Literal["command", "wrapped", "script", "code", "value", "shell text", "module", "folder", "argument"]


@dataclass
class _Position:
    """Where the reading of a command has got to."""

    folder: str | None = "."  # from which a relative path counts; None after a `cd` to an unknown one
    expected: _Expected = "command"  # what the next word is
    afterwards: _Expected = "argument"  # what follows the value of an option
    program: str = ""


@dataclass
class _Syntax:
    """Follows the structure of shell text, to tell the words of commands from lists, patterns and redirections."""

    position: _Position
    enclosing: list[_Position] = field(default_factory=list)  # at each parenthesis that is open
    is_in_data: bool = False  # in an array, or in the patterns of a `case`
    is_redirected: bool = False

    def take(self, token: re.Match[str]) -> bool:
        """Move past a token, and return whether it is a word of a command."""
        text = token[0]
        follows_redirection = self.is_redirected
        self.is_redirected = token.lastgroup == "redirection"
        if self.is_in_data:
            if text in (")", "esac"):
                self.is_in_data = False
                self.position = _Position(self.position.folder)
            return False
        opens_array = text == "(" and token.string.endswith("=", 0, token.start())
        opens_case = text == "case" and self.position.expected == "command"
        if opens_array or opens_case or text == ";;":
            self.is_in_data = True
        elif text == ")" and self.enclosing:
            self.position = self.enclosing.pop()
        elif token.lastgroup in ("operator", "heredoc"):
            if text == "(":
                self.enclosing.append(self.position)
            self.position = _Position(self.position.folder)
        else:
            return token.lastgroup == "word" and not follows_redirection
        return False


@dataclass(frozen=True)
class Programs:
    """Replaces each path of a program in a command with what `locate` returns for it."""

    root: Path  # the project's folder
    files: Path  # shows which paths exist: that folder, or a copy of its set-up
    locate: Locate
    is_in_script: bool = False  # there, a path in `.claude` may be one that the script compares others with

    def in_shell(self, text: str, folder: str | None = ".") -> str:
        """Return a shell command with its programs replaced."""
        syntax = _Syntax(_Position(folder))

        def convert(token: re.Match[str]) -> str:
            if syntax.take(token):
                return self._shell_word(token[0], syntax.position)
            return token[0]

        return _REPLACED_MODULE.sub("", _TOKEN.sub(convert, text))

    def in_script(self, text: str) -> str:
        """Return a shell script with its programs replaced."""
        return replace(self, is_in_script=True).in_shell(text)

    def in_words(self, words: list[str]) -> list[str]:
        """Return a program and its arguments, which no shell reads, with the programs replaced."""
        position = _Position()
        converted: list[str] = []
        for word in words:
            is_module = position.expected == "module"
            replacement = self._convert(word, position)
            if replacement and is_module:
                converted.pop()  # the `-m`
            converted += replacement or [word]
        return converted

    def _shell_word(self, written: str, position: _Position) -> str:
        try:
            word = " ".join(shlex.split(written))
        except ValueError:
            return written
        is_shell_text = position.expected == "shell text"
        if is_shell_text and written.startswith('"'):  # its variables are for the outer shell to expand
            self._convert("", position)
            return self._double_quoted_text(written, position)
        converted = self._convert(word, position)
        if converted is None:
            if written.startswith("'"):
                return written
            return _SUBSTITUTION.sub(lambda inner: self.in_shell(inner[0], position.folder), written)
        assignment = _ASSIGNMENT.match(word)
        if assignment and not is_shell_text:
            return assignment[0] + shlex.quote(converted[0].removeprefix(assignment[0]))
        return shlex.join(converted)

    def _double_quoted_text(self, written: str, position: _Position) -> str:
        inner = written[1:-1].replace('\\"', '"')
        converted = self.in_shell(inner, position.folder)
        if converted == inner or not written.endswith('"'):
            return written
        return '"' + converted.replace('"', '\\"') + '"'

    def _convert(self, word: str, position: _Position) -> list[str] | None:
        """Move the position past a word. Return the words that replace it, or None if it stays."""
        expected = position.expected
        if expected in ("code", "value", "shell text", "module", "folder"):
            position.expected = position.afterwards
        if expected == "shell text":
            return [self.in_shell(word, position.folder)]
        if expected == "module":
            return self._module(word, position)
        if expected == "folder":
            position.folder = self._name(word, position)
            return None

        assignment = _ASSIGNMENT.match(word)
        if assignment:
            name = self._name(word[assignment.end() :], position)
            is_anchored = _PROJECT_FOLDER.match(word, assignment.end())
            if name and (is_anchored or not self.is_in_script) and self._is_setup_file(name):
                return [assignment[0] + self.locate(name)]
            return None
        if expected in ("wrapped", "script") and word.startswith("-"):
            _take_option(word, position)
            return None
        if expected in ("command", "wrapped", "script"):
            _take_program(word, position)

        name = self._name(word, position)
        if name is None:
            return None
        if self._is_program(word, name, expected) or (self._is_setup_file(name) and not self.is_in_script):
            return [self.locate(name)]
        return None

    def _name(self, word: str, position: _Position) -> str | None:
        """Return the path from the project's folder that a word means, or None if it means none for certain."""
        folder = position.folder
        start = _PROJECT_FOLDER.match(word) or re.match(rf"{re.escape(str(self.root))}(?=/|$)", word)
        if start:
            folder = "."
        start = start or _CURRENT_FOLDER.match(word)
        if start:
            word = "." + word[start.end() :]
        if folder is None or not word or word.startswith("/") or _NOT_LITERAL.search(word):
            return None
        return os.path.normpath(os.path.join(folder, word))

    def _is_setup_file(self, name: str) -> bool:
        """In a script only a folder or another script counts, as in `HOOKS="$CLAUDE_PROJECT_DIR/.claude/hooks"`."""
        if not name.startswith(".claude/") or name.startswith(".claude/worktrees"):
            return False
        if self.is_in_script:
            return name in (".claude/hooks", ".claude/scripts") or name.endswith(SCRIPT_ENDINGS)
        return os.path.exists(self.files / name)

    def _is_program(self, word: str, name: str, expected: _Expected) -> bool:
        """A program that the project lacks counts too, or the agent could supply it."""
        if expected in ("argument", "value") or name == ".":
            return False
        if expected == "command":
            return "/" in word and not word.endswith("/") and not os.path.isdir(self.files / name)
        if word.startswith("@"):  # a package
            return False
        if word.startswith(("./", "../", "$", "/")) or name.startswith(".claude/") or name.endswith(SCRIPT_ENDINGS):
            return True
        if "/" in word:
            return os.path.exists(self.files / name)
        return expected == "script" and os.path.isfile(self.files / name)

    def _module(self, module: str, position: _Position) -> list[str] | None:
        """Return the arguments with which `python -m` runs a module of the project from its other copy."""
        if position.folder is None or not re.fullmatch(r"\w+(\.\w+)*", module):
            return None
        path = os.path.normpath(os.path.join(position.folder, *module.split(".")))
        for name in (f"{path}.py", f"{path}/__main__.py"):
            if os.path.isfile(self.files / name):
                top = os.path.normpath(os.path.join(position.folder, module.partition(".")[0]))
                if name == f"{top}.py":
                    top = name
                return ["-c", _RUN_MODULE.format(path=[os.path.dirname(self.locate(top))], module=module)]
        return None


def is_shell_script(path: Path) -> bool:
    """Return whether a file is a script for a POSIX shell."""
    with open(path, "rb") as file:
        first_line = file.readline(200)
    if first_line.startswith(b"#!"):
        return bool(re.search(rb"\b(ba|da|z|k)?sh\b", first_line))
    return path.suffix in (".sh", ".bash")


def _take_program(word: str, position: _Position) -> None:
    """Note what follows the word that names a command, or an interpreter's script."""
    expected = position.expected
    program = os.path.basename(word)
    if word in _KEYWORDS or (expected == "wrapped" and _WRAPPERS_WORD.fullmatch(word)):
        return
    position.program = program
    position.afterwards = "argument"
    if expected == "script":
        position.expected = "argument"
    elif word in ("cd", "pushd"):
        position.expected = "folder"
    elif _INTERPRETER.fullmatch(program):
        position.expected = "script"
    elif _WRAPPER.fullmatch(program):
        position.expected = "wrapped"
    else:
        position.expected = "argument"


def _take_option(option: str, position: _Position) -> None:
    """Note what follows an option of an interpreter or a wrapper."""
    is_shell = _SHELL.fullmatch(position.program)
    position.afterwards = position.expected
    if is_shell and re.fullmatch(r"-\w*c", option):
        position.expected, position.afterwards = "shell text", "argument"
    elif option == "-m" and _PYTHON.fullmatch(position.program):
        position.expected, position.afterwards = "module", "argument"
    elif not is_shell and position.expected == "script" and option in ("-c", "-e", "-p", "--eval"):
        position.expected = "argument"
    elif option == "--directory":
        position.expected = "folder"
    elif option in _OPTIONS_WITH_CODE and position.expected == "script":
        position.expected = "code"
    elif option in _OPTIONS_WITH_VALUE or (is_shell and option.endswith("o")):
        position.expected = "value"
