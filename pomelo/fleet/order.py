"""Who waits for whom: `after`, and the turns of tickets that share a workspace. All of it needs the desk."""

from pomelo.fleet import endings
from pomelo.fleet.records import Batch, Outcome, Record
from pomelo.store import fleet
from pomelo.store.change import Change
from pomelo.store.fleet import Desk

INDEX_BITS = 17  # room for a ticket's place in its file


def rank(priority: int | None, index: int) -> int:
    return (-(priority or 0) << INDEX_BITS) + index


def settle(desk: Desk, name: str, batches: list[Batch]) -> None:
    """Draws the consequences of one ticket's end. If the commit is refused, the next pass does."""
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
