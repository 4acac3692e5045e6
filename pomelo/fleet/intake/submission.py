"""Taking a checked ticket file in as a batch, in one commit."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pomelo.fleet import endings, wire
from pomelo.fleet.intake import branches, notices
from pomelo.fleet.intake.tickets import TicketFile
from pomelo.fleet.progress import TicketProgress
from pomelo.fleet.records import Batch, Environment
from pomelo.fleet.requests import Origin, Settings, Spec
from pomelo.fleet.schedule import dependencies, dispatch, pauses
from pomelo.fleet.wire import Commits, Ticket
from pomelo.store import fleet, workspaces
from pomelo.store.change import Change
from pomelo.store.collections import read_across
from pomelo.store.connection import Store
from pomelo.vcs.wire import Pack

TICKETS_PER_SECOND = 2000  # the least that the desk is held for


@dataclass
class Submitter:
    project: str
    origin: Origin
    home: str | None
    vault: str | None
    environment: Environment | None = None


def submit(
    store: Store, file: TicketFile, settings: Settings, by: Submitter, dry_run: bool
) -> tuple[Batch, list[str], list[str]]:
    """The batch, its tickets as JSON, and notices. The same ids again are the same batch."""
    ids = [spec.id for spec in file.specs]
    name = hashlib.sha256(msgspec.json.encode([by.project, sorted(ids)])).hexdigest()[:12]
    with fleet.desk(store, len(ids) / TICKETS_PER_SECOND) as desk:
        now, change = store.now_ms(), Change()
        batch = Batch.find(store, name) or Batch(id=name, project=by.project, home=by.home, created_ms=now)
        configure(store, change, batch, settings, by)
        rows, known, unfinished = _admit(store, change, batch, file, by.origin, now)
        if settings.push:
            endings.push_earlier(store, change, batch, list(known))
        batch.keys.head.put(change, {"tickets": msgspec.json.encode(ids).decode()})
        for listing in (fleet.BATCHES, fleet.ProjectKeys(by.project).batches):
            listing.add(change, {name: now})
        if not dry_run:
            desk.commit_in_bulk(activate(store, change, batch, unfinished))
    return (
        batch,
        rows,
        [*file.notices, *notices.repeats(name, known.values()), *notices.approvals(file.specs, by.origin)],
    )


def configure(store: Store, change: Change, batch: Batch, settings: Settings, by: Submitter) -> None:
    """What the caller states replaces what the batch had. Whatever paused it is tried again at once."""
    batch.concurrency, batch.budget = settings.concurrency or batch.concurrency, settings.budget or batch.budget
    batch.trust, batch.push = batch.trust or settings.trust, batch.push or settings.push
    keeps_clone = batch.root and batch.home == by.home and Path(batch.root).is_dir()
    if by.home and by.origin.root and not keeps_clone:
        batch.root = by.origin.root
    batch.home, batch.vault, batch.events = by.home, by.vault, by.origin.events
    batch.environment = by.environment
    paused, nodes = pauses.every(store), workspaces.project_folders(store, batch.project)
    if _may_restrict(batch, by.origin):
        batch.restrictions = by.origin.restrictions
        batch.needs_policy = by.origin.has_policy
        batch.permission_mode = by.origin.permission_mode
        batch.branch = by.origin.branch
        batch.forget_restrictions(change, nodes)
    pauses.lift(change, [name for node in nodes for name in pauses.on_node(paused, batch, node)])
    if pauses.of_model(batch) in paused:
        pauses.lift(change, [pauses.of_model(batch)])
    save_packs(change, fleet.ProjectKeys(batch.project), by.origin.packs)


def _may_restrict(batch: Batch, origin: Origin) -> bool:
    """A batch keeps what its project forbade when it was first submitted.

    A later call from the same branch replaces that, so that a mistake in a policy can be mended. One from another
    branch or clone does not, and no call takes a batch's policy away.
    """
    if origin.restrictions is None:
        return False
    if batch.needs_policy and not origin.has_policy:
        return False
    if batch.restrictions is None:
        return True
    same_clone = batch.home is None or origin.root == batch.root
    return same_clone and origin.branch == batch.branch


def activate(store: Store, change: Change, batch: Batch, unfinished: list[str]) -> Change:
    if unfinished or batch.ended_ms is None:
        batch.ended_ms = None
        dispatch.ensure_running(store, batch.keys.open.add(fleet.ACTIVE.add(change, [batch.id]), unfinished))
    return batch.put(change)


def save_packs(change: Change, keys: fleet.ProjectKeys, packs: dict[str, Pack]) -> None:
    keys.packs.put(change, {commit: pack.model_dump_json() for commit, pack in packs.items()})
    keys.needs.put(change, {commit: " ".join(pack.needs) for commit, pack in packs.items()})


def _admit(
    store: Store, change: Change, batch: Batch, file: TicketFile, origin: Origin, now: int
) -> tuple[list[str], dict[str, Ticket], list[str]]:
    """Adds the new tickets. Returns every ticket as JSON, the known ones, and the ids of the unfinished."""
    keys, ids = fleet.ProjectKeys(batch.project), [spec.id for spec in file.specs]
    contents = [spec.model_dump_json(exclude_none=True) for spec in file.specs]
    stored = read_across(store, [keys.specs, keys.tickets], ids)
    file.refuse(_problems(file.specs, contents, [content for content, _ in stored], origin))
    known = {name: Ticket.model_validate_json(row) for name, (_, row) in zip(ids, stored, strict=True) if row}
    new = {n: s.workspace or branches.own(s.id, origin) for n, s in enumerate(file.specs) if s.id not in known}
    file.refuse(list(branches.clashes(new, origin, batch.push)))
    specs, rows, work, ready = {}, {}, {}, {}
    for index, workspace in new.items():
        spec = file.specs[index]
        rank = dependencies.rank(spec.priority, index)
        base: Commits = origin.commits[spec.base or ""] | origin.tips.get(workspace, {})
        only_on = batch.home if workspace in origin.checked_out else None
        ticket = Ticket(id=spec.id, workspace=workspace, batch=batch.id, title=spec.title, max_tokens=spec.max_tokens)
        specs[spec.id], rows[spec.id] = contents[index], ticket.model_dump_json()
        work[spec.id] = TicketProgress.initial_json(base, rank, now, not spec.workspace, only_on)
        earlier = [name for name in spec.after or () if name not in known or known[name].state != "done"]
        dependencies.line_up(change, keys, spec.id, earlier)
        # Their end is news to this ticket, so the dispatcher draws its consequences again.
        fleet.ENDED.add(
            change, {f"{batch.project}:{n}": now for n in earlier if n in known and known[n].state in wire.FINAL}
        )
        if not earlier:
            ready[spec.id] = rank
    for table, values in ((keys.specs, specs), (keys.tickets, rows), (keys.work, work)):
        table.put(change, values)
    batch.keys.ready.add(change, ready)
    unfinished = [name for name in ids if name not in known or known[name].state not in wire.FINAL]
    return [row or rows[name] for name, (_, row) in zip(ids, stored, strict=True)], known, unfinished


def _problems(
    specs: list[Spec], contents: list[str], stored: list[str | None], origin: Origin
) -> list[tuple[int, str]]:
    problems = []
    for index, (spec, content, earlier) in enumerate(zip(specs, contents, stored, strict=True)):
        if earlier is None and (spec.base or "") not in origin.commits:
            problems.append((index, f"base: no commit {spec.base!r}" if spec.base else "the project has no commit yet"))
        elif earlier not in (None, content):
            now, before = msgspec.json.decode(content), msgspec.json.decode(earlier or "")
            if other := sorted(name for name in now | before if now.get(name) != before.get(name)):
                problem = f"{spec.id} was submitted before with another {', '.join(other)}; give it a new id"
                problems.append((index, problem))
    return problems
