"""The steps of a follow-up: delivering a ticket's branch, pushing it, and running a command of pom.yml.

A new kind of step is a class with the members of `Step`, which `branch_steps` or `command_steps` returns.
"""

import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import msgspec

from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home, write_private
from pomelo.fleet import stored_packs, views, wire
from pomelo.fleet.follow_ups.triggers import ALL_COMMANDS
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.run import worktree_claims
from pomelo.fleet.run.commits import publishing
from pomelo.runner import kept
from pomelo.runner.command import Command
from pomelo.sessions.host_client import HostClient
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.vcs import git, packs, remotes
from pomelo.workspaces import projects
from pomelo.workspaces.config import Config


@dataclass(frozen=True)
class Context:
    """What the steps of one try of a follow-up work with."""

    store: Store
    home: Home
    host: HostClient
    batch: Batch
    follow_up: wire.FollowUp
    row: TicketRow | None  # the follow-up's ticket as it is now
    root: Path  # the project's folder on this node
    config: Config
    env: dict[str, str]


class Step(Protocol):
    @property
    def name(self) -> str:
        """The name under which a follow-up remembers that this step has succeeded. It is stored."""

    def run(self, context: Context) -> None:
        """Do the step, or raise PomeloError. After a crash it may run a second time."""


def branch_steps(context: Context) -> list[Step]:
    """Return the steps that take a done ticket's branch where it belongs. Each needs the one before it."""
    row = context.row
    if row is None or context.follow_up.event != "done" or row.progress.placement.borrowed:
        return []
    repos = projects.repositories(context.root, context.config)
    steps: list[Step] = [ReceiveBranch(row, repos)]
    # A ticket that changed nothing can still have the only branch that joins the work that it follows.
    commits = row.passed_work
    with_new_work = {}
    for name, repo in repos.items():
        if any(given[name] != commits[name] for given in row.progress.git.inputs):
            with_new_work[name] = repo
    if context.batch.push and with_new_work:
        steps.append(PushBranch(row, with_new_work))
    return steps


def command_steps(context: Context) -> list[Step]:
    """Return a step for each command that pom.yml has for the event. None of them needs another."""
    if ALL_COMMANDS in context.follow_up.finished:
        return []
    lines: list[str] = getattr(context.config.fleet, f"on_{context.follow_up.event}")
    steps: list[Step] = []
    for number, line in enumerate(lines, 1):
        steps.append(RunCommand(line, number, occurrence=lines[:number].count(line)))
    return steps


def repair_repositories(context: Context) -> None:
    """Clear away what an earlier try may have left in the way of `branch_steps`."""
    if context.row:
        publishing.repair(context.root, context.row.ticket.workspace)


@dataclass(frozen=True)
class ReceiveBranch:
    """Move the ticket's branch in this node's clone to the ticket's commit, which another node may have made."""

    row: TicketRow
    repos: dict[str, Path]
    name = "receive"

    def run(self, context: Context) -> None:
        branch = self.row.ticket.workspace
        worktree = worktree_claims.LocalWorktree(context.home, self.row.project, branch)
        load_pack = partial(stored_packs.load, context.store, self.row.project)
        with worktree.exclusive():
            worktree.clear_if_lost(context.store, context.host)
            for name, repo in self.repos.items():
                packs.receive(repo, branch, self.row.passed_work[name], load_pack)


@dataclass(frozen=True)
class PushBranch:
    """Push the ticket's commit to its branch on origin, never with force."""

    row: TicketRow
    repos: dict[str, Path]
    name = "push"

    def run(self, context: Context) -> None:
        for name, repo in self.repos.items():
            with git.locked(git.common_dir(repo) / "pomelo-push.lock"):
                commit = self._commit_to_push(repo, self.row.passed_work[name])
                if commit:
                    remotes.push(repo, commit, self.row.ticket.workspace, context.env, context.config.fleet.timeout)
        self.row.record_push()
        context.store.commit(self.row.put(Change()))

    def _commit_to_push(self, repo: Path, commit: str) -> str | None:
        """Return what to push so that origin has the commit, or None if it has it already.

        A later ticket of the same branch may have been pushed first, or a person's commit.
        """
        branch = self.row.ticket.workspace
        local, remote = git.tips(repo, branch)
        if not remote:
            return commit
        if git.is_ancestor(repo, commit, remote):
            return None
        if git.is_ancestor(repo, remote, commit):
            return commit
        if local and git.is_ancestor(repo, remote, local) and git.is_ancestor(repo, commit, local):
            return local  # a person has merged the two
        raise PomeloError(f"origin's {branch} has commits that came after the ticket; merge them into {branch}")


@dataclass(frozen=True)
class RunCommand:
    """Run one command of pom.yml, with the event as JSON on its stdin."""

    line: str
    number: int  # its place among the event's commands, from 1
    occurrence: int  # how many of those up to it have the same text

    @property
    def name(self) -> str:
        """The step's name. It comes from the command's text, so that mending one command does not repeat the others."""
        digest = hashlib.sha256(self.line.encode()).hexdigest()[:12]
        return f"{digest}.{self.occurrence}"

    def run(self, context: Context) -> None:
        try:
            self._run(context)
        except PomeloError as error:
            where = f"command {self.number} of fleet.on_{context.follow_up.event} in pom.yml"
            raise PomeloError(f"{where} {error}") from error

    def _run(self, context: Context) -> None:
        batch_id = context.batch.id
        stdin = msgspec.json.encode(_event(context)) + b"\n"
        command = Command.shell(self.line, context.root, context.env)
        finished = kept.run(command, context.config.fleet.timeout, stdin=stdin, keep_shared_ssh=True)
        if finished.status:
            # The output stays on the node, since a command that posts a notice may print its secret address.
            log_file = context.home.path / "tickets" / f"{batch_id}.{context.follow_up.id}.output"
            log_file.parent.mkdir(exist_ok=True)
            write_private(log_file, finished.output)
            raise PomeloError(f"{finished}; its output is in {log_file}")


def _event(context: Context) -> dict[str, Any]:
    """Return what a command is told: its ticket, or for a batch that is at rest the batch's status."""
    follow_up = context.follow_up
    batch = context.batch
    row = context.row
    event: dict[str, Any]
    if row and follow_up.ticket:
        ticket = follow_up.ticket  # it may have gone on since
        if follow_up.event == "done" and row.ticket.state == "done":
            ticket = row.ticket  # as it is after its push
        event = {"schema": wire.SCHEMA, "batch": batch.id, "project": batch.project}
        event["ticket"] = {**ticket.model_dump(), "prompt": row.spec.prompt, "base": row.spec.base}
    else:
        event = msgspec.json.decode(views.status_at_rest(context.store, batch))
        if follow_up.event == "end":
            event["finished"] = True  # also if a retry has come since
    return {**event, "event": follow_up.event, "id": follow_up.id}
