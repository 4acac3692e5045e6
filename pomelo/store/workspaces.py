"""Projects and their workspaces."""

from collections.abc import Sequence

from pomelo.core.errors import NotFound
from pomelo.core.records import Workspace
from pomelo.store import keys
from pomelo.store.change import Change
from pomelo.store.connection import Store


def register_project(store: Store, project: str, node: str, folder: str, policy: str) -> None:
    change = (
        Change().write("SADD", keys.PROJECTS, project).write("HSET", keys.project(project, "policies"), node, policy)
    )
    store.commit(change.write("HSET", keys.project(project, "folders"), node, folder))


def expect_policy(store: Store, project: str, expected: bool) -> None:
    """A remote caller's word on the policy counts like a node's. No node has this name."""
    store.redis.hset(keys.project(project, "policies"), "(caller)", "ready" if expected else "none")


def projects(store: Store) -> list[str]:
    return sorted(store.redis.smembers(keys.PROJECTS))


def project_folders(store: Store, project: str) -> dict[str, str]:
    """The project's folder on each node that has it."""
    return dict(store.redis.hgetall(keys.project(project, "folders")))


def folders_of_node(store: Store, node: str) -> dict[str, str]:
    """By project."""
    folders = {project: store.redis.hget(keys.project(project, "folders"), node) for project in projects(store)}
    return {project: folder for project, folder in folders.items() if folder}


def snapshot(store: Store, project: str, name: str) -> tuple[Workspace | None, Change]:
    key = keys.project(project, "workspaces")
    stored = store.redis.hget(key, name)
    return Workspace.model_validate_json(stored) if stored else None, Change().expect(stored, "HGET", key, name)


def get(store: Store, project: str, name: str) -> Workspace:
    """A deleted workspace is still found, since its turns are kept."""
    workspace, _ = snapshot(store, project, name)
    if workspace is None:
        raise NotFound(f"no workspace {name} in the project {project}; `pom agent start {name}` creates it")
    return workspace


def names(store: Store, project: str) -> list[str]:
    return sorted(store.redis.hkeys(keys.project(project, "workspaces")))


def of_project(store: Store, project: str) -> list[Workspace]:
    found = map(Workspace.model_validate_json, store.redis.hvals(keys.project(project, "workspaces")))
    return sorted(found, key=lambda workspace: workspace.name)


def at_path(store: Store, project: str, node: str, paths: Sequence[str]) -> str | None:
    """The workspace whose own folder is the first of `paths` that is one."""
    found = store.redis.hmget(keys.project(project, "paths"), [f"{node}:{path}" for path in paths])
    return next(filter(None, found), None)


def put(change: Change, workspace: Workspace) -> Change:
    project, place = workspace.project, f"{workspace.node}:{workspace.path}"
    change.write("HSET", keys.project(project, "workspaces"), workspace.name, workspace.model_dump_json())
    change.write("HSET", keys.workspace(project, workspace.name), "epoch", workspace.epoch)
    if workspace.status == "ready" and not workspace.view().borrowed:
        return change.write("HSET", keys.project(project, "paths"), place, workspace.name)
    return change.write("HDEL", keys.project(project, "paths"), place)


def fenced(change: Change, project: str, name: str, epoch: int) -> Change:
    """The change holds only while the workspace has not moved."""
    return change.expect(epoch, "HGET", keys.workspace(project, name), "epoch")


def forget(store: Store, workspace: Workspace) -> None:
    """For one that could not be created. If it has a past, it stays as deleted."""
    change = fenced(Change(), workspace.project, workspace.name, workspace.epoch)
    if store.redis.hexists(keys.workspace(workspace.project, workspace.name), "seq"):
        put(change, workspace.model_copy(update={"status": "deleted"}))
    else:
        change.write("HDEL", keys.project(workspace.project, "workspaces"), workspace.name)
        change.write("DEL", keys.workspace(workspace.project, workspace.name))
    store.commit(change)
