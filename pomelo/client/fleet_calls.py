"""The fleet verbs as plain JSON, for the command line and for `Client`.

Against another machine's API, this clone is the submitter: it sends the commits that tickets start from, and takes
their branches in. Only then does this module load git and the wire models.
"""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pomelo.client.transport import Json, Transport
from pomelo.core import texts
from pomelo.core.errors import Invalid, PomeloError

if TYPE_CHECKING:
    from pomelo.vcs.wire import Pack
    from pomelo.workspaces.projects import Project


def source(path: str | os.PathLike[str], cwd: str) -> Json:
    """A ticket file's text, name and folder; `-` is stdin."""
    name = "stdin" if path == "-" else os.fspath(path)
    whole = os.path.join(cwd, name)
    return {"text": texts.read(texts.STDIN if path == "-" else whole), "name": name, "folder": os.path.dirname(whole)}


class FleetCalls:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def call(self, verb: str, **fields: Any) -> Json:
        """A batch's id is enough, so the folder need not be in its project."""
        path, private = f"/v1/fleet/{verb}", verb in ("submit", "retry")
        if self._transport.url and not private and not self._project() and not self._transport.project:
            return self._transport.post(path, {name: value for name, value in fields.items() if value is not None})
        return self._transport.call(path, fields, private)

    def submit(self, **fields: Any) -> Json:
        if not (project := self._project()):
            return self.call("submit", **fields)
        from pomelo.core import requests
        from pomelo.fleet.intake import submitters, ticket_files
        from pomelo.fleet.requests import Source

        given = {name: value for name in Source.model_fields if (value := fields.pop(name, None)) is not None}
        file = ticket_files.read(requests.parse(Source, given), partial(_mcp_file, project.root))
        origin = submitters.survey(project, file.bases, file.branches | {self._transport.workspace or ""}, shared=True)
        listed = [spec.model_dump(exclude_none=True) for spec in file.specs]
        reply = self.call("submit", **fields, tickets=listed, name=file.name, origin=origin.model_dump())
        return {**reply, "notices": [*file.notices, *reply["notices"]]}

    def retry(self, batch: str | None, tickets: list[str], **fields: Any) -> Json:
        if project := self._project():
            from pomelo.fleet.intake import submitters

            listed = self.call("status", batch=batch, tickets=tickets)["tickets"]
            branches = {ticket["workspace"] for ticket in listed if ticket["state"] != "done"}
            fields["origin"] = submitters.survey(project, (), branches, shared=True).model_dump()
        return self.receive(self.call("retry", batch=batch, tickets=tickets, **fields))

    def receive(self, status: Json) -> Json:
        """Takes in the branches of the tickets that are done. What keeps one out becomes a failed errand."""
        project = self._project() if status["counts"]["done"] else None
        if project is None or project.id != status["project"]:
            return status
        from pomelo.vcs import git, packs
        from pomelo.workspaces import projects

        branches, load = self.call("results", batch=status["batch"])["branches"], partial(self._pack, status["batch"])
        for name, repo in projects.repositories(project.root, project.config).items():
            # Each is taken in once, so that a branch that was merged and deleted does not come back.
            taken = set(git.run(repo, "for-each-ref", "--format=%(refname)", packs.KEPT).split())
            for branch, commits in branches.items():
                try:
                    if (mark := f"{packs.KEPT}/received/{commits[name]}/{branch}") not in taken:
                        packs.receive(repo, branch, commits[name], load)
                        git.run(repo, "update-ref", mark, commits[name])
                except PomeloError as error:
                    failure = {"id": branch, "event": "done", "node": "", "state": "failed", "reason": error.message}
                    status["errands"].append(failure)
        return status

    def _pack(self, batch: str, commit: str) -> "Pack | None":
        from pomelo.fleet.wire import Packs

        return Packs(**self.call("packs", batch=batch, commits=[commit])).packs.get(commit)

    def _project(self) -> "Project | None":
        """This machine's clone, if the API is another's."""
        return _clone(self._transport.cwd, self._transport.project) if self._transport.url else None


def _clone(folder: str, named: str | None) -> "Project | None":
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
