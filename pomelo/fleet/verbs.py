"""The fleet verbs as the API's node does them: which batch a call means, and whose clone it comes from."""

import gc
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pomelo.core import stack
from pomelo.core.errors import Invalid, NotFound
from pomelo.core.requests import Scope
from pomelo.core.settings import Home, write_private
from pomelo.fleet import control, environments, requests, views, wire
from pomelo.fleet.intake import submission, submitters, tickets
from pomelo.fleet.records import Batch, TicketRow
from pomelo.sessions import scopes
from pomelo.store import workspaces
from pomelo.store.connection import Store
from pomelo.vcs import git
from pomelo.workspaces import projects


@contextmanager
def _without_collector() -> Iterator[None]:
    """A large batch is millions of objects, none in a cycle; scanning them doubles the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@dataclass
class Verbs:
    store: Store
    home: Home

    @_without_collector()
    def submit(self, asked: requests.Submit) -> bytes:
        place = self._place(asked)
        root = place.local.root if place.local else Path("/")
        if asked.workspace:
            asked.defaults.setdefault("workspace", asked.workspace)
        file = tickets.read(asked, lambda config: self._mcp_file(root, config, asked.dry_run))
        if not asked.dry_run:
            place.register(self.store, self.home.node)
        by = self._submitter(place, asked, file.bases, file.branches)
        batch, rows, notices = submission.submit(self.store, file, asked, by, asked.dry_run)
        return views.render(self.store, batch, rows, asked.limit, notices)

    def status(self, asked: requests.Look) -> bytes:
        return views.status(self.store, *self.select(asked), asked.limit)

    def is_over(self, batch: Batch, named: list[str]) -> bool:
        """Cheap while a large batch is still active."""
        if not named and Batch.load(self.store, batch.id).ended_ms is None:
            return False
        return bool(json.loads(views.status(self.store, batch, named, 0))["finished"])

    @_without_collector()
    def cancel(self, batch: Batch, named: list[str]) -> None:
        control.cancel(self.store, batch, named or batch.ticket_ids(self.store))

    @_without_collector()
    def retry(self, asked: requests.Retry) -> bytes:
        batch, named = self.select(asked)
        place = self._place(asked) if asked.cwd or asked.project else None
        if place is None or place.project != batch.project:
            place, asked.env, asked.origin = scopes.Place(batch.project, ""), None, None
        branches = {ticket.workspace for ticket in control.stuck_in(self.store, batch).values()}
        by = self._submitter(place, asked, (), branches, batch)
        notices = control.retry(self.store, batch.id, named, asked, by)
        return views.status(self.store, batch, named, asked.limit, notices)

    def show(self, asked: requests.Select) -> wire.Detail:
        return views.detail(self._one(asked))

    def kept_diff(self, asked: requests.Select) -> tuple[TicketRow, str | None]:
        """None if only the ticket's node can tell."""
        record = self._one(asked)
        kept = record.keys.details.get(self.store, f"diff:{record.id}")
        return record, kept if kept is not None or record.progress.placement.is_set_up else ""

    def batches(self, asked: requests.Listing) -> wire.Batches:
        return views.batches(self.store, self._listed_project(asked), asked.limit, asked.skip)

    def blocked(self, asked: requests.Listing) -> wire.Blocked:
        return views.blocked(self.store, self._listed_project(asked), asked.limit, asked.skip)

    def results(self, asked: requests.Select) -> wire.Results:
        return views.results(self.store, self.select(asked)[0])

    def packs(self, asked: requests.Fetch) -> wire.Packs:
        project = self.select(asked)[0].project
        return wire.Packs(packs={c: pack for c in asked.commits if (pack := views.pack(self.store, project, c))})

    def select(self, asked: requests.Select) -> tuple[Batch, list[str]]:
        """The batch, and the tickets that were named. A ticket's id can stand in for its batch."""
        named = list(dict.fromkeys(asked.tickets))
        batch = Batch.find(self.store, asked.batch) if asked.batch else None
        if batch is None:
            named = list(dict.fromkeys([*filter(None, [asked.batch]), *named]))
            if asked.batch and not (asked.cwd or asked.project):
                return Batch.load(self.store, asked.batch), []
            project = self._place(asked).project
            if not named:
                return views.newest(self.store, project), []
            batch = Batch.load(self.store, views.record(self.store, project, named[0]).ticket.batch)
        if named and (strangers := set(named) - set(batch.ticket_ids(self.store))):
            raise NotFound(f"the batch {batch.id} has no ticket {min(strangers)!r}")
        return batch, named

    def _one(self, asked: requests.Select) -> TicketRow:
        batch, named = self.select(asked)
        if len(named := named or batch.ticket_ids(self.store)) != 1:
            raise Invalid(f"name one ticket of the batch {batch.id}")
        return views.record(self.store, batch.project, named[0])

    def _listed_project(self, asked: requests.Listing) -> str | None:
        if asked.all_projects:
            return None
        return self._place(asked).project

    def _place(self, asked: Scope) -> scopes.Place:
        return scopes.locate(self.store, self.home.node, asked)

    def _submitter(
        self,
        place: scopes.Place,
        asked: requests.Settings,
        bases: Iterable[str],
        branches: Iterable[str],
        earlier: Batch | None = None,
    ) -> submission.Submitter:
        """A caller with no clone of its own, such as the app, leaves an earlier batch's home as it is."""
        node, folders = self.home.node, workspaces.project_folders(self.store, place.project)
        if asked.push and (place.local or node in folders):
            submitters.require_remote(place.local or projects.find(folders[node]))
        if asked.origin:
            return submission.Submitter(place.project, asked.origin, None, None)
        if earlier and not place.local and (earlier.home != node or node not in folders):
            origin = requests.Origin(events=earlier.events)
            return submission.Submitter(place.project, origin, earlier.home, earlier.vault, earlier.environment)
        if not place.local and node not in folders:
            raise NotFound(f"the node {node} does not have the project {place.project}; call one that has it")
        if earlier and earlier.home == node and earlier.root and Path(earlier.root).is_dir():
            project = projects.find(earlier.root)
        else:
            project = place.local or projects.find(folders[node])
        # Nodes can still join a Redis that is not this stack's own. Without a remote, a pack would hold all history.
        may_grow = bool(os.environ.get("POM_REDIS_URL") and git.attempt(project.root, "remote").stdout)
        origin = submitters.survey(project, bases, branches, shared=may_grow or bool(folders.keys() - {node}))
        submitter = submission.Submitter(place.project, origin, node, None)
        if asked.env:
            submitter.vault = stack.stash(self.home, {"env": asked.env})
            submitter.environment = environments.describe(self.home, asked.env)
        elif earlier:
            submitter.vault = earlier.vault
            submitter.environment = earlier.environment
        return submitter

    def _mcp_file(self, root: Path, config: Path | dict[str, Any], dry_run: bool) -> str:
        """One that is written into the ticket is kept in a private file of this node, and out of Redis."""
        if isinstance(config, Path):
            return submitters.mcp_file(root, config)
        text = json.dumps(config, sort_keys=True)
        path = self.home.path / "tickets" / f"{hashlib.sha256((self.home.token + text).encode()).hexdigest()[:32]}.mcp"
        if not dry_run:  # anew each time, since `pom gc` goes by its age
            path.parent.mkdir(exist_ok=True)
            write_private(path, text)
        return str(path)
