"""The content of Git LFS files, which a commit only points to."""

import hashlib
import re
import uuid
from collections.abc import Iterable
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.vcs import git

_POINTER = re.compile(rb"version https://\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")
_MOST_POINTER_BYTES = 1024
_MOST_RESOLVED_BYTES = 64 * 1024 * 1024


def files_of(repo: Path, commit: str, known: Iterable[str]) -> dict[str, Path]:
    """Return the files of the stored LFS content that `commit` adds to the `known` commits, by id."""
    storage = _storage(repo)
    if not storage.is_dir():
        return {}
    revisions = git.revision_list(commit, known)
    small = f"--filter=blob:limit={_MOST_POINTER_BYTES}"
    names = git.pipe(repo, "rev-list", "--objects", "--no-object-names", small, "--stdin", stdin=revisions)
    contents = git.pipe(repo, "cat-file", "--batch", stdin=names)
    ids = [found.decode() for found in _POINTER.findall(contents)]
    return {name: _path(storage, name) for name in ids if _path(storage, name).is_file()}


def resolve(repo: Path, blob: bytes) -> bytes:
    """Return the content that a blob points to, if it is a pointer to small content that is here. Else the blob."""
    pointer = _POINTER.match(blob)
    if pointer:
        path = _path(_storage(repo), pointer[1].decode())
        if path.is_file() and path.stat().st_size <= _MOST_RESOLVED_BYTES:
            return path.read_bytes()
    return blob


def store(repo: Path, name: str, content: bytes) -> None:
    """Add LFS content to the repository. Raises unless `name` is its id."""
    if hashlib.sha256(content).hexdigest() != name:
        raise PomeloError(f"the LFS object {name[:12]} was damaged on its way")
    path = _path(_storage(repo), name)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(uuid.uuid4().hex)
    draft.write_bytes(content)
    draft.replace(path)


def _storage(repo: Path) -> Path:
    return git.common_dir(repo) / git.settings(repo).get("lfs.storage", "lfs") / "objects"


def _path(storage: Path, name: str) -> Path:
    return storage / name[:2] / name[2:4] / name
