"""What the app shows of all projects at once. Its cost follows what is alive, not all that ever ran.

pom:overview:ended     zset    P:W:R -> when it ended, for the sessions that ended last
pom:overview:deaths    zset    the same for those that nobody stopped, until they are resumed or dismissed
pom:link:NONCE         string  a sign-in link that was used; expires
"""

from collections.abc import Iterable

from pomelo.core import browser_tokens
from pomelo.core.records import Address, Session, Workspace
from pomelo.store import keys, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store

ENDED, DEATHS = "pom:overview:ended", "pom:overview:deaths"
KEPT = {ENDED: 200, DEATHS: 1000}
UNASKED_CAUSES = ("crashed", "auth_failed")


def note_life(change: Change, session: Session) -> None:
    """For the commit in which a session is launched or dies."""
    for index, most in KEPT.items():
        if session.alive:
            change.write("ZREM", index, session.key)
        elif index == ENDED or (session.cause in UNASKED_CAUSES and not session.ticket):  # a fleet resumes its own
            change.write("ZADD", index, session.last_event_ms, session.key)
            change.write("ZREMRANGEBYRANK", index, 0, -most - 1)


def dismiss(store: Store, session_keys: list[str]) -> None:
    store.commit(Change().write("ZREM", DEATHS, *session_keys))


def deaths(store: Store) -> list[str]:
    """Newest first."""
    return list(store.redis.zrevrange(DEATHS, 0, -1))


def live_keys(store: Store) -> set[str]:
    names = store.redis.hkeys(keys.NODES)
    return set(store.redis.sunion([keys.node(name, "live") for name in names])) if names else set()


def shown_keys(store: Store) -> set[str]:
    """The live sessions, and those that ended last in a workspace that still exists."""
    ended: dict[str, list[Address]] = {}
    for address in map(Address.from_key, store.redis.zunion(list(KEPT))):
        ended.setdefault(address.project, []).append(address)
    shown = live_keys(store)
    for project, addresses in ended.items():
        stored = store.redis.hmget(keys.project(project, "workspaces"), [address.workspace for address in addresses])
        for address, workspace in zip(addresses, stored, strict=True):
            if _exists(workspace):
                shown.add(address.key)
    return shown


def has_workspace(store: Store, project: str, name: str) -> bool:
    return _exists(store.redis.hget(keys.project(project, "workspaces"), name))


def _exists(stored_workspace: str | None) -> bool:
    return stored_workspace is not None and Workspace.model_validate_json(stored_workspace).status != "deleted"


def sessions(store: Store, session_keys: Iterable[str]) -> list[Session]:
    """Those that still exist."""
    pipe = store.redis.pipeline(transaction=False)
    for key in session_keys:
        address = Address.from_key(key)
        pipe.hget(keys.sessions(address), address.role)
    return [Session.model_validate_json(stored) for stored in pipe.execute() if stored]


def queue_lengths(store: Store, addresses: Iterable[Address]) -> list[int]:
    """How many sends wait for each session."""
    pipe = store.redis.pipeline(transaction=False)
    for address in addresses:
        pipe.llen(keys.queue(address))
    return list(pipe.execute())


def worktrees(store: Store) -> list[dict[str, str]]:
    """The workspaces that have a worktree of their own now."""
    return [
        {"project": project, "name": name, "node": place.partition(":")[0]}
        for project in workspaces.projects(store)
        for place, name in sorted(store.redis.hgetall(keys.project(project, "paths")).items())
    ]


def projects_with(store: Store, workspace: str) -> list[str]:
    known = workspaces.projects(store)
    return [project for project in known if store.redis.hexists(keys.project(project, "workspaces"), workspace)]


def use_link(store: Store, code: str) -> bool:
    """True the first time. The code must be valid."""
    return bool(
        store.redis.set(f"pom:link:{browser_tokens.nonce(code)}", 1, nx=True, ex=browser_tokens.LIFETIMES_S["link"])
    )
