"""Which project, workspace and session a call means."""

from dataclasses import dataclass
from pathlib import Path

from pomelo.core import names, requests
from pomelo.core.errors import Invalid, Refused
from pomelo.core.records import Address, Caller
from pomelo.store import sessions, workspaces
from pomelo.store.connection import Store
from pomelo.workspaces import projects


@dataclass
class Place:
    """The project and the workspace that a call is about."""

    project: str
    workspace: str
    local: projects.Project | None = None  # when the call came from a folder of this node
    policy: bool | None = None  # when it came from a copy on no node

    def register(self, store: Store, node: str) -> None:
        """Record what the call has shown of its project: its folder on this node, or else whether it has a policy."""
        if self.local:
            projects.register(store, node, self.local)
        elif self.policy is not None:
            workspaces.expect_policy(store, self.project, self.policy)


def locate(store: Store, node: str, scope: requests.Scope, caller: Caller = None, named: str | None = None) -> Place:
    """Return where a call is aimed. `named` is the workspace in the call's handle, if that has one.

    The workspace is the one named, else the calling agent's own, else the one that the caller's folder is in.
    """
    if named and scope.workspace and named != scope.workspace:
        raise Refused(f"the handle is in {named}, but the command names {scope.workspace}", "other_workspace")
    named = named or scope.workspace
    if caller:  # wherever it has gone with `cd`
        return Place(scope.project or caller.project, named or caller.workspace)
    if scope.project:
        return Place(scope.project, named or scope.here or "main", policy=scope.policy)
    if not scope.cwd or "\0" in scope.cwd:
        raise Invalid("name the project, with `project` (its id) or `cwd` (a folder of it)")
    project = projects.find(scope.cwd)
    if not named:
        folder = Path(scope.cwd).resolve()
        enclosing = [str(path) for path in (folder, *folder.parents)]
        named = workspaces.at_path(store, project.id, node, enclosing)
    return Place(project.id, named or projects.current_branch(project, scope.cwd), project)


def address(store: Store, node: str, scope: requests.Scope, handle: str, caller: Caller = None) -> Address:
    """Return the address that a handle means: `workspace/role`, a role alone, or a session's `holder` name."""
    if handle.startswith("ws-") and "/" not in handle:
        project = locate(store, node, scope, caller).project
        for session in sessions.of_workspaces(store, project, workspaces.names(store, project)):
            if session.holder == handle:
                return session.address
    workspace, role = names.split_handle(handle)
    place = locate(store, node, scope, caller, workspace)
    return Address(project=place.project, workspace=place.workspace, role=role)
