"""What the app shows of all projects at once. The cost of these reads follows what is alive, not all that ever ran."""

from collections import defaultdict
from collections.abc import Iterable

from pomelo.core import browser_tokens
from pomelo.core.records import Address, Session, Workspace
from pomelo.store import keys, workspaces
from pomelo.store.change import Change, Commands
from pomelo.store.connection import Store

ENDED_KEPT = 200
DEATHS_KEPT = 1000
UNASKED_CAUSES = ("crashed", "auth_failed")


def needs_attention(dead: Session) -> bool:
    """Return whether a person should hear of a session's death: nobody stopped it, and no ticket will resume it."""
    return dead.cause in UNASKED_CAUSES and not dead.ticket


def list_ended(commands: Commands, session_key: str, at_ms: int, as_death: bool) -> None:
    """Add the commands that list a session among those that ended last, and with `as_death` among the `deaths`."""
    commands.write("ZADD", keys.ENDED, at_ms, session_key)
    commands.write("ZREMRANGEBYRANK", keys.ENDED, 0, -ENDED_KEPT - 1)
    if as_death:
        commands.write("ZADD", keys.DEATHS, at_ms, session_key)
        commands.write("ZREMRANGEBYRANK", keys.DEATHS, 0, -DEATHS_KEPT - 1)


def unlist(commands: Commands, session_key: str) -> None:
    """Add the commands that undo `list_ended`, for a session that runs again."""
    commands.write("ZREM", keys.ENDED, session_key)
    commands.write("ZREM", keys.DEATHS, session_key)


def forget(change: Change, address: Address) -> None:
    """Have the change take a session that is being deleted off both lists."""
    change._write("ZREM", keys.ENDED, address.key)
    change._write("ZREM", keys.DEATHS, address.key)


def deaths(store: Store) -> list[str]:
    """Return the keys of the sessions whose death needs attention, newest first."""
    return list(store._redis.zrevrange(keys.DEATHS, 0, -1))


def dismiss(store: Store, session_keys: list[str]) -> None:
    """Take sessions off the list of `deaths`."""
    store.commit(Change()._write("ZREM", keys.DEATHS, *session_keys))


def live_keys(store: Store) -> set[str]:
    """Return the keys of the sessions that run on any node."""
    nodes = store._redis.hkeys(keys.NODES)
    if not nodes:
        return set()
    return set(store._redis.sunion([keys.node(node, "live") for node in nodes]))


def shown_keys(store: Store) -> set[str]:
    """Return the keys of the live sessions, and of those that ended last in a workspace that still exists."""
    ended = defaultdict(list)
    for key in store._redis.zunion([keys.ENDED, keys.DEATHS]):
        address = Address.from_key(key)
        ended[address.project].append(address)
    shown = live_keys(store)
    for project, addresses in ended.items():
        names = [address.workspace for address in addresses]
        stored = store._redis.hmget(keys.project(project, "workspaces"), names)
        for address, workspace in zip(addresses, stored, strict=True):
            if _exists(workspace):
                shown.add(address.key)
    return shown


def has_workspace(store: Store, project: str, name: str) -> bool:
    """Return whether the project has that workspace, and it has not been deleted."""
    return _exists(store._redis.hget(keys.project(project, "workspaces"), name))


def _exists(stored_workspace: str | None) -> bool:
    if stored_workspace is None:
        return False
    return Workspace.model_validate_json(stored_workspace).status != "deleted"


def sessions(store: Store, session_keys: Iterable[str]) -> list[Session]:
    """Return the sessions with these keys, leaving out those that no longer exist."""
    addresses = map(Address.from_key, session_keys)
    records = store._read_each(("HGET", keys.sessions(address), address.role) for address in addresses)
    return [Session.model_validate_json(record) for record in records if record]


def worktrees(store: Store) -> list[dict[str, str]]:
    """Return the project, name and node of each workspace that has a worktree of its own now."""
    found = []
    for project in workspaces.projects(store):
        names_by_place = store._redis.hgetall(keys.project(project, "paths"))
        for place, name in sorted(names_by_place.items()):
            node, _, _ = place.partition(":")
            found.append({"project": project, "name": name, "node": node})
    return found


def projects_with(store: Store, workspace: str) -> list[str]:
    """Return the projects that have or had a workspace of that name."""
    known = workspaces.projects(store)
    return [project for project in known if store._redis.hexists(keys.project(project, "workspaces"), workspace)]


def use_link(store: Store, code: str) -> bool:
    """Mark a valid sign-in code as used, and return whether this was its first use."""
    key = keys.used_link(browser_tokens.nonce(code))
    return bool(store._redis.set(key, 1, nx=True, ex=browser_tokens.LIFETIMES_S["link"]))
