"""Listing a folder that a user keeps, in which a link counts as what it leads to."""

import os
from collections.abc import Iterator
from pathlib import Path

DEPENDENCY_FOLDERS = ("node_modules", ".venv", "venv")
_SKIPPED = (".git", "__pycache__", ".DS_Store", *DEPENDENCY_FOLDERS)


def walk(path: Path, enclosing: tuple[str, ...] = ()) -> Iterator[Path]:
    """Yield the file at that path, or those under it in the order of their names.

    Installed dependencies and caches are skipped, and so is a link that leads nowhere or back to an enclosing folder.
    """
    real = os.path.realpath(path)
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path) and real not in enclosing:
        for entry in sorted(path.iterdir()):
            if entry.name not in _SKIPPED:
                yield from walk(entry, (*enclosing, real))
