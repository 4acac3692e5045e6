"""The Redis keys of fleets. P is a project, B a batch, T a ticket's id, W a workspace and N a node.

pom:fleet:batches                 zset    B -> when it was last submitted
pom:fleet:active                  set     the batches that the dispatcher looks after
pom:fleet:blocked                 set     P:T
pom:fleet:ended                   zset    P:T -> when it ended, until the dispatcher has drawn the consequences
pom:fleet:pauses                  hash    what is paused (the model, a node's login, ...) -> Pause
pom:fleet:dispatcher              hash    task (its id), pokes (a count)
pom:fleet:lock                    string  held by whoever changes the queues; expires
pom:fleet:node:N:placed           set     P:T of the tickets that have a task on N
pom:fleet:node:N:slots            set     those of them that wait for nobody
pom:fleet:batch:B                 hash    batch, tickets (their ids), tokens, restrictions:N; also its channel
pom:fleet:batch:B:open            set     its tickets whose end the dispatcher has not seen
pom:fleet:batch:B:ready           zset    T -> rank, for those that only lack a slot
pom:fleet:batch:B:later           zset    T -> when it is ready again
pom:fleet:batch:B:slots           set     those that count against its concurrency
pom:fleet:batch:B:errands         hash    id -> an Errand that is pending or has failed
pom:fleet:project:P:batches       zset    B -> when it was last submitted
pom:fleet:project:P:specs         hash    T -> Spec
pom:fleet:project:P:tickets       hash    T -> Ticket, as `status` shows it
pom:fleet:project:P:work          hash    T -> Work
pom:fleet:project:P:revisions     hash    T -> how often the last two have changed
pom:fleet:project:P:details       hash    diff:T, output:T and review:T -> text
pom:fleet:project:P:holders       hash    W -> the ticket whose turn it is
pom:fleet:project:P:tips          hash    W -> the last ticket that was done there
pom:fleet:project:P:packs         hash    commit -> Pack, where commits must reach another clone
pom:fleet:project:P:needs         hash    commit -> the `needs` of its pack
pom:fleet:project:P:line:W        zset    T -> rank, for those that wait for their turn
pom:fleet:project:P:awaits:T      set     the tickets that T follows and that are not done
pom:fleet:project:P:followers:T   set     the tickets that follow T
pom:fleet:project:P:checkpoint:T  hash    commit -> Pack, and n -> a piece of its conversation; until it ends
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from pomelo.core.errors import Unavailable
from pomelo.store.change import Change
from pomelo.store.collections import Members, Ranking, Table
from pomelo.store.connection import Store

BATCHES = Ranking("pom:fleet:batches")
ACTIVE = Members("pom:fleet:active")
BLOCKED = Members("pom:fleet:blocked")
ENDED = Ranking("pom:fleet:ended")
PAUSES = Table("pom:fleet:pauses")
DISPATCHER = Table("pom:fleet:dispatcher")
DISPATCH_TOPIC = "fleet"
CHANGED = "pom:fleet:changed"  # a channel: P:T at each change of a ticket
_LOCK, _LOCK_S = "pom:fleet:lock", 10


def placed(node: str) -> Members:
    return Members(f"pom:fleet:node:{node}:placed")


def slots(node: str) -> Members:
    return Members(f"pom:fleet:node:{node}:slots")


def ticket_topic(project: str, ticket: str) -> str:
    return f"fleet:ticket:{project}:{ticket}"


def pause_topic(name: str) -> str:
    return f"fleet:pause:{name}"


def poke(change: Change) -> Change:
    """Has the dispatcher look again, even if it is looking right now."""
    return DISPATCHER.add(change, "pokes", 1).wake(DISPATCH_TOPIC)


class BatchKeys:
    def __init__(self, batch: str) -> None:
        self.channel = f"pom:fleet:batch:{batch}"
        self.head = Table(self.channel)
        self.open, self.slots = Members(f"{self.channel}:open"), Members(f"{self.channel}:slots")
        self.ready, self.later = Ranking(f"{self.channel}:ready"), Ranking(f"{self.channel}:later")
        self.errands = Table(f"{self.channel}:errands")

    def announce(self, change: Change) -> Change:
        return change.write("PUBLISH", self.channel, "changed")

    def clear(self, change: Change) -> None:
        for part in (self.head, self.open, self.slots, self.ready, self.later, self.errands):
            part.clear(change)


class ProjectKeys:
    def __init__(self, project: str) -> None:
        self._prefix = prefix = f"pom:fleet:project:{project}"
        self.batches = Ranking(f"{prefix}:batches")
        self.specs, self.tickets = Table(f"{prefix}:specs"), Table(f"{prefix}:tickets")
        self.work, self.revisions = Table(f"{prefix}:work"), Table(f"{prefix}:revisions")
        self.details = Table(f"{prefix}:details")
        self.holders, self.tips = Table(f"{prefix}:holders"), Table(f"{prefix}:tips")
        self.packs, self.needs = Table(f"{prefix}:packs"), Table(f"{prefix}:needs")

    def line(self, workspace: str) -> Ranking:
        return Ranking(f"{self._prefix}:line:{workspace}")

    def awaits(self, ticket: str) -> Members:
        return Members(f"{self._prefix}:awaits:{ticket}")

    def followers(self, ticket: str) -> Members:
        return Members(f"{self._prefix}:followers:{ticket}")

    def checkpoint(self, ticket: str) -> Table:
        return Table(f"{self._prefix}:checkpoint:{ticket}")


project_keys = lru_cache(maxsize=64)(ProjectKeys)  # for code that runs once for each ticket


class QueueLock:
    """The right to change the queues. Its commits are refused once it has passed to someone else."""

    def __init__(self, store: Store, token: str) -> None:
        self.store, self._token = store, token

    def commit(self, change: Change) -> bool:
        if self.store.commit(change.expect(self._token, "GET", _LOCK).write("EXPIRE", _LOCK, _LOCK_S)):
            return True
        if self.store.redis.get(_LOCK) != self._token:
            raise _lapsed()
        return False

    def commit_in_bulk(self, change: Change) -> None:
        """For a change that expects nothing. Its writes bypass Lua, whose garbage would slow every later script."""
        if not self.store._commit_in_bulk(change, _LOCK, self._token):
            raise _lapsed()


def _lapsed() -> Unavailable:
    return Unavailable("the fleet's queues were held for too long; try again")


@contextmanager
def desk(store: Store, seconds: float = _LOCK_S, even_when_full: bool = False) -> Iterator[QueueLock]:
    """Waits for the right. `seconds` is how long its holder may take before the first commit."""
    token, milliseconds = uuid.uuid4().hex, int(max(seconds, _LOCK_S) * 1000)
    take = Change().expect(None, "GET", _LOCK).write("SET", _LOCK, token, "PX", milliseconds)
    if even_when_full:
        take.even_when_full()
    while not store.commit(take) and store.redis.get(_LOCK) != token:  # a commit whose reply was lost has taken it
        time.sleep(0.005)
    try:
        yield QueueLock(store, token)
    finally:
        store.commit(Change().expect(token, "GET", _LOCK).write("DEL", _LOCK))
