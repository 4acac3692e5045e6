"""Running an errand. Each of its steps is recorded when it succeeds, so only what failed is run again."""

import hashlib
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from pomelo.core.errors import NotFound, PomeloError
from pomelo.core.settings import Home, write_private
from pomelo.fleet import endings, environments, views, wire
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.run import publishing, repairs, worktree_claims
from pomelo.store import fleet
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.vcs import git, packs
from pomelo.workspaces import projects, shell

TRIES = 4
AWAY_RETRY_MS = 3000  # while the project's folder is gone, no try counts


def run(store: Store, home: Home, host: Callable[..., Any], batch_id: str, errand_id: str) -> int | None:
    """The ms until it should be tried again, if it should."""
    batch = Batch.find(store, batch_id)
    if batch is None or (stored := batch.keys.errands.get(store, errand_id)) is None:
        return None
    errand = wire.FollowUp.model_validate_json(stored)
    return _Runner(store, home, host, batch, errand).run() if errand.node == home.node else None


@dataclass
class _Runner:
    store: Store
    home: Home
    host: Callable[..., Any]
    batch: Batch
    errand: wire.FollowUp

    def run(self) -> int | None:
        errand, change = self.errand, Change()
        try:
            with git.environment(partial(environments.load, self.home, self.batch)):
                failures = self._steps()
        except (PomeloError, OSError) as error:
            failures = [str(error)]
        if failures and self._project_is_away():
            return AWAY_RETRY_MS
        if not failures:
            self.batch.keys.errands.drop(change, [errand.id])
        else:
            errand.tries, errand.reason = errand.tries + 1, "; ".join(failures)
            errand.state = "pending" if errand.tries < TRIES else "failed"
            self._put(change)
        self.store.commit(self.batch.keys.announce(fleet.poke(change)))
        return 500 << errand.tries if failures and errand.state == "pending" else None

    def _project_is_away(self) -> bool:
        try:
            return not Path(self.batch.root_on(self.store, self.home.node)).is_dir()
        except NotFound:
            return False

    def _steps(self) -> list[str]:
        """The commands wait for the branch, and not for each other."""
        root, errand = Path(self.batch.root_on(self.store, self.home.node)), self.errand
        settings = projects.settings_of_branch(root, self.batch.branch if self.batch.home else None)
        env = environments.load(self.home, self.batch)
        record = TicketRow.find(self.store, self.batch.project, errand.ticket.id) if errand.ticket else None
        if record and errand.event == "done" and not record.progress.placement.borrowed:
            repos = projects.repositories(root, settings)
            if errand.tries:
                repairs.after_failure(root, record.ticket.workspace)
            self._once("receive", partial(self._receive, record, repos))
            commits, inputs = record.progress.git.commits, record.progress.git.inputs
            # One that changed nothing can still be the only branch that joins the work it follows.
            new = {name: repo for name, repo in repos.items() if any(given[name] != commits[name] for given in inputs)}
            if self.batch.push and new:
                self._once("push", partial(self._push, record, new, env, settings.fleet.timeout))
        failures = []
        commands = [] if endings.COMMANDS in errand.finished else getattr(settings.fleet, f"on_{errand.event}")
        for number, command in enumerate(commands, 1):
            try:
                # By its text, so that mending one command does not repeat the others.
                name = f"{hashlib.sha256(command.encode()).hexdigest()[:12]}.{commands[:number].count(command)}"
                self._once(name, partial(self._command, command, root, env, settings.fleet.timeout, record))
            except PomeloError as error:
                failures.append(f"command {number} of fleet.on_{errand.event} in pom.yml {error}")
        return failures

    def _once(self, name: str, step: Callable[[], None]) -> None:
        if name not in self.errand.finished:
            step()
            self.errand.finished.append(name)
            self.store.commit(self._put(Change()))

    def _put(self, change: Change) -> Change:
        errands = self.batch.keys.errands
        change.expect(1, "HEXISTS", errands.key, self.errand.id)
        return errands.put(change, {self.errand.id: self.errand.model_dump_json()})

    def _receive(self, record: TicketRow, repos: dict[str, Path]) -> None:
        place = worktree_claims.Place(self.home, record.project, record.ticket.workspace)
        load = partial(views.pack, self.store, record.project)
        with place.exclusive():
            place.clear_if_lost(self.store, self.host)
            for name, repo in repos.items():
                packs.receive(repo, record.ticket.workspace, record.progress.git.commits[name], load)

    def _push(self, record: TicketRow, repos: dict[str, Path], env: dict[str, str], timeout: float) -> None:
        for name, repo in repos.items():
            with git.locked(git.common_dir(repo) / "pomelo-push.lock"):
                _push(repo, record.ticket.workspace, record.progress.git.commits[name], env, timeout)
        record.ticket.pushed = True
        self.store.commit(record.put(Change()))

    def _command(self, command: str, root: Path, env: dict[str, str], timeout: float, record: TicketRow | None) -> None:
        """Its output stays on the node: a command that posts a notice may print its secret address."""
        errand, batch = self.errand, self.batch
        told: dict[str, Any] = {"schema": wire.SCHEMA, "batch": batch.id, "project": batch.project}
        if record and errand.ticket:
            ticket = record.ticket if errand.event == "done" else errand.ticket
            told["ticket"] = {**ticket.model_dump(), "prompt": record.spec.prompt, "base": record.spec.base}
        else:
            told = msgspec.json.decode(views.status(self.store, batch, [], None)) | {"finished": True}
            told["errands"] = [other for other in told["errands"] if other["id"] != errand.id]
        event = msgspec.json.encode({**told, "event": errand.event, "id": errand.id}) + b"\n"
        finished = shell.run(command, root, env, timeout, stdin=event, owner=f"commands of {batch.id}")
        if finished.status:
            log_file = self.home.path / "tickets" / f"{batch.id}.{errand.id}.output"
            log_file.parent.mkdir(exist_ok=True)
            write_private(log_file, finished.output)
            raise PomeloError(f"{finished}; its output is in {log_file}")


def _push(repo: Path, branch: str, commit: str, env: dict[str, str], timeout: float) -> None:
    """Never with force. A later ticket of the same branch may have been pushed first, or a person's commit."""
    local, remote = git.tips(repo, branch)
    if remote and git.is_ancestor(repo, commit, remote):
        return
    if remote and not git.is_ancestor(repo, remote, commit):
        if not (local and git.is_ancestor(repo, remote, local) and git.is_ancestor(repo, commit, local)):
            raise PomeloError(f"origin's {branch} has commits that came after the ticket; merge them into {branch}")
        commit = local  # a person has merged the two
    command = shlex.join(["git", "push", "--quiet", "origin", f"{commit}:refs/heads/{branch}"])
    finished = shell.run(command, repo, {**env, "GIT_TERMINAL_PROMPT": "0"}, timeout, owner=f"pushes of {repo}")
    if finished.status:
        publishing.fetch(repo, branch)  # so that the next try knows what is in the way
        raise PomeloError(f"git push {finished}: {git.complaint(finished.output)}")
