"""The fleet verbs as the API's node does them: which batch a call means, and whose clone it comes from."""

import gc
import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pomelo.core import stack
from pomelo.core.errors import Invalid, NotFound
from pomelo.core.requests import Scope
from pomelo.core.settings import Home, write_private
from pomelo.fleet import control, environments, rebasing, requests, spending, stored_packs, views, wire
from pomelo.fleet.intake import submission, submitters, ticket_files
from pomelo.fleet.records import Batch, Submitter, TicketRow
from pomelo.fleet.reports import building
from pomelo.fleet.reports.wire import Report
from pomelo.fleet.schedule import settling
from pomelo.sessions import scopes
from pomelo.store import tickets, workspaces
from pomelo.store.connection import Store
from pomelo.vcs import git
from pomelo.workspaces import projects


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause Python's collector. A large batch is millions of objects in no cycle; scanning them doubles the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@dataclass
class Verbs:
    """The fleet verbs on one node. Those that return bytes return a `wire.Status` as JSON."""

    store: Store
    home: Home

    @_without_garbage_collection()
    def submit(self, asked: requests.Submit) -> bytes:
        place = self._place(asked)
        root = place.local.root if place.local else Path("/")
        if asked.workspace:
            asked.defaults.setdefault("workspace", asked.workspace)
        file = ticket_files.read(asked, lambda config: self._mcp_file(root, config, asked.dry_run))
        if not asked.dry_run:
            place.register(self.store, self.home.node)
        bases = {*file.bases, *submitters.landing_bases(asked.land)}
        submitter = self._submitter(place, asked, bases, file.branches)
        submitted = submission.submit(self.store, file, asked, submitter, asked.dry_run, asked.land)
        submitted.notices.extend(spending.notices(self.store, submitted.batch, asked, submitter.clone))
        if asked.land and not asked.dry_run and submitted.listing.count_states()["done"]:  # from an earlier submit
            settings = requests.Land(push=asked.push)
            control.land(self.store, submitted.batch.id, [], settings, asked.land, submitter)
            return views.status(self.store, submitted.batch, [], asked.limit, submitted.notices)
        return views.render(self.store, submitted.batch, submitted.listing, asked.limit, submitted.notices)

    def status(self, asked: requests.Look) -> bytes:
        batch, named = self.select(asked)
        return views.status(self.store, batch, named, asked.limit)

    @_without_garbage_collection()
    def report(self, asked: requests.Look) -> Report:
        batch, named = self.select(asked)
        return building.build(self.store, batch, named, asked.limit)

    def is_settled(self, batch: Batch, named: list[str]) -> bool:
        return settling.is_settled(self.store, batch.id, named)

    def is_over(self, batch: Batch, named: list[str]) -> bool:
        """Return whether the named tickets, or else the batch, have finished. It reads no ticket of an active batch."""
        batch = Batch.load(self.store, batch.id)
        if not named and batch.ended_ms is None:
            return False
        return views.summarise(self.store, batch, batch.listing(self.store, named), named).finished

    @_without_garbage_collection()
    def cancel(self, batch: Batch, named: list[str]) -> None:
        control.cancel(self.store, batch, named or batch.ticket_ids(self.store))

    @_without_garbage_collection()
    def retry(self, asked: requests.Retry) -> bytes:
        batch, named = self.select(asked)
        briefs = control.retryable(self.store, batch)
        branches = {brief.workspace for brief in briefs}
        earlier_bases = [] if asked.clone else self._bases_of(batch, briefs)
        submitter = self._later_submitter(batch, asked, branches, base=asked.base, earlier_bases=earlier_bases)
        notices = control.retry(self.store, batch.id, named, asked, submitter)
        notices += self._apply_prices(batch.id, asked, submitter)
        return views.status(self.store, batch, named, asked.limit, notices)

    @_without_garbage_collection()
    def bases(self, asked: requests.Select) -> wire.Bases:
        batch, _ = self.select(asked)
        return wire.Bases(names=self._bases_of(batch, control.retryable(self.store, batch)))

    def _bases_of(self, batch: Batch, briefs: list[tickets.Brief]) -> list[str]:
        return rebasing.names_to_survey(TicketRow.many(self.store, batch.project, [brief.id for brief in briefs]))

    def revise(self, asked: requests.Revise) -> bytes:
        batch, _ = self.select(asked)
        row = self._one_ticket(asked)
        submitter = self._later_submitter(batch, asked, [row.ticket.workspace])
        notices = control.revise(self.store, batch.id, row.id, asked, submitter)
        notices += self._apply_prices(batch.id, asked, submitter)
        return views.status(self.store, batch, [row.id], asked.limit, notices)

    @_without_garbage_collection()
    def land(self, asked: requests.Land) -> bytes:
        batch, named = self.select(asked)
        onto = asked.onto or (batch.landing.onto if batch.landing else None)
        if onto is None:
            raise Invalid("name the branch to land on, with --onto")
        submitter = self._later_submitter(batch, asked, [], onto)
        notices = control.land(self.store, batch.id, named, asked, onto, submitter)
        notices += self._apply_prices(batch.id, asked, submitter)
        return views.status(self.store, batch, named, asked.limit, notices)

    def _apply_prices(self, batch_id: str, asked: requests.Settings, submitter: Submitter) -> list[str]:
        """Price the batch's tickets by what a later caller has brought, and return notices for that caller."""
        batch = Batch.load(self.store, batch_id)
        spending.reprice(self.store, batch)
        return spending.notices(self.store, batch, asked, submitter.clone)

    def show(self, asked: requests.Select) -> wire.Detail:
        return views.detail(self.store, self._one_ticket(asked))

    def kept_diff(self, asked: requests.Select) -> tuple[TicketRow, str | None]:
        """Return the ticket and its diff. The diff is None if only the ticket's node can tell it."""
        row = self._one_ticket(asked)
        [diff] = tickets.details(self.store, row.project, row.id, "diff")
        if diff is None and not row.progress.placement.is_set_up:
            return row, ""
        return row, diff

    def batches(self, asked: requests.Listing) -> wire.Batches:
        return views.list_batches(self.store, self._listed_project(asked), asked.limit, asked.skip)

    def blocked(self, asked: requests.Listing) -> wire.Blocked:
        return views.list_blocked(self.store, self._listed_project(asked), asked.limit, asked.skip)

    def results(self, asked: requests.Select) -> wire.Results:
        batch, _ = self.select(asked)
        return views.results(self.store, batch)

    def packs(self, asked: requests.Fetch) -> wire.Packs:
        batch, _ = self.select(asked)
        found = {}
        for commit in asked.commits:
            pack = stored_packs.load(self.store, batch.project, commit)
            if pack:
                found[commit] = pack
        return wire.Packs(packs=found)

    # Which batch and tickets a call means

    def select(self, asked: requests.Select) -> tuple[Batch, list[str]]:
        """Return the batch, and the tickets that were named. A ticket's id can stand in for its batch."""
        named = list(asked.tickets)
        batch = Batch.find(self.store, asked.batch) if asked.batch else None
        if batch is None:
            if asked.batch:
                if not asked.cwd and not asked.project:  # without a project, it cannot be a ticket's id
                    return Batch.load(self.store, asked.batch), []
                named.insert(0, asked.batch)
            project = self._place(asked).project
            if not named:
                return views.newest(self.store, project), []
            first = TicketRow.load(self.store, project, named[0])
            batch = Batch.load(self.store, first.ticket.batch)
        if named:
            unknown = set(named).difference(batch.ticket_ids(self.store))
            if unknown:
                raise NotFound(f"the batch {batch.id} has no ticket {min(unknown)!r}")
        return batch, list(dict.fromkeys(named))

    def _one_ticket(self, asked: requests.Select) -> TicketRow:
        batch, named = self.select(asked)
        ids = named or batch.ticket_ids(self.store)
        if len(ids) != 1:
            raise Invalid(f"name one ticket of the batch {batch.id}")
        return TicketRow.load(self.store, batch.project, ids[0])

    def _listed_project(self, asked: requests.Listing) -> str | None:
        if asked.all_projects:
            return None
        return self._place(asked).project

    def _place(self, asked: Scope) -> scopes.Place:
        return scopes.locate(self.store, self.home.node, asked)

    # Whose clone a call comes from

    def _later_submitter(
        self,
        batch: Batch,
        asked: requests.Settings,
        branches: Iterable[str],
        onto: str | None = None,
        base: str | None = None,
        earlier_bases: Collection[str] = (),
    ) -> Submitter:
        """Describe the caller of a verb that has the batch go on.

        `onto` replaces the branch that it lands on. `base` and `earlier_bases` are those of a retry.
        """
        place = self._place(asked) if asked.cwd or asked.project else None
        if place is None or place.project != batch.project:
            # The caller is outside the batch's project, so its variables and its clone say nothing about the batch.
            place = scopes.Place(batch.project, "")
            asked.env = None
            asked.clone = None
        if onto is None and batch.landing:
            onto = batch.landing.onto
        return self._submitter(place, asked, submitters.later_bases(onto, base), branches, batch, earlier_bases)

    def _submitter(
        self,
        place: scopes.Place,
        asked: requests.Settings,
        bases: Iterable[str],
        branches: Iterable[str],
        earlier: Batch | None = None,
        earlier_bases: Collection[str] = (),
    ) -> Submitter:
        """Describe the caller of `submit`, or of a later verb for the batch `earlier`."""
        node = self.home.node
        folders = workspaces.project_folders(self.store, place.project)
        if asked.push and (place.local or node in folders):
            submitters.require_remote(place.local or projects.find(folders[node]))
        if asked.clone:  # a client on another machine has surveyed its own
            return Submitter(place.project, asked.clone)

        if not place.local:
            # A caller with no clone of its own, such as the app, leaves a batch with the submitter that it has.
            if earlier and (earlier.submitter_node != node or node not in folders):
                clone = requests.SubmitterClone(events=earlier.events)
                return Submitter(place.project, clone, earlier.submitter_node, earlier.vault, earlier.environment)
            if node not in folders:
                raise NotFound(f"the node {node} does not have the project {place.project}; call one that has it")

        if earlier and earlier.submitter_node == node and earlier.root and Path(earlier.root).is_dir():
            project = projects.find(earlier.root)
        else:
            project = place.local or projects.find(folders[node])
        shared = _may_gain_nodes(project) or any(other != node for other in folders)
        clone = submitters.survey(project, bases, branches, shared, earlier_bases)

        if asked.env:
            vault = stack.stash(self.home, {"env": asked.env})
            return Submitter(place.project, clone, node, vault, environments.describe(self.home, asked.env))
        if earlier:
            return Submitter(place.project, clone, node, earlier.vault, earlier.environment)
        return Submitter(place.project, clone, node)

    def _mcp_file(self, root: Path, config: Path | dict[str, Any], dry_run: bool) -> str:
        """Return the path that a ticket stores for its MCP config.

        A config that is written into the ticket is kept in a private file of this node, and out of Redis.
        """
        if isinstance(config, Path):
            return submitters.mcp_file(root, config)
        text = json.dumps(config, sort_keys=True)
        digest = hashlib.sha256((self.home.token + text).encode()).hexdigest()[:32]
        path = self.home.path / "tickets" / f"{digest}.mcp"
        if not dry_run:  # it is written anew each time, since `pom gc` goes by its age
            path.parent.mkdir(exist_ok=True)
            write_private(path, text)
        return str(path)


def _may_gain_nodes(project: projects.Project) -> bool:
    """Return whether to pack commits for nodes that may yet join, as they can if Redis is not this stack's own.

    A project with no remote is left out, since its pack would hold all of its history.
    """
    if not os.environ.get("POM_REDIS_URL"):
        return False
    return bool(git.attempt(project.root, "remote").stdout)
