"""Adding and removing a workspace's checkout of one repository, as a worktree or as a private clone."""

import shutil
from pathlib import Path

from pomelo.core.errors import Invalid
from pomelo.core.records import Checkout
from pomelo.vcs import clones, git, submodules


def add(repo: Path, path: Path, branch: str, base: str | None) -> tuple[Checkout, bool]:
    """Add a worktree for the branch at `path`, and return it with whether the branch is new.

    If the branch is already checked out elsewhere, that checkout is returned as a borrowed one.
    """
    start = git.commit_of(repo, base or "HEAD")
    if start is None and base:
        raise Invalid(f"no commit {base!r} in {repo}")
    if start is None:
        raise Invalid(f"{repo} has no commit yet; make one first")
    checkout = Checkout(repo=str(repo), path=str(path), base_commit=start)
    with git.locked(_lock(repo)):
        local, remote = git.tips(repo, branch)
        if local:  # listing the worktrees costs time for each
            existing = _find(repo, branch)
            if existing:
                checkout.path = str(existing)
                checkout.borrowed = existing != path
                return checkout, False
        _require_room(path, branch)
        if local:
            arguments = [str(path), branch]
        elif remote and not base:
            arguments = ["--track", "-b", branch, str(path), f"refs/remotes/origin/{branch}"]
        else:
            arguments = ["--no-track", "-b", branch, str(path), start]
        git.run(repo, "worktree", "add", "--quiet", *arguments)
    return checkout, not local


def add_clone(checkout: Checkout, branch: str) -> None:
    """Make the checkout as a private clone, with that branch at its base commit. Its repository does not change."""
    path = Path(checkout.path)
    _require_room(path, branch)
    clones.prepare(Path(checkout.repo), path)
    clones.check_out(path, checkout.base_commit, branch)


def remove(checkout: Checkout) -> None:
    """Delete the checkout's folder with whatever it holds. Its branch stays."""
    repo = Path(checkout.repo)
    path = Path(checkout.path)
    for submodule in submodules.present(path):
        clones.release_objects(submodule)
    if clones.is_private(path) and (path / ".git").is_dir():
        clones.remove(path)
    elif repo.exists():
        _remove_worktree(repo, path)
    else:
        shutil.rmtree(path, ignore_errors=True)


def checked_out_at(repo: Path, branch: str) -> Path | None:
    """Return the repository's own folder or the worktree that is on the branch, if any is."""
    if git.branch(repo) != branch and not (git.common_dir(repo) / "worktrees").exists():
        return None
    with git.locked(_lock(repo)):
        return _find(repo, branch)


def set_branch(repo: Path, branch: str, commit: str) -> None:
    """Point the branch at the commit. Git refuses if the branch is checked out."""
    with git.locked(_lock(repo)):
        git.run(repo, "branch", "--quiet", "--force", "--no-track", branch, commit)


def unsaved(checkout: Checkout) -> list[Path]:
    """Return the files that removing the checkout would lose, ignored ones aside, or else the folders with commits."""
    path = Path(checkout.path)
    if not path.exists():
        return []
    if git.branch(path) is None and not git.run(path, "for-each-ref", "--count=1", "--contains", "HEAD"):
        return [path]
    uncommitted = git.uncommitted(path)
    if uncommitted:
        return uncommitted
    return [submodule for submodule in submodules.present(path) if submodules.has_own_commits(submodule)]


def carry_branch(checkout: Checkout, branch: str) -> None:
    """Move a branch of the repository up to where it is in a private clone, unless that would drop a commit."""
    repo = Path(checkout.repo)
    path = Path(checkout.path)
    if not clones.is_private(path) or not repo.exists():
        return
    in_repo, _ = git.tips(repo, branch)
    in_clone, _ = git.tips(path, branch)
    if in_clone is None or in_clone == in_repo or checked_out_at(repo, branch) not in (None, path):
        return
    if in_repo is None or git.is_ancestor(path, in_repo, in_clone):
        clones.send(path, repo, in_clone)
        git.run(repo, "update-ref", f"refs/heads/{branch}", in_clone, in_repo or "")


def holds_commits(checkout: Checkout) -> bool:
    """Return whether the checkout is a private clone with a stash, or with a commit that its repository lacks."""
    repo = Path(checkout.repo)
    path = Path(checkout.path)
    if not clones.is_private(path):
        return False
    saved = git.attempt(repo, "for-each-ref", "--format=%(objectname)").stdout.split()
    return bool(clones.stash(path) or clones.own_commits(path, saved))


def _remove_worktree(repo: Path, path: Path) -> None:
    removal = ("worktree", "remove", "--force", "--force", str(path))
    with git.locked(_lock(repo)):
        if git.attempt(repo, *removal).returncode == 0 or not path.exists():
            return
        if (path / ".git").is_dir() and git.is_checkout(path):
            raise Invalid(f"{path} is no longer a worktree but a repository of its own; move it away")
        # Git refuses one whose adding or removal was cut short, until its folder is gone.
        shutil.rmtree(path)
        git.attempt(repo, *removal)


def _require_room(path: Path, branch: str) -> None:
    if path.exists() and any(path.iterdir()):
        raise Invalid(f"{path} is in the way of the workspace {branch}; move it or pick another name")


def _lock(repo: Path) -> Path:
    # Git's own locks fail at once instead of waiting, so changes to one repository's worktrees take turns.
    return git.common_dir(repo) / "pomelo.lock"


def _find(repo: Path, branch: str) -> Path | None:
    """Return the worktree that is on the branch. One that is gone or half made is removed. Needs the lock."""
    for entry in git.run(repo, "worktree", "list", "--porcelain").split("\n\n"):
        lines = entry.split("\n")
        if f"branch refs/heads/{branch}" in lines:
            path = Path(lines[0].removeprefix("worktree "))
            # Git locks a worktree as "initializing" until its files are all there.
            if path.exists() and "locked initializing" not in lines:
                return path.resolve()
            git.run(repo, "worktree", "remove", "--force", "--force", str(path))
    return None
