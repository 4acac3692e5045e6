"""Deleting what Redis holds about a workspace that has no worktree, and about a node that was forgotten."""

from pomelo.core.records import Session, Workspace
from pomelo.store import keys, overview, sessions, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store


def conversations(store: Store, workspace: Workspace) -> list[Session]:
    where = (workspace.project, [workspace.name])
    return [*sessions.of_workspaces(store, *where), *sessions.of_workspaces(store, *where, "past")]


def erase(store: Store, workspace: Workspace, its_sessions: list[Session]) -> Change | None:
    """The change holds only while the workspace stays deleted. None if it no longer is."""
    project, name = workspace.project, workspace.name
    current, change = workspaces.snapshot(store, project, name)
    if current != workspace:
        return None
    for session in its_sessions:
        turns = keys.turns(session.conversation_id)
        sends = store.redis.hmget(turns, [f"{number}:send" for number in range(session.turn + 1)])
        for send_id in filter(None, [*sends, *store.redis.lrange(keys.queue(session), 0, -1)]):
            change.write("DEL", keys.send(send_id))
        shown = [keys.live(session.conversation_id, session.turn - back) for back in (0, 1)]
        change.write("DEL", turns, keys.queue(session), keys.rate(session), *shown)
        for index in overview.KEPT:
            change.write("ZREM", index, session.key)
    change.write("DEL", *(keys.workspace(project, name, part) for part in ("", "events", "sessions", "past")))
    return change.write("HDEL", keys.project(project, "workspaces"), name)


def drop_orphaned_tasks(store: Store) -> None:
    """Those that wait in the queue of a node that no longer exists."""
    task_ids, pipe = store.redis.zrange(keys.JOBS, 0, -1), store.redis.pipeline(transaction=False)
    for task_id in task_ids:
        pipe.hget(keys.job(task_id), "queue")
    for task_id, queue in zip(task_ids, pipe.execute(), strict=True):
        node = (queue or "").partition(".")[2].removesuffix(".slow")
        if node and queue == keys.slow_queue(node):
            store.commit(Change().expect(0, "HEXISTS", keys.NODES, node).job("drop", task_id).write("DEL", queue))
