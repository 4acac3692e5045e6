"""Setting a batch's landing queue up, and putting finished tickets into it."""

from pathlib import Path

from pomelo.core.errors import Invalid
from pomelo.fleet import endings, wire
from pomelo.fleet.intake import branches, submitters
from pomelo.fleet.landing.state import QueueState
from pomelo.fleet.records import Batch, LandingSettings, Submitter, TicketRow
from pomelo.fleet.requests import SubmitterClone
from pomelo.store import landing
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.vcs import git


def configure(
    store: Store, change: Change, batch: Batch, submitter: Submitter, onto: str, push: bool, check: str | None = None
) -> list[str]:
    """Have the batch land on that branch, and return notices for the caller. What it does not state stays."""
    clone = submitter.clone
    earlier = batch.landing
    if earlier and not clone.root and earlier.onto == onto and (earlier.push or not push):
        # A caller with no clone, such as the app on another node, can go on with a queue that is set up.
        batch.land_as(earlier.model_copy(update={"stated_check": check or earlier.stated_check}))
        landing.poke(change, batch.id)
        return []
    if earlier and earlier.onto != onto:
        if landing.count_waiting(store, batch.id):
            raise _still_landing(earlier)
        landing.start_anew(change, batch.id)
        earlier = None
    if earlier:
        push = push or earlier.push
        check = check or earlier.stated_check
    _refuse_unfit(submitter, onto, push)

    tip = tip_in(clone, onto, push)
    start = tip or clone.commits[""][""]
    settings = LandingSettings(
        onto=onto,
        start=start,
        lands_all=earlier is not None and earlier.lands_all,
        stated_check=check,
        project_check=clone.land_check,
        push=push,
        node=None if push else submitter.node,
        root=None if push else batch.root,
    )
    batch.land_as(settings)
    landing.poke(change, batch.id)
    if tip is None:
        return [f"there is no branch {onto} yet, so it begins at {start[:12]}"]
    return []


def refuse_to_leave_others(store: Store, batch: Batch, onto: str) -> None:
    """Raise if landing some tickets on that branch would take the queue from others, which then would not land."""
    earlier = batch.landing
    if earlier is None or earlier.onto == onto:
        return
    unfinished = {brief.id for brief in batch.listing(store).briefs if brief.state not in wire.FINAL}
    if not earlier.lands_all:
        unfinished.intersection_update(QueueState.load(store, batch.id).absent)
    if unfinished:
        raise _still_landing(earlier)


def _still_landing(settings: LandingSettings) -> Invalid:
    return Invalid(f"the batch is landing on {settings.onto}; wait for that, or cancel the tickets that are left")


def tip_in(clone: SubmitterClone, branch: str, push: bool) -> str | None:
    """Return the tip that tickets land on, as that clone knows it. It was surveyed with `submitters.landing_bases`."""
    return clone.commits.get(ref_in(clone, branch, push), {}).get("")


def ref_in(clone: SubmitterClone, branch: str, push: bool) -> str:
    """Return the ref that has that tip: the branch or its namesake on origin, as `push` says, or else the other."""
    local, remote = submitters.refs_of(branch)
    first, second = (remote, local) if push else (local, remote)
    return first if first in clone.commits else second


def _tips_in(clone: SubmitterClone, branch: str) -> tuple[str | None, str | None]:
    local, remote = (clone.commits.get(ref, {}).get("") for ref in submitters.refs_of(branch))
    return local, remote


def _refuse_unfit(submitter: Submitter, onto: str, push: bool) -> None:
    clone = submitter.clone
    if not clone.root:
        raise Invalid("landing needs the project's clone; run this there, or call the node that submitted the batch")
    if "" not in clone.commits:
        raise Invalid("the project has no commit yet")
    if "" not in clone.commits[""]:
        raise Invalid("a project of several repositories cannot land, since their branches cannot move as one")
    if submitter.node is None and not push:
        raise Invalid(f"{onto} is on this machine, which runs no node; add --push to land on origin's")
    clashes = branches.clashes({0: onto}, clone, push)
    if clashes:
        raise Invalid(f"cannot land on {onto}: git cannot have that beside a branch such as {onto}/x, or one above it")
    local, remote = _tips_in(clone, onto)
    if push and submitter.node and local and remote and not git.is_ancestor(Path(clone.root), local, remote):
        raise Invalid(f"your {onto} has commits that origin's lacks; push them first, or land without --push")


def take_finished(store: Store, change: Change, batch: Batch, named: list[str]) -> tuple[list[TicketRow], list[str]]:
    """Put the named tickets into the queue with those that they follow, or else every ticket that is done.

    Return them, and notices for the caller.
    """
    assert batch.landing
    onto = batch.landing.onto
    if named:
        rows = _with_followed(store, batch, named)
    else:
        briefs = batch.listing(store).briefs
        ids = [brief.id for brief in briefs if brief.state == "done" and brief.landed_on != onto]
        rows = [row for row in TicketRow.many(store, batch.project, ids) if row.ticket.state == "done"]

    notices = []
    taken = []
    for row in sorted(rows, key=lambda row: row.ended_ms):
        if row.progress.placement.borrowed:
            notices.append(f"{row.id}: {endings.CANNOT_LAND}")
        elif row.ticket.workspace == onto:
            notices.append(f"{row.id} is on {onto} already")
        else:
            remark = row.ticket.reason if row.ticket.state == "done" else None
            endings.wait_to_land(change, batch, row, remark, row.ended_ms)
            taken.append(row)
    if named:
        notices += [f"{row.id} lands too, since another builds on it" for row in taken if row.id not in named]
    return taken, notices


def _with_followed(store: Store, batch: Batch, named: list[str]) -> list[TicketRow]:
    """Return those of the named tickets, and of all that they follow, that have yet to join the queue."""
    assert batch.landing
    chosen = {}
    seen = set(named)
    to_read = named
    while to_read:
        rows = TicketRow.many(store, batch.project, to_read)
        to_read = []
        for row in rows:
            is_on_its_way = not row.ended and batch.lands(row)
            if is_on_its_way or row.ticket.landed_on == batch.landing.onto:
                continue
            if not row.ended or not row.passed_work:
                raise Invalid(f"{row.id} is {row.ticket.state}, and has no finished work that could land")
            chosen[row.id] = row
            to_read += [earlier for earlier in row.spec.after or [] if earlier not in seen]
            seen.update(to_read)
    return list(chosen.values())
