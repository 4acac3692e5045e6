"""Taking a ticket from a node that is lost, so that another can go on with it."""

import json

from pomelo.core.names import MAIN_ROLE
from pomelo.core.records import Address, Node
from pomelo.fleet import endings
from pomelo.fleet.records import Batch, TicketRow
from pomelo.sessions import reading
from pomelo.store import nodes, sessions
from pomelo.store.change import Change
from pomelo.store.fleet import QueueLock

FILE_TOOLS = ("Read", "Grep", "Glob", "Edit", "Write", "NotebookEdit")
CALL_CHARS = 300


def take_back(desk: QueueLock, node: Node, name: str, now_ms: int) -> None:
    """One that was ending ends. Any other is queued, and blocked if only that node has its work."""
    if not (record := TicketRow.named(desk.store, name)) or not record.progress.placement.task:
        return
    change, work = nodes.still_lost(Change().job("drop", record.progress.placement.task), node), record.progress
    batch = Batch.load(desk.store, record.ticket.batch)
    record.release(now_ms)
    if work.machine.outcome:
        endings.abandon(change, record)
        if work.machine.outcome.state == "done":
            endings.start_errand(desk.store, change, batch, endings.new_errand("done", record))
        endings.end(change, record, work.machine.outcome, now_ms)
    elif work.placement.portable:
        record.show("queued", f"the node {node.name} was lost")
        record.put(record.enqueue(change))
    else:
        _block(record, node)
        endings.announce(change, batch, record)
        record.put(record.enqueue(change))
    desk.commit(change)


def rewind(record: TicketRow) -> None:
    """To the last finished turn, which is all that another node can have."""
    progress = record.progress
    lost_calls = None
    if progress.is_in_turn:
        turn = progress.dialogue.prompt.turn
        send = sessions.send_snapshot(record.store, progress.dialogue.send_id)[0]
        if turn or send:
            record.ticket.lost_turns = (record.ticket.lost_turns or 0) + 1
            lost_calls = _lost_calls(record, turn or (send and send.turn) or None)
    progress.rewind(lost_calls)


def _lost_calls(record: TicketRow, first_turn: int | None) -> list[str]:
    """The calls since that turn whose effects can outlive the node. Redis has them, though not the turn's files."""
    if first_turn is None:
        return []
    address = Address(project=record.project, workspace=record.ticket.workspace, role=record.spec.role or MAIN_ROLE)
    session = sessions.get(record.store, address)
    turns = sessions.turns(record.store, session, range(first_turn, session.turn + 1))
    calls = [call for call in reading.tool_calls(turns) if call.name not in FILE_TOOLS and not call.denied]
    return [f"{call.name} {json.dumps(call.input, ensure_ascii=False)[:CALL_CHARS]}" for call in calls]


def _block(record: TicketRow, node: Node) -> None:
    reason, fix = f"its work is only on the node {node.name}, which is down", "pom node ls"
    if not record.progress.placement.kept and not record.progress.placement.only_on:
        reason += "; start that node, or start the ticket over"
        fix = " && ".join(f"pom fleet {verb} {endings.naming(record)}" for verb in ("cancel", "retry"))
    record.show("blocked", reason, fix, "node")
