"""Finding the content of a file that `workspace.copy` brought under another name, as after `cp .env .env.bak`."""

import os
import re
from pathlib import Path

from pomelo.workspaces import git

LEAST_BYTES = 8  # anything shorter, such as `{}`, is the same by chance
_RAW = ("-z", "--raw", "--no-abbrev", "--no-renames")
_ENTRY = re.compile(rb":(\d+) \d+ (\w+) (\w+) \w\0([^\0]*)\0")


def blobs(repo: Path, start: str, originals: list[Path]) -> set[bytes]:
    """The ids that git gives their contents, less those that `start` has already."""
    files = [os.fsencode(path) for path in originals if path.is_file() and path.stat().st_size >= LEAST_BYTES]
    if not files:
        return set()
    names = b"".join(file + b"\n" for file in files if b"\n" not in file)
    found = set(git.pipe(repo, "hash-object", "--stdin-paths", stdin=names).split())
    return found.difference(git.pipe(repo, "ls-tree", "-r", "--full-tree", start).split())


def in_tree(checkout: Path, start: str, tree: str, wanted: set[bytes]) -> dict[str, bytes]:
    """Each path that has such a content, with the mode and id that it has in `start`."""
    return _holding(git.pipe(checkout, "diff-tree", "-r", *_RAW, start, tree), wanted) if wanted else {}


def in_history(checkout: Path, start: str, head: str, wanted: set[bytes]) -> bool:
    return bool(wanted and _holding(git.pipe(checkout, "log", "-m", "--format=", *_RAW, f"{start}..{head}"), wanted))


def _holding(changes: bytes, wanted: set[bytes]) -> dict[str, bytes]:
    entries = _ENTRY.findall(changes)
    return {os.fsdecode(path): b"%s %s" % (mode, old) for mode, old, new, path in entries if new in wanted}
