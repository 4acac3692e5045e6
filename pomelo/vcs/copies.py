"""Finding what `workspace.copy` brought in other places: a whole file under a new name, or one of its secrets."""

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.records import Workspace
from pomelo.vcs import credentials, git, lfs, snapshots

LEAST_BYTES = 8  # anything shorter, such as `{}`, is the same by chance
MOST_SETTINGS_BYTES = 256 * 1024
DEPENDENCIES = frozenset(["node_modules", "site-packages", "vendor"])  # public code, with sample keys and stock files
_FILE_OR_LINK = ("100", "120")  # how their modes begin


class Copies:
    """The copied files of a workspace, as the project has them and as the set-up left them."""

    def __init__(self, workspace: Workspace) -> None:
        self.files: list[Path] = []
        self.secrets: dict[credentials.Secret, str] = {}  # with the name of the file that each comes from
        for name in workspace.copied:
            if not DEPENDENCIES.isdisjoint(Path(name).parts):
                continue
            original = Path(workspace.root, name)
            if original.is_file():
                self._add(name, original)
            # What the agent adds to a copy is its own work, and may well belong in `.env.example` too.
            copy = Path(workspace.path, name)
            if copy.is_file() and copy.stat().st_mtime <= workspace.set_up_at:
                self._add(name, copy)

    def _add(self, name: str, path: Path) -> None:
        size = path.stat().st_size
        if size >= LEAST_BYTES:
            self.files.append(path)
        if size <= MOST_SETTINGS_BYTES:
            for secret in credentials.find(os.fsencode(path.name), path.read_bytes()):
                self.secrets[secret] = name


@dataclass
class Search:
    """A search for copied files and their secrets in what a checkout has gained since the commit `start`.

    What `start` holds already is no secret.
    """

    copies: Copies
    checkout: Path
    start: str

    def in_changes(self, differences: dict[str, snapshots.Difference]) -> dict[str, str]:
        """Return the changed paths that must not be committed, each with what it holds."""
        if not self.copies.files:
            return {}
        blobs = {}
        for path, difference in differences.items():
            mode, blob = difference.new.split()
            if mode.startswith(_FILE_OR_LINK):
                blobs[path] = blob.encode()
        leaks = dict(self._leaks(blobs.values()))
        return {path: leaks[blob] for path, blob in blobs.items() if blob in leaks}

    def is_clean(self, commit: str, copied_paths: list[str]) -> bool:
        """Return whether the commits from `start` to this one are free of copied files and secrets, in messages too."""
        if commit == self.start:
            return True
        gained = f"{self.start}..{commit}"
        if copied_paths:
            options = ("-m", "-z", "--format=", "--no-show-signature", "--no-renames", "--name-only")
            touched = git.run(self.checkout, "log", *options, gained, "--")
            if not set(touched.split("\0")).isdisjoint(copied_paths):
                return False
        if not self.copies.files:
            return True
        names = git.pipe(self.checkout, "rev-list", "--objects", "--no-object-names", gained)
        return not any(self._leaks(names.split()))

    def _leaks(self, object_ids: Iterable[bytes]) -> Iterator[tuple[bytes, str]]:
        """Yield the id of each object that must not be committed, with what it holds."""
        for object_id, content in _read(self.checkout, object_ids):
            if object_id in self._whole_files:
                yield object_id, "the content of a copied file"
                continue
            found = []
            for secret, file in self.copies.secrets.items():
                line = secret.line_in(content)
                if line and self._is_new(secret):
                    found.append((line, file))
            if found:
                line, file = min(found)
                yield object_id, f"a secret of {file} in line {line}"

    @cached_property
    def _whole_files(self) -> set[bytes]:
        """The object ids of the copied files' contents, less those that `start` has."""
        paths = [os.fsencode(file) for file in self.copies.files]
        lines = b"".join(path + b"\n" for path in paths if b"\n" not in path)
        copied = git.pipe(self.checkout, "hash-object", "--stdin-paths", stdin=lines).split()
        at_start = git.pipe(self.checkout, "ls-tree", "-r", "--full-tree", self.start).split()
        return set(copied).difference(at_start)

    def _is_new(self, secret: credentials.Secret) -> bool:
        """Return whether no file of `start` holds the secret."""
        # The value goes on stdin, since other users can read a command line.
        search = ("grep", "-ahF", "--no-color", "-f", "-", self.start)
        try:
            lines = git.pipe(self.checkout, *search, stdin=secret.value)
        except PomeloError:  # no line has it
            return True
        return not secret.line_in(lines)


def _read(repo: Path, object_ids: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yield each object's id and content. For a Git LFS pointer, that is the content which it points to."""
    request = b"".join(object_id + b"\n" for object_id in object_ids)
    answers = io.BytesIO(git.pipe(repo, "cat-file", "--batch", stdin=request))
    for header in answers:
        object_id, _, size = header.split()
        content = answers.read(int(size) + 1)  # a newline follows it
        yield object_id, lfs.resolve(repo, content)
