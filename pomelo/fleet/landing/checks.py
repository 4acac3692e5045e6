"""Checking the commits of a landing queue, each in a fresh clone after the project's set-up."""

import hashlib
import shlex
import signal
from dataclasses import dataclass
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.records import Workspace
from pomelo.fleet.landing.queue import Queue, StaleQueue
from pomelo.fleet.landing.state import Check
from pomelo.fleet.landing.target import Target
from pomelo.fleet.records import TicketRow
from pomelo.fleet.run import conditions, fresh_clones, network
from pomelo.runner import kept
from pomelo.runner.command import Command
from pomelo.vcs import git
from pomelo.workspaces import lifecycle

SET_UP_ONLY = Check(command="true")  # stands for the project's set-up, when that is what fails


@dataclass(frozen=True)
class Failure:
    check: Check
    what: str  # a phrase such as "`make test` exited with 2"
    output: str


def required(queue: Queue, rows: list[TicketRow]) -> list[Check]:
    """Return the checks for a commit that lands these tickets.

    Without a landing check, those are their own, and the own checks of the tickets that landed last. A ticket's check
    replaces that of one which it follows, since it may be meant to change what that looked for.
    """
    settings = queue.batch.landing
    assert settings
    if settings.check:
        return [Check(command=settings.check)]
    checks = list(queue.state.guards)
    for row in rows:
        if row.spec.check:
            own = _own_check(row, row.spec.check)
            replaced = {row.id, *(row.spec.after or [])}
            checks = [check for check in checks if check.ticket not in replaced and check.command != own.command]
            checks.append(own)
    return checks


def _own_check(row: TicketRow, command: str) -> Check:
    if "POM_TICKET" in command:  # it is another check for each ticket
        command = f"export POM_TICKET={shlex.quote(row.id)}; {command}"
    return Check(command=command, ticket=row.id, start=row.progress.git.start.get(""))


class Checker:
    """Runs checks for one round. A tree that has passed a check does not take it again."""

    def __init__(self, queue: Queue, target: Target) -> None:
        self._queue = queue
        self._target = target
        self._fails_anyway: set[Check] = set()

    def first_failure(self, commit: str, checks: list[Check], trusts_memory: bool = True) -> Failure | None:
        """Return None if the commit passes all the checks. Raises if they end in a way that says nothing of it."""
        target = self._target
        tree = git.run(target.repo, "rev-parse", f"{commit}^{{tree}}")
        if trusts_memory:
            checks = [check for check in checks if _digest(tree, check) not in self._queue.state.passed]
        if not checks:
            return None
        commits = {"": commit}
        with fresh_clones.clones_of(
            target.home, target.worktree, target.workspace, target.config, target.env, commits
        ) as fresh:
            failure = self._set_up(fresh)
            for check in checks:
                failure = failure or self._run(fresh, check)
                if failure is None:
                    self._queue.note_passed(_digest(tree, check))
        return failure

    def failure_of_tip(self, tip: str, failure: Failure) -> Failure | None:
        """Return how the tip fails by itself, if that explains a candidate's failure.

        A ticket's own check may be one that only its work can pass. So the tip is to blame for that only if the
        commit which the ticket began from passes.
        """
        check = failure.check
        if check in self._fails_anyway:
            return None
        own_failure = self.first_failure(tip, [check], trusts_memory=not _tells_of_outage(failure))
        if own_failure is None:
            return None
        has_passed_on_branch = any(guard.command == check.command for guard in self._queue.state.guards)
        if check.start is None or has_passed_on_branch or own_failure.check == SET_UP_ONLY:
            return own_failure
        if check.start != tip and self.first_failure(check.start, [check]) is None:
            return own_failure
        self._fails_anyway.add(check)
        return None

    def _set_up(self, fresh: Workspace) -> Failure | None:
        target = self._target
        try:
            failed = fresh_clones.run_setup(fresh, target.config, target.env, self._queue.is_unwanted)
        except PomeloError:
            self._end_if_unwanted()
            raise
        if failed is None:
            return None
        return Failure(SET_UP_ONLY, failed.message, failed.output)

    def _run(self, fresh: Workspace, check: Check) -> Failure | None:
        target = self._target
        env = target.env | lifecycle.variables(fresh) | {"POM_LANDING": target.branch}
        if check.ticket:
            env["POM_TICKET"] = check.ticket
        command = Command.shell(check.command, Path(fresh.path), env)
        finished = kept.run(command, target.config.fleet.land_timeout, is_unwanted=self._queue.is_unwanted)
        if not finished.status:
            return None
        self._end_if_unwanted()
        if finished.status == -signal.SIGKILL and not finished.timed_out:
            raise PomeloError(f"the check `{check.command}` was killed")
        return Failure(check, f"`{check.command}` {finished}", finished.output)

    def _end_if_unwanted(self) -> None:
        if self._queue.is_unwanted():
            raise StaleQueue


def _tells_of_outage(failure: Failure) -> bool:
    return bool(network.sign_in(failure.output)) or conditions.tells_of_full_disk(failure.output)


def _digest(tree: str, check: Check) -> str:
    return hashlib.sha256(f"{tree} {check.command}".encode(errors="replace")).hexdigest()[:24]
