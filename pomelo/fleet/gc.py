"""`pom gc` for batches, tickets and the workspaces that they leave.

It is the way out of a full Redis, where no task can start. So it runs in the API, and all that it commits is allowed
over `maxmemory`.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from pomelo.fleet import endings, views, wire
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store import fleet, gc, nodes, scenarios, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.keys import slow_queue
from pomelo.store.queue.jobs import Job

CHUNK = 1000


def collect(store: Store, older_than_s: float, dry_run: bool) -> wire.Collected:
    """Deletes from Redis, and leaves each node a task that deletes from its disk."""
    collector = Collector(store, store.now_ms() - int(older_than_s * 1000), dry_run)
    collector.run()
    return collector.counts


@dataclass
class Collector:
    store: Store
    cutoff_ms: int
    dry_run: bool
    counts: wire.Collected = field(default_factory=wire.Collected)
    # What each node then deletes from its disk.
    histories: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    commits: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by project
    # By project, the node and the folder of each clone that a deleted batch was submitted from.
    clones: dict[str, set[tuple[str, str]]] = field(default_factory=lambda: defaultdict(set))

    def run(self) -> None:
        batches = [Batch.load(self.store, name) for name in fleet.BATCHES.last(self.store, 0)]
        for project in {*workspaces.projects(self.store), *(batch.project for batch in batches)}:
            with fleet.desk(self.store, 120, even_when_full=True) as desk:
                in_use = self._tickets(desk, project)
            self._workspaces(project, in_use)
        self._scenario_batches()
        if self.dry_run:
            return
        self._submit_file_tasks()
        gc.drop_orphaned_tasks(self.store)
        with fleet.desk(self.store, even_when_full=True) as desk:
            if not fleet.ACTIVE.size(self.store) and not fleet.DISPATCHER.get(self.store, "task"):
                desk.commit(fleet.PAUSES.clear(fleet.DISPATCHER.clear(Change())))

    def _scenario_batches(self) -> None:
        for batch in scenarios.older_than(self.store, self.cutoff_ms / 1000):
            ended = scenarios.head(self.store, batch)["state"] != "running"
            if ended and (self.dry_run or scenarios.delete(self.store, batch)):
                self.counts.scenario_batches += 1

    def _submit_file_tasks(self) -> None:
        for project in {*self.histories, *self.commits}:
            params = {
                "histories": self.histories[project],
                "commits": self.commits[project],
                "cutoff_ms": self.cutoff_ms,
            }
            for node, root in {*workspaces.project_folders(self.store, project).items(), *self.clones[project]}:
                job = Job("pomelo.gc_files", slow_queue(node), project, {**params, "root": root})
                self.store.commit(job.submit(Change().even_when_full()))

    def _tickets(self, desk: fleet.QueueLock, project: str) -> set[str]:
        """A ticket stays while any batch that stays lists it. Returns the workspaces of those that stay."""
        store, keys, listed = self.store, fleet.ProjectKeys(project), set()
        for batch in [Batch.load(store, name) for name in keys.batches.last(store, 0)]:
            if not self._is_old(batch):
                listed.update(batch.ticket_ids(store))
                continue
            self.counts.batches += 1
            if batch.root and batch.home in workspaces.project_folders(store, project):
                self.clones[project].add((batch.home, batch.root))
            batch.keys.clear(change := Change())
            self._commit(desk, keys.batches.drop(fleet.BATCHES.drop(change, [batch.id]), [batch.id]))
        packed, names = keys.needs.all(store), keys.tickets.names(store)
        in_use, wanted = set[str](), list[str]()
        for first in range(0, len(names), CHUNK):
            chunk = names[first : first + CHUNK]
            old = [r for r in TicketRow.many(store, project, [name for name in chunk if name not in listed]) if r.ended]
            kept = list(set(chunk).difference(record.id for record in old))
            in_use.update(msgspec.json.decode(row)["workspace"] for row in keys.tickets.many(store, kept) if row)
            for git in (record.progress.git for record in TicketRow.many(store, project, kept if packed else [])):
                wanted += [commit for commits in (git.base, git.commits, *git.inputs) for commit in commits.values()]
            self.counts.tickets += len(old)
            self._commit(desk, self._forget(keys, old))
        while wanted:
            wanted += packed.pop(wanted.pop(), "").split()
        self._commit(desk, keys.packs.drop(keys.needs.drop(Change(), packed), packed))
        return in_use

    def _is_old(self, batch: Batch) -> bool:
        if batch.ended_ms is None or batch.ended_ms > self.cutoff_ms:
            return False
        known = [node.name for node in nodes.every(self.store)]
        return all(
            errand.state == "failed" or errand.node not in known for errand in endings.errands(self.store, batch)
        )

    def _forget(self, keys: fleet.ProjectKeys, old: list[TicketRow]) -> Change:
        change, ids = Change(), [record.id for record in old]
        for table in (keys.specs, keys.tickets, keys.work, keys.revisions):
            table.drop(change, ids)
        keys.details.drop(change, [f"{part}:{name}" for name in ids for part in views.DETAILS])
        tips = keys.tips.all(self.store) if old else {}
        for record in old:
            keys.followers(record.id).clear(change)
            keys.tips.drop(change, [record.ticket.workspace] * (tips.get(record.ticket.workspace) == record.id))
            self.commits[record.project] += [*record.progress.git.commits.values(), *record.progress.git.kept_commits]
        return change

    def _workspaces(self, project: str, in_use: set[str]) -> None:
        for workspace in workspaces.of_project(self.store, project):
            if workspace.status != "deleted" or workspace.name in in_use:
                continue
            found = gc.conversations(self.store, workspace)
            if any(session.alive or session.last_event_ms > self.cutoff_ms for session in found):
                continue
            if (change := gc.erase(self.store, workspace, found)) and (self.dry_run or self.store.commit(change)):
                self.counts.workspaces += 1
                self.counts.turns += sum(session.turn for session in found)
                self.histories[project] += [session.conversation_id for session in found]

    def _commit(self, desk: fleet.QueueLock, change: Change) -> None:
        if not self.dry_run:
            desk.commit(change.even_when_full())
