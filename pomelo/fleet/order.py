"""Who waits for whom: `after`, and the turns of tickets that share a workspace. All of it needs the desk."""

from pomelo.fleet import endings
from pomelo.fleet.records import Batch, Outcome, Record
from pomelo.store import fleet
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.fleet import Desk
from pomelo.store.fleet_shapes import exist

INDEX_BITS = 17  # room for a ticket's place in its file


def rank(priority: int | None, index: int) -> int:
    return (-(priority or 0) << INDEX_BITS) + index


def settle(desk: Desk, names: list[str], batches: list[Batch]) -> None:
    """Draws the consequences of these tickets' ends. If a commit is refused, the next pass does."""
    change, settled = Change(), set()
    for project in {name.partition(":")[0] for name in names} if len(names) > 1 else ():
        ids = [name.partition(":")[2] for name in names if name.startswith(f"{project}:")]
        lone = _unnoticed(desk.store, project, ids)  # as after a large batch is cancelled: one commit serves them all
        settled |= {f"{project}:{ticket_id}" for ticket_id in lone}
        for batch in batches:
            batch.keys.open.drop(change, lone if batch.project == project else [])
    if settled:
        desk.commit(fleet.ENDED.drop(change, settled))
    for name in names:
        if name not in settled:
            _settle_one(desk, name, batches)


def _unnoticed(store: Store, project: str, ids: list[str]) -> list[str]:
    """Those that ended without being done, that nobody follows, and whose workspace nobody holds or waits for."""
    keys = fleet.ProjectKeys(project)
    tickets = [r.ticket for r in Record.many(store, project, ids) if r.ended and r.ticket.state != "done"]
    followed = exist(store, (keys.followers(ticket.id) for ticket in tickets))
    awaited = exist(store, (keys.line(ticket.workspace) for ticket in tickets))
    held = keys.holders.many(store, [ticket.workspace for ticket in tickets])
    return [ticket.id for ticket, *ties in zip(tickets, followed, awaited, held, strict=True) if not any(ties)]


def _settle_one(desk: Desk, name: str, batches: list[Batch]) -> None:
    store, change = desk.store, fleet.ENDED.drop(Change(), [name])
    record = Record.named(store, name)
    if record and record.ended:  # else it was retried meanwhile
        for batch in batches:
            if batch.project == record.project and batch.keys.open.has(store, record.id):
                batch.keys.open.drop(change, [record.id])
                if batch.push and record.ticket.state == "done" and record.ticket.batch != batch.id:
                    endings.push_later(change, batch, record)
        _pass_workspace_on(change, record)
        for follower in Record.many(store, record.project, record.keys.followers(record.id).all(store)):
            _tell(change, follower, record)
        record.keys.followers(record.id).clear(change)
    desk.commit(change)


def line_up(change: Change, keys: fleet.ProjectKeys, ticket_id: str, unfinished: list[str]) -> None:
    """The ticket is ready when the last of `unfinished` is done."""
    keys.awaits(ticket_id).add(change, unfinished)
    for earlier in unfinished:
        keys.followers(earlier).add(change, [ticket_id])


def skipped_for(ticket_id: str, state: str) -> Outcome:
    return Outcome(
        state="skipped", reason=f"it follows {ticket_id}, which {'' if state == 'failed' else 'was '}{state}"
    )


def take_workspace(change: Change, record: Record) -> bool:
    """False if it is another ticket's turn there; it then waits in line."""
    keys, workspace = record.keys, record.ticket.workspace
    if keys.holders.get(record.store, workspace) in (None, record.id):
        keys.holders.put(change, {workspace: record.id})
        return True
    keys.line(workspace).add(change, {record.id: record.work.rank})
    return False


def _tell(change: Change, follower: Record, ended: Record) -> None:
    store, awaits = follower.store, follower.keys.awaits(follower.id)
    if follower.ended or not awaits.has(store, ended.id):
        return
    if ended.ticket.state != "done":
        endings.end(change, follower, skipped_for(ended.id, ended.ticket.state), store.now_ms())
        return
    awaits.drop(change, [ended.id])
    if awaits.size(store) == 1:
        follower.enqueue(change)


def _pass_workspace_on(change: Change, record: Record) -> None:
    store, keys, workspace = record.store, record.keys, record.ticket.workspace
    if keys.holders.get(store, workspace) not in (None, record.id):
        return
    keys.holders.drop(change, [workspace])
    for waiter in Record.many(store, record.project, [name for name, _ in keys.line(workspace).first(store)]):
        keys.line(workspace).drop(change, [waiter.id])
        waiter.enqueue(change)
