"""One branch of one repository, checked out."""

import shutil
from pathlib import Path

from pomelo.core.errors import Invalid
from pomelo.core.records import Checkout
from pomelo.workspaces import git


def add(repo: Path, path: Path, branch: str, base: str | None) -> tuple[Checkout, bool]:
    """The checkout, and whether the branch is new. One that exists elsewhere is borrowed."""
    start = git.commit_of(repo, base or "HEAD")
    if start is None:
        raise Invalid(f"no commit {base!r} in {repo}" if base else f"{repo} has no commit yet; make one first")
    checkout = Checkout(repo=str(repo), path=str(path), base_commit=start)
    with git.locked(_lock(repo)):
        local, remote = f"refs/heads/{branch}", f"refs/remotes/origin/{branch}"
        known = git.run(repo, "for-each-ref", "--format=%(refname)", local, remote).split("\n")
        if local in known and (existing := _find(repo, branch)):  # listing the worktrees costs time for each
            return checkout.model_copy(update={"path": str(existing), "borrowed": existing != path}), False
        if path.exists() and any(path.iterdir()):
            raise Invalid(f"{path} is in the way of the workspace {branch}; move it or pick another name")
        if local in known:
            git.run(repo, "worktree", "add", "--quiet", str(path), branch)
        elif remote in known and not base:
            git.run(repo, "worktree", "add", "--quiet", "--track", "-b", branch, str(path), remote)
        else:
            git.run(repo, "worktree", "add", "--quiet", "--no-track", "-b", branch, str(path), start)
    return checkout, local not in known


def remove(checkout: Checkout) -> None:
    """Keeps the branch."""
    repo = Path(checkout.repo)
    if not repo.exists():
        return shutil.rmtree(checkout.path, ignore_errors=True)
    with git.locked(_lock(repo)):
        removal = ("worktree", "remove", "--force", "--force", checkout.path)
        # Git refuses one whose adding or removal was cut short, until its folder is gone.
        if git.attempt(repo, *removal).returncode and Path(checkout.path).exists():
            if Path(checkout.path, ".git").is_dir():
                raise Invalid(f"{checkout.path} is no longer a worktree but a repository of its own; move it away")
            shutil.rmtree(checkout.path)
            git.attempt(repo, *removal)


def checked_out_at(repo: Path, branch: str) -> Path | None:
    with git.locked(_lock(repo)):
        return _find(repo, branch)


def set_branch(repo: Path, branch: str, commit: str) -> None:
    """Git refuses if it is checked out."""
    with git.locked(_lock(repo)):
        git.run(repo, "branch", "--quiet", "--force", "--no-track", branch, commit)


def unsaved(checkout: Checkout) -> list[Path]:
    """The files that removing it would lose, ignored ones aside, and the folders whose commits it would lose."""
    path = Path(checkout.path)
    if not path.exists():
        return []
    if git.branch(path) is None and not git.run(path, "for-each-ref", "--count=1", "--contains", "HEAD"):
        return [path]
    listed = git.run(
        path, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none"
    )
    return [path / entry[3:] for entry in listed.split("\0") if entry] or _unpushed_submodules(path)


def _unpushed_submodules(path: Path) -> list[Path]:
    """Git keeps a worktree's submodules with that worktree alone, so their commits go with it."""
    if not (path / ".gitmodules").exists():
        return []
    own_commit = "git rev-list --max-count=1 HEAD --branches --not --remotes --tags"
    command = f'[ -z "$({own_commit})" ] || printf "%s\\0" "$displaypath"'
    listed = git.run(path, "submodule", "foreach", "--quiet", "--recursive", command)
    return [path / name for name in listed.split("\0") if name]


def _lock(repo: Path) -> Path:
    # Git's own locks fail at once instead of waiting, so changes to one repository's worktrees take turns.
    return git.common_dir(repo) / "pomelo.lock"


def _find(repo: Path, branch: str) -> Path | None:
    for entry in git.run(repo, "worktree", "list", "--porcelain").split("\n\n"):
        lines = entry.split("\n")
        if f"branch refs/heads/{branch}" in lines:
            path = Path(lines[0].removeprefix("worktree "))
            # Git locks a worktree as "initializing" until its files are all there.
            if path.exists() and "locked initializing" not in lines:
                return path.resolve()
            git.run(repo, "worktree", "remove", "--force", "--force", str(path))
    return None
