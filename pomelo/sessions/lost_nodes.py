"""What happens to the sessions of a node that is lost.

Any worker records that they have died, and raises the epoch of their workspaces, so that the node can change nothing
there if it comes back.
"""

from collections import defaultdict

from pomelo.core import wire
from pomelo.core.errors import NotSubmitted
from pomelo.core.records import Node, Send, Session
from pomelo.sessions.machine import Machine
from pomelo.store import nodes, sessions, turns, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import jobs
from pomelo.workspaces import placing

# These tasks are taken out of a lost node's queues, since a user's chain would wait for them until the node is back.
RECALLED = ("pomelo.start", "pomelo.send", "pomelo.ask", "pomelo.interrupt", "pomelo.stop")


def end_sessions(store: Store) -> None:
    """Record the death of every session on a lost node, and then recall the tasks that wait for that node.

    A workspace in which something changes meanwhile is left for the next call.
    """
    for node in nodes.lost(store):
        by_workspace = defaultdict(list)
        for session in sessions.live_on(store, node.name):
            by_workspace[session.project, session.workspace].append(session)
        for (project, name), listed in by_workspace.items():
            _end_workspace(store, node, project, name, listed)
        if not sessions.live_on(store, node.name):
            jobs.recall(store, node.name, RECALLED)


def _end_workspace(store: Store, node: Node, project: str, name: str, listed: list[Session]) -> None:
    """In one commit, record the deaths of the node's sessions in a workspace and raise its epoch."""
    workspace, change = workspaces.snapshot(store, project, name)
    for address in listed:
        session, unchanged = sessions.snapshot(store, address)
        change.include(unchanged)
        sessions.forget_live(change, node.name, session)
        if session.alive and session.node == node.name:  # it may have been resumed elsewhere
            _record_death(store, change, session)
    if workspace and workspace.node == node.name:
        placing.raise_epoch(change, workspace)
    store.commit(nodes.still_lost(change, node))


def _record_death(store: Store, change: Change, session: Session) -> None:
    running_turn = None
    if session.current:
        running_turn = turns.head(store, session, session.turn)
    machine = Machine(session, running_turn)
    send = _maybe_typed(store, change, session)
    if send:
        error = NotSubmitted(f"the node {session.node} was lost and may have typed this prompt; it is not typed again")
        machine.fail_send(send, error, untyped=False)
    machine.died("crashed", wire.Death(description=f"its node {session.node} was lost"))
    change.include(machine.take())


def _maybe_typed(store: Store, change: Change, session: Session) -> Send | None:
    """Return the send that the node was typing, or had claimed from the queue.

    The change then commits only while that send and the head of the queue stay as they are.
    """
    first, same_head = sessions.first_queued(store, session)
    change.include(same_head)
    send_id = session.typing or first
    if send_id is None:
        return None
    send, unchanged = sessions.send_snapshot(store, send_id)
    change.include(unchanged)
    if send and (session.typing or send.claims):
        return send
    return None
