"""Finding the files that a policy needs. Each name is a path from the project's folder, `root`.

Nothing declares those files, so they are found by reading the command, and each script that it leads to, for words that
name a file of the project.
"""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from pomelo.runner.command import COMMAND_MARK
from pomelo.vcs import git

MAX_FILES = 200
MAX_FILES_IN_FOLDER = 30  # a larger folder that a policy names is the project's code, not the policy's
MAX_SCRIPT_CHARACTERS = 256 * 1024
SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh")
# The files in which a program such as `make` looks up what to run.
RECIPE_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
    "npm": ("package.json",),
    "pnpm": ("package.json",),
    "yarn": ("package.json",),
    "bun": ("package.json",),
}
GIT_ENV = {COMMAND_MARK: "1"}  # a host ends a child without this mark, as one that a dead agent left
_WORD = re.compile(r"[\w.@+/-]{1,200}")
_QUOTED = re.compile(r"""(?<=["'])[^"'\n\0]{1,200}(?=["'])""")
_VARYING = r"\*|\$?\{[^{}\s]*\}|\$\w+|%s"  # a wildcard, or a variable in a shell word or a format string
_VARYING_WORD = re.compile(rf"(?:{_VARYING}|[\w.@+/-]){{1,200}}")
_LISTS_A_FOLDER = re.compile(r"\b(?:listdir|scandir|iterdir|readdir(?:Sync)?|r?glob|walk|find)\b|\$\(ls ")


def named_files(command: str, root: Path) -> list[str]:
    """Return the files of the project that a policy's command itself names."""
    return [name for name in _mentions(command, root, root) if os.path.isfile(root / name)]


def files_of(command: str, root: Path) -> list[str]:
    """Return the files that the command names, and the tracked files that its scripts name in turn."""
    recipes: list[str] = []
    for word in command.split():
        recipes += RECIPE_FILES.get(word, ())
    found = named_files(" ".join([command, *recipes]), root)

    def add_tracked(text: str, folder: Path) -> None:
        for name in tracked(root, _mentions(text, folder, root)):
            if name not in found:
                found.append(name)

    add_tracked(command, root)
    for name in found:  # the list grows as it is read
        if len(found) >= MAX_FILES:
            break
        path = root / name
        if name in recipes or _is_script(path):
            add_tracked(_read_script(path), path.parent)
    return found


def computed_files(command: str, root: Path, known: list[str]) -> list[str]:
    """Return the further tracked files that the command or its `known` scripts may find by a pattern or in a folder.

    The smallest groups come first, since a large one is more likely the project's code.
    """
    texts = [(command, root)]
    texts += [(_read_script(root / name), (root / name).parent) for name in known if _is_script(root / name)]
    groups = []
    for text, folder in texts:
        if _LISTS_A_FOLDER.search(text):
            groups += [tracked(root, [name], MAX_FILES) for name in _mentions(text, folder, root)]
        for pattern in _patterns(text):
            groups += [_tracked_matches(pattern, start, root) for start in {folder, root}]

    found: set[str] = set()
    for group in sorted(groups, key=len):
        small = {name for name in group if os.path.getsize(root / name) <= MAX_SCRIPT_CHARACTERS}
        widened = found | small.difference(known)
        if len(widened) <= MAX_FILES:
            found = widened
    return sorted(found)


def _patterns(text: str) -> list[str]:
    """Return each word that has a wildcard or a variable as a glob: `rules-*.txt` for `rules-$role.txt`."""
    words = {re.sub(f"(?:{_VARYING})+", "*", word) for word in _VARYING_WORD.findall(text)}
    words |= {word.removeprefix("*/") for word in words}  # as in "$here/*.txt"
    return sorted({word.lstrip("/") for word in words if "*" in word and re.search(r"\w", word)})


def _tracked_matches(pattern: str, start: Path, root: Path) -> list[str]:
    """Return the tracked files that a glob matches from the folder `start`."""
    if next(glob.iglob(pattern, root_dir=start, include_hidden=True), None) is None:  # most words are no path
        return []
    output = git.attempt(start, "--glob-pathspecs", "ls-files", "-z", "--", pattern, env=GIT_ENV).stdout
    return [os.path.relpath(start / name, root) for name in output.split("\0") if os.path.isfile(start / name)]


def _read_script(path: Path) -> str:
    with open(path, encoding="utf-8", errors="replace") as script:
        return script.read(MAX_SCRIPT_CHARACTERS)


def _is_script(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"#!" or path.suffix in SCRIPT_ENDINGS


def _mentions(text: str, folder: Path, root: Path) -> list[str]:
    """Return the files and folders of the repository that a word of the text names, from `folder` or from `root`."""
    repository = _enclosing_repository(root)
    spellings = set()
    for word in {*_WORD.findall(text), *_QUOTED.findall(text)}:
        spellings |= _spellings(word)

    found = set()
    for spelling in spellings:
        for start in {folder, root}:
            path = os.path.normpath(os.path.join(start, spelling))
            # The project's folder and those above it hold everything, so naming one says nothing.
            if path.startswith(f"{repository}/") and not root.is_relative_to(path) and os.path.exists(path):
                found.add(os.path.relpath(path, root))
    return sorted(found)


def _enclosing_repository(root: Path) -> Path:
    """Return the top of the repository that holds the project's folder, or that folder if none does."""
    for folder in (root, *root.parents):
        if (folder / ".git").exists():
            return folder
    return root


def _spellings(word: str) -> set[str]:
    """Return the paths that a word may mean: itself, a Python module, or a script without its ending."""
    relative = word.lstrip("/")  # a slash remains of "$(dirname $0)/rules"
    module = relative.strip(".").replace(".", "/")
    scripts = [relative + ending for ending in SCRIPT_ENDINGS]
    return {word, relative, module, f"{module}.py", *scripts}


def tracked(root: Path, names: Iterable[str], most_in_folder: int = MAX_FILES_IN_FOLDER) -> list[str]:
    """Return the files that git tracks among the names, and in the small folders among them. A log is not tracked."""
    options = ("--literal-pathspecs", "ls-files", "--recurse-submodules", "-z")
    found = []
    for name in names:
        parent, last = os.path.split(name)
        output = git.attempt(root / parent, *options, "--", last, env=GIT_ENV).stdout
        listed = [os.path.join(parent, file) for file in output.split("\0")[:-1]]
        if len(listed) <= most_in_folder:
            found += [file for file in listed if os.path.isfile(root / file)]
    return found
