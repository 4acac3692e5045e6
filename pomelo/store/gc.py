"""Deleting what Redis holds about a workspace that has no worktree, and about a node that was forgotten."""

from pomelo.core.records import Session, Workspace
from pomelo.store import keys, sessions, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import jobs, queues


def conversations(store: Store, workspace: Workspace) -> list[Session]:
    """Return every session that the workspace has had, including those that a fresh start replaced."""
    present = sessions.of_workspaces(store, workspace.project, [workspace.name])
    past = sessions.of_workspaces(store, workspace.project, [workspace.name], "past")
    return present + past


def erase(store: Store, workspace: Workspace, its_sessions: list[Session]) -> Change | None:
    """Return a change that deletes all records of a deleted workspace, or None if it has changed since it was read.

    The change commits only while the workspace stays deleted.
    """
    project, name = workspace.project, workspace.name
    current, change = workspaces.snapshot(store, project, name)
    if current != workspace:
        return None
    for session in its_sessions:
        sessions.delete_with_sends(store, change, session)
    parts = [keys.workspace(project, name, part) for part in ("events", "sessions", "past")]
    change._write("DEL", keys.workspace(project, name), *parts)
    change._write("HDEL", keys.project(project, "workspaces"), name)
    return change


def drop_orphaned_tasks(store: Store) -> None:
    """Drop the tasks that wait in the slow queue of a node that no longer exists."""
    task_ids = store._redis.zrange(keys.JOBS, 0, -1)
    their_queues = store._read_each(("HGET", keys.job(task_id), "queue") for task_id in task_ids)
    for task_id, queue in zip(task_ids, their_queues, strict=True):
        node = queues.node_of_slow(queue or "")
        if node:
            change = Change()._expect(0, "HEXISTS", keys.NODES, node)
            jobs.drop(change, task_id)
            change._write("DEL", queue)
            store.commit(change)


def keys_without_expiry(store: Store) -> list[str]:
    """Return every key that stays until it is deleted, sorted. This reads all keys, and is for finding leaks."""
    found = sorted(store._redis.scan_iter(count=1000))
    lifetimes = store._read_each(("TTL", key) for key in found)
    return [key for key, lifetime in zip(found, lifetimes, strict=True) if lifetime == -1]
