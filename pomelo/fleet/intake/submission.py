"""Storing a checked ticket file as a batch, in one commit."""

import hashlib
from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec

from pomelo.agents import registry
from pomelo.core.requests import PermissionMode
from pomelo.fleet import stored_packs, wire
from pomelo.fleet.follow_ups import triggers
from pomelo.fleet.intake import base_refs, branches
from pomelo.fleet.intake.ticket_files import Problem, TicketFile
from pomelo.fleet.landing import control as landing
from pomelo.fleet.progress import TicketProgress
from pomelo.fleet.records import Batch, Submitter
from pomelo.fleet.requests import UNATTENDED_MODE, Land, Revise, Settings, Spec, SubmitterClone
from pomelo.fleet.schedule import dependencies, dispatch, pauses
from pomelo.store import batches, scheduling, tickets, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.tickets import StoredTicket, TicketName

SLOWEST_TICKETS_PER_SECOND = 2000  # the queue lock is taken for long enough even at this rate


class Submitted(NamedTuple):
    batch: Batch
    listing: tickets.Listing  # all tickets of the file, in its order
    notices: list[str]  # what the caller should know now, so that it is no surprise in the morning


def submit(
    store: Store, file: TicketFile, settings: Settings, submitter: Submitter, dry_run: bool, land: str | None = None
) -> Submitted:
    """Store the file's new tickets and activate its batch. The same ids again are the same batch.

    With `land`, each ticket lands on that branch as it finishes, and `push` is about that branch alone.
    """
    project = submitter.project
    ids = [spec.id for spec in file.specs]
    batch_id = hashlib.sha256(msgspec.json.encode([project, sorted(ids)])).hexdigest()[:12]
    with scheduling.queue_lock(store, seconds=len(ids) / SLOWEST_TICKETS_PER_SECOND) as lock:
        now = store.now_ms()
        change = Change()
        batch = Batch.find(store, batch_id)
        if batch is None:
            batch = Batch(id=batch_id, project=project, submitter_node=submitter.node, created_ms=now)
        landing_notices = []
        if land is None:
            configure(store, change, batch, settings, submitter)
        else:
            landing_notices = _configure_landing(store, change, batch, file, settings, submitter, land)

        known = tickets.listing(store, project, ids)
        known_states = {brief.id: brief.state for brief in known.briefs}
        _refuse_mismatches(store, project, file, known_states, submitter.clone)
        new = _add_new_tickets(change, batch, file, known_states, submitter.clone, now)
        if settings.push and batch.push:
            triggers.push_earlier(store, change, batch, known_states)
        batches.record_submit(change, project, batch_id, ids, now)
        if not dry_run:
            unfinished = [ticket_id for ticket_id in ids if known_states.get(ticket_id) not in wire.FINAL]
            activate(store, change, batch, unfinished)
            lock.commit_in_bulk(change)

    documents = dict(zip(known_states, known.documents, strict=True))
    documents.update((ticket.id, ticket.public) for ticket in new)
    notices = [
        *file.notices,
        *_repeat_notices(batch_id, known_states.values()),
        *landing_notices,
        *_behind_notices(batch, (spec for spec in file.specs if spec.id not in known_states), submitter.clone),
        *approval_notices(file.specs, submitter.clone),
    ]
    if submitter.clone.setup_notice:
        notices.append(submitter.clone.setup_notice)
    return Submitted(batch, tickets.Listing([documents[ticket_id] for ticket_id in ids]), notices)


def configure(store: Store, change: Change, batch: Batch, settings: Settings, submitter: Submitter) -> None:
    """Apply to a batch what a caller brings. Whatever paused it is tried again at once.

    `land` and `revise` leave its policy as it is, since work that has landed may have changed its files.
    """
    batch.apply_settings(settings)
    batch.adopt_submitter(submitter)
    paused = pauses.every(store)
    project_nodes = workspaces.project_folders(store, batch.project)
    keeps_restrictions = isinstance(settings, Land | Revise) and batch.restrictions is not None
    if batch.may_adopt_restrictions(submitter.clone):
        batch.adopt_prices(submitter.clone)
        if not keeps_restrictions:
            batch.adopt_restrictions(submitter.clone)
            batches.drop_restrictions(change, batch.id, project_nodes)

    to_lift = [name for node in project_nodes for name in pauses.on_node(paused, batch, node)]
    if pauses.of_model(batch) in paused:
        to_lift.append(pauses.of_model(batch))
    pauses.lift(change, to_lift)
    stored_packs.save(change, batch.project, submitter.clone.packs)


def _configure_landing(
    store: Store, change: Change, batch: Batch, file: TicketFile, settings: Settings, submitter: Submitter, onto: str
) -> list[str]:
    """Do as `configure` does for a batch that lands on that branch, and return notices for the caller."""
    configure(store, change, batch, settings.model_copy(update={"push": False}), submitter)
    notices = landing.configure(store, change, batch, submitter, onto, settings.push)
    batch.land_all()
    unfit = {onto: "the branch that it would land on"} | dict.fromkeys(submitter.clone.checked_out, "your own checkout")
    problems = []
    for index, spec in enumerate(file.specs):
        if spec.workspace in unfit:
            problems.append(Problem(index, f"it cannot land, since its workspace is {unfit[spec.workspace]}"))
    file.refuse(problems)
    return [*notices, *unchecked_notices(batch, file.specs)]


def unchecked_notices(batch: Batch, specs: list[Spec]) -> list[str]:
    """Say so if some of these tickets would land with no check."""
    if batch.landing is None or batch.landing.check or all(spec.check for spec in specs):
        return []
    return [f"tickets with no check land on {batch.landing.onto} unchecked; `fleet.land_check` in pom.yml checks all"]


def activate(store: Store, change: Change, batch: Batch, unfinished: list[str]) -> None:
    """Have the change save the batch, and have the dispatcher look after it unless it stays ended."""
    if unfinished or batch.ended_ms is None:
        batch.reopen()
        batches.activate(change, batch.id, unfinished)
        dispatch.ensure_running(store, change)
    batch.put(change)


def _refuse_mismatches(
    store: Store, project: str, file: TicketFile, known_ids: Collection[str], clone: SubmitterClone
) -> None:
    """Raise Invalid for a new ticket whose base is missing, or a known one whose content has changed."""
    earlier_specs = tickets.specs(store, project, list(known_ids))
    problems = []
    for index, spec in enumerate(file.specs):
        if spec.id in earlier_specs:
            changed = ", ".join(_changed_fields(earlier_specs[spec.id], _spec_json(spec)))
            if changed:
                message = f"{spec.id} was submitted before with another {changed}; give it a new id"
                problems.append(Problem(index, message))
        elif (spec.base or "") not in clone.commits:
            message = f"base: no commit {spec.base!r}" if spec.base else "the project has no commit yet"
            problems.append(Problem(index, message))
    file.refuse(problems)


def _changed_fields(earlier_json: str, new_json: str) -> list[str]:
    if earlier_json == new_json:
        return []
    earlier = msgspec.json.decode(earlier_json)
    new = msgspec.json.decode(new_json)
    return sorted(name for name in earlier | new if earlier.get(name) != new.get(name))


def _spec_json(spec: Spec) -> str:
    return spec.model_dump_json(exclude_none=True)


def _add_new_tickets(
    change: Change, batch: Batch, file: TicketFile, known_states: dict[str, str], clone: SubmitterClone, now_ms: int
) -> list[StoredTicket]:
    """Have the change store each ticket that is not known, as ready or as waiting for its `after`."""
    workspace_at = {}
    for index, spec in enumerate(file.specs):
        if spec.id not in known_states:
            workspace_at[index] = spec.workspace or branches.own(spec.id, clone)
    file.refuse(branches.clashes(workspace_at, clone, batch.push))

    new = []
    ready = {}
    for index, workspace in workspace_at.items():
        spec = file.specs[index]
        rank = dependencies.rank(spec.priority, index)
        new.append(_new_ticket(batch, spec, workspace, rank, clone, now_ms))
        awaited = [earlier_id for earlier_id in spec.after or () if known_states.get(earlier_id) != "done"]
        if not awaited:
            ready[spec.id] = rank
            continue
        scheduling.follow(change, batch.project, spec.id, awaited)
        # The dispatcher handles these ends once more, since this ticket has yet to be skipped for them.
        ended = [TicketName(batch.project, each) for each in awaited if known_states.get(each) in wire.FINAL]
        scheduling.report_ends(change, ended, now_ms)
    tickets.add(change, batch.project, new)
    scheduling.enqueue(change, batch.id, ready)
    return new


def _new_ticket(
    batch: Batch, spec: Spec, workspace: str, rank: int, clone: SubmitterClone, now_ms: int
) -> StoredTicket:
    ticket = wire.Ticket(
        id=spec.id,
        workspace=workspace,
        batch=batch.id,
        title=spec.title,
        max_tokens=spec.max_tokens,
        max_cost=spec.max_cost,
        cost_usd=0,
    )
    name = _base_name(batch, spec, clone)
    base = clone.commits.get(name)
    if base is None:  # the branch to land on is yet to be made
        assert batch.landing
        base = {"": batch.landing.start}
    tips = clone.tips.get(workspace, {})
    progress = TicketProgress.initial_json(
        base=base | tips,
        refs={repo: ref for repo, ref in clone.refs.get(name, {}).items() if repo not in tips},
        rank=rank,
        submitted_ms=now_ms,
        own_branch=not spec.workspace,
        only_on=batch.submitter_node if workspace in clone.checked_out else None,
    )
    return StoredTicket(spec.id, _spec_json(spec), ticket.model_dump_json(), progress)


def _base_name(batch: Batch, spec: Spec, clone: SubmitterClone) -> str:
    """Return the name under which the clone has pinned the ticket's base."""
    if batch.landing and batch.landing.lands_all and not spec.base:  # HEAD may have commits that must not land
        return landing.ref_in(clone, batch.landing.onto, batch.landing.push)
    return spec.base or ""


def _behind_notices(batch: Batch, specs: Iterable[Spec], clone: SubmitterClone) -> list[str]:
    """Say which bases of these new tickets are behind their upstream. One whose branch exists goes on from that."""
    if not clone.behind:
        return []
    bases = {_base_name(batch, spec, clone) for spec in specs if spec.workspace not in clone.tips}
    return base_refs.behind_notices(clone, bases)


def _repeat_notices(batch_id: str, known_states: Collection[str]) -> list[str]:
    notices = []
    if known_states:
        notices.append(f"{len(known_states)} of these were submitted before, and are not run again")
    not_done = [state for state in known_states if state in wire.FINAL and state != "done"]
    if not_done:
        notices.append(f"{len(not_done)} had ended without being done; `pom fleet retry {batch_id}` runs them")
    return notices


def approval_notices(specs: list[Spec], clone: SubmitterClone) -> list[str]:
    """Say what would still need a person, once for each set of permissions among the tickets."""
    default_mode = clone.permission_mode or UNATTENDED_MODE
    permissions = set()
    for spec in specs:
        permissions.add((spec.permission_mode or default_mode, spec.on_ask, tuple(spec.allowed_tools or ())))
    notices = {_approval_notice(mode, on_ask, allowed, clone.has_policy) for mode, on_ask, allowed in permissions}
    return sorted(notices)


def _approval_notice(mode: PermissionMode, on_ask: str | None, allowed: Collection[str], has_policy: bool) -> str:
    what = registry.default().describe_approvals(mode, allowed)
    if has_policy:
        what += ", unless the policy decides, and whatever it answers with `ask`,"
    if on_ask == "deny" or mode == "dontAsk":
        return f"in {mode} mode, {what} would need an approval, so they are denied"
    advice = "--allowed-tools spares a tool that, and --on-ask deny refuses instead"
    return f"in {mode} mode, {what} need an approval, and block their ticket; {advice}"
