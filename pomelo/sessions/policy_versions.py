"""Recording a policy as it is now, and running that version after the project's folder has changed.

A version is the policy's command and the files that the command needs. Nothing declares those files, so they are
found by reading the command, and each script that it leads to, for words that name a file of the project.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.restrictions import PolicyFile, PolicyVersion
from pomelo.runner.command import COMMAND_MARK
from pomelo.vcs import git
from pomelo.workspaces import config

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
_GIT_ENV = {COMMAND_MARK: "1"}  # a host ends a child without this mark, as one that a dead agent left
_WORD = re.compile(r"[\w.@+/-]{1,200}")
_QUOTED = re.compile(r"""(?<=["'])[^"'\n\0]{1,200}(?=["'])""")


def record(root: Path) -> PolicyVersion | None:
    """Return the version of the policy that the project has now, or None if it has none. Its files go into git."""
    settings = config.load(root).agents
    if not settings.policy or not settings.policy.strip():
        return None
    files = {name: _store(root / name) for name in _files_of(settings.policy, root)}
    return PolicyVersion(command=settings.policy, timeout=settings.policy_timeout, files=files)


def is_current(version: PolicyVersion, root: Path) -> bool:
    """Return whether the project's folder still holds exactly that version."""
    try:
        command = config.load(root).agents.policy
    except (PomeloError, OSError):
        return False
    if command != version.command:
        return False
    return all(_is_unchanged(root / name, file) for name, file in version.files.items())


def restore(version: PolicyVersion, root: Path, folder: Path) -> tuple[str, Path]:
    """Make a copy of the project in `folder` that has the version's own files, and links to everything else.

    Return the command that runs that copy, and the folder to run it in.
    """
    files = {Path(os.path.normpath(root / name)): file for name, file in version.files.items()}
    top = Path(os.path.commonpath([root, *files]))  # a policy's file may lie above the project's folder

    def copy_of(path: Path) -> Path:
        return folder / path.relative_to(top)

    # The folders on the way to the project's root or to one of the files cannot be links.
    parents = {root, *root.parents}
    for path in files:
        parents.update(path.parents)
    copied_folders = [parent for parent in parents if parent.is_relative_to(top)]

    shutil.rmtree(folder, ignore_errors=True)
    for original in copied_folders:
        copy_of(original).mkdir(parents=True, exist_ok=True)
    for path, file in files.items():
        copy_of(path).write_bytes(_content(path, file))
        copy_of(path).chmod(0o700 if file.executable else 0o600)
    for original in copied_folders:
        for entry in original.glob("*"):
            if entry.name != "__pycache__" and not os.path.lexists(copy_of(entry)):
                copy_of(entry).symlink_to(entry)
    return version.command.replace(f"{top}/", f"{folder}/"), copy_of(root)


def _store(path: Path) -> PolicyFile:
    """Put a file's content into git, and return its record."""
    # Git runs beside the file, which may lie in a submodule or in one of a project's several repositories.
    stored = git.attempt(path.parent, "hash-object", "-w", "--no-filters", "--", path.name, env=_GIT_ENV)
    return PolicyFile(sha256=_sha256(path), blob=stored.stdout.strip() or None, executable=os.access(path, os.X_OK))


def _content(path: Path, file: PolicyFile) -> bytes:
    """Return what a file held when it was recorded."""
    if _is_unchanged(path, file):
        return path.read_bytes()
    folder = next(parent for parent in path.parents if parent.is_dir())
    if file.blob is None or git.attempt(folder, "cat-file", "-e", file.blob, env=_GIT_ENV).returncode:
        raise PomeloError(f"{path} is not as it was when this work began, and git has no copy; put it back")
    return git.pipe(folder, "cat-file", "blob", file.blob, env=_GIT_ENV)


def _is_unchanged(path: Path, file: PolicyFile) -> bool:
    try:
        return _sha256(path) == file.sha256
    except OSError:
        return False


def _sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# Finding a policy's files. Each name is a path from the project's folder, `root`.


def named_files(command: str, root: Path) -> list[str]:
    """Return the files of the project that a policy's command itself names."""
    return [name for name in _mentions(command, root, root) if os.path.isfile(root / name)]


def _files_of(command: str, root: Path) -> list[str]:
    """Return the files that the command names, and the tracked files that its scripts name in turn."""
    recipes: list[str] = []
    for word in command.split():
        recipes += RECIPE_FILES.get(word, ())
    found = named_files(" ".join([command, *recipes]), root)

    def add_tracked(text: str, folder: Path) -> None:
        for name in _tracked(root, _mentions(text, folder, root)):
            if name not in found:
                found.append(name)

    add_tracked(command, root)
    for name in found:  # the list grows as it is read
        if len(found) >= MAX_FILES:
            break
        path = root / name
        if name in recipes or _is_script(path):
            with open(path, encoding="utf-8", errors="replace") as script:
                add_tracked(script.read(MAX_SCRIPT_CHARACTERS), path.parent)
    return found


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


def _tracked(root: Path, names: Iterable[str]) -> list[str]:
    """Return the files that git tracks among the names, and in the small folders among them. A log is not tracked."""
    options = ("--literal-pathspecs", "ls-files", "--recurse-submodules", "-z")
    found = []
    for name in names:
        parent, last = os.path.split(name)
        output = git.attempt(root / parent, *options, "--", last, env=_GIT_ENV).stdout
        listed = [os.path.join(parent, file) for file in output.split("\0")[:-1]]
        if len(listed) <= MAX_FILES_IN_FOLDER:
            found += [file for file in listed if os.path.isfile(root / file)]
    return found
