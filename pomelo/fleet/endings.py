"""A ticket's end, and the errands that follow an event."""

import shlex
import uuid
from collections.abc import Collection

from pomelo.fleet import wire
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store import fleet, keys, metrics, nodes, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue.jobs import Job

COMMANDS = "commands"  # among an errand's finished steps: all those of pom.yml


def end(change: Change, record: TicketRow, outcome: Outcome, now_ms: int) -> Change:
    """The one way to a final state. Whoever calls it pokes the dispatcher."""
    record.release(now_ms)
    fix = outcome.fix
    if outcome.state == "failed" and not fix:
        fix = f"pom fleet retry {naming(record)}"
    record.show(outcome.state, outcome.reason, fix)
    record.ticket.cause = outcome.cause
    work, batch = record.progress, fleet.BatchKeys(record.ticket.batch)
    work.end()
    for queue in (batch.ready, batch.later, record.keys.line(record.ticket.workspace)):
        queue.drop(change, [record.id])
    record.keys.checkpoint(record.id).clear(change)
    record.keys.awaits(record.id).clear(change)
    if outcome.state == "done" and not work.git.own_branch and not work.placement.borrowed:
        record.keys.tips.put(change, {record.ticket.workspace: record.id})
    metrics.count(change, "tickets", outcome=outcome.state)
    return record.put(fleet.ENDED.add(change, {record.name: now_ms}))


def abandon(change: Change, record: TicketRow) -> int:
    """Fences the node that has its worktree, which clears that away when it can. Returns the workspace's epoch."""
    workspace, unchanged = workspaces.snapshot(record.store, record.project, record.ticket.workspace)
    change.include(unchanged)
    params = {"project": record.project, "workspace": record.ticket.workspace}
    Job("pomelo.ticket_clear", keys.slow_queue(record.ticket.node or ""), params["workspace"], params).submit(change)
    record.progress.placement.lose_worktree()
    if workspace and record.lives_in(workspace) and not record.progress.placement.kept:
        workspace.status, workspace.epoch = "deleted", workspace.epoch + 1
        workspaces.put(change, workspace)
    return workspace.epoch if workspace else 0


def follow_up(store: Store, change: Change, batch: Batch, event: wire.Event, record: TicketRow | None = None) -> None:
    """Starts an errand for the event, if the batch wants one."""
    away = record is not None and batch.home not in (None, record.ticket.node)
    if event in batch.events or (event == "done" and (batch.push or away)):
        start_errand(store, change, batch, new_errand(event, record))


def push_later(change: Change, batch: Batch, record: TicketRow) -> None:
    """For a ticket that was done under a batch that did not push. The commands of pom.yml have heard of it."""
    errand = new_errand("done", record)
    errand.finished = [COMMANDS]
    start_errand(record.store, change, batch, errand)


def push_earlier(store: Store, change: Change, batch: Batch, ids: list[str]) -> list[TicketRow]:
    """Those of the tickets that are done and not pushed, unless an errand is left to do that."""
    pending = {errand.ticket.id for errand in errands(store, batch) if errand.ticket and errand.event == "done"}
    found = TicketRow.many(store, batch.project, [name for name in ids if name not in pending])
    unpushed = [record for record in found if record.ticket.state == "done" and not record.ticket.pushed]
    for record in unpushed:
        push_later(change, batch, record)
    return unpushed


def announce(change: Change, batch: Batch, record: TicketRow) -> None:
    """Tells of a blocked ticket, once for each reason."""
    if record.progress.placement.announced != record.ticket.reason:
        record.progress.placement.note_announced(record.ticket.reason)
        follow_up(record.store, batch.keys.announce(change), batch, "blocked", record)


def naming(record: TicketRow) -> str:
    """The words that name the ticket in a command."""
    return f"{record.ticket.batch} {'-- ' * record.id.startswith('-')}{shlex.quote(record.id)}"


def new_errand(event: wire.Event, record: TicketRow | None) -> wire.FollowUp:
    ticket = record.ticket.model_copy() if record else None
    return wire.FollowUp(id=uuid.uuid4().hex, event=event, ticket=ticket, node=(ticket and ticket.node) or "")


def start_errand(store: Store, change: Change, batch: Batch, errand: wire.FollowUp) -> None:
    """It runs where the submitter's clone and credentials are, else on any node of the project."""
    if batch.home:
        errand.node = batch.home
    else:
        able = nodes.with_project(store, batch.project)
        alive = [node.name for node in nodes.every(store) if node.alive and node.name in able]
        errand.node = errand.node if errand.node in alive or not alive else alive[0]
    errand.state, errand.tries = "pending", 0
    batch.keys.errands.put(change, {errand.id: errand.model_dump_json()})
    params = {"batch": batch.id, "errand": errand.id}
    Job("pomelo.fleet_errand", keys.slow_queue(errand.node), f"{batch.id} {errand.event}", params).submit(change)


def errands(store: Store, batch: Batch, named: Collection[str] | None = None) -> list[wire.FollowUp]:
    """Those of the named tickets, else all."""
    found = map(wire.FollowUp.model_validate_json, batch.keys.errands.all(store).values())
    return [errand for errand in found if not named or (errand.ticket and errand.ticket.id in named)]


def under_way(store: Store, found: list[wire.FollowUp]) -> bool:
    """One whose node is down holds nothing up. It runs when the node is back."""
    pending = {errand.node for errand in found if errand.state == "pending"}
    return bool(pending) and any(node.alive and node.name in pending for node in nodes.every(store))
