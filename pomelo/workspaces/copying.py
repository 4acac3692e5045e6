"""`workspace.copy`: the files that a worktree needs and git does not bring."""

import filecmp
import glob
import shutil
from pathlib import Path

from pomelo.core.errors import Invalid
from pomelo.core.records import Workspace
from pomelo.vcs import git
from pomelo.workspaces import config, projects


def bring(workspace: Workspace, patterns: list[str]) -> list[str]:
    """Copy the project's files that match the patterns into the workspace, and return their names.

    A file that the workspace already has is never overwritten.
    """
    root = Path(workspace.root)
    copied = set()
    for pattern in patterns:
        if config.leads_outside(pattern):
            raise Invalid(f"pom.yml: workspace.copy: {pattern!r} must be a path inside the project")
        for match in glob.glob(pattern, root_dir=root, recursive=True, include_hidden=True):
            if match.startswith(projects.SHARED_PREFIX) or ".git" in Path(match).parts:
                continue
            source = root / match
            files = source.rglob("*") if source.is_dir() else [source]
            for file in files:
                name = file.relative_to(root)
                # A link that the pattern names is copied as its file. One inside a folder stays a link.
                if _copy(file, Path(workspace.path, name), follow_link=file == source):
                    copied.add(str(name))
    return sorted(copied)


def is_untouched(workspace: Workspace, path: Path) -> bool:
    """Return whether the path is a copied file that still has the content of its original."""
    if not path.is_relative_to(workspace.path):
        return False
    name = str(path.relative_to(workspace.path))
    return name in workspace.copied and _same_file(path, Path(workspace.root, name))


def _copy(file: Path, destination: Path, follow_link: bool) -> bool:
    """Copy a file or a link unless its place is taken, and return whether the destination now is such a copy."""
    if destination.exists() or destination.is_symlink():
        # An earlier attempt may have copied it before it was interrupted.
        return _same_file(file, destination) and not _tracked(destination)
    if not file.is_file() and not file.is_symlink():
        return False
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(file, destination, follow_symlinks=follow_link)
    return True


def _tracked(path: Path) -> bool:
    listed = git.attempt(path.parent, "--literal-pathspecs", "ls-files", "--error-unmatch", path.name)
    return listed.returncode == 0


def _same_file(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
