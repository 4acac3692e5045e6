"""Projects and their workspaces."""

from collections.abc import Sequence

from pomelo.core.errors import NotFound
from pomelo.core.records import Workspace
from pomelo.store import keys
from pomelo.store.change import Change
from pomelo.store.connection import Store

_REMOTE_CALLER = "(caller)"  # stands among the nodes of a project's policies; no node can have this name


def register_project(store: Store, project: str, node: str, folder: str, policy: str) -> None:
    """Record that a node has a project in `folder`, and whether its policy there is none, ready or missing."""
    change = Change()
    change._write("SADD", keys.PROJECTS, project)
    change._write("HSET", keys.project(project, "policies"), node, policy)
    change._write("HSET", keys.project(project, "folders"), node, folder)
    store.commit(change)


def expect_policy(store: Store, project: str, expected: bool) -> None:
    """Record whether a remote caller's copy of the project has a policy. That counts as a node's copy does."""
    policy = "ready" if expected else "none"
    store._redis.hset(keys.project(project, "policies"), _REMOTE_CALLER, policy)


def projects(store: Store) -> list[str]:
    """Return the ids of all projects, sorted."""
    return sorted(store._redis.smembers(keys.PROJECTS))


def project_folders(store: Store, project: str) -> dict[str, str]:
    """Return the project's folder on each node that has it, by node."""
    return dict(store._redis.hgetall(keys.project(project, "folders")))


def folders_of_node(store: Store, node: str) -> dict[str, str]:
    """Return the folder of each project that the node has, by project."""
    folders = {}
    for project in projects(store):
        folder = store._redis.hget(keys.project(project, "folders"), node)
        if folder:
            folders[project] = folder
    return folders


def snapshot(store: Store, project: str, name: str) -> tuple[Workspace | None, Change]:
    """Return a workspace or None, and a change that commits only while that stays as it is."""
    key = keys.project(project, "workspaces")
    stored = store._redis.hget(key, name)
    unchanged = Change()._expect(stored, "HGET", key, name)
    if not stored:
        return None, unchanged
    return Workspace.model_validate_json(stored), unchanged


def get(store: Store, project: str, name: str) -> Workspace:
    """Return a workspace, or raise NotFound. A deleted one is still found, since its turns are kept."""
    workspace, _ = snapshot(store, project, name)
    if workspace is None:
        raise NotFound(f"no workspace {name} in the project {project}; `pom agent start {name}` creates it")
    return workspace


def names(store: Store, project: str) -> list[str]:
    """Return the names of a project's workspaces, sorted. Deleted ones are among them."""
    return sorted(store._redis.hkeys(keys.project(project, "workspaces")))


def of_project(store: Store, project: str) -> list[Workspace]:
    """Return a project's workspaces, sorted by name. Deleted ones are among them."""
    records = store._redis.hvals(keys.project(project, "workspaces"))
    return sorted(map(Workspace.model_validate_json, records), key=lambda workspace: workspace.name)


def at_path(store: Store, project: str, node: str, paths: Sequence[str]) -> str | None:
    """Return the name of the workspace whose worktree is at one of `paths` on the node. An earlier path wins."""
    places = [f"{node}:{path}" for path in paths]
    for name in store._redis.hmget(keys.project(project, "paths"), places):
        if name:
            return str(name)
    return None


def put(change: Change, workspace: Workspace) -> Change:
    """Have the change store a workspace's record and epoch. `at_path` finds it while it has a worktree of its own."""
    project = workspace.project
    place = f"{workspace.node}:{workspace.path}"
    change._write("HSET", keys.project(project, "workspaces"), workspace.name, workspace.model_dump_json())
    change._write("HSET", keys.workspace(project, workspace.name), "epoch", workspace.epoch)
    if workspace.status == "ready" and not workspace.view().borrowed:
        return change._write("HSET", keys.project(project, "paths"), place, workspace.name)
    return change._write("HDEL", keys.project(project, "paths"), place)


def fenced(change: Change, project: str, name: str, epoch: int) -> Change:
    """Have the change commit only while the workspace has that epoch, which is raised when it leaves its node."""
    return change._expect(epoch, "HGET", keys.workspace(project, name), "epoch")


def forget(store: Store, workspace: Workspace) -> None:
    """Drop the record of a workspace that could not be created. One that has had events stays, as deleted."""
    key = keys.workspace(workspace.project, workspace.name)
    change = fenced(Change(), workspace.project, workspace.name, workspace.epoch)
    if store._redis.hexists(key, "seq"):
        put(change, workspace.model_copy(update={"status": "deleted"}))
    else:
        change._write("HDEL", keys.project(workspace.project, "workspaces"), workspace.name)
        change._write("DEL", key)
    store.commit(change)
