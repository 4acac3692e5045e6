"""Recording a policy as it is now, and running that version after the project's folder has changed.

A version is the policy's command and the files that the command needs.
"""

import hashlib
import os
import shutil
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.restrictions import PolicyFile, PolicyVersion
from pomelo.sessions import policy_files
from pomelo.sessions.policy_files import GIT_ENV
from pomelo.vcs import git
from pomelo.workspaces import config


def record(root: Path, with_computed: bool = False) -> PolicyVersion | None:
    """Return the version of the policy that the project has now, or None if it has none. Its files go into git.

    `with_computed` adds the files whose names the policy may compute. Some of those can be the project's own code, so
    this is for a version that binds for good, and not for one that an agent's edit would make binding.
    """
    settings = config.load(root).agents
    if not settings.policy or not settings.policy.strip():
        return None
    names = policy_files.files_of(settings.policy, root)
    if with_computed:
        names += policy_files.computed_files(settings.policy, root, names)
    files = {name: _store(root / name) for name in names}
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
    stored = git.attempt(path.parent, "hash-object", "-w", "--no-filters", "--", path.name, env=GIT_ENV)
    return PolicyFile(sha256=_sha256(path), blob=stored.stdout.strip() or None, executable=os.access(path, os.X_OK))


def _content(path: Path, file: PolicyFile) -> bytes:
    """Return what a file held when it was recorded."""
    if _is_unchanged(path, file):
        return path.read_bytes()
    folder = next(parent for parent in path.parents if parent.is_dir())
    if file.blob is None or git.attempt(folder, "cat-file", "-e", file.blob, env=GIT_ENV).returncode:
        raise PomeloError(f"{path} is not as it was when this work began, and git has no copy; put it back")
    return git.pipe(folder, "cat-file", "blob", file.blob, env=GIT_ENV)


def _is_unchanged(path: Path, file: PolicyFile) -> bool:
    try:
        return _sha256(path) == file.sha256
    except OSError:
        return False


def _sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
