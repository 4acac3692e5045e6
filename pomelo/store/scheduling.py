"""The scheduler's stored state: its lock, its task, the queues, who waits for whom, and the pauses.

What to do with that state is decided in `fleet/schedule/`. Reads happen at once; writes join a Change.
"""

import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pomelo.core.errors import Unavailable
from pomelo.core.wire import Model
from pomelo.store import fleet_keys
from pomelo.store.change import Change
from pomelo.store.collections import exist, members_of
from pomelo.store.connection import Store
from pomelo.store.fleet_keys import TicketName

DISPATCHER_TOPIC = "fleet"
LOCK_S = 10  # how long the queue lock outlasts a commit
_LOCK_LAPSED = "the fleet's queues were held for too long; try again"


# The queue lock


class QueueLock:
    """The right to change the queues. Its commits raise Unavailable once it has passed to someone else."""

    def __init__(self, store: Store, token: str) -> None:
        self.store = store
        self._token = token

    def commit(self, change: Change) -> bool:
        """Commit the change and extend the lock. Return False if something that it expects no longer holds."""
        change._expect(self._token, "GET", fleet_keys.LOCK)
        change._write("EXPIRE", fleet_keys.LOCK, LOCK_S)
        if self.store.commit(change):
            return True
        if self.store._redis.get(fleet_keys.LOCK) != self._token:
            raise Unavailable(_LOCK_LAPSED)
        return False

    def commit_in_bulk(self, change: Change) -> None:
        """Commit a large change that expects nothing."""
        if not self.store._commit_in_bulk(change, fleet_keys.LOCK, self._token):
            raise Unavailable(_LOCK_LAPSED)


@contextmanager
def queue_lock(store: Store, seconds: float = LOCK_S, even_when_full: bool = False) -> Iterator[QueueLock]:
    """Wait for the queue lock and hold it. `seconds` is how long the caller may take before its first commit."""
    token = uuid.uuid4().hex
    take = Change()._expect(None, "GET", fleet_keys.LOCK)
    take._write("SET", fleet_keys.LOCK, token, "PX", int(max(seconds, LOCK_S) * 1000))
    if even_when_full:
        take.even_when_full()
    while not store.commit(take):
        if store._redis.get(fleet_keys.LOCK) == token:  # a commit whose reply was lost has taken it
            break
        time.sleep(0.005)
    try:
        yield QueueLock(store, token)
    finally:
        store.commit(Change()._expect(token, "GET", fleet_keys.LOCK)._write("DEL", fleet_keys.LOCK))


# The dispatcher's task


def dispatcher_task(store: Store) -> str | None:
    """Return the id of the one task that may dispatch. There is none while no batch is active."""
    return fleet_keys.DISPATCHER.get(store, "task")


def put_dispatcher_task(change: Change, task_id: str) -> None:
    fleet_keys.DISPATCHER.put(change, {"task": task_id})


def drop_dispatcher(change: Change) -> None:
    fleet_keys.DISPATCHER.clear(change)


def wake_dispatcher(change: Change) -> Change:
    """Have the dispatcher look again, even if it is looking right now."""
    fleet_keys.DISPATCHER.add(change, "pokes", 1)
    return change.wake(DISPATCHER_TOPIC)


def dispatcher_not_woken(store: Store) -> Change:
    """Return a change that holds only if nobody calls `wake_dispatcher` from now on."""
    count = fleet_keys.DISPATCHER.get(store, "pokes")
    return fleet_keys.DISPATCHER.holds(Change(), "pokes", count)


# A batch's queues: the tickets that are ready to start, and those that were put off for a moment


class Ready(NamedTuple):
    ticket_id: str
    rank: int


def enqueue(change: Change, batch_id: str, ranks: Mapping[str, int]) -> None:
    """Make tickets ready, by id. The lowest rank starts first."""
    fleet_keys.of_batch(batch_id).ready.add(change, ranks)


def first_ready(store: Store, batch_id: str) -> Ready | None:
    first = fleet_keys.of_batch(batch_id).ready.first(store)
    if not first:
        return None
    ticket_id, rank = first[0]
    return Ready(ticket_id, int(rank))


def dequeue(change: Change, batch_id: str, ticket_id: str) -> None:
    fleet_keys.of_batch(batch_id).ready.drop(change, [ticket_id])


def postpone(change: Change, batch_id: str, ticket_id: str, until_ms: int) -> None:
    fleet_keys.of_batch(batch_id).later.add(change, {ticket_id: until_ms})


def postponed_until(store: Store, batch_id: str, now_ms: int, limit: int) -> list[str]:
    """Return up to `limit` postponed tickets whose time has come."""
    due = fleet_keys.of_batch(batch_id).later.first(store, limit, now_ms)
    return [ticket_id for ticket_id, _ in due]


def drop_postponed(change: Change, batch_id: str, ids: Iterable[str]) -> None:
    fleet_keys.of_batch(batch_id).later.drop(change, ids)


def stop_waiting(change: Change, name: TicketName, batch_id: str, workspace: str) -> None:
    """Take a ticket out of every queue and line, and forget which tickets it waits for."""
    dequeue(change, batch_id, name.id)
    drop_postponed(change, batch_id, [name.id])
    leave_line(change, name, workspace)
    fleet_keys.of_project(name.project).awaits(name.id).clear(change)


# The ends of tickets that the dispatcher has yet to handle


def report_ends(change: Change, names: Iterable[TicketName], ended_ms: int) -> None:
    fleet_keys.ENDED.add(change, {str(name): ended_ms for name in names})


def unhandled_ends(store: Store, limit: int) -> list[TicketName]:
    """Return up to `limit` reported ends, the oldest first."""
    return [TicketName.parse(text) for text, _ in fleet_keys.ENDED.first(store, limit)]


def has_unhandled_ends(store: Store) -> bool:
    return fleet_keys.ENDED.size(store) > 0


def mark_ends_handled(change: Change, names: Iterable[TicketName]) -> None:
    fleet_keys.ENDED.drop(change, map(str, names))


# `after`: a follower awaits each earlier ticket until that is done


def follow(change: Change, project: str, follower_id: str, earlier_ids: Collection[str]) -> None:
    project_keys = fleet_keys.of_project(project)
    project_keys.awaits(follower_id).add(change, earlier_ids)
    for earlier_id in earlier_ids:
        project_keys.followers(earlier_id).add(change, [follower_id])


def followers(store: Store, name: TicketName) -> list[str]:
    return fleet_keys.of_project(name.project).followers(name.id).all(store)


def drop_followers(change: Change, name: TicketName) -> None:
    fleet_keys.of_project(name.project).followers(name.id).clear(change)


def awaits(store: Store, follower: TicketName, earlier_id: str) -> bool:
    return fleet_keys.of_project(follower.project).awaits(follower.id).has(store, earlier_id)


def awaited(store: Store, project: str, ids: Sequence[str]) -> dict[str, list[str]]:
    """Return the tickets that each of these awaits. One that awaits none is left out."""
    found = members_of(store, map(fleet_keys.of_project(project).awaits, ids))
    return {ticket_id: earlier for ticket_id, earlier in zip(ids, found, strict=True) if earlier}


def count_awaited(store: Store, follower: TicketName) -> int:
    return fleet_keys.of_project(follower.project).awaits(follower.id).size(store)


def stop_awaiting(change: Change, follower: TicketName, earlier_id: str) -> None:
    fleet_keys.of_project(follower.project).awaits(follower.id).drop(change, [earlier_id])


# Workspaces: one ticket occupies each, and the others that want it wait in line


def occupant(store: Store, project: str, workspace: str) -> str | None:
    """Return the id of the ticket whose turn it is in the workspace."""
    return fleet_keys.of_project(project).occupants.get(store, workspace)


def occupants(store: Store, project: str, workspaces: Sequence[str]) -> list[str | None]:
    return fleet_keys.of_project(project).occupants.many(store, workspaces)


def occupy(change: Change, name: TicketName, workspace: str) -> None:
    fleet_keys.of_project(name.project).occupants.put(change, {workspace: name.id})


def vacate(change: Change, project: str, workspace: str) -> None:
    fleet_keys.of_project(project).occupants.drop(change, [workspace])


def join_line(change: Change, name: TicketName, workspace: str, rank: int) -> None:
    fleet_keys.of_project(name.project).line(workspace).add(change, {name.id: rank})


def leave_line(change: Change, name: TicketName, workspace: str) -> None:
    fleet_keys.of_project(name.project).line(workspace).drop(change, [name.id])


def first_in_line(store: Store, project: str, workspace: str) -> str | None:
    first = fleet_keys.of_project(project).line(workspace).first(store)
    if not first:
        return None
    return first[0][0]


def may_hold_others_up(store: Store, project: str, workspaces: Mapping[str, str]) -> list[str]:
    """Return the ids of the tickets that have followers, or whose workspace has an occupant or a line.

    `workspaces` has each ticket's workspace, by its id. It takes five round trips at most, however many there are.
    """
    project_keys = fleet_keys.of_project(project)
    has_followers = exist(store, map(project_keys.followers, workspaces))
    has_line = exist(store, map(project_keys.line, workspaces.values()))
    occupants = project_keys.occupants.many(store, list(workspaces.values()))
    found = zip(workspaces, has_followers, has_line, occupants, strict=True)
    return [ticket_id for ticket_id, *ties in found if any(ties)]


# Pauses


class Pause(Model):
    """A back-off from something that fails for many tickets alike."""

    reason: str
    longest_s: int
    level: int = 0  # how often its length has doubled
    since_ms: int = 0  # when the last failure became known
    until_ms: int = 0
    obstacle: str | None = None  # what stops a node's tickets; None for the model's API


def pauses(store: Store) -> dict[str, Pause]:
    """Return every pause by its name, also those that have run out but were not lifted."""
    stored = fleet_keys.PAUSES.all(store)
    return {name: Pause.model_validate_json(document) for name, document in stored.items()}


def pause_snapshot(store: Store, name: str, change: Change) -> Pause | None:
    """Return the pause, and make `change` hold only while the pause stays as it is."""
    stored = fleet_keys.PAUSES.get(store, name)
    fleet_keys.PAUSES.holds(change, name, stored)
    if not stored:
        return None
    return Pause.model_validate_json(stored)


def put_pause(change: Change, name: str, pause: Pause) -> None:
    fleet_keys.PAUSES.put(change, {name: pause.model_dump_json()})


def drop_pauses(change: Change, names: Iterable[str]) -> None:
    fleet_keys.PAUSES.drop(change, names)


def drop_all_pauses(change: Change) -> None:
    fleet_keys.PAUSES.clear(change)


def pause_topic(name: str) -> str:
    """Return the topic that is woken when the pause is lifted."""
    return f"fleet:pause:{name}"
