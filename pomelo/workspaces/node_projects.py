"""The projects whose work `pom node` takes: folders as they are, and clones that it keeps fetched."""

import logging
import re
from pathlib import Path

from pomelo.core.errors import Invalid, PomeloError
from pomelo.core.settings import Home, without_password
from pomelo.store import workspaces
from pomelo.store.connection import Store
from pomelo.vcs import git
from pomelo.workspaces import projects

REFRESH_S = 30
log = logging.getLogger(__name__)


def prepare(home: Home, source: str) -> Path:
    """Return the folder of the project that `--project` names. A URL is cloned under the node's home."""
    if not re.match(r"\w+://|[\w.-]+@[\w.-]+:", source):
        if not Path(source).is_dir():
            raise Invalid(f"--project {source} is neither a folder nor a git URL")
        return projects.find(source).root
    without_credentials = re.sub(r"//[^/]*@", "//", source)
    folder = home.path / "projects" / projects.slug(without_credentials)
    if not git.is_checkout(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        done = git.attempt(folder.parent, "clone", "--quiet", "--", source, str(folder))
        if done.returncode:
            raise Invalid(f"cannot clone {without_password(source)}: {git.complaint(done.stderr)}")
    git.run(folder, "remote", "set-url", "origin", source)
    return projects.find(folder).root


def refresh(store: Store, home: Home, root: Path) -> None:
    """Update the project if it is the node's own clone, and tell the cluster whether the node can take its work."""
    try:
        if root.is_relative_to(home.path / "projects"):
            _pull(root)
    except PomeloError as error:
        log.warning("%s", error)
    try:
        projects.register(store, home.node, projects.find(root))
    except (PomeloError, OSError) as error:
        log.warning("%s takes no work: %s", root, error)
        for project, folder in workspaces.folders_of_node(store, home.node).items():
            if folder == str(root):
                workspaces.register_project(store, project, home.node, folder, "missing")


def _pull(root: Path) -> None:
    git.run(root, "fetch", "--quiet", "--prune", "origin")
    git.run(root, "merge", "--quiet", "--ff-only", "@{upstream}")
