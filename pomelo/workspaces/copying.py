"""`workspace.copy`: the files that a worktree needs and git does not bring."""

import filecmp
import glob
import shutil
from pathlib import Path

from pomelo.core.errors import Invalid
from pomelo.core.records import Workspace
from pomelo.vcs import git


def bring(workspace: Workspace, patterns: list[str]) -> list[str]:
    """Brings the files that git does not, such as `.env`. It never overwrites."""
    root, copied = Path(workspace.root), []
    for pattern in patterns:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise Invalid(f"pom.yml: workspace.copy: {pattern!r} must be a path inside the project")
        for match in glob.glob(pattern, root_dir=root, recursive=True, include_hidden=True):
            source, target = root / match, Path(workspace.path, match)
            if match.startswith("workspace--") or ".git" in Path(match).parts:
                continue
            for file in source.rglob("*") if source.is_dir() else [source]:
                destination = target / file.relative_to(source)
                if (file.is_file() or file.is_symlink()) and not destination.exists() and not destination.is_symlink():
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file, destination, follow_symlinks=file == source)
                    copied.append(str(file.relative_to(root)))
                elif _same_file(file, destination) and not _tracked(destination):  # from an interrupted attempt
                    copied.append(str(file.relative_to(root)))
    return sorted(set(copied))


def is_untouched(workspace: Workspace, path: Path) -> bool:
    name = str(path.relative_to(workspace.path)) if path.is_relative_to(workspace.path) else ""
    return name in workspace.copied and _same_file(path, Path(workspace.root, name))


def _tracked(path: Path) -> bool:
    return git.attempt(path.parent, "--literal-pathspecs", "ls-files", "--error-unmatch", path.name).returncode == 0


def _same_file(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
