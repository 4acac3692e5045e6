"""Running an errand. Each of its steps is recorded when it succeeds, so only what failed is run again."""

import hashlib
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from pomelo.core import stack
from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home, write_private
from pomelo.fleet import endings, packs, repairs, stays, views, wire
from pomelo.fleet.records import Batch, Record
from pomelo.store import fleet, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.workspaces import config, git, projects, shell

TRIES = 4


def run(store: Store, home: Home, host: Callable[..., Any], batch_id: str, errand_id: str) -> int | None:
    """The ms until it should be tried again, if it should."""
    batch = Batch.find(store, batch_id)
    if batch is None or (stored := batch.keys.errands.get(store, errand_id)) is None:
        return None
    errand = wire.Errand.model_validate_json(stored)
    return _Runner(store, home, host, batch, errand).run() if errand.node == home.node else None


@dataclass
class _Runner:
    store: Store
    home: Home
    host: Callable[..., Any]
    batch: Batch
    errand: wire.Errand

    def run(self) -> int | None:
        errand, change = self.errand, Change()
        try:
            failures = self._steps()
        except (PomeloError, OSError) as error:
            failures = [str(error)]
        if not failures:
            self.batch.keys.errands.drop(change, [errand.id])
        else:
            errand.tries, errand.reason = errand.tries + 1, "; ".join(failures)
            errand.state = "pending" if errand.tries < TRIES else "failed"
            self._put(change)
        self.store.commit(self.batch.keys.announce(fleet.poke(change)))
        return 500 << errand.tries if failures and errand.state == "pending" else None

    def _steps(self) -> list[str]:
        """The commands wait for the branch, and not for each other."""
        if (folder := workspaces.project_folders(self.store, self.batch.project).get(self.home.node)) is None:
            raise PomeloError(f"the node {self.home.node} does not have the project")
        root, errand = Path(folder), self.errand
        settings = config.load(root)
        env = shell.child_environment(stack.environment(self.home, self.batch.vault_on(self.home.node)))
        record = Record.find(self.store, self.batch.project, errand.ticket.id) if errand.ticket else None
        if record and errand.event == "done" and not record.work.borrowed:
            repos = projects.repositories(root, settings)
            if errand.tries:
                repairs.after_failure(root, record.ticket.workspace)
            self._once("receive", partial(self._receive, record, repos, env))
            commits, inputs = record.work.commits, record.work.inputs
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

    def _receive(self, record: Record, repos: dict[str, Path], env: dict[str, str]) -> None:
        place = stays.Place(self.home, record.project, record.ticket.workspace)
        load = partial(views.pack, self.store, record.project)
        with place.exclusive():
            place.clear_if_lost(self.store, self.host)
            for name, repo in repos.items():
                packs.receive(repo, record.ticket.workspace, record.work.commits[name], load, env)

    def _push(self, record: Record, repos: dict[str, Path], env: dict[str, str], timeout: float) -> None:
        """Never with force. A later ticket of the same branch may have been pushed first."""
        branch = record.ticket.workspace
        for name, repo in repos.items():
            commit = record.work.commits[name]
            with git.locked(git.common_dir(repo) / "pomelo-push.lock"):
                if not packs.is_ancestor(repo, commit, f"origin/{branch}"):
                    push = shlex.join(["git", "push", "--quiet", "origin", f"{commit}:refs/heads/{branch}"])
                    if (finished := shell.run(push, repo, {**env, "GIT_TERMINAL_PROMPT": "0"}, timeout)).status:
                        said = " ".join(line for line in finished.output.split("\n") if not line.startswith("hint:"))
                        raise PomeloError(f"git push {finished}: {re.sub(r'//[^/ ]*@', '//', said).strip()[:300]}")
        record.ticket.pushed = True
        self.store.commit(record.put(Change()))

    def _command(self, command: str, root: Path, env: dict[str, str], timeout: float, record: Record | None) -> None:
        """Its output stays on the node: a command that posts a notice may print its secret address."""
        errand, batch = self.errand, self.batch
        told: dict[str, Any] = {"schema": wire.SCHEMA, "batch": batch.id, "project": batch.project}
        if record and errand.ticket:
            ticket = record.ticket if errand.event == "done" else errand.ticket
            told["ticket"] = {**ticket.model_dump(), "prompt": record.spec.prompt, "base": record.spec.base}
        else:
            told = msgspec.json.decode(views.status(self.store, batch, [], None)) | {"finished": True}
            told["errands"] = [other for other in told["errands"] if other["id"] != errand.id]
        finished = shell.run(command, root, env, timeout, msgspec.json.encode({**told, "event": errand.event}) + b"\n")
        if finished.status:
            log_file = self.home.path / "tickets" / f"{batch.id}.{errand.id}.output"
            log_file.parent.mkdir(exist_ok=True)
            write_private(log_file, finished.output)
            raise PomeloError(f"{finished}; its output is in {log_file}")
