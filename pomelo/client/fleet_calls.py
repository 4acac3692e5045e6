"""The fleet verbs as plain JSON, for the command line and for `Client`.

Against another machine's API, this clone is the submitter: it sends the commits that tickets start from, and takes
their branches in. Only then does this module load git and the wire models.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pomelo.client.transport import Json, Transport, without_none
from pomelo.core import texts
from pomelo.core.errors import Invalid, PomeloError

if TYPE_CHECKING:
    from pomelo.vcs.wire import Pack
    from pomelo.workspaces.projects import Project


def source(path: str | os.PathLike[str], cwd: str) -> Json:
    """Return a ticket file's text, name and folder. The path `-` is stdin."""
    name = "stdin" if path == "-" else os.fspath(path)
    whole = os.path.join(cwd, name)
    text = texts.read(texts.STDIN if path == "-" else whole)
    return {"text": text, "name": name, "folder": os.path.dirname(whole)}


class FleetCalls:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def call(self, verb: str, **fields: Any) -> Json:
        """Call a fleet verb. Most need only a batch's id, so a remote caller may be in no project at all."""
        path = f"/v1/fleet/{verb}"
        private = verb in ("submit", "retry", "revise", "land")
        if self._transport.url and not private and not self._project() and not self._transport.project:
            return self._transport.post(path, without_none(fields))
        return self._transport.call(path, fields, private)

    def submit(self, **fields: Any) -> Json:
        """Submit a batch. For another machine's API, read the ticket file here and send what this clone knows."""
        project = self._project()
        if project is None:
            return self.call("submit", **fields)
        from pomelo.core import requests
        from pomelo.fleet.intake import submitters, ticket_files
        from pomelo.fleet.requests import Source

        given = without_none({name: fields.pop(name, None) for name in Source.model_fields})
        file = ticket_files.read(requests.parse(Source, given), partial(_mcp_file, project.root))
        bases = {*file.bases, *submitters.landing_bases(fields.get("land"))}
        branches = file.branches | {self._transport.workspace or ""}
        submitter = submitters.survey(project, bases, branches, shared=True)
        listed = [spec.model_dump(exclude_none=True) for spec in file.specs]
        reply = self.call("submit", **fields, tickets=listed, name=file.name, origin=submitter.model_dump())
        return {**reply, "notices": [*file.notices, *reply["notices"]]}

    def retry(self, batch: str | None, tickets: list[str], **fields: Any) -> Json:
        origin = self._survey(
            batch, tickets, lambda ticket: ticket["state"] != "done", is_retry=True, base=fields.get("base")
        )
        return self.receive(self.call("retry", batch=batch, tickets=tickets, origin=origin, **fields))

    def revise(self, ticket: str, text: str, **fields: Any) -> Json:
        origin = self._survey(None, [ticket], lambda _: True)
        return self.call("revise", tickets=[ticket], text=text, origin=origin, **fields)

    def land(self, batch: str | None, tickets: list[str], onto: str | None, **fields: Any) -> Json:
        origin = self._survey(batch, tickets, lambda _: False, onto)
        return self.call("land", batch=batch, tickets=tickets, onto=onto, origin=origin, **fields)

    def _survey(
        self,
        batch: str | None,
        tickets: list[str],
        goes_on: Callable[[Json], bool],
        onto: str | None = None,
        is_retry: bool = False,
        base: str | None = None,
    ) -> Json | None:
        """Tell another machine's API where this clone has the branches of the tickets that go on, and `onto`.

        For a retry, that includes their bases and `base`.
        """
        project = self._project()
        if project is None:
            return None
        from pomelo.fleet.intake import submitters

        status = self.call("status", batch=batch, tickets=tickets)
        branches = {ticket["workspace"] for ticket in status["tickets"] if goes_on(ticket)}
        if onto is None and status["landing"]:
            onto = status["landing"]["onto"]
        earlier_bases = self.call("bases", batch=status["batch"])["names"] if is_retry else []
        bases = submitters.later_bases(onto, base)
        return submitters.survey(project, bases, branches, shared=True, earlier_bases=earlier_bases).model_dump()

    def receive(self, status: Json) -> Json:
        """Take in the branches of the tickets that are done, and return the status.

        What keeps a branch out is added to the status as a failed follow-up.
        """
        if not status["counts"]["done"]:
            return status
        project = self._project()
        if project is None or project.id != status["project"]:
            return status
        from pomelo.vcs import git, packs
        from pomelo.workspaces import projects

        branches = self.call("results", batch=status["batch"])["branches"]
        load_pack = partial(self._pack, status["batch"])
        for name, repo in projects.repositories(project.root, project.config).items():
            # Each is taken in once, so that a branch that was merged and deleted does not come back.
            taken = set(git.run(repo, "for-each-ref", "--format=%(refname)", packs.KEPT).split())
            for branch, commits in branches.items():
                mark = f"{packs.KEPT}/received/{commits[name]}/{branch}"
                if mark in taken:
                    continue
                try:
                    packs.receive(repo, branch, commits[name], load_pack)
                    git.run(repo, "update-ref", mark, commits[name])
                except PomeloError as error:
                    failure = {"id": branch, "event": "done", "node": "", "state": "failed", "reason": error.message}
                    status["errands"].append(failure)
        return status

    def _pack(self, batch: str, commit: str) -> "Pack | None":
        from pomelo.fleet.wire import Packs

        return Packs(**self.call("packs", batch=batch, commits=[commit])).packs.get(commit)

    def _project(self) -> "Project | None":
        """Return this machine's clone of the project, if the API is another machine's."""
        if not self._transport.url:
            return None
        return _clone(self._transport.cwd, self._transport.project)


def _clone(folder: str, named: str | None) -> "Project | None":
    """Return the project that the folder is in, if there is one and no other is `named`."""
    from pomelo.workspaces import projects

    try:
        projects.find_root(Path(folder))
    except Invalid:
        return None
    project = projects.find(folder)
    return project if named in (None, project.id) else None


def _mcp_file(root: Path, config: Path | Json) -> str:
    from pomelo.fleet.intake import submitters

    if not isinstance(config, Path):
        raise Invalid("extra_mcp_config: credentials do not travel to other machines; name a file that each node has")
    return submitters.mcp_file(root, config)
