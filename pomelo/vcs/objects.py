"""Giving one repository the stored objects of another, as hard links.

Git and Git LFS never change a file that they have stored. So a link costs no space, and unlike a borrowed folder it
outlives a `git gc` or `git lfs prune` in the repository that it came from.
"""

import errno
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path


def link_git_objects(source: Path, target: Path) -> None:
    """Both are `objects` folders. It is safe while git repacks the source."""
    (target / "info").mkdir(parents=True, exist_ok=True)
    for name in os.listdir(source):
        if len(name) == 2:
            link_tree(source / name, target / name)
    # A repack writes its new pack before it deletes anything, so what has vanished is in a pack that is listed later.
    (target / "pack").mkdir(exist_ok=True)
    linked: set[Path] = set()
    while packs := set(source.glob("pack/[!.]*-*.*")) - linked:
        for path in packs:
            _link(path, target / "pack" / path.name)
        linked |= packs
    with suppress(FileNotFoundError):
        lines = (source / "info/alternates").read_text().splitlines()
        add_alternates(target, [source / line for line in lines if line and not line.startswith("#")])


def add_alternates(objects: Path, folders: list[Path]) -> None:
    (objects / "info").mkdir(parents=True, exist_ok=True)
    (objects / "info/alternates").write_text("".join(f"{folder.resolve()}\n" for folder in folders))


def link_tree(source: Path, target: Path) -> None:
    """Adds the files that the target lacks."""
    for folder, _, names in os.walk(source):
        destination = os.path.join(target, os.path.relpath(folder, source))
        os.makedirs(destination, exist_ok=True)
        for name in names:
            _link(os.path.join(folder, name), os.path.join(destination, name))


def is_on_another_file_system(file: Path, folder: Path) -> bool:
    """Whether the file cannot be linked into the folder. Two mounts of one device count as two."""
    probe = folder / "link-probe"
    try:
        os.link(file, probe)
    except OSError as error:
        return error.errno == errno.EXDEV
    probe.unlink()
    return False


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except (FileExistsError, FileNotFoundError):
        return
    except OSError:  # another file system, or one without hard links
        if os.path.exists(target):
            return
        draft = f"{target}.{uuid.uuid4().hex}.tmp"
        with suppress(FileNotFoundError):
            shutil.copy2(source, draft)
            os.replace(draft, target)
