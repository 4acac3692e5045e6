"""Who waits for whom: `after`, and the turns of tickets that share a workspace. All of it needs the desk."""

from collections import defaultdict

from pomelo.fleet import endings
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store import fleet
from pomelo.store.change import Change
from pomelo.store.collections import exist
from pomelo.store.connection import Store
from pomelo.store.fleet import QueueLock

INDEX_BITS = 17  # room for a ticket's place in its file


def rank(priority: int | None, index: int) -> int:
    return (-(priority or 0) << INDEX_BITS) + index


def settle(desk: QueueLock, names: list[str], batches: list[Batch]) -> None:
    """Draws the consequences of these tickets' ends. If a commit is refused, the next pass does."""
    by_project = defaultdict(list)
    for name in names:
        project, _, ticket_id = name.partition(":")
        by_project[project].append(ticket_id)
    for project, ids in by_project.items():
        _settle_project(desk, project, ids, [batch for batch in batches if batch.project == project])


def _settle_project(desk: QueueLock, project: str, ids: list[str], batches: list[Batch]) -> None:
    """Those that others wait for take a commit each. Then one commit strikes all of them off their batches."""
    store = desk.store
    ended = [
        record for record in TicketRow.many(store, project, ids) if record.ended
    ]  # the rest were retried meanwhile
    refused = {record.id for record in _awaited(store, project, ended) if not _release_waiters(desk, record)}
    settled = [record for record in ended if record.id not in refused]
    change = fleet.ENDED.drop(Change(), [f"{project}:{ticket_id}" for ticket_id in ids if ticket_id not in refused])
    for batch in batches:
        batch.keys.open.drop(change, [record.id for record in settled])
        for record in settled:
            done_elsewhere = record.ticket.state == "done" and record.ticket.batch != batch.id
            if batch.push and done_elsewhere and batch.keys.open.has(store, record.id):
                endings.push_later(change, batch, record)
    desk.commit(change)


def _awaited(store: Store, project: str, records: list[TicketRow]) -> list[TicketRow]:
    """Those that have followers, or whose workspace is held or waited for."""
    keys = fleet.ProjectKeys(project)
    followed = exist(store, (keys.followers(record.id) for record in records))
    wanted = exist(store, (keys.line(record.ticket.workspace) for record in records))
    held = keys.holders.many(store, [record.ticket.workspace for record in records])
    return [record for record, *ties in zip(records, followed, wanted, held, strict=True) if any(ties)]


def _release_waiters(desk: QueueLock, record: TicketRow) -> bool:
    """False if the commit was refused. It is safe to do twice."""
    store, change = desk.store, Change()
    _pass_workspace_on(change, record)
    followers = record.keys.followers(record.id)
    for follower in TicketRow.many(store, record.project, followers.all(store)):
        _tell(change, follower, record)
    return desk.commit(followers.clear(change))


def line_up(change: Change, keys: fleet.ProjectKeys, ticket_id: str, unfinished: list[str]) -> None:
    """The ticket is ready when the last of `unfinished` is done."""
    keys.awaits(ticket_id).add(change, unfinished)
    for earlier in unfinished:
        keys.followers(earlier).add(change, [ticket_id])


def skipped_for(ticket_id: str, state: str) -> Outcome:
    return Outcome(
        state="skipped", reason=f"it follows {ticket_id}, which {'' if state == 'failed' else 'was '}{state}"
    )


def take_workspace(change: Change, record: TicketRow) -> bool:
    """False if it is another ticket's turn there; it then waits in line."""
    keys, workspace = record.keys, record.ticket.workspace
    if keys.holders.get(record.store, workspace) in (None, record.id):
        keys.holders.put(change, {workspace: record.id})
        return True
    keys.line(workspace).add(change, {record.id: record.progress.rank})
    return False


def _tell(change: Change, follower: TicketRow, ended: TicketRow) -> None:
    store, awaits = follower.store, follower.keys.awaits(follower.id)
    if follower.ended or not awaits.has(store, ended.id):
        return
    if ended.ticket.state != "done":
        endings.end(change, follower, skipped_for(ended.id, ended.ticket.state), store.now_ms())
        return
    awaits.drop(change, [ended.id])
    if awaits.size(store) == 1:
        follower.enqueue(change)


def _pass_workspace_on(change: Change, record: TicketRow) -> None:
    store, keys, workspace = record.store, record.keys, record.ticket.workspace
    if keys.holders.get(store, workspace) not in (None, record.id):
        return
    keys.holders.drop(change, [workspace])
    for waiter in TicketRow.many(store, record.project, [name for name, _ in keys.line(workspace).first(store)]):
        keys.line(workspace).drop(change, [waiter.id])
        waiter.enqueue(change)
