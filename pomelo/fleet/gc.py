"""`pom gc` for batches, tickets and the workspaces that they leave.

It is the way out of a full Redis, where no task can start. So it runs in the API, and all that it commits is allowed
over `maxmemory`.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from pomelo.fleet import task_types, wire
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store import batches, gc, nodes, scenarios, scheduling, tickets, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import queues
from pomelo.store.scheduling import QueueLock

TICKETS_PER_COMMIT = 1000
PROJECT_LOCK_S = 120


def collect(store: Store, older_than_s: float, dry_run: bool) -> wire.Collected:
    """Delete from Redis what ended that long ago, and leave each node a task that deletes from its disk."""
    collector = _Collector(store, store.now_ms() - int(older_than_s * 1000), dry_run)
    collector.run()
    return collector.counts


@dataclass
class _Leftovers:
    """What the nodes delete from their disks for one project."""

    conversation_ids: list[str] = field(default_factory=list)
    commits: list[str] = field(default_factory=list)
    # The node and the folder of each clone that a deleted batch was submitted from.
    clones: set[tuple[str, str]] = field(default_factory=set)
    is_wanted: bool = False  # a ticket or a workspace was deleted


class _Collector:
    def __init__(self, store: Store, cutoff_ms: int, dry_run: bool) -> None:
        self.counts = wire.Collected()
        self._store = store
        self._cutoff_ms = cutoff_ms
        self._dry_run = dry_run
        self._leftovers: dict[str, _Leftovers] = defaultdict(_Leftovers)  # by project

    def run(self) -> None:
        store = self._store
        projects = {Batch.load(store, batch_id).project for batch_id in batches.newest(store)}
        projects.update(workspaces.projects(store))
        for project in projects:
            with scheduling.queue_lock(store, PROJECT_LOCK_S, even_when_full=True) as lock:
                listed = self._delete_batches(lock, project)
                kept = self._delete_tickets(lock, project, listed)
                self._delete_packs(lock, project, [brief.id for brief in kept])
            self._delete_workspaces(project, in_use={brief.workspace for brief in kept})
        self._delete_scenario_batches()
        if not self._dry_run:
            self._submit_file_tasks()
            gc.drop_orphaned_tasks(store)
            self._reset_idle_scheduler()

    def _commit(self, lock: QueueLock, change: Change) -> None:
        if not self._dry_run:
            lock.commit(change.even_when_full())

    def _delete_batches(self, lock: QueueLock, project: str) -> set[str]:
        """Delete the project's old batches. Return the ids of the tickets that the other batches list."""
        listed = set()
        for batch_id in batches.newest(self._store, project):
            batch = Batch.load(self._store, batch_id)
            if not self._is_old(batch):
                listed.update(batch.ticket_ids(self._store))
                continue
            self.counts.batches += 1
            node = batch.submitter_node
            if node and batch.root and node in workspaces.project_folders(self._store, project):
                self._leftovers[project].clones.add((node, batch.root))
            change = Change()
            batches.delete(change, project, batch.id)
            self._commit(lock, change)
        return listed

    def _is_old(self, batch: Batch) -> bool:
        """Return whether the batch ended before the cutoff, and has no follow-up that a node can still run."""
        if batch.ended_ms is None or batch.ended_ms > self._cutoff_ms:
            return False
        known_nodes = {node.name for node in nodes.every(self._store)}
        follow_ups = batch.follow_ups(self._store)
        return not any(each.state == "pending" and each.node in known_nodes for each in follow_ups)

    def _delete_tickets(self, lock: QueueLock, project: str, listed: set[str]) -> list[tickets.Brief]:
        """Delete the project's ended tickets that are not `listed`. Return those that stay."""
        leftovers = self._leftovers[project]
        kept = []
        for chunk in _chunks(tickets.all_ids(self._store, project)):
            unlisted = TicketRow.many(self._store, project, [each for each in chunk if each not in listed])
            old = {row.id: row for row in unlisted if row.ended}
            kept += tickets.listing(self._store, project, [each for each in chunk if each not in old]).briefs
            for row in old.values():
                leftovers.commits += [*row.progress.git.commits.values(), *row.progress.git.kept_commits]
                leftovers.is_wanted = True
            self.counts.tickets += len(old)
            change = Change()
            tickets.delete(self._store, change, project, old)
            self._commit(lock, change)  # also an empty one, which extends the lock
        return kept

    def _delete_packs(self, lock: QueueLock, project: str, kept_ids: list[str]) -> None:
        """Delete the packs that none of the kept tickets needs, directly or through another pack."""
        unneeded = tickets.pack_needs(self._store, project)
        if not unneeded:
            return
        needed: list[str] = []
        for chunk in _chunks(kept_ids):
            for row in TicketRow.many(self._store, project, chunk):
                git_state = row.progress.git
                for commits in (git_state.base, git_state.commits, git_state.passed, *git_state.inputs):
                    needed += commits.values()
                if git_state.named_base:
                    needed += git_state.named_base.commits.values()
                resumption = row.progress.resumption
                if resumption:
                    needed += [*resumption.work.values(), *resumption.first_work.values(), *resumption.onto.values()]
                if row.progress.landing.tip:
                    needed.append(row.progress.landing.tip)
            self._commit(lock, Change())  # it extends the lock
        while needed:
            needed += unneeded.pop(needed.pop(), [])
        change = Change()
        tickets.drop_packs(change, project, unneeded)
        self._commit(lock, change)

    def _delete_workspaces(self, project: str, in_use: set[str]) -> None:
        """Delete the sessions and turns of the workspaces that have no worktree, no ticket and no recent event."""
        leftovers = self._leftovers[project]
        for workspace in workspaces.of_project(self._store, project):
            if workspace.status != "deleted" or workspace.name in in_use:
                continue
            found = gc.conversations(self._store, workspace)
            if any(session.alive or session.last_event_ms > self._cutoff_ms for session in found):
                continue
            change = gc.erase(self._store, workspace, found)
            if change is None:
                continue
            if self._dry_run or self._store.commit(change):
                self.counts.workspaces += 1
                self.counts.turns += sum(session.turn for session in found)
                leftovers.conversation_ids += [session.conversation_id for session in found]
                leftovers.is_wanted = True

    def _delete_scenario_batches(self) -> None:
        for batch in scenarios.older_than(self._store, self._cutoff_ms / 1000):
            if scenarios.head(self._store, batch)["state"] == "running":
                continue
            if self._dry_run or scenarios.delete(self._store, batch):
                self.counts.scenario_batches += 1

    def _submit_file_tasks(self) -> None:
        for project, leftovers in self._leftovers.items():
            if not leftovers.is_wanted:
                continue
            clones = leftovers.clones.union(workspaces.project_folders(self._store, project).items())
            for node, root in clones:
                params = task_types.GcFilesParams(
                    root=root,
                    conversation_ids=leftovers.conversation_ids,
                    commits=leftovers.commits,
                    cutoff_ms=self._cutoff_ms,
                )
                job = task_types.GC_FILES.job(params, queues.slow(node), project)
                self._store.commit(job.submit(Change().even_when_full()))

    def _reset_idle_scheduler(self) -> None:
        """Delete the pauses and the dispatcher's counter if no batch is active."""
        with scheduling.queue_lock(self._store, even_when_full=True) as lock:
            if batches.any_active(self._store) or scheduling.dispatcher_task(self._store):
                return
            change = Change()
            scheduling.drop_dispatcher(change)
            scheduling.drop_all_pauses(change)
            lock.commit(change)


def _chunks(ids: list[str]) -> list[list[str]]:
    return [ids[first : first + TICKETS_PER_COMMIT] for first in range(0, len(ids), TICKETS_PER_COMMIT)]
