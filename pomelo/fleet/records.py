"""A batch and a ticket as objects. Their fields change only here; `store/` reads and writes their JSON."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from pomelo.core import metering
from pomelo.core.costs import Estimate
from pomelo.core.errors import NotFound
from pomelo.core.names import MAIN_ROLE
from pomelo.core.prices import Prices, additions
from pomelo.core.records import Workspace
from pomelo.core.requests import PermissionMode
from pomelo.core.restrictions import Restrictions
from pomelo.core.wire import Metered, Model, Usage
from pomelo.fleet import wire
from pomelo.fleet.progress import TicketProgress
from pomelo.fleet.progress.landing import Description
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.progress.named_base import NamedBase
from pomelo.fleet.progress.resumption import Resumption
from pomelo.fleet.requests import Settings, Spec, SubmitterClone
from pomelo.store import batches, scheduling, tickets, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.tickets import IndexEntry, StoredTicket, TicketName

MOST_SPANS = 20  # of a ticket's stretches on nodes, only the last are kept
BEGUN_RANK_BONUS = 2**50  # more than any priority adds to a rank


class Environment(Model):
    """Keyed digests of a submitter's variables. They give away neither names nor values."""

    variables: list[str]
    account: str  # one digest of those that decide which account of the model's API is used


@dataclass(frozen=True)
class Submitter:
    """Who calls `submit` or `retry`. The fields mean what those of `Batch` do."""

    project: str
    clone: SubmitterClone
    node: str | None = None
    vault: str | None = None
    environment: Environment | None = None


class LandingSettings(Model):
    """Where a batch's tickets land, and what they have to pass for that."""

    onto: str  # the branch
    start: str  # the commit at which that branch begins, if it does not exist yet
    lands_all: bool  # every ticket lands as it finishes, and not only those that were named
    stated_check: str | None = None  # that of `--check`
    project_check: str | None = None  # that of pom.yml when the queue was set up; work that lands cannot change it
    push: bool = False  # the branch is origin's
    # Without `push`: the clone whose branch it is, and that clone's node.
    node: str | None = None
    root: str | None = None

    @property
    def check(self) -> str | None:
        """The landing check. None stands for the tickets' own checks."""
        return self.stated_check or self.project_check


class Batch(Model):
    """The settings that the tickets of one `submit` run under."""

    id: str
    project: str
    # The node that has the submitter's clone, or None if that is on a machine with no node.
    submitter_node: str | None = Field(validation_alias="home", serialization_alias="home")
    root: str | None = None  # the project's folder in that clone
    vault: str | None = None  # the reference under which that node's supervisor holds the submitter's variables
    environment: Environment | None = None  # digests of those variables
    restrictions: Restrictions | None = None  # what the submitter's clone forbade
    needs_policy: bool = False
    permission_mode: PermissionMode | None = None  # that of the submitter's pom.yml
    branch: str | None = None  # the one that the last three were read from
    concurrency: int | None = None
    budget: int | None = None  # in tokens; a batch has at most one of the two
    budget_usd: float | None = None
    prices: Prices | None = None  # those of the submitter's pom.yml; None until a clone has been read
    trust: bool = False
    push: bool = False  # the branch of each ticket
    landing: LandingSettings | None = None
    events: list[wire.Event] = []  # those for which pom.yml has commands
    created_ms: int
    ended_ms: int | None = None

    @staticmethod
    def find(store: Store, batch_id: str) -> "Batch | None":
        stored = batches.read(store, batch_id)
        if not stored:
            return None
        return Batch.model_validate_json(stored)

    @staticmethod
    def load(store: Store, batch_id: str) -> "Batch":
        """Return the batch, or raise NotFound."""
        batch = Batch.find(store, batch_id)
        if batch is None:
            raise NotFound(f"no batch {batch_id!r}; `pom fleet ls` lists them")
        return batch

    def put(self, change: Change) -> Change:
        batches.put(change, self.id, self.model_dump_json())
        return change

    # Reading

    def ticket_ids(self, store: Store) -> list[str]:
        """Return the ids of its tickets in the order of its file."""
        return batches.ticket_ids(store, self.id)

    def listing(self, store: Store, named: Sequence[str] = ()) -> tickets.Listing:
        """Return the named tickets, or else all of its tickets, as `status` shows them."""
        return tickets.listing(store, self.project, named or self.ticket_ids(store))

    def follow_ups(self, store: Store, named: Collection[str] = ()) -> list[wire.FollowUp]:
        """Return its pending and failed follow-ups: those of the named tickets, or else all."""
        found = [wire.FollowUp.model_validate_json(stored) for stored in batches.follow_ups(store, self.id)]
        if not named:
            return found
        return [follow_up for follow_up in found if follow_up.ticket and follow_up.ticket.id in named]

    def tokens(self, store: Store) -> int:
        return batches.tokens(store, self.id)

    @property
    def day(self) -> date:
        """The day whose list prices hold for it."""
        return datetime.fromtimestamp(self.created_ms / 1000, UTC).date()

    def lands(self, row: "TicketRow") -> bool:
        """Return whether that ticket is done only once it has landed."""
        if self.landing is None:
            return False
        return self.landing.lands_all or row.progress.landing.onto == self.landing.onto

    def root_on(self, store: Store, node: str) -> str:
        """Return the project's folder on a node. A node can have several clones, and a batch keeps the submitter's."""
        if self.root and node == self.submitter_node:
            return self.root
        folders = workspaces.project_folders(store, self.project)
        if node not in folders:
            raise NotFound(f"the node {node} does not have the project {self.project}")
        return folders[node]

    def vault_on(self, node: str | None) -> str | None:
        """Return the reference to the submitter's variables if that node is the one that holds them."""
        if node != self.submitter_node:
            return None
        return self.vault

    def restrictions_on(self, store: Store, node: str) -> Restrictions | None:
        """Return what the node's own clone forbade when the batch first started a session there."""
        return batches.restrictions_on(store, self.id, node)

    # Changing

    def keep_restrictions(self, change: Change, node: str, restrictions: Restrictions) -> None:
        batches.put_restrictions(change, self.id, node, restrictions)

    def apply_settings(self, settings: Settings) -> None:
        """Take over each setting that the caller states, and keep the others."""
        self.concurrency = settings.concurrency or self.concurrency
        if settings.budget or settings.budget_usd:
            self.budget = settings.budget
            self.budget_usd = settings.budget_usd
        self.trust = self.trust or settings.trust
        self.push = self.push or settings.push

    def land_as(self, landing: LandingSettings) -> None:
        self.landing = landing

    def land_all(self) -> None:
        assert self.landing
        self.landing.lands_all = True

    def adopt_submitter(self, submitter: Submitter) -> None:
        """Make this caller the submitter. The batch stays with its clone while that exists on the same node."""
        keeps_clone = self.root and self.submitter_node == submitter.node and Path(self.root).is_dir()
        if submitter.node and submitter.clone.root and not keeps_clone:
            self.root = submitter.clone.root
        self.submitter_node = submitter.node
        self.vault = submitter.vault
        self.environment = submitter.environment
        self.events = submitter.clone.events

    def may_adopt_restrictions(self, clone: SubmitterClone) -> bool:
        """Return whether what this clone forbids may replace what the batch has.

        A batch keeps what its project forbade when it was first submitted. A later call from the same branch replaces
        that, so that a mistake in a policy can be mended. One from another branch or clone does not, and no call takes
        a batch's policy away.
        """
        if clone.restrictions is None:
            return False
        if self.needs_policy and not clone.has_policy:
            return False
        if self.restrictions is None:
            return True
        same_clone = self.submitter_node is None or clone.root == self.root
        return same_clone and clone.branch == self.branch

    def adopt_restrictions(self, clone: SubmitterClone) -> None:
        self.restrictions = clone.restrictions
        self.needs_policy = clone.has_policy
        self.permission_mode = clone.permission_mode
        self.branch = clone.branch

    def adopt_prices(self, clone: SubmitterClone) -> None:
        """Take over the clone's prices at first, and later only those of models that have none.

        By then a ticket's work may be in that pom.yml, and it must not make itself cheaper.
        """
        if self.prices is None:
            self.prices = clone.prices
        else:
            self.prices = self.prices | additions(clone.prices, self.prices, self.day)

    def end(self, now_ms: int) -> None:
        self.ended_ms = now_ms

    def reopen(self) -> None:
        self.ended_ms = None


class TicketRow:
    """One ticket as it was read: its `spec`, the public `ticket` that `status` shows, and its `progress`.

    Its methods change it in memory, and `put` adds it to a Change.
    """

    def __init__(self, project: str, stored: StoredTicket) -> None:
        self.project = project
        self.ticket = wire.Ticket.model_validate_json(stored.public)
        self.progress = TicketProgress.model_validate_json(stored.progress)
        self._spec_json = stored.spec
        self._revision = stored.revision
        self._saved_entry = self._index_entry()

    @staticmethod
    def many(store: Store, project: str, ids: Sequence[str]) -> list["TicketRow"]:
        """Return those of the tickets that exist, in one round trip."""
        return [TicketRow(project, stored) for stored in tickets.read(store, project, ids)]

    @staticmethod
    def find(store: Store, project: str, ticket_id: str) -> "TicketRow | None":
        found = TicketRow.many(store, project, [ticket_id])
        return found[0] if found else None

    @staticmethod
    def load(store: Store, project: str, ticket_id: str) -> "TicketRow":
        """Return the ticket that a user has named, or raise NotFound."""
        row = TicketRow.find(store, project, ticket_id)
        if row is None:
            raise NotFound(f"no batch or ticket {ticket_id!r}; `pom fleet ls` lists the batches")
        return row

    # Reading

    @property
    def id(self) -> str:
        return self.ticket.id

    @property
    def name(self) -> TicketName:
        return TicketName(self.project, self.id)

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate_json(self._spec_json)

    @property
    def ended(self) -> bool:
        return self.ticket.state in wire.FINAL

    @property
    def role(self) -> str:
        """The role of the ticket's agent."""
        return self.spec.role or MAIN_ROLE

    @property
    def has_begun(self) -> bool:
        return bool(self.progress.placement.claim or self.progress.resumption)

    @property
    def waits_to_land(self) -> bool:
        return self.progress.machine.step == "land"

    @property
    def passed_work(self) -> wire.Commits:
        """The last result that passed the ticket's check and review, or nothing. A later round may have failed."""
        if self.ticket.state == "done":
            return self.progress.git.commits
        return self.progress.git.passed

    @property
    def _shows_passed_work(self) -> bool:
        """Whether its summary and its count of files are those of `passed_work`, and not of a later round."""
        return self.ticket.state == "done" or self.progress.landing.is_last_step

    @property
    def ended_ms(self) -> int:
        """When the ticket last left a node, or 0 if it never did."""
        return max((span.ended_ms or 0 for span in self.ticket.spans or []), default=0)

    @property
    def topic(self) -> str:
        """The topic that wakes the ticket's task while it is parked."""
        return tickets.topic(self.name)

    @property
    def command_words(self) -> str:
        """The batch and the id as a shell command such as `pom fleet retry` takes them."""
        quoted_id = shlex.quote(self.id)
        if self.id.startswith("-"):
            return f"{self.ticket.batch} -- {quoted_id}"
        return f"{self.ticket.batch} {quoted_id}"

    @property
    def unsaved_tokens(self) -> int:
        """The tokens that the ticket has spent since it was last saved, which its batch has yet to count."""
        return wire.tokens(self.ticket.usage) - self._saved_entry.tokens

    @property
    def metered(self) -> Metered:
        """Every token of the ticket's `usage`, by what decides its price."""
        if not wire.tokens(self.ticket.usage):
            return {}
        return metering.covering(self.ticket.usage, self.progress.budget.total_metered)

    @property
    def unsaved_metered(self) -> Metered:
        return metering.since(self._saved_entry.metered, self.metered)

    def lives_in(self, workspace: Workspace | None) -> bool:
        """Return whether the workspace's record is for the ticket's node."""
        return workspace is not None and workspace.node == self.ticket.node

    # Saving

    def unchanged(self, change: Change) -> Change:
        """Make the change hold only if nobody else has saved the ticket since it was read."""
        tickets.expect_revision(change, self.name, self._revision)
        return change

    def put(self, change: Change) -> Change:
        """Have the change save the ticket with its indexes. It holds only if nobody else has saved the ticket."""
        stored = StoredTicket(
            id=self.id,
            spec=self._spec_json,
            public=self.ticket.model_dump_json(),
            progress=self.progress.model_dump_json(exclude_defaults=True),
            revision=self._revision,
        )
        entry = self._index_entry()
        self._revision = tickets.save(change, self.project, stored, self._saved_entry, entry)
        self._saved_entry = entry
        return change

    def enqueue(self, change: Change) -> Change:
        """Have the change make the ticket ready. One that has begun goes ahead of all that have not."""
        rank = self.progress.rank
        if self.has_begun:
            rank -= BEGUN_RANK_BONUS
        scheduling.enqueue(change, self.ticket.batch, {self.id: rank})
        return change

    def _index_entry(self) -> IndexEntry:
        placement = self.progress.placement
        return IndexEntry(
            batch=self.ticket.batch,
            blocked=self.ticket.state == "blocked",
            phase=self._phase(),
            placed_on=self.ticket.node if placement.task else None,
            has_slot=not placement.waiting,
            tokens=wire.tokens(self.ticket.usage),
            metered=self.metered,
        )

    def _phase(self) -> Literal["waiting", "working", "ended"]:
        """Return whether it gets anywhere. One that only tries whether a pause can end is still waiting."""
        if self.ended:
            return "ended"
        if self.ticket.state == "running" and (self.waits_to_land or not self.progress.placement.probing):
            return "working"
        return "waiting"

    # Coming to a node, leaving it, ending and starting over

    def assign(self, node: str, task_id: str, now_ms: int) -> None:
        """Give the ticket to a task on this node."""
        self.ticket.node = node
        spans = [*(self.ticket.spans or []), wire.Span(node=node, started_ms=now_ms)]
        self.ticket.spans = spans[-MOST_SPANS:]
        self.progress.placement.assign(task_id)

    def release(self, now_ms: int) -> None:
        """Give up the ticket's task and its slot. It keeps its worktree."""
        self.progress.release()
        for span in self.ticket.spans or []:
            span.ended_ms = span.ended_ms or now_ms

    def end(self, outcome: Outcome, now_ms: int) -> None:
        """Put the ticket into a final state. Only `endings.end` calls this, and does the rest."""
        self.release(now_ms)
        fix = outcome.fix
        if outcome.state == "failed" and not fix:
            fix = f"pom fleet retry {self.command_words}"
        self._show(outcome.state, outcome.reason, fix)
        self.ticket.cause = outcome.cause
        self.progress.end()

    def start_over(self, batch_id: str, tips: wire.Commits, new_base: NamedBase | None = None) -> None:
        """Make an ended ticket a queued one of this batch, with all of its attempts, time and tokens.

        `tips` are the present commits of its branch, from which it goes on. Without `new_base` it keeps its base.
        """
        old = self.ticket
        self.progress = self.progress.for_retry(tips, new_base)
        self.progress.budget.renew_tokens(self.metered)
        self.ticket = wire.Ticket(
            id=old.id,
            workspace=old.workspace,
            batch=batch_id,
            usage=old.usage,
            title=old.title,
            max_tokens=old.max_tokens,
            max_cost=old.max_cost,
            cost_usd=old.cost_usd,
            priced_usd=old.priced_usd,
            unpriced_tokens=old.unpriced_tokens,
            spans=old.spans,
        )

    def resume(self, batch_id: str, resumption: Resumption, tips: wire.Commits, renews_tokens: bool) -> None:
        """Make a ticket that has left its node a queued one of this batch, with all of its attempts and time.

        `tips` are the present commits of its branch. Its tokens count on, unless `renews_tokens`.
        """
        progress = self.progress
        if self._shows_passed_work:
            ticket = self.ticket
            shown = Description(
                summary=ticket.summary, files_changed=ticket.files_changed, message=progress.git.message
            )
            progress.landing.note_passed(shown)
        git = progress.git.for_resumption(self.passed_work, tips, was_pushed=bool(self.ticket.pushed))
        budget = progress.budget.for_next_round(attempts_before=self.ticket.attempts)
        if renews_tokens:
            budget.renew_tokens(self.metered)
        self.progress = progress.for_resumption(resumption, git, budget, self.role)
        self.ticket.batch = batch_id
        self.ticket.cause = None
        self.ticket.worktree = None
        self.ticket.pushed = None
        self.ticket.landed = None
        self.ticket.landed_on = None
        self.show_queued()

    def count_revision(self, text: str) -> None:
        self.ticket.revisions = (self.ticket.revisions or 0) + 1
        self.progress.dialogue.note_revision(text)

    def wait_to_land(self, batch_id: str, onto: str, remark: str | None, now_ms: int) -> None:
        """Have the ticket's passed work wait in the landing queue of this batch. Only `endings` calls this."""
        if self.ended:
            passed = self.progress.landing.passed
            if passed and not self._shows_passed_work:
                self.ticket.summary = passed.summary
                self.ticket.files_changed = passed.files_changed
                self.progress.git.note_message(passed.message)
            self.progress.landing.start_anew(was_done=self.ticket.state == "done")
            self.progress.git.return_to(self.passed_work)
            self.ticket.commit = self.progress.git.commits[""]
        self.release(now_ms)
        self.progress.wait_to_land()
        self.progress.landing.join(onto, now_ms, remark)
        self.ticket.batch = batch_id
        self.ticket.cause = None
        self.ticket.landed = None
        self.ticket.landed_on = None
        self.show_running("land")

    def record_landing(self, commit: str, tip: str) -> None:
        """Note the commit that has the ticket's work, and the tip that the branch had with it."""
        self.progress.landing.note_landed(self.passed_work[""], tip)
        self.ticket.landed = commit
        self.ticket.landed_on = self.progress.landing.onto

    # What `status` shows

    def show_running(self, step: str, reason: str | None = None) -> None:
        self._show("running", reason)
        self.ticket.step = step

    def show_queued(self, reason: str | None = None) -> None:
        self._show("queued", reason)

    def show_blocked(self, on: wire.Obstacle, reason: str, fix: str) -> None:
        self._show("blocked", reason, fix)
        self.ticket.blocked_on = on

    def show_pause(self, reason: str) -> None:
        """Say why a running ticket gets no further. A blocked one keeps its own reason."""
        if self.ticket.state == "running":
            self.ticket.reason = f"paused: {reason}"

    def _show(self, state: wire.State, reason: str | None = None, fix: str | None = None) -> None:
        self.ticket.state = state
        self.ticket.reason = reason
        self.ticket.fix = fix
        self.ticket.blocked_on = None
        self.ticket.step = None

    def count_attempt(self) -> None:
        self.ticket.attempts += 1

    def count_lost_turn(self) -> None:
        self.ticket.lost_turns = (self.ticket.lost_turns or 0) + 1

    def record_usage(self, usage: Usage) -> None:
        self.ticket.usage = usage

    def record_cost(self, cost: Estimate) -> None:
        cost.write_to(self.ticket)

    def record_notice(self, notice: str | None) -> None:
        self.ticket.notice = notice

    def record_summary(self, summary: str) -> None:
        self.ticket.summary = summary

    def record_handle(self, handle: str) -> None:
        self.ticket.handle = handle

    def record_result(self, commit: str | None, files_changed: int) -> None:
        self.ticket.commit = commit
        self.ticket.files_changed = files_changed

    def record_worktree(self, path: str) -> None:
        """Note that the ticket's files stay at this path after its end."""
        self.ticket.worktree = path

    def record_push(self) -> None:
        self.ticket.pushed = True

    def restore_from(self, earlier: wire.Ticket) -> None:
        """Take over what a receipt says of the ticket's attempts, tokens and session."""
        self.ticket.attempts = earlier.attempts
        self.ticket.usage = earlier.usage
        self.ticket.handle = earlier.handle
        self.ticket.summary = earlier.summary
