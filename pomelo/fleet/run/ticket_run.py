"""What the steps of a running ticket share: its records, its node, and the change that is saved next."""

import os
from functools import cached_property
from pathlib import Path

from pomelo.agents import registry
from pomelo.agents.cli import AgentCli
from pomelo.core.errors import PomeloError
from pomelo.core.records import Address, Session, Workspace
from pomelo.core.settings import Home
from pomelo.fleet import environments, wire
from pomelo.fleet.follow_ups import triggers
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.requests import DEFAULT_TIMEOUT_S, Spec
from pomelo.fleet.run.worktree_claims import LocalWorktree
from pomelo.runner.command import child_environment
from pomelo.sessions.host_client import HostClient
from pomelo.store import blobs, sessions, tickets, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import RedisError, Store
from pomelo.workspaces import config, placing, projects


class StaleTicket(Exception):
    """A save was refused, since the ticket or something that the save relied on has changed. The loop reads it anew."""


class TicketRun:
    """One reading of a ticket on its node. What is changed through it is lost unless it is saved."""

    def __init__(self, store: Store, home: Home, host: HostClient, row: TicketRow) -> None:
        self.store = store
        self.home = home
        self.host = host
        self.row = row
        self.ticket = row.ticket
        self.machine = row.progress.machine
        self.placement = row.progress.placement
        self.git_state = row.progress.git
        self.budget = row.progress.budget
        self.dialogue = row.progress.dialogue
        self.resumption = row.progress.resumption
        self.worktree = LocalWorktree(home, row.project, row.ticket.workspace)
        self.change = Change()  # commits with the next save
        self._session_unchanged = Change()
        self._saved = self._serialize()

    # The ticket and its surroundings

    @property
    def spec(self) -> Spec:
        """The ticket's content. One with no check of its own takes the landing check that it has failed."""
        spec = self.row.spec
        if self.resumption and self.resumption.check and not spec.check:
            return spec.model_copy(update={"check": self.resumption.check})
        return spec

    @property
    def checks(self) -> list[str]:
        """The commands that the ticket's candidate has to pass."""
        commands = [self.spec.check, self.resumption.check if self.resumption else None]
        return [command for command in dict.fromkeys(commands) if command]

    @property
    def cli(self) -> AgentCli:
        """The agent CLI of all the ticket's sessions."""
        return registry.default()

    @cached_property
    def batch(self) -> Batch:
        return Batch.load(self.store, self.ticket.batch)

    @property
    def is_on_submitters_node(self) -> bool:
        return self.batch.submitter_node == self.home.node

    @cached_property
    def has_other_nodes(self) -> bool:
        """Whether the project is on more nodes than this one."""
        return len(workspaces.project_folders(self.store, self.row.project)) > 1

    @cached_property
    def workspace(self) -> Workspace:
        project = self.row.project
        name = self.ticket.workspace
        node = self.home.node
        workspace, _ = workspaces.snapshot(self.store, project, name)
        if workspace is None:  # after a set-up that failed
            return Workspace(project=project, name=name, node=node, root=self.batch.root_on(self.store, node))
        if workspace.node != node:
            raise PomeloError(f"the workspace {name} has moved to the node {workspace.node}")
        return workspace

    @cached_property
    def env(self) -> dict[str, str]:
        """The variables of the ticket's commands. If the submitter's are lost, it can still be cancelled."""
        try:
            return environments.load(self.home, self.batch)
        except environments.EnvironmentLost:
            if not self.machine.cancelled:
                raise
            return child_environment(os.environ)

    @cached_property
    def config(self) -> config.Config:
        """The pom.yml of the branch that the batch was submitted on. The submitter may have switched since."""
        branch = self.batch.branch if self.is_on_submitters_node else None
        return projects.settings_of_branch(Path(self.workspace.root), branch)

    @cached_property
    def repos(self) -> dict[str, Path]:
        """The project's repositories, by name."""
        return projects.repositories(Path(self.workspace.root), self.config)

    @property
    def checkouts(self) -> dict[str, Path]:
        """The ticket's checkout of each repository, by the repository's name."""
        paths = [Path(checkout.path) for checkout in self.workspace.checkouts]
        return dict(zip(self.repos, paths, strict=True))

    @property
    def timeout_s(self) -> float:
        return self.spec.timeout or DEFAULT_TIMEOUT_S

    @property
    def time_left_ms(self) -> int:
        return int(self.timeout_s * 1000) - self.budget.spent_ms

    def command(self, verb: str) -> str:
        """Return the `pom fleet` command that applies a verb to this ticket."""
        return f"pom fleet {verb} {self.row.command_words}"

    def is_unwanted(self) -> bool:
        """Return whether the ticket has been stopped, or given to another task, since it was read."""
        try:
            row = TicketRow.find(self.store, self.row.project, self.ticket.id)
        except RedisError:
            return False
        if row is None:
            return True
        return row.progress.machine.outcome is not None or row.progress.placement.task != self.placement.task

    # Its workspace

    def use_workspace(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def give_up_workspace(self) -> None:
        """Have the next save delete the workspace of a ticket that never got its checkout."""
        workspace, unchanged = workspaces.snapshot(self.store, self.row.project, self.ticket.workspace)
        if workspace and self.row.lives_in(workspace) and not self.placement.kept:
            placing.give_up(self.change.include(unchanged), workspace)
        self.placement.drop_claim()

    # Its sessions

    @property
    def main(self) -> Address:
        """The address of the session of the ticket's agent."""
        return Address(project=self.row.project, workspace=self.ticket.workspace, role=self.row.role)

    def read_sessions(self) -> list[Session]:
        """Return every session of the ticket's workspace."""
        return sessions.of_workspaces(self.store, self.row.project, [self.ticket.workspace])

    def read_session(self, address: Address) -> Session:
        """Return a session, and remember its state for `expect_session_unchanged`."""
        session, self._session_unchanged = sessions.snapshot(self.store, address)
        return session

    def expect_session_unchanged(self) -> None:
        """Have the next save hold only if the session that was last read has not changed, so that no wake is missed."""
        self.change.include(self._session_unchanged)

    def stop_sessions(self) -> None:
        self.host.stop_workspace(self.row.project, self.ticket.workspace)

    # What a person sees of it

    def show_running(self) -> None:
        self.row.show_running(self.row.progress.shown_step)
        self.placement.take_slot()

    def block(self, obstacle: wire.Obstacle, reason: str, fix: str) -> None:
        """Show the ticket as blocked. Its clock stands still, and its slot is free."""
        self.budget.stop_clock(self.store.now_ms())
        self.row.show_blocked(obstacle, reason, fix)
        self.placement.free_slot()
        triggers.on_blocked(self.store, self.change, self.batch, self.row)

    def note(self, kind: blobs.TicketText, text: str) -> None:
        """Have the next save keep a text for `pom fleet show` or `pom fleet diff`."""
        tickets.put_detail(self.change, self.row.project, self.ticket.id, kind, text)

    # Saving

    def save(self) -> None:
        """Commit the ticket together with `change`, or raise StaleTicket.

        The loop does this after each step. A step does it only for what must be stored before the step goes on, such
        as the turn that a prompt has begun, and never to change steps.
        """
        self.row.put(self.change)
        self.commit()

    def commit(self) -> None:
        """Commit `change`, which has the ticket in it already, or raise StaleTicket."""
        change = self.change
        self.change = Change()
        if not self.store.commit(change):
            raise StaleTicket
        self._saved = self._serialize()

    def change_for_parking(self) -> Change:
        """Return what must commit with the parking of the ticket's task. An unchanged ticket is not written again."""
        if self._serialize() == self._saved:
            return self.row.unchanged(self.change)
        return self.row.put(self.change)

    def _serialize(self) -> tuple[str, str]:
        return self.ticket.model_dump_json(), self.row.progress.model_dump_json()
