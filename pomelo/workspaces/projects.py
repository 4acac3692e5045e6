"""Finding the project that a folder belongs to."""

import hashlib
import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pomelo.core.errors import Invalid
from pomelo.vcs import git
from pomelo.workspaces import config

if TYPE_CHECKING:
    from pomelo.store.connection import Store


@dataclass(frozen=True)
class Project:
    id: str
    root: Path
    config: config.Config

    @property
    def policy(self) -> Literal["none", "ready", "missing"]:
        """Missing when its command names a file of the project that is not there, or that cannot be run."""
        words = (self.config.agents.policy or "").split()
        if not words:
            return "none"
        scripts = [
            self.root / word for word in words[:2] if re.fullmatch(r"[\w.-]*(/[\w.-]+)+|[\w-]+\.(py|sh|js)", word)
        ]
        runs = "/" not in words[0] or not scripts or os.access(scripts[0], os.X_OK)
        return "ready" if runs and all(script.exists() for script in scripts) else "missing"


def find_root(folder: Path) -> Path:
    """The nearest folder with `pom.yml`, else the repository. A worktree's own copy of the file never counts."""
    folder = folder.resolve()
    repository = git.toplevel(folder)
    if repository:
        main = git.main_checkout(repository)
        folder, repository = main / folder.relative_to(repository), main
    root = next((parent for parent in (folder, *folder.parents) if config.find(parent)), repository)
    if root is None:
        raise Invalid(f"{folder} is in no project: run this in a git repository or under a pom.yml")
    return root


def find(folder: str | Path) -> Project:
    root = find_root(Path(folder))
    settings = config.load(root)
    return Project(_identify(root, settings.session), root, settings)


def register(store: "Store", node: str, project: Project) -> None:
    """Lets that node host the project's workspaces."""
    from pomelo.store import workspaces  # a remote client finds its project without loading Redis

    workspaces.register_project(store, project.id, node, str(project.root), project.policy)


def repositories(root: Path, settings: config.Config) -> dict[str, Path]:
    """By their names in `repos`. A project without that has one, named ""."""
    main = root / f"workspace--{settings.default_branch or 'main'}"
    sources = {repo: main / repo if git.is_checkout(main / repo) else root / repo for repo in settings.repos}
    if absent := [repo for repo, source in sources.items() if not git.is_checkout(source)]:
        raise Invalid(f"pom.yml lists the repo {absent[0]}, but {root / absent[0]} is no git repository")
    return sources or {"": git.toplevel(root) or root}


def current_branch(project: Project, folder: str | Path) -> str:
    """The workspace that a command in `folder` means, unless the folder is one that Pomelo made."""
    checkout = git.toplevel(Path(folder).resolve())
    found = git.branch(checkout) if checkout and not project.config.repos else None
    return found or project.config.default_branch or "main"


def settings_of_branch(root: Path, branch: str | None) -> config.Config:
    """The project's `pom.yml`, or while its folder is switched to another branch, the one that `branch` has."""
    settings = config.load(root)
    if branch is None or current_branch(Project("", root, settings), root) == branch:
        return settings
    return config.load_from_branch(root, branch) or settings


def _identify(root: Path, session: str | None) -> str:
    if session:
        return session if re.fullmatch(r"[\w.-]{1,60}", session, re.ASCII) and session[0] != "." else slug(session)
    repository = git.toplevel(root)
    if repository and (remote := _remote(repository, (git.common_dir(repository) / "config").stat().st_mtime_ns)):
        return slug(str(Path(remote, root.relative_to(repository))))
    return slug(str(root))


@lru_cache(maxsize=256)
def _remote(repository: Path, _config_changed: int) -> str:
    """The same for the https and ssh forms of one remote, and free of credentials."""
    url = git.attempt(repository, "config", "--get", "remote.origin.url").stdout.strip()
    if url.startswith((".", "/", "file://")):
        return str((repository / url.removeprefix("file://")).resolve()).removesuffix("/.git").removesuffix(".git")
    return re.sub(r"^(\w+://)?([^/]*@)?", "", url).replace(":", "/", 1).rstrip("/").removesuffix(".git")


def slug(name: str) -> str:
    short = re.sub(r"[^a-z0-9]+", "-", name.rpartition("/")[2].lower()).strip("-")[:30] or "project"
    return f"{short}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"
