"""Taking a ticket from a node that is lost, so that another node can go on with it."""

import json

from pomelo.agents import registry
from pomelo.core.records import Address, Node
from pomelo.fleet import endings
from pomelo.fleet.follow_ups import triggers
from pomelo.fleet.records import Batch, TicketRow
from pomelo.sessions import reading
from pomelo.store import nodes, sessions, turns
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import jobs
from pomelo.store.scheduling import QueueLock
from pomelo.store.tickets import TicketName

CALL_CHARS = 300  # of a lost call's input, for the prompt that lists it


def take_back(lock: QueueLock, node: Node, name: TicketName, now_ms: int) -> None:
    """Take a ticket's task from a lost node, unless the node has come back.

    A ticket that was ending ends. Any other is queued, and shows as blocked if only that node has its work.
    """
    store = lock.store
    row = TicketRow.find(store, name.project, name.id)
    if row is None or not row.progress.placement.task:
        return
    change = Change()
    jobs.drop(change, row.progress.placement.task)
    nodes.still_lost(change, node)
    batch = Batch.load(store, row.ticket.batch)
    row.release(now_ms)

    outcome = row.progress.machine.outcome
    if outcome:
        endings.abandon_worktree(store, change, row)
        endings.leave_node(store, change, batch, row, outcome, now_ms)
        if row.ticket.state == "done" and not triggers.follows_done(batch, row):  # another node has to get its branch
            triggers.start(store, change, batch, triggers.new("done", row))
    else:
        if row.progress.placement.portable:
            row.show_queued(f"the node {node.name} was lost")
        else:
            _block(row, node)
            triggers.on_blocked(store, change, batch, row)
        row.enqueue(change)
        row.put(change)
    lock.commit(change)


def rewind(store: Store, row: TicketRow) -> None:
    """Take a ticket back to its last finished turn, which is all that another node can have."""
    progress = row.progress
    lost_calls = None
    if progress.is_in_turn:
        first_turn = progress.dialogue.prompt.turn
        send, _ = sessions.send_snapshot(store, progress.dialogue.send_id)
        if send and not first_turn:  # the node was lost before the ticket noted its turn
            first_turn = send.turn
        if send or first_turn:
            row.count_lost_turn()
            lost_calls = _lost_calls(store, row, first_turn)
    progress.rewind(lost_calls)


def _lost_calls(store: Store, row: TicketRow, first_turn: int | None) -> list[str]:
    """Describe the calls from that turn on whose effects can outlive the node, which those on files cannot."""
    if not first_turn:
        return []
    address = Address(project=row.project, workspace=row.ticket.workspace, role=row.role)
    session = sessions.get(store, address)
    agent_cli = registry.get(session.cli)
    described = []
    for call in reading.tool_calls(turns.read(store, session, range(first_turn, session.turn + 1))):
        if call.denied or agent_cli.classify(call.name, call.input).kind in ("read", "edit"):
            continue
        arguments = json.dumps(call.input, ensure_ascii=False)
        described.append(f"{call.name} {arguments[:CALL_CHARS]}")
    return described


def _block(row: TicketRow, node: Node) -> None:
    reason = f"its work is only on the node {node.name}, which is down"
    fix = "pom node ls"
    placement = row.progress.placement
    if not placement.kept and not placement.only_on:
        reason += "; start that node, or start the ticket over"
        fix = f"pom fleet cancel {row.command_words} && pom fleet retry {row.command_words}"
    row.show_blocked("node", reason, fix)
