"""Which node, and which copy of its project, a workspace belongs to."""

from pathlib import Path

from pomelo.core.errors import Invalid, NotFound
from pomelo.core.records import Workspace
from pomelo.store import nodes, workspaces
from pomelo.store.connection import Store
from pomelo.workspaces import config, projects


def place(store: Store, project: str, name: str, own_node: str, node: str | None = None) -> Workspace:
    """The workspace's record. A new one goes to `node`, else to the emptiest that has the project."""
    while True:
        known, change = workspaces.snapshot(store, project, name)
        if known and known.status != "deleted":
            return known
        folders = workspaces.project_folders(store, project)
        chosen = node or _choose(store, project, folders, own_node, known.node if known else None)
        if chosen is None:
            raise NotFound(f"no node takes work of the project {project}; see `pom node ls` and `pom doctor --nodes`")
        epoch = known.epoch + (known.node != chosen) if known else 1
        workspace = Workspace(project=project, name=name, node=chosen, root=folders[chosen], epoch=epoch)
        if store.commit(workspaces.put(change, workspace)):
            return workspace


def refuse_other_copy(workspace: Workspace, own: projects.Project) -> None:
    """Two clones of one remote are one project. A start from one must not edit the other, or escape its own policy."""
    root = Path(workspace.root)
    if root == own.root or not root.is_dir():
        return
    borrowed = any(checkout.borrowed for checkout in workspace.checkouts)
    if borrowed or own.config.agents.policy not in (None, config.load(root).agents.policy):
        raise Invalid(
            f"the workspace {workspace.name} belongs to another copy of this project, in {root}; "
            "run this there, pick another name, or give this copy its own `session:` in pom.yml"
        )


def _choose(store: Store, project: str, folders: dict[str, str], own_node: str, earlier: str | None) -> str | None:
    able = nodes.can_take(store, project, own_node)
    if earlier in [node.name for node in able]:  # its branch and its conversations are there
        return earlier
    best = max(able, key=lambda node: (node.capacity - node.sessions, node.name == own_node), default=None)
    if best or any(node.draining for node in nodes.every(store) if node.name == own_node):
        return best.name if best else None
    # This node has yet to send its first heartbeat, or is alone with a policy that will deny every call.
    alone = list(folders) == [own_node] and projects.find(folders[own_node]).policy == "missing"
    return own_node if alone or own_node in nodes.with_project(store, project) else None
