"""Taking a ticket from a node that is lost, so that another can go on with it."""

from pomelo.core.records import Node
from pomelo.fleet import endings
from pomelo.fleet.records import Batch, Record, Talk
from pomelo.store import nodes, sessions
from pomelo.store.change import Change
from pomelo.store.fleet import Desk


def take_back(desk: Desk, node: Node, name: str, now_ms: int) -> None:
    """One that was ending ends. Any other is queued, and blocked if only that node has its work."""
    if not (record := Record.named(desk.store, name)) or not record.work.task:
        return
    change, work = nodes.still_lost(Change().job("drop", record.work.task), node), record.work
    batch = Batch.load(desk.store, record.ticket.batch)
    record.release(now_ms)
    if work.stop:
        endings.abandon(change, record)
        if work.stop.state == "done":
            endings.start_errand(desk.store, change, batch, endings.new_errand("done", record))
        endings.end(change, record, work.stop, now_ms)
    elif work.portable:
        record.show("queued", f"the node {node.name} was lost")
        record.put(record.enqueue(change))
    else:
        _block(record, node)
        endings.announce(change, batch, record)
        record.put(record.enqueue(change))
    desk.commit(change)


def rewind(record: Record) -> None:
    """To the last finished turn, which is all that another node can have."""
    work = record.work
    if work.step == "turn" and (work.talk.turn or sessions.send_snapshot(record.store, work.send_id)[0]):
        record.ticket.lost_turns = (record.ticket.lost_turns or 0) + 1
    work.sends += 1
    work.review, work.mishaps, work.not_before_ms = Talk(), 0, 0
    work.talk = Talk(text=work.talk.text, free=work.talk.free) if work.step == "turn" else work.talk
    if work.step in ("review", "commit"):
        work.step = "check"


def _block(record: Record, node: Node) -> None:
    reason, fix = f"its work is only on the node {node.name}, which is down", "pom node ls"
    if not record.work.kept and not record.work.only_on:
        reason += "; start that node, or start the ticket over"
        fix = " && ".join(f"pom fleet {verb} {endings.naming(record)}" for verb in ("cancel", "retry"))
    record.show("blocked", reason, fix, "node")
