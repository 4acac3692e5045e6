"""The sessions of a lost node have died. Any worker records that, and fences the node out of their workspaces."""

from itertools import groupby

from pomelo.core import wire
from pomelo.core.errors import NotSubmitted
from pomelo.core.records import Node, Send, Session
from pomelo.sessions import guards
from pomelo.sessions.machine import Machine
from pomelo.store import jobs, nodes, sessions, workspaces
from pomelo.store.connection import Store

# A user's chain would wait for them until the node is back.
RECALLED = tuple(f"pomelo.{verb}" for verb in ("start", "send", "ask", "interrupt", "stop"))


def bury_lost(store: Store) -> None:
    for node in nodes.lost(store):
        found = sorted(sessions.live_on(store, node.name), key=lambda session: (session.project, session.workspace))
        for (project, name), group in groupby(found, lambda session: (session.project, session.workspace)):
            _bury(store, node, project, name, list(group))
        if not sessions.live_on(store, node.name):
            jobs.recall(store, node.name, RECALLED)


def settle_send(store: Store, order: Send) -> Send | None:
    """What became of a send to a lost node. One that is still queued fails, unless its session has been resumed."""
    while True:
        send, change = sessions.send_snapshot(store, order.id)
        session, unchanged = sessions.snapshot(store, order.to)
        if send is None or send.status != "queued" or session.alive:
            return send
        machine = Machine(session)
        machine.fail_send(send, guards.ended_before(session), untyped=True)
        if store.commit(change.include(unchanged).include(machine.change)):
            return send


def _bury(store: Store, node: Node, project: str, name: str, dead: list[Session]) -> None:
    workspace, change = workspaces.snapshot(store, project, name)
    for listed in dead:
        session, unchanged = sessions.snapshot(store, listed)
        change.include(unchanged)
        sessions.forget_live(change, node.name, session)
        if not session.alive or session.node != node.name:  # it was resumed elsewhere
            continue
        machine = Machine(session)
        machine.turn = sessions.turn_head(store, session, session.turn) if session.current else None
        # The node may have taken the next queued prompt just before it was cut off.
        typing = session.typing or (sessions.next_queued(store, session) if session.takes_queue else None)
        if typing and (send := sessions.send_snapshot(store, typing)[0]):
            error = NotSubmitted(f"the node {node.name} was lost and may have typed this prompt; it is not typed again")
            machine.fail_send(send, error, untyped=False)
        machine.died("crashed", wire.Death(description=f"its node {node.name} was lost"))
        change.include(machine.take())
    if workspace and workspace.node == node.name:
        workspace.epoch += 1
        workspaces.put(change, workspace)
    store.commit(nodes.still_lost(change, node))
