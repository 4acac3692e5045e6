"""Running a follow-up. Each of its steps is recorded when it succeeds, so only what failed is run again."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pomelo.core.errors import NotFound, PomeloError, Unavailable
from pomelo.core.settings import Home
from pomelo.fleet import environments, wire
from pomelo.fleet.follow_ups import steps
from pomelo.fleet.records import Batch, TicketRow
from pomelo.sessions.host_client import HostClient
from pomelo.store import batches, scheduling
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.vcs import git
from pomelo.workspaces import projects

MOST_TRIES = 4
OUTAGE_RETRY_MS = 3000  # while the project's folder is gone or a part of the stack does not answer, no try counts


def run(store: Store, home: Home, host: HostClient, batch_id: str, follow_up_id: str) -> int | None:
    """Try a follow-up once. Return the ms until it should be tried again, or None if it should not."""
    batch = Batch.find(store, batch_id)
    if batch is None:
        return None
    stored = batches.follow_up(store, batch_id, follow_up_id)
    if stored is None:
        return None
    follow_up = wire.FollowUp.model_validate_json(stored)
    if follow_up.node != home.node:  # a retry has given it to another node
        return None
    return _Try(store, home, host, batch, follow_up).run()


@dataclass
class _Try:
    """One try of a follow-up. Only this class changes a follow-up that has been started."""

    store: Store
    home: Home
    host: HostClient
    batch: Batch
    follow_up: wire.FollowUp

    def run(self) -> int | None:
        if self._project_is_away():  # without its pom.yml, it would seem to have no commands to run
            return OUTAGE_RETRY_MS
        try:
            with git.environment(partial(environments.load, self.home, self.batch)):
                failures = self._run_steps()
        except Unavailable as error:
            self.follow_up.reason = str(error)
            self.store.commit(batches.announce(self._put(Change()), self.batch.id))
            return OUTAGE_RETRY_MS
        except (PomeloError, OSError) as error:
            failures = [str(error)]
        if failures and self._project_is_away():
            return OUTAGE_RETRY_MS

        change = Change()
        if failures:
            self._count_failure("; ".join(failures))
            self._put(change)
        else:
            batches.drop_follow_up(change, self.batch.id, self.follow_up.id)
        scheduling.wake_dispatcher(change)  # the batch may be able to end now
        self.store.commit(batches.announce(change, self.batch.id))

        if failures and self.follow_up.state == "pending":
            return 500 << self.follow_up.tries
        return None

    def _run_steps(self) -> list[str]:
        """Run the steps that are left, and return why commands failed. A step of the branch raises instead."""
        context = self._context()
        branch_steps = steps.branch_steps(context)
        if branch_steps and self.follow_up.tries:
            steps.repair_repositories(context)
        for step in branch_steps:
            self._run_once(step, context)

        failures = []
        for step in steps.command_steps(context):
            try:
                self._run_once(step, context)
            except PomeloError as error:
                failures.append(str(error))
        return failures

    def _context(self) -> steps.Context:
        batch = self.batch
        root = self._root()
        # The submitter may have switched to a branch with other commands.
        config = projects.settings_of_branch(root, batch.branch if batch.submitter_node else None)
        env = environments.load(self.home, batch)
        row = None
        if self.follow_up.ticket:
            row = TicketRow.find(self.store, batch.project, self.follow_up.ticket.id)
        return steps.Context(self.store, self.home, self.host, batch, self.follow_up, row, root, config, env)

    def _run_once(self, step: steps.Step, context: steps.Context) -> None:
        if step.name in self.follow_up.finished:
            return
        step.run(context)
        self.follow_up.finished.append(step.name)
        self.store.commit(self._put(Change()))

    def _count_failure(self, reason: str) -> None:
        self.follow_up.tries += 1
        self.follow_up.reason = reason
        self.follow_up.state = "pending" if self.follow_up.tries < MOST_TRIES else "failed"

    def _put(self, change: Change) -> Change:
        batches.update_follow_up(change, self.batch.id, self.follow_up.id, self.follow_up.model_dump_json())
        return change

    def _root(self) -> Path:
        return Path(self.batch.root_on(self.store, self.home.node))

    def _project_is_away(self) -> bool:
        try:
            return projects.is_away(self._root())
        except NotFound:
            return False
