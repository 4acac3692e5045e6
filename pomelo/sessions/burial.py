"""The sessions of a lost node have died. Any worker records that, and fences the node out of their workspaces."""

from itertools import groupby

from pomelo.core.errors import NotSubmitted
from pomelo.core.records import Node, Session
from pomelo.sessions.machine import Machine
from pomelo.store import nodes, sessions, workspaces
from pomelo.store.connection import Store


def bury_lost(store: Store) -> None:
    for node in nodes.lost(store):
        found = sorted(sessions.live_on(store, node.name), key=lambda session: (session.project, session.workspace))
        for (project, name), group in groupby(found, lambda session: (session.project, session.workspace)):
            _bury(store, node, project, name, list(group))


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
        if session.typing and (send := sessions.send_snapshot(store, session.typing)[0]):
            machine.fail_send(
                send, NotSubmitted(f"the node {node.name} was lost while it typed this prompt"), untyped=False
            )
        machine.died("crashed")
        change.include(machine.take())
    if workspace and workspace.node == node.name:
        workspace.epoch += 1
        workspaces.put(change, workspace)
    store.commit(nodes.still_lost(change, node))
