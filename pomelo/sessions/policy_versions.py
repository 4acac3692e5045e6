"""Recording a policy as it is now, and running that version after the project's folder has changed."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.restrictions import PolicyFile, PolicyVersion
from pomelo.workspaces import config, git, shell

MAX_FILES = 200
MAX_FILES_IN_FOLDER = 30  # a larger folder that a policy names is the project's code, not the policy's
MAX_SCRIPT_BYTES = 256 * 1024
SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh")
_MARK = {shell.COMMAND_MARK: "1"}  # a host ends a child without it, as one that a dead agent left
_WORD = re.compile(r"[\w.@+/-]{1,200}")
_QUOTED = re.compile(r"""(?<=["'])[^"'\n\0]{1,200}(?=["'])""")


def record(root: Path) -> PolicyVersion | None:
    """The project's policy, with the files that its command names and the tracked files that those name in turn."""
    agents = config.load(root).agents
    if not agents.policy or not agents.policy.strip():
        return None
    names = _files_of(agents.policy, root)
    stored = git.attempt(root, "hash-object", "-w", "--no-filters", "--", *names, env=_MARK)
    blobs = dict(zip(names, stored.stdout.split(), strict=False))
    files = {
        name: PolicyFile(sha256=_sha256(root / name), blob=blobs.get(name), executable=os.access(root / name, os.X_OK))
        for name in names
    }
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


def restore(version: PolicyVersion, root: Path, folder: Path) -> None:
    """Makes `folder`, with the version's own files and with links to all else in the project's folder."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, file in version.files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_content(root, name, file))
        path.chmod(0o700 if file.executable else 0o600)
    parents = {Path(), *(parent for name in version.files for parent in Path(name).parents)}
    for parent in parents:
        for entry in (root / parent).glob("*"):
            link = folder / parent / entry.name
            if entry.name != "__pycache__" and not os.path.lexists(link):
                link.symlink_to(entry)


def _content(root: Path, name: str, file: PolicyFile) -> bytes:
    if _is_unchanged(root / name, file):
        return (root / name).read_bytes()
    if file.blob is None or git.attempt(root, "cat-file", "-e", file.blob, env=_MARK).returncode:
        raise PomeloError(f"{root / name} is not as it was when this work began, and git has no copy; put it back")
    return git.pipe(root, "cat-file", "blob", file.blob, env=_MARK)


def _files_of(command: str, root: Path) -> list[str]:
    found = named_files(command, root)
    found += [name for name in _tracked(root, _mentions(command, root, root)) if name not in found]
    for name in found:  # the list grows as it is read
        if len(found) < MAX_FILES:
            mentioned = _mentions(_script_text(root / name), (root / name).parent, root)
            found += [other for other in _tracked(root, mentioned) if other not in found]
    return found


def _script_text(path: Path) -> str:
    """Empty for a file that is no script."""
    with open(path, "rb") as file:
        text = file.read(MAX_SCRIPT_BYTES).decode(errors="replace")
    if text.startswith("#!") or path.suffix in SCRIPT_ENDINGS:
        return text
    return ""


def _mentions(text: str, folder: Path, root: Path) -> list[str]:
    """What exists in the project under a word of the text, read as a path or as a module from `folder` or `root`."""
    found = set()
    for word in {*_WORD.findall(text), *_QUOTED.findall(text)}:
        word = word.removeprefix(str(root)).lstrip("/")  # a slash remains of "$(dirname $0)/rules"
        module = word.strip(".").replace(".", "/")
        for spelling in {word, module, f"{module}.py", *(word + ending for ending in SCRIPT_ENDINGS)}:
            for start in {folder, root}:
                path = os.path.normpath(os.path.join(start, spelling))
                if path.startswith(f"{root}/") and os.path.exists(path):
                    found.add(os.path.relpath(path, root))
    return sorted(found)


def _tracked(root: Path, names: Iterable[str]) -> list[str]:
    """The files among them, and in the small folders among them, that git tracks. A log, for one, is not tracked."""
    found = []
    for name in names:
        output = git.attempt(root, "--literal-pathspecs", "ls-files", "-z", "--", name, env=_MARK).stdout
        listed = output.split("\0")[:-1]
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
