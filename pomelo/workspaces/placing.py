"""Which node, and which copy of its project, a workspace belongs to.

A workspace's epoch rises whenever the workspace leaves a node. Every write of a host carries the epoch that it knows,
so a node that has lost a workspace cannot write to it.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

from pomelo.core.errors import Invalid, NotFound
from pomelo.core.records import Workspace
from pomelo.store import nodes, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.workspaces import config, projects


def is_placed(workspace: Workspace | None) -> bool:
    """Return whether a node has the workspace. The record of a deleted one stays, for its turns and its epoch."""
    return workspace is not None and workspace.status != "deleted"


def assign(change: Change, project: str, name: str, node: str, root: str, earlier: Workspace | None) -> Workspace:
    """Have the change store a new record that gives the workspace to a node, and return that record.

    `earlier` is the record that it replaces. The caller makes the change hold only while that is unchanged.
    """
    if earlier is None:
        epoch = 1
    elif earlier.node == node and not is_placed(earlier):
        epoch = earlier.epoch
    else:
        epoch = earlier.epoch + 1
    workspace = Workspace(project=project, name=name, node=node, root=root, epoch=epoch)
    workspaces.put(change, workspace)
    return workspace


def raise_epoch(change: Change, workspace: Workspace) -> Workspace:
    """Have the change end the right of the workspace's present sessions to write to it. Return its new record."""
    raised = workspace.model_copy(update={"epoch": workspace.epoch + 1})
    workspaces.put(change, raised)
    return raised


def give_up(change: Change, workspace: Workspace) -> None:
    """Have the change delete a workspace that its own node never made a checkout for."""
    workspaces.put(change, workspace.model_copy(update={"status": "deleted"}))


def withdraw(change: Change, workspace: Workspace) -> Workspace:
    """Have the change take the workspace from its node without that node's help. Return its new record."""
    return raise_epoch(change, workspace.model_copy(update={"status": "deleted"}))


def best_node(room: Mapping[str, int], preferred: Collection[str], own_node: str | None = None) -> str | None:
    """Return the node for a new workspace or a ticket, or None if there is no candidate.

    `room` has the free slots of each candidate. A preferred one wins, then the emptiest, and then `own_node`.
    """
    return max(room, key=lambda node: (node in preferred, room[node], node == own_node), default=None)


def place(store: Store, project: str, name: str, own_node: str, node: str | None = None) -> Workspace:
    """Return the workspace's record. A new one goes to `node`, or else to the emptiest that has the project."""
    while True:
        earlier, change = workspaces.snapshot(store, project, name)
        if earlier and is_placed(earlier):
            return earlier
        folders = workspaces.project_folders(store, project)
        chosen = node or _choose_node(store, project, folders, own_node, earlier)
        if chosen is None:
            raise NotFound(f"no node takes work of the project {project}; see `pom node ls` and `pom doctor --nodes`")
        workspace = assign(change, project, name, chosen, folders[chosen], earlier)
        if store.commit(change):
            return workspace


def refuse_other_copy(workspace: Workspace, own: projects.Project) -> None:
    """Raise Invalid if a start from the clone `own` would edit another clone, or escape its own policy.

    Two clones of one remote are one project, so they share their workspaces.
    """
    root = Path(workspace.root)
    if root == own.root or not root.is_dir():
        return
    borrowed = any(checkout.borrowed for checkout in workspace.checkouts)
    if borrowed or own.config.agents.policy not in (None, config.load(root).agents.policy):
        raise Invalid(
            f"the workspace {workspace.name} belongs to another copy of this project, in {root}; "
            "run this there, pick another name, or give this copy its own `session:` in pom.yml"
        )


def _choose_node(
    store: Store, project: str, folders: dict[str, str], own_node: str, earlier: Workspace | None
) -> str | None:
    room = {node.name: node.capacity - node.sessions for node in nodes.can_take(store, project, own_node)}
    if room:
        preferred = [earlier.node] if earlier else []  # its branch and its conversations are there
        return best_node(room, preferred, own_node)
    if any(node.name == own_node and node.draining for node in nodes.every(store)):
        return None
    # This node has yet to send its first heartbeat, or is alone with a policy that will deny every call.
    is_alone = list(folders) == [own_node]
    if is_alone and projects.find(folders[own_node]).policy == "missing":
        return own_node
    if own_node in nodes.with_project(store, project):
        return own_node
    return None
