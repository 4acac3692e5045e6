"""Recording a policy as it is now, and running that version after the project's folder has changed."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.restrictions import PolicyFile, PolicyVersion
from pomelo.vcs import git
from pomelo.workspaces import config, shell

MAX_FILES = 200
MAX_FILES_IN_FOLDER = 30  # a larger folder that a policy names is the project's code, not the policy's
MAX_SCRIPT_CHARACTERS = 256 * 1024
SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh")
# The files in which a program such as `make` looks up what to run.
RUNNER_FILES = {
    "make": "Makefile makefile GNUmakefile",
    "just": "justfile Justfile",
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), "package.json"),
}
_MARK = {shell.COMMAND_MARK: "1"}  # a host ends a child without it, as one that a dead agent left
_WORD = re.compile(r"[\w.@+/-]{1,200}")
_QUOTED = re.compile(r"""(?<=["'])[^"'\n\0]{1,200}(?=["'])""")


def record(root: Path) -> PolicyVersion | None:
    """The project's policy, with the files that its command names and the tracked files that those name in turn."""
    agents = config.load(root).agents
    if not agents.policy or not agents.policy.strip():
        return None
    files = {name: _store(root / name) for name in _files_of(agents.policy, root)}
    return PolicyVersion(command=agents.policy, timeout=agents.policy_timeout, files=files)


def named_files(command: str, root: Path) -> list[str]:
    """The files of the project that a policy's command itself names."""
    return [name for name in _mentions(command, root, root) if os.path.isfile(root / name)]


def is_current(version: PolicyVersion, root: Path) -> bool:
    """Whether the project's folder still holds exactly that version."""
    try:
        if config.load(root).agents.policy != version.command:
            return False
    except (PomeloError, OSError):
        return False
    return all(_is_unchanged(root / name, file) for name, file in version.files.items())


def restore(version: PolicyVersion, root: Path, folder: Path) -> tuple[str, Path]:
    """Makes `folder`, with the version's own files and with links to all else in the project.

    Returns the command that runs that copy, and the folder to run it in.
    """
    paths = {name: Path(os.path.normpath(root / name)) for name in version.files}
    top = Path(os.path.commonpath([root, *paths.values()]))
    shutil.rmtree(folder, ignore_errors=True)
    real_folders = {root, *root.parents, *(parent for path in paths.values() for parent in path.parents)}
    copies = {real: folder / real.relative_to(top) for real in real_folders if real.is_relative_to(top)}
    for copy in copies.values():
        copy.mkdir(parents=True, exist_ok=True)
    for name, file in version.files.items():
        copy = folder / paths[name].relative_to(top)
        copy.write_bytes(_content(paths[name], file))
        copy.chmod(0o700 if file.executable else 0o600)
    for real, copy in copies.items():
        for entry in real.glob("*"):
            if entry.name != "__pycache__" and not os.path.lexists(copy / entry.name):
                (copy / entry.name).symlink_to(entry)
    return version.command.replace(f"{top}/", f"{folder}/"), copies[root]


def _store(path: Path) -> PolicyFile:
    """Git runs beside the file, which may lie in a submodule or in one of a project's several repositories."""
    stored = git.attempt(path.parent, "hash-object", "-w", "--no-filters", "--", path.name, env=_MARK)
    return PolicyFile(sha256=_sha256(path), blob=stored.stdout.strip() or None, executable=os.access(path, os.X_OK))


def _content(path: Path, file: PolicyFile) -> bytes:
    if _is_unchanged(path, file):
        return path.read_bytes()
    folder = next(parent for parent in path.parents if parent.is_dir())
    if file.blob is None or git.attempt(folder, "cat-file", "-e", file.blob, env=_MARK).returncode:
        raise PomeloError(f"{path} is not as it was when this work began, and git has no copy; put it back")
    return git.pipe(folder, "cat-file", "blob", file.blob, env=_MARK)


def _files_of(command: str, root: Path) -> list[str]:
    runner_files = " ".join(RUNNER_FILES.get(word, "") for word in command.split())
    found = named_files(f"{command} {runner_files}", root)
    found += [name for name in _tracked(root, _mentions(command, root, root)) if name not in found]
    for name in found:  # the list grows as it is read
        if len(found) < MAX_FILES and (name in runner_files.split() or _is_script(root / name)):
            with open(root / name, encoding="utf-8", errors="replace") as script:
                mentioned = _mentions(script.read(MAX_SCRIPT_CHARACTERS), (root / name).parent, root)
            found += [other for other in _tracked(root, mentioned) if other not in found]
    return found


def _is_script(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"#!" or path.suffix in SCRIPT_ENDINGS


def _mentions(text: str, folder: Path, root: Path) -> list[str]:
    """What exists in the repository under a word of the text, read as a path or as a module from `folder` or `root`."""
    top = next((parent for parent in (root, *root.parents) if (parent / ".git").exists()), root)
    found = set()
    for word in {*_WORD.findall(text), *_QUOTED.findall(text)}:
        relative = word.lstrip("/")  # a slash remains of "$(dirname $0)/rules"
        module = relative.strip(".").replace(".", "/")
        for spelling in {word, relative, module, f"{module}.py", *(relative + ending for ending in SCRIPT_ENDINGS)}:
            for start in {folder, root}:
                path = os.path.normpath(os.path.join(start, spelling))
                if path.startswith(f"{top}/") and not root.is_relative_to(path) and os.path.exists(path):
                    found.add(os.path.relpath(path, root))
    return sorted(found)


def _tracked(root: Path, names: Iterable[str]) -> list[str]:
    """The files among them, and in the small folders among them, that git tracks. A log, for one, is not tracked."""
    found = []
    for name in names:
        parent, last = os.path.split(name)
        options = ("--literal-pathspecs", "ls-files", "--recurse-submodules", "-z")
        output = git.attempt(root / parent, *options, "--", last, env=_MARK).stdout
        listed = [os.path.join(parent, file) for file in output.split("\0")[:-1]]
        if len(listed) <= MAX_FILES_IN_FOLDER:
            found += [file for file in listed if os.path.isfile(root / file)]
    return list(dict.fromkeys(found))


def _is_unchanged(path: Path, file: PolicyFile) -> bool:
    try:
        return _sha256(path) == file.sha256
    except OSError:
        return False


def _sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
