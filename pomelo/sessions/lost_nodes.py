"""The sessions of a lost node have died. Any worker records that, and fences the node out of their workspaces."""

from itertools import groupby

from pomelo.core import wire
from pomelo.core.errors import NotSubmitted
from pomelo.core.records import Node, Send, Session
from pomelo.sessions.machine import Machine
from pomelo.store import nodes, sessions, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import jobs

# A user's chain would wait for them until the node is back.
RECALLED = tuple(f"pomelo.{verb}" for verb in ("start", "send", "ask", "interrupt", "stop"))


def bury_lost(store: Store) -> None:
    for node in nodes.lost(store):
        found = sorted(sessions.live_on(store, node.name), key=lambda session: (session.project, session.workspace))
        for (project, name), group in groupby(found, lambda session: (session.project, session.workspace)):
            _bury(store, node, project, name, list(group))
        if not sessions.live_on(store, node.name):
            jobs.recall(store, node.name, RECALLED)


def _maybe_typed(store: Store, session: Session, change: Change) -> Send | None:
    """The send that the node was typing, or had claimed from the queue. `change` then expects it as it is."""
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
        if send := _maybe_typed(store, session, change):
            error = NotSubmitted(f"the node {node.name} was lost and may have typed this prompt; it is not typed again")
            machine.fail_send(send, error, untyped=False)
        machine.died("crashed", wire.Death(description=f"its node {node.name} was lost"))
        change.include(machine.take())
    if workspace and workspace.node == node.name:
        workspace.epoch += 1
        workspaces.put(change, workspace)
    store.commit(nodes.still_lost(change, node))
