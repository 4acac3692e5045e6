"""Telling when a ticket is stopped by a full disk, which is not its fault."""

import shutil
import tempfile
from pathlib import Path

from pomelo.fleet.run.ticket_run import TicketRun

MIB = 1024 * 1024
FULL_BYTES = 16 * MIB  # with less, not even the conversation and the commit are safe
SCARCE_BYTES = 2048 * MIB  # a command that fills more than this has itself to blame
_SIGNS = ("no space left on device", "disk is full", "disk full")


def is_to_blame(driver: TicketRun, output: str) -> bool:
    """Whether a failure's output names a full disk, and one is indeed nearly full.

    It need not be full any more: a command may clear up after itself, and the clone of a failed check is removed.
    """
    return any(sign in output.lower() for sign in _SIGNS) and _fullest(driver)[0] < SCARCE_BYTES


def ask_for_room(driver: TicketRun) -> None:
    """Has the ticket wait for more room than there is now."""
    driver.work.placement.needs_free_bytes = _fullest(driver)[0] + FULL_BYTES


def shortage(driver: TicketRun) -> str | None:
    """Why the ticket cannot go on, if one of its disks lacks room."""
    free, folder = _fullest(driver)
    if free >= max(FULL_BYTES, driver.work.placement.needs_free_bytes):
        return None
    return f"the disk of {folder} on {driver.home.node} is too full; free some space"


def _fullest(driver: TicketRun) -> tuple[int, Path]:
    """The free bytes of the fullest disk that the ticket writes to, and its folder there."""
    clones = driver.home.path / "worktrees"
    folders = [driver.home.path, clones, Path(driver.workspace.root), Path(tempfile.gettempdir())]
    usages = {folder: shutil.disk_usage(folder) for folder in folders if folder.is_dir()}
    measured = [(usage.free, folder) for folder, usage in usages.items() if usage.total]  # some mounts report nothing
    return min(measured, default=(SCARCE_BYTES, driver.home.path))
