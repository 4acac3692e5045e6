"""The dispatcher: one task for all batches, which gives ready tickets to nodes and takes them from lost ones.

Its cost for a ticket does not depend on how many wait: it reads only the head of each batch's queue.
"""

import secrets
import uuid
from dataclasses import dataclass, field
from functools import lru_cache
from typing import get_args

from pomelo.core.records import Workspace
from pomelo.fleet import endings, wire
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.schedule import dependencies, failover, pauses
from pomelo.store import fleet, keys, nodes, sessions, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.fleet import QueueLock
from pomelo.store.queue.jobs import Job

PER_PASS = 100  # then the desk is free for a moment
ENDS_PER_PASS = 500
RECHECK_MS = 2000  # nodes come and go without poking it
LATER_MS = 1000
PROBED = get_args(wire.NodeObstacle)  # a ticket that is blocked on these stays so until it gets past them


def ensure_running(store: Store, change: Change) -> Change:
    """For a change that is committed at the desk."""
    task = fleet.DISPATCHER.get(store, "task") or str(uuid.uuid4())
    if store.redis.exists(keys.result(task)):  # it was revoked
        task = str(uuid.uuid4())
    Job("pomelo.fleet_dispatch", keys.SHARED_QUEUE, "", {}, task).submit(change)
    return fleet.poke(fleet.DISPATCHER.put(change, {"task": task}))


def launch(change: Change, record: TicketRow, node: str, now_ms: int) -> Change:
    ticket, task = record.ticket, str(uuid.uuid4())
    ticket.node = node
    record.progress.placement.assign(task)
    ticket.spans = [*(ticket.spans or [])[-19:], wire.Span(node=node, started_ms=now_ms)]
    params = {"project": record.project, "ticket": record.id}
    label = f"{ticket.batch} {ticket.id}"
    return record.put(Job("pomelo.ticket", keys.slow_queue(node), label, params, task).submit(change))


def stop(change: Change, record: TicketRow, outcome: Outcome, now_ms: int) -> None:
    """Ends a ticket from outside. One that has a worktree ends on its node, so that its work is saved."""
    work, node = record.progress, record.ticket.node
    work.machine.stop(outcome)
    if work.placement.task:
        record.put(change).wake(record.topic)
    elif work.placement.claim and node and nodes.is_alive(record.store, node):
        launch(change, record, node, now_ms)
    else:
        if work.placement.claim:
            endings.abandon(change, record)
        endings.end(change, record, work.machine.outcome or outcome, now_ms)


@dataclass
class DispatchRound:
    """One look at everything that is active."""

    desk: QueueLock
    own_node: str
    more: bool = False
    free: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.store = store = self.desk.store
        self.now, self.pauses = store.now_ms(), pauses.every(store)
        self.batches = [Batch.load(store, name) for name in fleet.ACTIVE.all(store)]
        self.due_ms = min([self.now + RECHECK_MS, *(p.until_ms for p in self.pauses.values() if p.until_ms > self.now)])

    def run(self) -> None:
        for node in nodes.lost(self.store):
            for name in fleet.placed(node.name).all(self.store) if node.name != self.own_node else ():
                failover.take_back(self.desk, node, name, self.now)
        dependencies.settle(self.desk, [name for name, _ in fleet.ENDED.first(self.store, ENDS_PER_PASS)], self.batches)
        self._fill([batch for batch in self.batches if not self._close(batch)])
        self.more |= bool(fleet.ENDED.size(self.store))

    def _close(self, batch: Batch) -> bool:
        """Ends a batch whose tickets have all ended, once their errands have too."""
        if batch.keys.open.size(self.store):
            return False
        if not endings.under_way(self.store, endings.errands(self.store, batch)):
            batch.ended_ms = self.now
            change = batch.keys.announce(batch.put(fleet.ACTIVE.drop(Change(), [batch.id])))
            endings.follow_up(self.store, change, batch, "end")
            fleet.PAUSES.drop(change, [name for name in self.pauses if name.startswith(pauses.of_node(batch, ""))])
            self.desk.commit(change)
        return True

    def _fill(self, batches: list[Batch]) -> None:
        """The highest priority goes first; among equals, the batch that has the fewest tickets running."""
        for batch in batches:
            if due := [name for name, _ in batch.keys.later.first(self.store, PER_PASS, self.now)]:
                change = batch.keys.later.drop(Change(), due)
                for record in TicketRow.many(self.store, batch.project, due):
                    record.enqueue(change)
                self.desk.commit(change)
        heads = {batch.id: head for batch in batches if (head := self._head(batch))}
        for _ in range(PER_PASS):
            if not heads:
                return
            *_, ticket_id, batch = min(heads.values(), key=lambda head: head[:3])
            if self._serve(batch, ticket_id) and (head := self._head(batch)):
                heads[batch.id] = head
            else:
                del heads[batch.id]
        self.more = True

    def _head(self, batch: Batch) -> tuple[int, int, int, str, Batch] | None:
        if not (first := batch.keys.ready.first(self.store)):
            return None
        running = batch.keys.slots.size(self.store)
        if batch.concurrency and running >= batch.concurrency:
            return None
        return int(first[0][1]) >> dependencies.INDEX_BITS, running, batch.created_ms, first[0][0], batch

    def _serve(self, batch: Batch, ticket_id: str) -> bool:
        """Takes the ticket off the head of its queue. False if the batch can start nothing now."""
        spent = batch.over_budget(self.store)
        able = [] if spent else self._able(batch)
        if not spent and not any(self.free[node] > 0 for node in able):
            return False
        change = batch.keys.ready.drop(Change(), [ticket_id])
        record = TicketRow.find(self.store, batch.project, ticket_id)
        if record and not record.ended and not record.progress.placement.task:
            if spent:
                spent.state = "failed" if record.progress.placement.claim else "skipped"
                stop(change, record, spent, self.now)
            elif dependencies.take_workspace(change, record) and not self._place(change, batch, record, able):
                batch.keys.later.add(change, {ticket_id: self.now + LATER_MS})
                self.due_ms = min(self.due_ms, self.now + LATER_MS)
        self.desk.commit(change)
        return True

    def _able(self, batch: Batch) -> list[str]:
        if (pause := self.pauses.get(pauses.of_model(batch))) and pause.until_ms > self.now:
            return []
        found, able = [], nodes.can_take(self.store, batch.project, batch.home)
        if not able and self.now - batch.created_ms < RECHECK_MS:  # the stack is starting
            self.due_ms = self.now + 100
        for node in able:
            if node.name not in self.free:
                room = max(1, node.capacity - _other_sessions(self.store, node.name, node.seen_ms))
                self.free[node.name] = room - fleet.slots(node.name).size(self.store)
            if all(pause.until_ms <= self.now for pause in pauses.on_node(self.pauses, batch, node.name).values()):
                found.append(node.name)
        return found

    def _place(self, change: Change, batch: Batch, record: TicketRow, able: list[str]) -> bool:
        work, name = record.progress, record.ticket.workspace
        known, unchanged = workspaces.snapshot(self.store, batch.project, name)
        there = known if known and known.status != "deleted" else None
        bound = record.ticket.node if work.placement.claim else there.node if there else work.placement.only_on
        able = [node for node in able if node not in work.placement.avoided_nodes] or able
        may_leave = work.placement.claim and work.placement.portable and bound not in able
        choices = [node for node in able if self.free[node] > 0 and (may_leave or bound in (None, node))]
        if not choices:
            if bound and not record.ticket.reason:
                record.show("queued", f"it waits for the node {bound}, which has its workspace")
                record.put(change)
            return False
        node = max(choices, key=lambda node: (not pauses.on_node(self.pauses, batch, node), self.free[node]))
        epoch = known.epoch + (known.node != node) if known else 1
        if work.placement.claim and node != bound:
            if any(session.alive for session in sessions.of_workspaces(self.store, batch.project, [name])):
                return False  # not buried yet
            epoch, there = endings.abandon(change, record) + 1, None
            failover.rewind(record)
        if not work.placement.claim:
            work.claim_worktree(secrets.token_hex(8), kept=bool(there and there.status == "ready"))
        if there is None:
            root = batch.root_on(self.store, node)
            workspaces.put(change, Workspace(project=batch.project, name=name, node=node, root=root, epoch=epoch))
        probed = pauses.on_node(self.pauses, batch, node)
        for paused, pause in probed.items():
            pauses.push_on(change, paused, pause, self.now)
        if probed:
            work.placement.begin_probe()
        else:
            work.placement.end_probe()
        if not (probed and record.ticket.blocked_on in PROBED):
            record.show("running")
            record.ticket.step = work.shown_step
        self.free[node] -= 1
        launch(change.include(unchanged), record, node, self.now)
        return True


@lru_cache(maxsize=1024)
def _other_sessions(store: Store, node: str, _heartbeat: int) -> int:
    """Those that are no ticket's. They are counted once for each heartbeat."""
    return sum(not session.ticket for session in sessions.live_on(store, node))
