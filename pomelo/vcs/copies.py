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
        self.secrets: dict[credentials.Secret, str] = {}  # with the file that each comes from
        for name in workspace.copied:
            if not DEPENDENCIES.isdisjoint(Path(name).parts):
                continue
            original, copy = Path(workspace.root, name), Path(workspace.path, name)
            # What the agent adds to a copy is its own work, and may well belong in `.env.example` too.
            is_untouched = copy.is_file() and copy.stat().st_mtime <= workspace.set_up_at
            for path in [original] * original.is_file() + [copy] * is_untouched:
                size = path.stat().st_size
                self.files += [path] * (size >= LEAST_BYTES)
                if size <= MOST_SETTINGS_BYTES:
                    self.secrets |= dict.fromkeys(credentials.find(os.fsencode(path.name), path.read_bytes()), name)


@dataclass
class Search:
    """In what one repository has gained since `start`. What `start` holds already is no secret."""

    copies: Copies
    checkout: Path
    start: str

    def in_changes(self, differences: dict[str, snapshots.Difference]) -> dict[str, str]:
        """What each path holds that must not be committed."""
        if not self.copies.files:
            return {}
        entries = {path: difference.new.split() for path, difference in differences.items()}
        blobs = {path: blob.encode() for path, (mode, blob) in entries.items() if mode.startswith(_FILE_OR_LINK)}
        leaks = dict(self._leaks(blobs.values()))
        return {path: leaks[blob] for path, blob in blobs.items() if blob in leaks}

    def is_clean(self, commit: str, copied_paths: list[str]) -> bool:
        """Whether the commits from `start` to this one are free of copied files and secrets, in messages too."""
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

    def _leaks(self, objects: Iterable[bytes]) -> Iterator[tuple[bytes, str]]:
        for name, content in _read(self.checkout, objects):
            found = (
                (line, file)
                for secret, file in self.copies.secrets.items()
                if (line := secret.line_in(content)) and self._is_new(secret)
            )
            if name in self._whole_files:
                yield name, "the content of a copied file"
            elif first := min(found, default=None):
                yield name, f"a secret of {first[1]} in line {first[0]}"

    @cached_property
    def _whole_files(self) -> set[bytes]:
        """The ids that git gives their contents."""
        names = b"".join(file + b"\n" for file in map(os.fsencode, self.copies.files) if b"\n" not in file)
        found = set(git.pipe(self.checkout, "hash-object", "--stdin-paths", stdin=names).split())
        return found.difference(git.pipe(self.checkout, "ls-tree", "-r", "--full-tree", self.start).split())

    def _is_new(self, secret: credentials.Secret) -> bool:
        try:  # on stdin, since other users can read a command line
            lines = git.pipe(self.checkout, "grep", "-ahF", "--no-color", "-f", "-", self.start, stdin=secret.value)
        except PomeloError:  # no line has it
            return True
        return not secret.line_in(lines)


def _read(repo: Path, objects: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    answers = io.BytesIO(git.pipe(repo, "cat-file", "--batch", stdin=b"".join(name + b"\n" for name in objects)))
    while header := answers.readline().split():
        yield header[0], lfs.resolve(repo, answers.read(int(header[2]) + 1))
