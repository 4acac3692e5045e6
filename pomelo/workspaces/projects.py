"""Finding the project that a folder belongs to."""

import hashlib
import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pomelo.core.errors import Invalid, PomeloError
from pomelo.vcs import git
from pomelo.workspaces import config

if TYPE_CHECKING:
    from pomelo.store.connection import Store

SHARED_PREFIX = "workspace--"  # of the folder that holds one workspace's checkouts of several repositories
_SCRIPT = re.compile(r"[\w.-]*(/[\w.-]+)+|[\w-]+\.(py|sh|js)")  # a word of a command that names a file


@dataclass(frozen=True)
class Project:
    """One copy of a project on this machine. Clones of one remote have the same `id`."""

    id: str
    root: Path
    config: config.Config

    @property
    def policy(self) -> Literal["none", "ready", "missing"]:
        """The state of its policy. That is missing if its command names a file that is absent or cannot be run."""
        words = (self.config.agents.policy or "").split()
        if not words:
            return "none"
        scripts = [self.root / word for word in words[:2] if _SCRIPT.fullmatch(word)]
        if not all(script.exists() for script in scripts):
            return "missing"
        if "/" in words[0] and scripts and not os.access(scripts[0], os.X_OK):
            return "missing"
        return "ready"


def find_root(folder: Path) -> Path:
    """Return the nearest folder with `pom.yml`, else the repository. A worktree's own copy of the file never counts."""
    folder = folder.resolve()
    repository = git.toplevel(folder)
    if repository:
        main = git.main_checkout(repository)
        folder = main / folder.relative_to(repository)
        repository = main
    for candidate in (folder, *folder.parents):
        if config.find(candidate):
            return candidate
    if repository is None:
        raise Invalid(f"{folder} is in no project: run this in a git repository or under a pom.yml")
    return repository


def find(folder: str | Path) -> Project:
    """Return the project that the folder belongs to. Raises Invalid if there is none."""
    root = find_root(Path(folder))
    settings = config.load(root)
    return Project(_identify(root, settings.session), root, settings)


def register(store: "Store", node: str, project: Project) -> None:
    """Let that node host the project's workspaces."""
    from pomelo.store import workspaces  # a remote client finds its project without loading Redis

    workspaces.register_project(store, project.id, node, str(project.root), project.policy)


def repositories(root: Path, settings: config.Config) -> dict[str, Path]:
    """Return the project's repositories by their names in `repos`. A project without that has one, named ""."""
    if not settings.repos:
        return {"": git.toplevel(root) or root}
    main_workspace = root / (SHARED_PREFIX + (settings.default_branch or "main"))
    found = {}
    for name in settings.repos:
        if git.is_checkout(main_workspace / name):
            found[name] = main_workspace / name
        elif git.is_checkout(root / name):
            found[name] = root / name
        else:
            raise Invalid(f"pom.yml lists the repo {name}, but {root / name} is no git repository")
    return found


def is_away(root: Path) -> bool:
    """Return whether the project's folder is gone or has lost its repository, as when its drive is unmounted."""
    if not root.is_dir():
        return True
    try:
        return not all(git.is_checkout(repository) for repository in repositories(root, config.load(root)).values())
    except (PomeloError, OSError):  # it is there, and something in it is wrong
        return False


def current_branch(project: Project, folder: str | Path) -> str:
    """Return the workspace that a command in `folder` means, unless the folder is one that Pomelo made."""
    return _branch_at(Path(folder), project.config)


def settings_of_branch(root: Path, branch: str | None) -> config.Config:
    """Return the project's `pom.yml`, or while its folder is on another branch, the one that `branch` has."""
    settings = config.load(root)
    if branch is None or _branch_at(root, settings) == branch:
        return settings
    return config.load_from_branch(root, branch) or settings


def slug(name: str) -> str:
    """Return a short name that is safe in paths and keys: the last part of `name`, and a hash of all of it."""
    last_part = name.rpartition("/")[2].lower()
    short = re.sub(r"[^a-z0-9]+", "-", last_part).strip("-")[:30] or "project"
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
    return f"{short}-{digest}"


def _branch_at(folder: Path, settings: config.Config) -> str:
    branch = None
    checkout = git.toplevel(folder.resolve())
    if checkout and not settings.repos:
        branch = git.branch(checkout)
    return branch or settings.default_branch or "main"


def _identify(root: Path, session: str | None) -> str:
    """Return the project's id: from `session` in its settings, else from its remote, else from its folder."""
    if session:
        if re.fullmatch(r"[\w.-]{1,60}", session, re.ASCII) and not session.startswith("."):
            return session
        return slug(session)
    repository = git.toplevel(root)
    if repository:
        config_changed = (git.common_dir(repository) / "config").stat().st_mtime_ns
        remote = _remote(repository, config_changed)
        if remote:
            return slug(str(Path(remote, root.relative_to(repository))))
    return slug(str(root))


@lru_cache(maxsize=256)
def _remote(repository: Path, _config_changed: int) -> str:
    """Return the address of `origin` without credentials, in a form that is the same for https and ssh."""
    url = git.attempt(repository, "config", "--get", "remote.origin.url").stdout.strip()
    if url.startswith((".", "/", "file://")):
        path = (repository / url.removeprefix("file://")).resolve()
        return str(path).removesuffix("/.git").removesuffix(".git")
    host_and_path = re.sub(r"^(\w+://)?([^/]*@)?", "", url)
    return host_and_path.replace(":", "/", 1).rstrip("/").removesuffix(".git")
