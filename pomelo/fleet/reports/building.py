"""Reading a batch into its report. Only the tickets that the report lists are parsed whole."""

import heapq
import shlex
from collections import defaultdict

import msgspec

from pomelo.fleet import views, wire
from pomelo.fleet.records import Batch
from pomelo.fleet.reports import causes
from pomelo.fleet.reports.causes import Facts, Group
from pomelo.fleet.reports.wire import Report, Tickets, Trouble, TroubleKind
from pomelo.fleet.schedule import settling
from pomelo.store import blobs, nodes, tickets
from pomelo.store.connection import Store

OUTPUT_BYTES = 1500  # that are read of the end of each output
MOST_COSTLIEST = 5


def build(store: Store, batch: Batch, named: list[str], limit: int | None) -> Report:
    """Return the report of the named tickets, or else of the batch. No list in it is much longer than `limit`."""
    return _Builder(store, Batch.load(store, batch.id), named, limit).build()


class _Builder:
    def __init__(self, store: Store, batch: Batch, named: list[str], limit: int | None) -> None:
        self._store = store
        self._batch = batch
        self._limit = limit
        listing = batch.listing(store, named)
        self._summary = views.summarise(store, batch, listing, named)
        self._summary.settled = self._summary.finished or settling.is_settled(store, batch.id, named)
        self._facts = msgspec.json.decode(listing.json_array, type=list[Facts])
        self._documents = {facts.id: document for facts, document in zip(self._facts, listing.documents, strict=True)}
        self._in_state: dict[str, list[Facts]] = defaultdict(list)
        for facts in self._facts:
            self._in_state[facts.state].append(facts)

    def build(self) -> Report:
        done = self._in_state["done"]
        unlanded = [facts for facts in done if not facts.landed]
        running, held = self._split_running()
        spenders = [facts for facts in self._facts if any(facts.spent)]
        costliest = heapq.nlargest(MOST_COSTLIEST, spenders, key=lambda facts: facts.spent)
        return Report(
            **dict(self._summary),
            reported_ms=self._store.now_ms(),
            waiting=[
                *self._paused_queue(held),
                *self._by_cause("blocked"),
                *self._stalled_follow_ups(),
                *self._lack_of_nodes(),
            ],
            failed=self._by_cause("failed"),
            dropped=[*self._skipped(), *self._by_cause("cancelled")],
            landed=self._list([facts for facts in done if facts.landed]),
            unlanded=self._list(unlanded),
            land_command=self._land_command() if unlanded else None,
            running=self._list(running),
            queued=self._list(self._in_state["queued"]),
            costliest=self._list(costliest).tickets,
        )

    def _list(self, listed: list[Facts]) -> Tickets:
        shown = [wire.Ticket.model_validate_json(self._documents[facts.id]) for facts in listed[: self._limit]]
        return Tickets(count=len(listed), tickets=shown)

    def _land_command(self) -> str:
        words = ["pom", "fleet", "land", self._batch.id]
        if self._batch.landing is None:
            words += ["--onto", self._batch.branch or "BRANCH"]
        return shlex.join(words)

    # Tickets that have stopped

    def _by_cause(self, state: TroubleKind, stopped: list[Facts] | None = None) -> list[Trouble]:
        """Return the troubles of these tickets, or else of all that are in that state."""
        if stopped is None:
            stopped = self._in_state[state]
        groups = causes.group(stopped, self._outputs(stopped), self._limit)
        return [self._trouble(state, group, causes.fix_for(self._batch.id, group.tickets)) for group in groups]

    def _outputs(self, stopped: list[Facts]) -> dict[str, str]:
        """Return the end of the text that says why each ticket has stopped, where one does."""
        wanted: dict[str, blobs.TicketText] = {}
        for facts in stopped:
            kind = causes.evidence_of(facts)
            if kind:
                wanted[facts.id] = kind
        ends = tickets.detail_ends(self._store, self._batch.project, wanted, OUTPUT_BYTES)
        return {ticket_id: causes.last_lines(end) for ticket_id, end in ends.items()}

    def _skipped(self) -> list[Trouble]:
        """Return the troubles of the skipped tickets. Those that follow others are one, with no fix of its own."""
        skipped = self._in_state["skipped"]
        troubles = self._by_cause("skipped", [facts for facts in skipped if facts.cause])
        followers = [facts for facts in skipped if not facts.cause]
        if followers:
            group = Group(followers, followers[0].reason or "")
            if any(facts.reason != group.reason for facts in followers):
                group = Group(followers, "they follow tickets that are not done", mixed=True)
            troubles.append(self._trouble("skipped", group, None))
        return troubles

    def _trouble(self, kind: TroubleKind, group: Group, fix: str | None) -> Trouble:
        listed = dict(self._list(group.tickets))
        return Trouble(**listed, kind=kind, reason=group.reason, output=group.output, fix=fix, mixed=group.mixed)

    # What else waits for a person

    def _split_running(self) -> tuple[list[Facts], list[Facts]]:
        """Return the tickets that run, and apart from them those that a paused landing queue holds."""
        running = self._in_state["running"]
        queue = self._summary.landing
        if queue is None or not queue.paused:
            return running, []
        held = [facts for facts in running if facts.step == "land"]
        return [facts for facts in running if facts.step != "land"], held

    def _paused_queue(self, held: list[Facts]) -> list[Trouble]:
        queue = self._summary.landing
        if queue is None or not queue.paused:
            return []
        return [self._trouble("landing", Group(held, f"{views.NOTHING_LANDS}: {queue.paused}"), queue.fix)]

    def _lack_of_nodes(self) -> list[Trouble]:
        if views.NO_NODE not in self._summary.notices or not self._in_state["queued"]:
            return []
        return [Trouble(kind="node", reason=views.NO_NODE, fix="pom node ls")]

    def _stalled_follow_ups(self) -> list[Trouble]:
        """Return the pushes and commands that have failed for good, or whose node is down."""
        alive = {node.name for node in nodes.every(self._store) if node.alive}
        stalled = []
        for follow_up in self._summary.errands:
            if follow_up.state == "failed":
                reason = follow_up.reason
            elif follow_up.node not in alive:
                reason = f"a push or a command waits for the node {follow_up.node}, which is down"
            else:
                continue
            ticket_id = follow_up.ticket.id if follow_up.ticket else follow_up.id
            stalled.append(Facts(id=ticket_id, state="failed", reason=reason))
        fix = f"pom fleet retry {self._batch.id} --only errands"
        troubles = []
        for group in causes.group(stalled, {}, self._limit):
            group.tickets = [facts for facts in group.tickets if facts.id in self._documents]
            troubles.append(self._trouble("errand", group, fix))
        return troubles
