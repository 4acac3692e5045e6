"""What another node needs to go on from a ticket's last finished turn: its changes and its conversation.

Each checkpoint adds only what is new: the objects since the last snapshot, and the next piece of the conversation.
"""

from functools import partial

from pomelo.core.records import Session
from pomelo.fleet import stored_packs
from pomelo.fleet.progress.git_state import Checkpoint
from pomelo.fleet.run.commits import capturing
from pomelo.fleet.run.commits.capturing import Captures
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.wire import Commits
from pomelo.store import sessions, tickets
from pomelo.vcs import git, merges, packs


def take(run: TicketRun, session: Session) -> None:
    """Have the ticket's next save store a checkpoint. Without one, the ticket stays with its node.

    A node that is alone takes none. Nor does a ticket whose inputs are not merged yet, which any node can begin anew.
    """
    if run.git_state.input_merge:
        return
    run.placement.pin_to_node()
    if not run.has_other_nodes or run.placement.kept or run.placement.borrowed:
        return
    captures = capturing.capture(run)
    if not capturing.holds_everything(captures):
        return
    snapshots = _store_snapshots(run, captures)
    if snapshots is None:
        return
    pieces, size = _store_conversation(run, session)
    heads = {name: capture.parents[0] for name, capture in captures.items()}
    merging = {name: capture.parents[1:] for name, capture in captures.items() if capture.parents[1:]}
    checkpoint = Checkpoint(
        heads=heads, merging=merging, snapshots=snapshots, session_id=session.session_id, pieces=pieces, size=size
    )
    run.git_state.set_checkpoint(checkpoint)
    run.placement.unpin()


def keep_conversation(run: TicketRun) -> None:
    """Have the next save store the conversation of a ticket that is leaving its node, if others could resume it."""
    if not run.has_other_nodes or run.main.role not in run.dialogue.conversations:
        return
    lines = run.cli.export_conversation(run.env, sessions.get(run.store, run.main).session_id, 0)
    if lines:
        tickets.put_conversation(run.change, run.row.name, lines)


def fetch(run: TicketRun, checkpoint: Checkpoint) -> None:
    """Bring the checkpoint's commits into this node's repositories."""
    load = partial(stored_packs.load_for_checkpoint, run.store, run.row)
    for name, repo in run.repos.items():
        for commit in (checkpoint.snapshots[name], *run.git_state.to_merge.get(name, [])):
            packs.obtain(repo, commit, load)


def restore(run: TicketRun) -> None:
    """Put the checkpoint's files into new checkouts, and replace this node's copy of the conversation."""
    if run.main.role in run.dialogue.conversations:
        run.cli.delete_conversation(run.env, sessions.get(run.store, run.main).session_id)
    checkpoint = run.git_state.checkpoint
    if checkpoint is None:
        return
    for name, checkout in run.checkouts.items():
        git.run(checkout, "read-tree", "--reset", "-u", checkpoint.snapshots[name])
        git.run(checkout, "reset", "--quiet")
        if name in checkpoint.merging:
            git.run(checkout, "read-tree", checkpoint.snapshots[name])
            merges.note_merging(checkout, checkpoint.merging[name])
    if checkpoint.pieces:
        exported = tickets.transcript(run.store, run.row.project, run.ticket.id, checkpoint.pieces)
        size = run.cli.restore_conversation(run.env, checkpoint.session_id, run.workspace.path, exported)
        run.git_state.set_checkpoint(checkpoint.model_copy(update={"size": size}))


def _store_snapshots(run: TicketRun, captures: Captures) -> Commits | None:
    """Commit each checkout's files, and store what is new in them. Return None if that is too large to travel."""
    last = run.git_state.checkpoint
    snapshots = {}
    new_packs = {}
    for name, capture in captures.items():
        if last:
            snapshot = capture.commit("Checkpoint", also_after=last.snapshots[name])
            known = [last.snapshots[name]]
        else:
            snapshot = capture.commit("Checkpoint")
            known = [commits[name] for commits in run.git_state.inputs]
        snapshots[name] = snapshot
        if snapshot not in known:
            pack = packs.make(capture.checkout, snapshot, known)
            if pack is None:
                return None
            new_packs[snapshot] = pack
    stored_packs.save_for_checkpoint(run.change, run.row, new_packs)
    return snapshots


def _store_conversation(run: TicketRun, session: Session) -> tuple[int, int]:
    """Store what the conversation has gained. Return how many pieces and how many bytes of it are then stored."""
    last = run.git_state.checkpoint
    pieces = 0
    size = 0
    if last and last.session_id == session.session_id:
        pieces = last.pieces
        size = last.size
    gained = run.cli.export_conversation(run.env, session.session_id, size)
    if not gained:
        return pieces, size
    tickets.put_transcript_piece(run.change, run.row.project, run.ticket.id, pieces, gained)
    return pieces + 1, size + len(gained)
