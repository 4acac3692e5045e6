"""The replies of the verbs that only read.

Tickets are stored as `status` shows them, so a status joins their JSON without building a model for any.
"""

from collections.abc import Sequence

import msgspec

from pomelo.core.errors import NotFound
from pomelo.fleet import spending, wire
from pomelo.fleet.follow_ups import triggers
from pomelo.fleet.landing.state import QueueState
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.schedule import landers, pauses
from pomelo.store import batches, landing, nodes, tickets
from pomelo.store.connection import Store

NOTHING_LANDS = "nothing lands for now"
NO_NODE = "no node takes this project's work; see `pom node ls` and `pom doctor --nodes`"


def newest(store: Store, project: str) -> Batch:
    """Return the project's batch that was last submitted, or raise NotFound."""
    found = batches.newest(store, project, limit=1)
    if not found:
        raise NotFound("this project has no batch; `pom fleet submit FILE` starts one")
    return Batch.load(store, found[0])


def status(store: Store, batch: Batch, named: list[str], limit: int | None, notices: Sequence[str] = ()) -> bytes:
    """Return a `wire.Status` as JSON. With `named`, it is about those tickets alone."""
    # The batch is read before its tickets, so that one that is seen to have ended shows how.
    batch = Batch.load(store, batch.id)
    return render(store, batch, batch.listing(store, named), limit, notices, named)


def render(
    store: Store,
    batch: Batch,
    listing: tickets.Listing,
    limit: int | None,
    notices: Sequence[str],
    named: Sequence[str] = (),
) -> bytes:
    """Return a `wire.Status` of these tickets as JSON. Beyond `limit`, those that need a person come first."""
    summary = summarise(store, batch, listing, named)
    summary.notices = [*notices, *summary.notices]
    return _status_json(summary, listing, limit)


def status_after_wait(store: Store, batch: Batch, named: list[str], limit: int | None, settled: bool) -> bytes:
    """Do as `status` does, for a caller that has found out whether the tickets are settled."""
    batch = Batch.load(store, batch.id)
    listing = batch.listing(store, named)
    summary = summarise(store, batch, listing, named)
    summary.settled = settled or summary.finished
    return _status_json(summary, listing, limit)


def status_at_rest(store: Store, batch: Batch) -> bytes:
    """Return the status that `on_settled` and `on_end` are told. It leaves those commands themselves out."""
    listing = batch.listing(store)
    follow_ups = [each for each in batch.follow_ups(store) if each.ticket or each.state == "failed"]
    summary = summarise(store, batch, listing, follow_ups=follow_ups)
    summary.settled = True
    return _status_json(summary, listing, None)


def _status_json(summary: wire.Summary, listing: tickets.Listing, limit: int | None) -> bytes:
    if limit is not None and limit < len(listing):
        listing = listing.in_states(wire.STATES, limit)
    fields = {"schema": wire.SCHEMA, **summary.model_dump(mode="json"), "tickets": msgspec.Raw(listing.json_array)}
    return msgspec.json.encode(fields)


def summarise(
    store: Store,
    batch: Batch,
    listing: tickets.Listing,
    named: Sequence[str] = (),
    follow_ups: list[wire.FollowUp] | None = None,
) -> wire.Summary:
    """Sum up the listed tickets, which are all of the batch unless some were `named`."""
    if follow_ups is None:
        follow_ups = batch.follow_ups(store, named)
    found = listing.count_states()
    counts = {state: found[state] for state in wire.STATES}
    all_ended = sum(found[state] for state in wire.FINAL) == len(listing)
    finished = all_ended and bool(named or batch.ended_ms) and not triggers.any_under_way(store, follow_ups)
    queue = _landing_queue(store, batch, listing)
    notices = [] if all_ended else _obstacles(store, batch)
    if queue and queue.paused:
        notices.append(f"{NOTHING_LANDS}: {queue.paused}")
    cost = spending.of_batch(store, batch)
    summary = wire.Summary(
        batch=batch.id,
        project=batch.project,
        finished=finished,
        outcome=_outcome(counts, follow_ups) if finished else "unfinished",
        created_ms=batch.created_ms,
        ended_ms=batch.ended_ms,
        total=len(listing),
        counts=counts,
        tokens=batch.tokens(store),
        usage_by_model=cost.by_model,
        budget=batch.budget,
        budget_usd=batch.budget_usd,
        concurrency=batch.concurrency,
        landing=queue,
        errands=follow_ups,
        notices=notices,
    )
    cost.write_to(summary)
    return summary


def _landing_queue(store: Store, batch: Batch, listing: tickets.Listing) -> wire.LandingQueue | None:
    settings = batch.landing
    if settings is None:
        return None
    queue = wire.LandingQueue(
        onto=settings.onto,
        push=settings.push,
        check=settings.check,
        landed=sum(brief.landed_on == settings.onto for brief in listing.briefs),
        waiting=landing.count_waiting(store, batch.id),
    )
    if not queue.waiting:
        return queue
    state = QueueState.load(store, batch.id)
    node = landers.node_for(store, batch)
    if node and not nodes.is_alive(store, node):
        queue.paused = f"the node {node}, which moves {settings.onto}, is down"
        queue.fix = "pom node ls"
    elif state.pause and state.pause.pokes >= landing.pauses_from(store, batch.id):
        queue.paused = state.pause.reason
        queue.fix = state.pause.fix
    else:
        queue.checking = state.checking
    return queue


def _outcome(counts: dict[wire.State, int], follow_ups: list[wire.FollowUp]) -> wire.BatchOutcome:
    """Return the outcome of a finished batch. Tickets are skipped for a failure, a cancellation or a spent budget."""
    if counts["failed"] or follow_ups:
        return "failed"
    if counts["cancelled"]:
        return "cancelled"
    if counts["skipped"]:
        return "failed"
    return "done"


def _obstacles(store: Store, batch: Batch) -> list[str]:
    """Say why the batch's ready tickets do not start."""
    paused = pauses.every(store)
    able = nodes.can_take(store, batch.project, batch.submitter_node)
    notices = []
    for node in able:
        for pause in pauses.on_node(paused, batch, node.name).values():
            notices.append(f"{node.name} takes no more of these tickets for now: {pause.reason}")
    model_pause = paused.get(pauses.of_model(batch))
    if model_pause:
        notices.append(f"new turns are paused, and one is tried now and then: {model_pause.reason}")
    if not able and not _may_await_first_heartbeat(store, batch):
        notices.append(NO_NODE)
    return notices


def _may_await_first_heartbeat(store: Store, batch: Batch) -> bool:
    """Return whether the batch may have come before its stack's first heartbeat. A drained node has sent one."""
    is_new = store.now_ms() - batch.created_ms <= nodes.HEARTBEAT_S * 1000
    return is_new and not any(node.alive and node.draining for node in nodes.every(store))


def list_batches(store: Store, project: str | None, limit: int, skip: int = 0) -> wire.Batches:
    """Return a page of the project's batches, or of all batches, the newest first."""
    summaries = []
    for batch_id in batches.newest(store, project, limit, skip):
        batch = Batch.find(store, batch_id)
        if batch:
            summaries.append(summarise(store, batch, batch.listing(store)))
    return wire.Batches(batches=summaries, total=batches.count(store, project))


def list_blocked(store: Store, project: str | None, limit: int, skip: int = 0) -> wire.Blocked:
    """Return a page of the project's blocked tickets, or of all blocked tickets."""
    names = [name for name in tickets.blocked(store) if project in (None, name.project)]
    found = []
    for name in names[skip : skip + limit]:
        row = TicketRow.find(store, name.project, name.id)
        if row:
            found.append(wire.BlockedTicket(**row.ticket.model_dump(), project=row.project))
    return wire.Blocked(tickets=found)


def results(store: Store, batch: Batch) -> wire.Results:
    """Return the commits that each branch should have: those of the last ticket that was done on it."""
    done = [brief.id for brief in batch.listing(store).briefs if brief.state == "done"]
    branches = {}
    for row in sorted(TicketRow.many(store, batch.project, done), key=lambda row: row.ended_ms):
        if not row.progress.placement.borrowed:
            branches[row.ticket.workspace] = row.progress.git.commits
    return wire.Results(branches=branches)


def detail(store: Store, row: TicketRow) -> wire.Detail:
    output, review = tickets.details(store, row.project, row.id, "output", "review")
    batch = Batch.find(store, row.ticket.batch)  # a ticket that another batch lists can outlive its own
    return wire.Detail(
        ticket=row.ticket,
        prompt=row.spec.prompt,
        check=row.spec.check,
        output=output,
        review=review,
        turns=row.progress.dialogue.turns,
        commits=row.progress.git.commits,
        location=_location(row),
        usage_by_model=spending.of_ticket(batch, row).by_model if batch else {},
        can_retry=_can_retry(store, row),
        starts_over=row.ended and not row.progress.resumption and not row.progress.landing.is_last_step,
    )


def _location(row: TicketRow) -> str | None:
    """Say where a ticket's work is. Return None while it runs, and if it has changed nothing."""
    ticket = row.ticket
    if ticket.blocked_on == "conflict":
        return f"It has not begun. The work that it follows has to be merged on the branch {ticket.workspace}."
    if not row.ended and not row.waits_to_land:
        return None
    sentences = []
    if ticket.landed:
        sentences.append(f"It has landed on {ticket.landed_on} as the commit {ticket.landed[:12]}.")
    if ticket.commit and ticket.files_changed:
        commit = ticket.commit[:12]
        if ticket.commit in row.passed_work.values():
            sentences.append(f"Its work is the commit {commit}, on the branch {ticket.workspace}.")
        else:
            sentences.append(
                f"Its work is the commit {commit} in the project's clone on {ticket.node}. It is on no branch; "
                f"`git switch --detach {commit}` checks it out."
            )
    if row.ended and ticket.state != "done" and row.passed_work and not row.progress.landing.is_last_step:
        sentences.append(_earlier_work(row))
    if ticket.worktree:
        sentences.append(f"Its files stay in {ticket.worktree} on {ticket.node}.")
    return " ".join(sentences) or None


def _earlier_work(row: TicketRow) -> str:
    """Say where the work is that had passed before the ticket came to its end."""
    record = row.progress.landing
    if record.work and record.work in row.passed_work.values():
        return f"The work that had passed before has landed on {record.onto}, and stays there."
    return f"The work that had passed before is on the branch {row.ticket.workspace}, and `pom fleet land` takes that."


def _can_retry(store: Store, row: TicketRow) -> bool:
    """Return whether a retry of this ticket alone would do anything.

    It would only be skipped again while a ticket that it follows has ended without being done.
    """
    if not row.ended:
        return row.ticket.state == "blocked"
    if row.ticket.state == "done":
        return False
    if row.progress.resumption:
        return True
    earlier = TicketRow.many(store, row.project, row.spec.after or [])
    return not any(other.ended and other.ticket.state != "done" for other in earlier)
