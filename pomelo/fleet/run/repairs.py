"""Clearing away what git leaves behind when its machine dies, and what would fail every later try."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.vcs import git, packs
from pomelo.workspaces import config, projects

STALE_S = 3  # git holds each of these for milliseconds


def after_failure(root: Path, branch: str) -> None:
    """Only the locks of the ticket's own refs, and worktrees that were never finished."""
    with suppress(PomeloError, OSError):
        for repo in projects.repositories(root, config.load(root)).values():
            common = git.common_dir(repo)
            for lock in (common / f"refs/heads/{branch}.lock", *common.glob(f"{packs.KEPT}/*.lock")):
                if _stays(lock):
                    lock.unlink(missing_ok=True)
            for pointer in common.glob("worktrees/*/commondir"):  # while one is empty, git reads no worktree
                if not pointer.stat().st_size and _stays(pointer) and not pointer.stat().st_size:
                    shutil.rmtree(pointer.parent)


def _stays(path: Path) -> bool:
    """Whether the file is still the same when it is too old to be in use."""
    with suppress(FileNotFoundError):
        changed = path.stat().st_mtime
        time.sleep(min(STALE_S, max(0, changed + STALE_S - time.time())))
        return path.stat().st_mtime == changed
    return False
