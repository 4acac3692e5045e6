"""What another node needs to go on from a ticket's last finished turn: its changes and its conversation.

Each checkpoint adds only what is new: the objects since the last snapshot, and the transcript's next lines.
"""

import base64
import zlib
from pathlib import Path

from pomelo.agents.claude.files import ConfigFolder
from pomelo.core.records import Session
from pomelo.core.settings import write_private
from pomelo.fleet import views
from pomelo.fleet.progress.git_state import Checkpoint
from pomelo.fleet.run import capturing
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.store import sessions
from pomelo.vcs import git, packs
from pomelo.vcs.wire import Pack


def take(driver: TicketRun, session: Session) -> None:
    """Commits with the ticket's next save. A node that is alone takes none, and the ticket then stays with it."""
    work, last = driver.work, driver.work.git.checkpoint
    work.placement.portable = False
    if not driver.shared or work.placement.kept or work.placement.borrowed:
        return
    captures = capturing.capture(driver)
    is_merging = any(len(taken.parents) > 1 for taken in captures.values())
    if is_merging or capturing.withheld(captures) or capturing.problems(captures):  # a snapshot would not hold it all
        return
    commits, parts = {}, {}
    for name, taken in captures.items():
        commits[name] = taken.commit("Checkpoint", also_after=last.snapshots[name] if last else None)
        known = [last.snapshots[name]] if last else [given[name] for given in work.git.inputs]
        if commits[name] not in known:
            if (pack := packs.make(taken.checkout, commits[name], known)) is None:
                return
            parts[commits[name]] = pack.model_dump_json()
    pieces, size = (last.pieces, last.size) if last and last.session_id == session.session_id else (0, 0)
    if lines := _lines_after(ConfigFolder(driver.env).transcript(session.session_id), size):
        parts[str(pieces)] = base64.b64encode(zlib.compress(lines)).decode()
    driver.record.keys.checkpoint(driver.ticket.id).put(driver.change, parts)
    pieces, size = pieces + bool(lines), size + len(lines)
    heads = {name: taken.parents[0] for name, taken in captures.items()}
    work.git.checkpoint = Checkpoint(
        heads=heads, snapshots=commits, session_id=session.session_id, pieces=pieces, size=size
    )
    work.placement.portable = True


def fetch(driver: TicketRun) -> None:
    def load_own(commit: str) -> Pack | None:
        stored = driver.record.keys.checkpoint(driver.ticket.id).get(driver.store, commit)
        return Pack.model_validate_json(stored) if stored else views.pack(driver.store, driver.record.project, commit)

    assert driver.work.git.checkpoint
    for name, repo in driver.repos.items():
        packs.obtain(repo, driver.work.git.checkpoint.snapshots[name], load_own)


def restore(driver: TicketRun) -> None:
    """Into a new checkout. What this node may have from an earlier stay is replaced."""
    work, folder = driver.work, ConfigFolder(driver.env)
    if driver.main.role in work.dialogue.conversations:
        while stale := folder.transcript(sessions.get(driver.store, driver.main).session_id):
            stale.unlink()
    if work.git.checkpoint is None:
        return
    for name, checkout in driver.checkouts.items():
        git.run(checkout, "read-tree", "--reset", "-u", work.git.checkpoint.snapshots[name])
        git.run(checkout, "reset", "--quiet")
    numbers = [str(number) for number in range(work.git.checkpoint.pieces)]
    if pieces := driver.record.keys.checkpoint(driver.ticket.id).many(driver.store, numbers):
        path = folder.new_transcript(driver.workspace.path, work.git.checkpoint.session_id)
        lines = b"".join(zlib.decompress(base64.b64decode(piece or "")) for piece in pieces)
        write_private(path, lines.decode(errors="replace"))
        work.git.checkpoint.size = path.stat().st_size


def _lines_after(transcript: Path | None, offset: int) -> bytes:
    if transcript is None:
        return b""
    with transcript.open("rb") as file:
        file.seek(offset)
        data = file.read()
    return data[: data.rfind(b"\n") + 1]
