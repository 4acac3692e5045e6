"""The verbs that only read. Tickets are stored as `status` shows them, so it joins them without parsing any."""

import msgspec

from pomelo.core.errors import NotFound
from pomelo.fleet import endings, wire
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.schedule import pauses
from pomelo.store import fleet, nodes
from pomelo.store.connection import Store
from pomelo.vcs.wire import Pack

DETAILS = ("diff", "output", "review")


def newest(store: Store, project: str) -> Batch:
    if not (found := fleet.ProjectKeys(project).batches.last(store, 1)):
        raise NotFound("this project has no batch; `pom fleet submit FILE` starts one")
    return Batch.load(store, found[0])


def record(store: Store, project: str, ticket_id: str) -> TicketRow:
    if found := TicketRow.find(store, project, ticket_id):
        return found
    raise NotFound(f"no batch or ticket {ticket_id!r}; `pom fleet ls` lists the batches")


def rows(store: Store, batch: Batch, ids: list[str]) -> list[str]:
    return [row for row in fleet.ProjectKeys(batch.project).tickets.many(store, ids) if row]


def status(store: Store, batch: Batch, named: list[str], limit: int | None, notices: list[str] | None = None) -> bytes:
    """A `wire.Status` as JSON. With `named`, it is about those tickets alone."""
    # Before the tickets, so that a batch that is seen to have ended shows how.
    batch = Batch.load(store, batch.id)
    return render(store, batch, rows(store, batch, named or batch.ticket_ids(store)), limit, notices, named)


def render(
    store: Store,
    batch: Batch,
    tickets: list[str],
    limit: int | None = None,
    notices: list[str] | None = None,
    named: list[str] | None = None,
) -> bytes:
    head = _summarise(store, batch, tickets, named)
    head.notices = [*(notices or []), *head.notices]
    if limit is not None and limit < len(tickets):
        wanted = [_mark(state) for state in wire.STATES if head.counts[state]]
        tickets = [row for mark in wanted for row in tickets if mark in row][:limit]
    opening = msgspec.json.encode({"schema": wire.SCHEMA, **head.model_dump(mode="json")})
    return b'%s,"tickets":[%s]}' % (opening[:-1], ",".join(tickets).encode())


def batches(store: Store, project: str | None, limit: int, skip: int = 0) -> wire.Batches:
    """Newest first; those of every project if none is named."""
    listing = fleet.ProjectKeys(project).batches if project else fleet.BATCHES
    found = filter(None, (Batch.find(store, name) for name in listing.last(store, limit, skip)))
    summaries = [_summarise(store, batch, rows(store, batch, batch.ticket_ids(store))) for batch in found]
    return wire.Batches(batches=summaries, total=listing.size(store))


def blocked(store: Store, project: str | None, limit: int, skip: int = 0) -> wire.Blocked:
    names = [name for name in fleet.BLOCKED.all(store) if project in (None, name.partition(":")[0])]
    found = filter(None, (TicketRow.named(store, name) for name in names[skip : skip + limit]))
    return wire.Blocked(tickets=[wire.BlockedTicket(**r.ticket.model_dump(), project=r.project) for r in found])


def detail(found: TicketRow) -> wire.Detail:
    output, review = found.keys.details.many(found.store, [f"output:{found.id}", f"review:{found.id}"])
    return wire.Detail(
        ticket=found.ticket,
        prompt=found.spec.prompt,
        check=found.spec.check,
        output=output,
        review=review,
        turns=found.progress.dialogue.turns,
        commits=found.progress.git.commits,
        location=_location(found),
        can_retry=_can_retry(found),
    )


def results(store: Store, batch: Batch) -> wire.Results:
    """The commit that each branch should have: that of the last ticket that was done on it."""
    done = [
        msgspec.json.decode(row)["id"] for row in rows(store, batch, batch.ticket_ids(store)) if _mark("done") in row
    ]
    records = sorted(TicketRow.many(store, batch.project, done), key=lambda found: found.ended_ms)
    return wire.Results(
        branches={r.ticket.workspace: r.progress.git.commits for r in records if not r.progress.placement.borrowed}
    )


def pack(store: Store, project: str, commit: str) -> Pack | None:
    stored = fleet.ProjectKeys(project).packs.get(store, commit)
    return Pack.model_validate_json(stored) if stored else None


def _location(found: TicketRow) -> str | None:
    """Where a ticket's work is. None while it runs, and if it has changed nothing."""
    ticket = found.ticket
    if ticket.blocked_on == "conflict":
        return f"It has not begun. The work that it follows has to be merged on the branch {ticket.workspace}."
    if not found.ended:
        return None
    sentences = []
    if ticket.commit and ticket.files_changed:
        commit = ticket.commit[:12]
        if ticket.state == "done":
            sentences.append(f"Its work is the commit {commit}, on the branch {ticket.workspace}.")
        else:
            sentences.append(
                f"Its work is the commit {commit} in the project's clone on {ticket.node}. It is on no branch; "
                f"`git switch --detach {commit}` checks it out."
            )
    if ticket.worktree:
        sentences.append(f"Its files stay in {ticket.worktree} on {ticket.node}.")
    return " ".join(sentences) or None


def _can_retry(found: TicketRow) -> bool:
    """A ticket would only be skipped again while one that it follows has ended without being done."""
    if not found.ended:
        return found.ticket.state == "blocked"
    if found.ticket.state == "done":
        return False
    earlier = TicketRow.many(found.store, found.project, found.spec.after or [])
    return not any(other.ended and other.ticket.state != "done" for other in earlier)


def _outcome(counts: dict[wire.State, int], errands: list[wire.FollowUp]) -> wire.BatchOutcome:
    """Of a batch that has finished. Tickets are skipped for a failure, a cancellation or a spent budget."""
    if counts["failed"] or errands:
        return "failed"
    if counts["cancelled"]:
        return "cancelled"
    if counts["skipped"]:
        return "failed"
    return "done"


def _mark(state: str) -> str:
    # Inside a JSON string its quotes would be escaped, so this matches the field and nothing else.
    return f'"state":"{state}"'


def _summarise(store: Store, batch: Batch, tickets: list[str], named: list[str] | None = None) -> wire.Summary:
    joined, errands = "".join(tickets), endings.errands(store, batch, named)
    counts = {state: joined.count(_mark(state)) for state in wire.STATES}
    ended = sum(counts[state] for state in wire.STATES if state in wire.FINAL) == len(tickets)
    finished = ended and bool(named or batch.ended_ms) and not endings.under_way(store, errands)
    return wire.Summary(
        **batch.model_dump(include={"project", "created_ms", "ended_ms", "budget", "concurrency"}),
        batch=batch.id,
        finished=finished,
        outcome=_outcome(counts, errands) if finished else "unfinished",
        total=len(tickets),
        counts=counts,
        tokens=batch.tokens(store),
        errands=errands,
        notices=[] if ended else _obstacles(store, batch),
    )


def _obstacles(store: Store, batch: Batch) -> list[str]:
    """Why tickets that are ready do not start."""
    paused, able, now = pauses.every(store), nodes.can_take(store, batch.project, batch.home), store.now_ms()
    notices = [
        f"{node.name} takes no more of these tickets for now: {pause.reason}"
        for node in able
        for pause in pauses.on_node(paused, batch, node.name).values()
    ]
    if pause := paused.get(pauses.of_model(batch)):
        notices.append(f"new turns are paused, and one is tried now and then: {pause.reason}")
    if not able and now - batch.created_ms > nodes.HEARTBEAT_S * 1000:
        notices.append("no node takes this project's work; see `pom node ls` and `pom doctor --nodes`")
    return notices
