"""Finding what `workspace.copy` brought in other places: a whole file under a new name, or one of its secrets."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.records import Workspace
from pomelo.fleet import credentials
from pomelo.workspaces import git

LEAST_BYTES = 8  # anything shorter, such as `{}`, is the same by chance
MOST_SETTINGS_BYTES = 256 * 1024
DEPENDENCIES = frozenset(["node_modules", "site-packages", "vendor"])  # public code, with sample keys and stock files
_CHANGE = re.compile(rb":(\d+) (?:100|120)\d+ (\w+) (\w+) \w\0([^\0]*)\0")  # one that leaves a file or a link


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

    def in_tree(self, tree: str) -> dict[str, tuple[str, bytes]]:
        """For each path that must not be committed: what it holds, and the mode and id that it has in `start`."""
        if not self.copies.files:
            return {}
        listed = git.pipe(self.checkout, "diff-tree", "-r", "-z", "--no-abbrev", "--no-renames", self.start, tree)
        changes = _CHANGE.findall(listed)
        leaks = dict(self._leaks(new for _, _, new, _ in changes))
        return {os.fsdecode(path): (leaks[new], mode + b" " + old) for mode, old, new, path in changes if new in leaks}

    def in_history(self, head: str) -> bool:
        """In any file or message of those commits."""
        if not self.copies.files or head == self.start:
            return False
        names = git.pipe(self.checkout, "rev-list", "--objects", "--no-object-names", f"{self.start}..{head}")
        return any(self._leaks(names.split()))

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
        yield header[0], answers.read(int(header[2]) + 1)
