"""What Redis holds about batches and tickets, and the one way in which a ticket changes."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from pomelo.core.errors import NotFound
from pomelo.core.records import Workspace
from pomelo.core.requests import PermissionMode
from pomelo.core.restrictions import Restrictions
from pomelo.core.wire import Model, Usage
from pomelo.fleet import wire
from pomelo.fleet.progress import TicketProgress
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.requests import Spec
from pomelo.fleet.wire import Ticket
from pomelo.store import fleet, workspaces
from pomelo.store.change import Change
from pomelo.store.collections import Members, read_across
from pomelo.store.connection import Store
from pomelo.store.tickets import TicketName


class Environment(Model):
    """Keyed digests of a submitter's variables. They give away neither names nor values."""

    variables: list[str]
    account: str  # of those that decide which account of the model's API is used


class Batch(Model):
    id: str
    project: str
    home: str | None  # the node that has the submitter's clone; None for a client elsewhere
    root: str | None = None  # the project's folder in that clone
    vault: str | None = None
    environment: Environment | None = None  # of what the vault holds
    restrictions: Restrictions | None = None  # what the submitter's clone forbade
    needs_policy: bool = False
    permission_mode: PermissionMode | None = None  # that of the submitter's pom.yml
    branch: str | None = None  # the one that those three were read from
    concurrency: int | None = None
    budget: int | None = None
    trust: bool = False
    push: bool = False
    events: list[wire.Event] = []
    created_ms: int
    ended_ms: int | None = None

    @property
    def submitter_node(self) -> str | None:
        return self.home

    @property
    def keys(self) -> fleet.BatchKeys:
        return fleet.BatchKeys(self.id)

    @staticmethod
    def find(store: Store, batch_id: str) -> "Batch | None":
        stored = fleet.BatchKeys(batch_id).head.get(store, "batch") if batch_id.isalnum() else None
        return Batch.model_validate_json(stored) if stored else None

    @staticmethod
    def load(store: Store, batch_id: str) -> "Batch":
        if batch := Batch.find(store, batch_id):
            return batch
        raise NotFound(f"no batch {batch_id!r}; `pom fleet ls` lists them")

    def put(self, change: Change) -> Change:
        return self.keys.head.put(change, {"batch": self.model_dump_json()})

    def ticket_ids(self, store: Store) -> list[str]:
        return list(msgspec.json.decode(self.keys.head.get(store, "tickets") or "[]"))

    def restrictions_on(self, store: Store, node: str) -> Restrictions | None:
        stored = self.keys.head.get(store, f"restrictions:{node}")
        return Restrictions.model_validate_json(stored) if stored else None

    def keep_restrictions(self, change: Change, node: str, restrictions: Restrictions) -> None:
        self.keys.head.put(change, {f"restrictions:{node}": restrictions.model_dump_json()})

    def forget_restrictions(self, change: Change, nodes: Iterable[str]) -> None:
        self.keys.head.drop(change, [f"restrictions:{node}" for node in nodes])

    def tokens(self, store: Store) -> int:
        return int(self.keys.head.get(store, "tokens") or 0)

    def over_budget(self, store: Store, unsaved: int = 0) -> "Outcome | None":
        if self.budget is None or (spent := self.tokens(store) + unsaved) < self.budget:
            return None
        reason = f"the batch has spent its budget of {self.budget:,} tokens"
        fix = f"pom fleet retry {self.id} --only budget --budget {spent + self.budget}"
        return Outcome(state="failed", reason=reason, fix=fix, cause="budget")

    def root_on(self, store: Store, node: str) -> str:
        """The project's folder on that node. A node can have several clones, and a batch keeps the submitter's."""
        if self.root and node == self.home:
            return self.root
        folders = workspaces.project_folders(store, self.project)
        if node not in folders:
            raise NotFound(f"the node {node} does not have the project {self.project}")
        return folders[node]

    def vault_on(self, node: str | None) -> str | None:
        return self.vault if node == self.home else None


@dataclass
class TicketRow:
    store: Store
    project: str
    ticket: Ticket
    progress: TicketProgress
    revision: str | None

    def __post_init__(self) -> None:
        self.keys = fleet.project_keys(self.project)
        self.saved_sets, self.saved_tokens = self._sets(), wire.tokens(self.ticket.usage)

    @staticmethod
    def many(store: Store, project: str, ids: Sequence[str], with_specs: bool = False) -> list["TicketRow"]:
        """`with_specs` reads in one call what each `spec` would read by itself."""
        keys = fleet.project_keys(project)
        found = [
            TicketRow(
                store, project, Ticket.model_validate_json(ticket), TicketProgress.model_validate_json(work), revision
            )
            for ticket, work, revision in read_across(store, [keys.tickets, keys.work, keys.revisions], ids)
            if ticket and work
        ]
        if with_specs:
            for record, spec in zip(found, keys.specs.many(store, [record.id for record in found]), strict=True):
                record.spec = Spec.model_validate_json(spec or "")
        return found

    @staticmethod
    def find(store: Store, project: str, ticket_id: str) -> "TicketRow | None":
        return next(iter(TicketRow.many(store, project, [ticket_id])), None)

    @staticmethod
    def named(store: Store, name: str) -> "TicketRow | None":
        project, _, ticket_id = name.partition(":")
        return TicketRow.find(store, project, ticket_id)

    @property
    def id(self) -> str:
        return self.ticket.id

    @property
    def name(self) -> TicketName:
        return TicketName(self.project, self.id)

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
        return wire.tokens(self.ticket.usage) - self.saved_tokens

    @property
    def ended(self) -> bool:
        return self.ticket.state in wire.FINAL

    @property
    def ended_ms(self) -> int:
        return max((span.ended_ms or 0 for span in self.ticket.spans or []), default=0)

    @property
    def topic(self) -> str:
        return fleet.ticket_topic(self.project, self.id)

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate_json(self.keys.specs.get(self.store, self.id) or "")

    def lives_in(self, workspace: Workspace | None) -> bool:
        return bool(workspace and workspace.node == self.ticket.node)

    def unchanged(self, change: Change) -> Change:
        return self.keys.revisions.holds(change, self.id, self.revision)

    def put(self, change: Change) -> Change:
        """The change holds only if nobody else has changed the ticket. Every index of it follows."""
        self.unchanged(change)
        self.revision = str(int(self.revision or 0) + 1)
        self.keys.revisions.put(change, {self.id: self.revision})
        self.keys.tickets.put(change, {self.id: self.ticket.model_dump_json()})
        self.keys.work.put(change, {self.id: self.progress.model_dump_json(exclude_defaults=True)})
        change.write("PUBLISH", fleet.CHANGED, str(self.name))
        sets, tokens = self._sets(), wire.tokens(self.ticket.usage)
        for members, name in sets - self.saved_sets:
            members.add(change, [name])
        for members, name in self.saved_sets - sets:
            members.drop(change, [name])
        if self.progress.placement.waiting and self.saved_sets != sets:
            fleet.poke(change)  # its slot is free
        if tokens != self.saved_tokens:
            fleet.BatchKeys(self.ticket.batch).head.add(change, "tokens", tokens - self.saved_tokens)
        self.saved_sets, self.saved_tokens = sets, tokens
        return change

    def show(
        self, state: wire.State, reason: str | None = None, fix: str | None = None, on: wire.Obstacle | None = None
    ) -> None:
        ticket = self.ticket
        ticket.state, ticket.reason, ticket.fix, ticket.blocked_on = state, reason, fix, on
        ticket.step = ticket.step if state == "running" else None

    def show_running(self, step: str) -> None:
        self.show("running")
        self.ticket.step = step

    def show_queued(self, reason: str | None = None) -> None:
        self.show("queued", reason)

    def show_blocked(self, on: wire.Obstacle, reason: str, fix: str) -> None:
        self.show("blocked", reason, fix, on)

    def show_pause(self, reason: str) -> None:
        """Say why a running ticket gets no further. A blocked one keeps its own reason."""
        if self.ticket.state == "running":
            self.ticket.reason = f"paused: {reason}"

    def count_attempt(self) -> None:
        self.ticket.attempts += 1

    def record_usage(self, usage: Usage) -> None:
        self.ticket.usage = usage

    def record_notice(self, notice: str | None) -> None:
        self.ticket.notice = notice

    def record_handle(self, handle: str) -> None:
        self.ticket.handle = handle

    def record_result(self, commit: str | None, files_changed: int) -> None:
        self.ticket.commit = commit
        self.ticket.files_changed = files_changed

    def record_worktree(self, path: str) -> None:
        """Note that the ticket's files stay at this path after its end."""
        self.ticket.worktree = path

    def restore_from(self, earlier: Ticket) -> None:
        """Take over what a receipt says of the ticket's attempts, tokens and session."""
        self.ticket.attempts = earlier.attempts
        self.ticket.usage = earlier.usage
        self.ticket.handle = earlier.handle

    def release(self, now_ms: int) -> None:
        """It gives up its task and its slot, and keeps its worktree."""
        self.progress.release()
        for span in self.ticket.spans or []:
            span.ended_ms = span.ended_ms or now_ms

    def enqueue(self, change: Change) -> Change:
        """One that has begun goes ahead of all that have not."""
        rank = self.progress.rank - (2**50 if self.progress.placement.claim else 0)
        return fleet.BatchKeys(self.ticket.batch).ready.add(change, {self.id: rank})

    def _sets(self) -> set[tuple[Members, str]]:
        found = {(fleet.BLOCKED, str(self.name))} if self.ticket.state == "blocked" else set()
        if self.progress.placement.task and (node := self.ticket.node):
            found.add((fleet.placed(node), str(self.name)))
            if not self.progress.placement.waiting:
                found |= {(fleet.slots(node), str(self.name)), (fleet.BatchKeys(self.ticket.batch).slots, self.id)}
        return found
