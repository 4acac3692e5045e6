"""Clearing away what git leaves behind when its machine dies, and what would fail every later try."""

import shutil
import time
from pathlib import Path

from pomelo.vcs import git, packs

STALE_S = 3  # git holds each of these files for milliseconds


def remove_leftovers(repo: Path, branch: str) -> None:
    """Remove the stale locks of this branch and of Pomelo's own refs, and worktrees that were never finished."""
    common = git.common_dir(repo)
    for lock in (common / f"refs/heads/{branch}.lock", *common.glob(f"{packs.KEPT}/*.lock")):
        remove_if_stale(lock)
    for pointer in common.glob("worktrees/*/commondir"):  # while one is empty, git reads no worktree
        if _is_empty(pointer) and _is_stale(pointer) and _is_empty(pointer):  # it may be filled during the wait
            shutil.rmtree(pointer.parent)


def remove_if_stale(lock: Path) -> None:
    if _is_stale(lock):
        lock.unlink(missing_ok=True)


def _is_empty(path: Path) -> bool:
    return path.stat().st_size == 0


def _is_stale(path: Path) -> bool:
    """Wait until the file is too old to be in use, and return whether it is then still the same."""
    try:
        changed_at = path.stat().st_mtime
        left_s = changed_at + STALE_S - time.time()
        time.sleep(min(STALE_S, max(0, left_s)))
        return path.stat().st_mtime == changed_at
    except FileNotFoundError:
        return False
