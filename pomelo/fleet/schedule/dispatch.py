"""The dispatcher: one task for all batches, which gives ready tickets to nodes and takes them from lost ones.

It works in rounds, each under the queue lock. Its cost for a ticket does not depend on how many wait, since it reads
only the head of each batch's queue.
"""

import logging
import secrets
import uuid
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, get_args

from pomelo.core.errors import Unavailable
from pomelo.core.records import Workspace
from pomelo.fleet import endings, spending, task_types, wire
from pomelo.fleet.follow_ups import triggers
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.schedule import dependencies, failover, landers, pauses, settling
from pomelo.store import batches, landing, nodes, scheduling, sessions, tickets, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import RedisError, Store
from pomelo.store.queue import jobs, queues
from pomelo.store.queue.task_type import NoParams
from pomelo.store.scheduling import QueueLock
from pomelo.workspaces import placing

STARTS_PER_ROUND = 100  # after these, others get a chance at the queue lock
ENDS_PER_ROUND = 500
RECHECK_MS = 2000  # nodes come and go without waking the dispatcher
STARTING_RECHECK_MS = 100  # while a new batch waits for the first heartbeat of its stack
POSTPONE_MS = 1000  # for a ticket whose own node cannot take it

log = logging.getLogger(__name__)


class Sleep(NamedTuple):
    """How the dispatcher's task waits for its next round."""

    unless_woken: Change  # it no longer holds if there has been news since the round began
    until_ms: int


def ensure_running(store: Store, change: Change) -> Change:
    """Have the change submit the dispatcher's task, or wake it. It must be committed under the queue lock."""
    task_id = scheduling.dispatcher_task(store)
    if task_id is None or jobs.has_result(store, task_id):  # one with a result was revoked
        task_id = str(uuid.uuid4())
    task_types.DISPATCH.job(NoParams(), queues.SHARED, "", task_id).submit(change)
    scheduling.put_dispatcher_task(change, task_id)
    return scheduling.wake_dispatcher(change)


def replace_revoked(store: Store) -> None:
    """Submit a new task for the dispatcher, since every batch would stand still without one."""
    with scheduling.queue_lock(store) as lock:
        lock.commit(ensure_running(store, Change()))


def run_round(store: Store, task_id: str, own_node: str) -> Sleep | None:
    """Do one round as the dispatcher's task. Return None if the task was replaced, or no batch is left for it."""
    if scheduling.dispatcher_task(store) != task_id:
        return None
    unless_woken = scheduling.dispatcher_not_woken(store)
    try:
        with scheduling.queue_lock(store) as lock:
            this_round = DispatchRound(lock, own_node)
            this_round.run()
            if not this_round.has_more and not batches.any_active(store):
                change = Change()
                scheduling.drop_dispatcher(change)
                lock.commit(change)
                return None
        if this_round.has_more:
            return Sleep(unless_woken, this_round.now)
        this_round.tell_of_rests()
        return Sleep(unless_woken, this_round.next_due_ms)
    except Exception as error:  # whatever it is, the task must go on
        log.error("the dispatcher failed", exc_info=not isinstance(error, RedisError | Unavailable))
        return Sleep(Change(), store.now_ms() + RECHECK_MS)


def stop(store: Store, change: Change, row: TicketRow, outcome: Outcome, now_ms: int) -> None:
    """End a ticket from outside. One that has a worktree ends on its node, so that its work is saved."""
    placement = row.progress.placement
    node = row.ticket.node
    row.progress.machine.stop(outcome)
    if placement.task:
        row.put(change).wake(row.topic)
    elif row.progress.landing.sealed:  # the queue ends it
        landing.poke(row.put(change), row.ticket.batch)
    elif placement.claim and node and nodes.is_alive(store, node):
        _launch(change, row, node, now_ms)
    else:
        if placement.claim:
            endings.abandon_worktree(store, change, row)
        endings.end(change, row, row.progress.machine.outcome or outcome, now_ms)


def _launch(change: Change, row: TicketRow, node: str, now_ms: int) -> None:
    """Have the change save the ticket with a new task on the node, and submit that task."""
    task_id = str(uuid.uuid4())
    row.assign(node, task_id, now_ms)
    params = task_types.TicketParams(project=row.project, ticket=row.id)
    task_types.TICKET.job(params, queues.slow(node), f"{row.ticket.batch} {row.id}", task_id).submit(change)
    row.put(change)


@dataclass(order=True)
class _Head:
    """The first ready ticket of a batch. The least of several starts first."""

    priority_part: int
    running: int  # among equal priorities, the batch with the fewest running tickets goes first
    batch_created_ms: int
    batch: Batch = field(compare=False)
    ticket_id: str = field(compare=False)


class DispatchRound:
    """One round of the dispatcher, in which it ends, skips and starts the tickets of every active batch."""

    def __init__(self, lock: QueueLock, own_node: str) -> None:
        self._lock = lock
        self._store = lock.store
        self._own_node = own_node
        self._free_slots: dict[str, int] = {}  # by node; counted once, and lowered as tickets are placed
        self.now = self._store.now_ms()
        self._pauses = pauses.every(self._store)
        self._batches = [Batch.load(self._store, batch_id) for batch_id in batches.active(self._store)]
        self._unfinished: list[Batch] = []
        self.has_more = False  # the round has left work for one that should follow at once
        self.next_due_ms = self.now + RECHECK_MS
        for pause in self._pauses.values():
            if pause.until_ms > self.now:
                self._look_again_by(pause.until_ms)

    def run(self) -> None:
        store = self._store
        self._take_back_from_lost_nodes()
        dependencies.handle_ends(self._lock, scheduling.unhandled_ends(store, ENDS_PER_ROUND), self._batches)
        unfinished = []
        for batch in self._batches:
            if batches.count_open(store, batch.id):
                unfinished.append(batch)
            elif not triggers.any_under_way(store, batch.follow_ups(store)):
                self._end_batch(batch)
        for batch in unfinished:
            self._requeue_postponed(batch)
            landers.ensure_running(self._lock, batch)
        self._start_tickets(unfinished)
        self._unfinished = unfinished
        if scheduling.has_unhandled_ends(store):
            self.has_more = True

    def tell_of_rests(self) -> None:
        """Start `on_settled` for the batches that have come to rest. It follows `run`, and needs no queue lock."""
        for batch in self._unfinished:
            settling.tell_if_settled(self._store, batch)

    def _look_again_by(self, time_ms: int) -> None:
        self.next_due_ms = min(self.next_due_ms, time_ms)

    def _take_back_from_lost_nodes(self) -> None:
        for node in nodes.lost(self._store):
            if node.name == self._own_node:  # it runs this round, so only its heartbeat is late
                continue
            for name in tickets.placed_on(self._store, node.name):
                failover.take_back(self._lock, node, name, self.now)

    def _end_batch(self, batch: Batch) -> None:
        change = Change()
        batch.end(self.now)
        batch.put(change)
        batches.deactivate(change, batch.id)
        batches.announce(change, batch.id)
        triggers.on_end(self._store, change, batch)
        triggers.on_settled(self._store, change, batch)
        if batch.landing:
            landing.poke(change, batch.id)  # its task can end
        scheduling.drop_pauses(change, pauses.of_batch_alone(self._pauses, batch))
        self._lock.commit(change)

    def _requeue_postponed(self, batch: Batch) -> None:
        due = scheduling.postponed_until(self._store, batch.id, self.now, STARTS_PER_ROUND)
        if not due:
            return
        change = Change()
        scheduling.drop_postponed(change, batch.id, due)
        for row in TicketRow.many(self._store, batch.project, due):
            row.enqueue(change)
        self._lock.commit(change)

    # Choosing the next ticket

    def _start_tickets(self, unfinished: list[Batch]) -> None:
        heads = {}
        for batch in unfinished:
            head = self._head_of(batch)
            if head:
                heads[batch.id] = head
        for _ in range(STARTS_PER_ROUND):
            if not heads:
                return
            first = min(heads.values())
            following = None
            if self._serve(first.batch, first.ticket_id):
                following = self._head_of(first.batch)
            if following:
                heads[first.batch.id] = following
            else:
                del heads[first.batch.id]
        self.has_more = True

    def _head_of(self, batch: Batch) -> _Head | None:
        """Return the batch's first ready ticket, or None if it has none or is at its concurrency."""
        ready = scheduling.first_ready(self._store, batch.id)
        if ready is None:
            return None
        running = tickets.count_slots_of(self._store, batch.id)
        if batch.concurrency and running >= batch.concurrency:
            return None
        return _Head(dependencies.priority_part(ready.rank), running, batch.created_ms, batch, ready.ticket_id)

    def _serve(self, batch: Batch, ticket_id: str) -> bool:
        """Take the ticket off the head of its queue, to start, wait or end. Return False if no node has room."""
        over_budget = spending.over_budget(self._store, batch)
        able = []
        if not over_budget:
            self._pauses = pauses.every(self._store)  # this ticket may have been handed back since the round began
            able = self._able_nodes(batch)
            if not any(self._free_slots[node] > 0 for node in able):
                return False

        change = Change()
        scheduling.dequeue(change, batch.id, ticket_id)
        row = TicketRow.find(self._store, batch.project, ticket_id)
        if row and not row.ended and not row.waits_to_land and not row.progress.placement.task:
            if over_budget:
                self._stop_for_budget(change, row, over_budget)
            elif dependencies.take_workspace(self._store, change, row):
                self._place_or_postpone(change, batch, row, able)
        self._lock.commit(change)
        return True

    def _stop_for_budget(self, change: Change, row: TicketRow, outcome: Outcome) -> None:
        """Fail a ticket that has begun, and skip one that has not."""
        if not row.has_begun:
            outcome = outcome.model_copy(update={"state": "skipped"})
        stop(self._store, change, row, outcome, self.now)

    # Choosing its node

    def _able_nodes(self, batch: Batch) -> list[str]:
        """Return the nodes that take the batch's tickets and are not paused for it. They may be full."""
        model_pause = self._pauses.get(pauses.of_model(batch))
        if model_pause and model_pause.until_ms > self.now:
            return []
        willing = nodes.can_take(self._store, batch.project, batch.submitter_node)
        if not willing and self.now - batch.created_ms < RECHECK_MS:
            self._look_again_by(self.now + STARTING_RECHECK_MS)
        able = []
        for node in willing:
            if node.name not in self._free_slots:
                room = max(1, node.capacity - _count_other_sessions(self._store, node.name, node.seen_ms))
                self._free_slots[node.name] = room - tickets.count_slots_on(self._store, node.name)
            node_pauses = pauses.on_node(self._pauses, batch, node.name)
            if all(pause.until_ms <= self.now for pause in node_pauses.values()):
                able.append(node.name)
        return able

    def _place_or_postpone(self, change: Change, batch: Batch, row: TicketRow, able: list[str]) -> None:
        workspace, unchanged = workspaces.snapshot(self._store, batch.project, row.ticket.workspace)
        bound_to = dependencies.bound_node(row, workspace)
        node = self._choose_node(batch, row, able, bound_to)
        if node is None:
            if bound_to and not row.ticket.reason:
                row.show_queued(f"it waits for the node {bound_to}, which has its workspace")
                row.put(change)
            self._postpone(change, batch, row)
            return

        if not row.progress.placement.claim or node == bound_to:
            self._claim_worktree(change, batch, row, node, workspace)
        elif self._has_live_session(row):  # the sessions of a lost node are marked as dead a little later
            self._postpone(change, batch, row)
            return
        else:
            self._move(change, batch, row, node)
        change.include(unchanged)
        self._start(change, batch, row, node)

    def _choose_node(self, batch: Batch, row: TicketRow, able: list[str], bound_to: str | None) -> str | None:
        """Return the best node with room for the ticket: one that has had no pause, then the emptiest.

        A ticket leaves a node whose pause has merely run out, if it can go on at once on one that has had none.
        """
        unpaused = [node for node in able if not pauses.on_node(self._pauses, batch, node)]
        candidates = dependencies.possible_nodes(row, able, bound_to)
        if bound_to and bound_to not in unpaused:
            avoided = row.progress.placement.avoided_nodes
            sound = [node for node in unpaused if self._free_slots[node] > 0 and node not in avoided]
            candidates = dependencies.possible_nodes(row, sound, bound_to) or candidates
        room = {node: self._free_slots[node] for node in candidates if self._free_slots[node] > 0}
        return placing.best_node(room, preferred=unpaused)

    def _postpone(self, change: Change, batch: Batch, row: TicketRow) -> None:
        scheduling.postpone(change, batch.id, row.id, self.now + POSTPONE_MS)
        self._look_again_by(self.now + POSTPONE_MS)

    def _has_live_session(self, row: TicketRow) -> bool:
        found = sessions.of_workspaces(self._store, row.project, [row.ticket.workspace])
        return any(session.alive for session in found)

    # Starting it there

    def _claim_worktree(
        self, change: Change, batch: Batch, row: TicketRow, node: str, workspace: Workspace | None
    ) -> None:
        """See that the ticket has a claim, and that its workspace has a record on the node."""
        if not row.progress.placement.claim:
            is_kept = workspace is not None and workspace.status == "ready"
            row.progress.claim_worktree(secrets.token_hex(8), kept=is_kept)
        if not placing.is_placed(workspace):
            root = batch.root_on(self._store, node)
            placing.assign(change, row.project, row.ticket.workspace, node, root, workspace)

    def _move(self, change: Change, batch: Batch, row: TicketRow, node: str) -> None:
        """Take a ticket that has begun from its node, to go on from its checkpoint on another."""
        earlier = endings.abandon_worktree(self._store, change, row)
        failover.rewind(self._store, row)
        row.progress.claim_worktree(secrets.token_hex(8), kept=False)
        root = batch.root_on(self._store, node)
        placing.assign(change, row.project, row.ticket.workspace, node, root, earlier)

    def _start(self, change: Change, batch: Batch, row: TicketRow, node: str) -> None:
        """Launch the ticket. If a pause of the node has run out, this is the one ticket that tries again."""
        expired = pauses.on_node(self._pauses, batch, node)
        for name, pause in expired.items():
            pauses.push_on(change, name, pause, self.now)
        if expired:
            row.progress.placement.begin_probe()
        else:
            row.progress.placement.end_probe()
        # A ticket that tries again stays blocked until it gets past the node's obstacle.
        stays_blocked = expired and row.ticket.blocked_on in get_args(wire.NodeObstacle)
        if not stays_blocked:
            row.show_running(row.progress.shown_step)
        self._free_slots[node] -= 1
        _launch(change, row, node, self.now)


@lru_cache(maxsize=1024)
def _count_other_sessions(store: Store, node: str, _heartbeat_ms: int) -> int:
    """Count the node's sessions that belong to no ticket. The cache makes that once for each heartbeat."""
    return len([session for session in sessions.live_on(store, node) if not session.ticket])
