"""What the steps of a running ticket share. A step does one thing that is safe to do twice, and then saves."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from pomelo.core.errors import PomeloError
from pomelo.core.records import Address, Workspace
from pomelo.core.settings import Home
from pomelo.fleet import endings, environments, wire
from pomelo.fleet.progress.machine import Outcome, Step
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.requests import DEFAULT_TIMEOUT_S
from pomelo.fleet.schedule import pauses
from pomelo.store import fleet, nodes, workspaces
from pomelo.store.change import Change
from pomelo.workspaces import config, projects

MOST_MISHAPS = 4
LONGEST_PAUSE_S = {"trust": 30, "login": 120, "agent": 30, "project": 4, "environment": 4, "disk": 4}
log = logging.getLogger(__name__)


class Again(Exception):
    """The ticket is not as this step thought: read it anew."""


class Wait(Exception):
    """Nothing can be done until a topic is woken or the deadline passes. `change` commits with the parking."""

    def __init__(self, change: Change, topics: list[str], deadline_ms: int | None = None) -> None:
        self.change, self.topics, self.deadline_ms = change, topics, deadline_ms


@dataclass
class TicketRun:
    record: TicketRow
    home: Home
    host: Callable[..., Any]  # calls this node's host

    def __post_init__(self) -> None:
        self.store, self.ticket, self.work = self.record.store, self.record.ticket, self.record.progress
        self.change = Change()  # commits with the next save
        self.seen = Change()  # holds while the session that was last read stays as it is
        self._saved = self._state()

    @cached_property
    def batch(self) -> Batch:
        return Batch.load(self.store, self.ticket.batch)

    @cached_property
    def workspace(self) -> Workspace:
        project, name, node = self.record.project, self.ticket.workspace, self.home.node
        if (workspace := workspaces.snapshot(self.store, project, name)[0]) is None:  # after a set-up that failed
            root = self.batch.root_on(self.store, node)
            return Workspace(project=project, name=name, node=node, root=root)
        if workspace.node != node:
            raise PomeloError(f"the workspace {name} has moved to the node {workspace.node}")
        return workspace

    @cached_property
    def vault(self) -> str | None:
        return self.batch.vault_on(self.home.node)

    @cached_property
    def env(self) -> dict[str, str]:
        return environments.load(self.home, self.batch)

    @cached_property
    def config(self) -> config.Config:
        """The submitter may switch to a branch with another set-up while the batch runs."""
        branch = self.batch.branch if self.batch.home == self.home.node else None
        return projects.settings_of_branch(Path(self.workspace.root), branch)

    @cached_property
    def repos(self) -> dict[str, Path]:
        return projects.repositories(Path(self.workspace.root), self.config)

    @property
    def checkouts(self) -> dict[str, Path]:
        """Its worktree of each repository."""
        return {name: Path(found.path) for name, found in zip(self.repos, self.workspace.checkouts, strict=True)}

    @cached_property
    def shared(self) -> bool:
        """Whether the project has other nodes."""
        return len(workspaces.project_folders(self.store, self.record.project)) > 1

    @property
    def main(self) -> Address:
        return Address(
            project=self.record.project, workspace=self.ticket.workspace, role=self.record.spec.role or "claude"
        )

    @property
    def time_left_ms(self) -> int:
        return int((self.record.spec.timeout or DEFAULT_TIMEOUT_S) * 1000) - self.work.budget.spent_ms

    def save(self) -> None:
        change, self.change = self.change, Change()
        if not self.store.commit(self.record.put(change)):
            raise Again
        self._saved = self._state()

    def wait(self, topics: list[str], deadline_ms: int | None = None) -> NoReturn:
        (self.record.unchanged if self._state() == self._saved else self.record.put)(self.change)
        raise Wait(self.change, [self.record.topic, *topics], deadline_ms)

    def go_to(self, step: Step) -> None:
        if step != self.work.machine.step:
            self.work.machine.go_to(step)
        self.work.machine.infra_failures = 0
        self.running()
        self.save()

    def running(self) -> None:
        self.record.show("running")
        self.work.placement.waiting = False
        self.ticket.step = self.work.shown_step

    def note(self, part: str, text: str) -> None:
        self.record.keys.details.put(self.change, {f"{part}:{self.ticket.id}": text})

    def finish(self, outcome: Outcome) -> NoReturn:
        self.work.machine.stop(outcome)
        self.save()
        raise Again

    def fail(self, reason: str, fix: str | None = None) -> NoReturn:
        self.finish(Outcome(state="failed", reason=reason, fix=fix))

    def mishap(self, reason: str, most: int = MOST_MISHAPS) -> NoReturn:
        """Something that is not the agent's fault. It spends no attempt, and only a run of them fails the ticket."""
        self.work.machine.infra_failures += 1
        if self.work.machine.infra_failures >= most:
            self.fail(reason)
        log.warning("%s %s tries again: %s", self.ticket.batch, self.ticket.workspace, reason)
        self.work.machine.not_before_ms = self.store.now_ms() + 500 * (2 ** (self.work.machine.infra_failures - 1) - 1)
        self.save()
        raise Again

    def block(self, on: wire.Obstacle, reason: str, fix: str) -> None:
        """Its time stands still, and its slot is free."""
        self.work.budget.stop_clock(self.store.now_ms())
        self.record.show("blocked", reason, fix, on)
        self.work.placement.waiting = True
        endings.announce(self.change, self.batch, self.record)

    def step_aside(self, requeue: bool) -> NoReturn:
        """Ends this task. Its sessions must have been stopped; the worktree stays."""
        self.record.release(self.store.now_ms())
        if requeue:
            self.record.enqueue(self.change)
        fleet.poke(self.change)
        self.save()
        raise Again

    def other_nodes(self) -> list[str]:
        """Those that could go on with the ticket, and have had no trouble with it or its batch."""
        batch, paused = self.batch, pauses.every(self.store)
        able = nodes.can_take(self.store, batch.project, batch.home) if self.work.placement.portable else []
        untried = [node.name for node in able if node.name not in (self.home.node, *self.work.placement.avoided_nodes)]
        return [node for node in untried if not pauses.on_node(paused, batch, node)]

    def fix_for(self, on: wire.NodeObstacle, remedy: str = "") -> str:
        """The command that runs `remedy`, and then has the tickets that this obstacle stopped try again."""
        retry = f"pom fleet retry {self.batch.id} --only {on}"
        if on == "trust":
            retry += " --trust"
        if remedy:
            return f"{remedy} && {retry}"
        return retry

    def hand_back(self, on: wire.NodeObstacle, reason: str, remedy: str = "") -> NoReturn:
        """This node cannot run it now. Another takes it, or this one tries again later. `remedy` is a command."""
        self.stop_sessions()
        node, batch, others = self.home.node, self.batch, self.other_nodes()
        fix = self.fix_for(on, remedy)
        if not others and self.record.spec.on_ask == "deny" and on in ("trust", "login", "agent"):
            self.finish(Outcome(state="failed", reason=reason, fix=fix, cause=on))
        name = pauses.of_login(batch, node) if on == "login" else pauses.of_node(batch, node)
        began = (self.ticket.spans or [])[-1].started_ms
        pauses.impose(self.store, self.change, name, f"{reason}; {fix}", began, LONGEST_PAUSE_S[on])
        if others:
            self.record.show("queued", f"{node} handed it back: {reason}")
        else:
            self.block(on, reason, fix)
        self.step_aside(requeue=True)

    def give_up_workspace(self) -> None:
        """For one that never got its worktree. It commits with the next save."""
        workspace, unchanged = workspaces.snapshot(self.store, self.record.project, self.ticket.workspace)
        if workspace and self.record.lives_in(workspace) and not self.work.placement.kept:
            workspace.status = "deleted"
            workspaces.put(self.change.include(unchanged), workspace)
        self.work.placement.claim = None

    def stop_sessions(self) -> None:
        self.host("stop_workspace", project=self.record.project, workspace=self.ticket.workspace)

    def _state(self) -> tuple[str, str]:
        return self.ticket.model_dump_json(), self.work.model_dump_json()
