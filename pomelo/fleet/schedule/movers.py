"""Finding a ticket that can move without a person. It only reads."""

from collections.abc import Iterable
from functools import cache
from typing import get_args

import msgspec

from pomelo.fleet import spending, wire
from pomelo.fleet.landing.state import QueueState
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.schedule import dependencies, landers, pauses
from pomelo.store import landing, nodes, scheduling, tickets, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import jobs

ROWS_PER_READ = 500
LASTING_PAUSE_S = 60  # a landing queue whose pause has grown this long will hardly get past its error by itself
_NODE_OBSTACLES = get_args(wire.NodeObstacle)


class _Brief(msgspec.Struct, gc=False):
    id: str
    state: str
    workspace: str
    batch: str


class Search:
    """One search among a project's tickets. It reads the state of nodes, pauses and landing queues once."""

    def __init__(self, store: Store, project: str) -> None:
        self._store = store
        self._project = project
        self._pauses = pauses.every(store)
        self._lost = {node.name for node in nodes.lost(store)}
        self._batch = cache(self._read_batch)
        self._usable_nodes = cache(self._read_usable_nodes)
        self._queue = cache(self._read_queue)
        self._is_over_budget = cache(self._read_is_over_budget)

    def first_among(self, ids: Iterable[str]) -> str | None:
        """Return the first of a few tickets that can move right now. Those after it are not read."""
        for ticket_id in ids:
            unfinished = [brief for brief in self._read([ticket_id]) if brief.state not in wire.FINAL]
            mover, _ = self._look_at(unfinished)
            if mover:
                return mover
        return None

    def any_behind(self, ids: list[str]) -> str | None:
        """Return a ticket that can move, among these and all that they wait for, in whichever batch.

        One that has ended counts, since the dispatcher has yet to release or skip those that wait for it.
        """
        to_read = list(ids)
        seen = set(ids)
        while to_read:
            chunk, to_read = to_read[:ROWS_PER_READ], to_read[ROWS_PER_READ:]
            mover, awaited = self._look_at(self._read(chunk))
            if mover:
                return mover
            to_read += awaited - seen
            seen |= awaited
        return None

    def _read(self, ids: list[str]) -> list[_Brief]:
        return msgspec.json.decode(tickets.listing(self._store, self._project, ids).json_array, type=list[_Brief])

    def _look_at(self, briefs: list[_Brief]) -> tuple[str | None, set[str]]:
        """Return one of the tickets that can move, or else the tickets that they wait for.

        Most tickets of a large batch are queued, and these are read whole only if nothing plainly holds them up.
        """
        queued = [brief for brief in briefs if brief.state == "queued"]
        ahead = self._ahead_of(queued)
        held = {brief.id for brief in queued if brief.id in ahead or self._has_no_way_on(brief.batch)}
        awaited = {other for others in ahead.values() for other in others}
        for row in TicketRow.many(self._store, self._project, [brief.id for brief in briefs if brief.id not in held]):
            others = self._ahead_in_landing(row)
            if not others and self._can_move(row):
                return row.id, set()
            awaited.update(others)
        return None, awaited

    # Waiting for other tickets

    def _ahead_of(self, queued: list[_Brief]) -> dict[str, list[str]]:
        """Return whom queued tickets wait for: those in their `after`, or else the occupant of their workspace."""
        ahead = scheduling.awaited(self._store, self._project, [brief.id for brief in queued])
        occupants = scheduling.occupants(self._store, self._project, [brief.workspace for brief in queued])
        for brief, occupant in zip(queued, occupants, strict=True):
            if occupant and occupant != brief.id:
                ahead.setdefault(brief.id, [occupant])
        return ahead

    def _ahead_in_landing(self, row: TicketRow) -> list[str]:
        """Return whom a ticket lands after: those in its `after`, or those that resolve a conflict in its files."""
        if not row.waits_to_land or row.progress.landing.sealed:
            return []
        queue = self._queue(row.ticket.batch)
        if queue is None:
            return []
        followed = TicketRow.many(self._store, self._project, row.spec.after or [])
        if any(other.ended and other.ticket.state != "done" for other in followed):  # the queue will skip it
            return []
        files = set(row.progress.landing.held_by)
        absent = [ticket_id for ticket_id, absence in queue.absent.items() if files.intersection(absence.files)]
        resolving = TicketRow.many(self._store, self._project, absent)
        resolving = [other for other in resolving if other.ticket.state != "blocked"]  # a blocked one holds no files
        return [other.id for other in (*followed, *resolving) if not other.ended and other.id != row.id]

    # A ticket that waits for no other

    def _can_move(self, row: TicketRow) -> bool:
        ticket = row.ticket
        if row.ended:
            return True
        if row.waits_to_land:
            return ticket.state == "running" and self._queue(ticket.batch) is not None
        if ticket.state == "running":
            return True
        if row.progress.placement.task:
            return self._may_go_on(row)
        if ticket.state == "queued" or ticket.blocked_on in (*_NODE_OBSTACLES, "node"):
            return self._is_over_budget(ticket.batch) or self._can_be_placed(row)
        return False

    def _may_go_on(self, row: TicketRow) -> bool:
        """Return whether a blocked ticket that has a task may just have been freed, as by an answer or a retry.

        One that looks again now and then, and finds the same obstacle, does not move.
        """
        placement = row.progress.placement
        assert placement.task
        if row.ticket.blocked_on in _NODE_OBSTACLES and not placement.waiting:
            return row.ticket.node in self._usable_nodes(row.ticket.batch)
        has_news = row.ticket.blocked_on in ("approval", "person") or placement.wanted or row.progress.machine.cancelled
        if not has_news:
            return False
        # Since the ticket was read, its task may have gone on, and parked again to wait for its agent.
        return not jobs.is_parked(self._store, placement.task) or not self._store.commit(row.unchanged(Change()))

    def _can_be_placed(self, row: TicketRow) -> bool:
        usable = self._usable_nodes(row.ticket.batch)
        if not usable:
            return False
        workspace, _ = workspaces.snapshot(self._store, self._project, row.ticket.workspace)
        return bool(dependencies.possible_nodes(row, usable, dependencies.bound_node(row, workspace)))

    # What all tickets of a batch share

    def _has_no_way_on(self, batch_id: str) -> bool:
        """Return whether the batch's queued tickets are neither started nor skipped."""
        return not self._usable_nodes(batch_id) and not self._is_over_budget(batch_id)

    def _read_batch(self, batch_id: str) -> Batch:
        return Batch.load(self._store, batch_id)

    def _read_is_over_budget(self, batch_id: str) -> bool:
        return spending.over_budget(self._store, self._batch(batch_id)) is not None

    def _read_usable_nodes(self, batch_id: str) -> list[str]:
        """Return the nodes that will take the batch's tickets with no help. One that is restarting is among them."""
        batch = self._batch(batch_id)
        equipped = nodes.with_project(self._store, self._project)
        known = {node.name: node for node in nodes.every(self._store)}
        usable = []
        for name in equipped - self._lost:
            node = known.get(name)  # it is missing until its first heartbeat
            if node and (node.draining or not (node.offered or name == batch.submitter_node)):
                continue
            if not any(map(pauses.needs_person, pauses.on_node(self._pauses, batch, name).values())):
                usable.append(name)
        return usable

    def _read_queue(self, batch_id: str) -> QueueState | None:
        """Return the state of the batch's landing queue, or None if nothing lands without a person."""
        if landers.node_for(self._store, self._batch(batch_id)) in self._lost:
            return None
        state = QueueState.load(self._store, batch_id)
        pause = state.pause
        if pause is None or state.checking or pause.pokes != landing.pokes(self._store, batch_id):
            return state
        if pause.tip or pause.fix or pause.seconds >= LASTING_PAUSE_S:
            return None
        return state
