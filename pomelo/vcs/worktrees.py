"""One branch of one repository, checked out."""

import shutil
from pathlib import Path

from pomelo.core.errors import Invalid
from pomelo.core.records import Checkout
from pomelo.vcs import clones, git, submodules


def add(repo: Path, path: Path, branch: str, base: str | None) -> tuple[Checkout, bool]:
    """The checkout, and whether the branch is new. One that exists elsewhere is borrowed."""
    start = git.commit_of(repo, base or "HEAD")
    if start is None:
        raise Invalid(f"no commit {base!r} in {repo}" if base else f"{repo} has no commit yet; make one first")
    checkout = Checkout(repo=str(repo), path=str(path), base_commit=start)
    with git.locked(_lock(repo)):
        local, remote = git.tips(repo, branch)
        if local and (existing := _find(repo, branch)):  # listing the worktrees costs time for each
            return checkout.model_copy(update={"path": str(existing), "borrowed": existing != path}), False
        _require_room(path, branch)
        if local:
            git.run(repo, "worktree", "add", "--quiet", str(path), branch)
        elif remote and not base:
            git.run(
                repo, "worktree", "add", "--quiet", "--track", "-b", branch, str(path), f"refs/remotes/origin/{branch}"
            )
        else:
            git.run(repo, "worktree", "add", "--quiet", "--no-track", "-b", branch, str(path), start)
    return checkout, not local


def add_clone(checkout: Checkout, branch: str) -> None:
    """Makes the checkout as a private clone, with that branch at its base commit. Its repository does not change."""
    path = Path(checkout.path)
    _require_room(path, branch)
    clones.prepare(Path(checkout.repo), path)
    clones.check_out(path, checkout.base_commit, branch)


def remove(checkout: Checkout) -> None:
    """Keeps the branch."""
    repo, path = Path(checkout.repo), Path(checkout.path)
    for submodule in submodules.present(path):
        clones.release_objects(submodule)
    if clones.is_private(path) and (path / ".git").is_dir():
        return clones.remove(path)
    if not repo.exists():
        return shutil.rmtree(checkout.path, ignore_errors=True)
    with git.locked(_lock(repo)):
        removal = ("worktree", "remove", "--force", "--force", checkout.path)
        # Git refuses one whose adding or removal was cut short, until its folder is gone.
        if git.attempt(repo, *removal).returncode and Path(checkout.path).exists():
            if (path / ".git").is_dir() and git.is_checkout(path):
                raise Invalid(f"{checkout.path} is no longer a worktree but a repository of its own; move it away")
            shutil.rmtree(checkout.path)
            git.attempt(repo, *removal)


def checked_out_at(repo: Path, branch: str) -> Path | None:
    if git.branch(repo) != branch and not (git.common_dir(repo) / "worktrees").exists():
        return None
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
    return git.uncommitted(path) or [found for found in submodules.present(path) if submodules.has_own_commits(found)]


def carry_branch(checkout: Checkout, branch: str) -> None:
    """Moves a branch of the repository up to where it is in a private clone, unless that would drop a commit."""
    repo, path = Path(checkout.repo), Path(checkout.path)
    if not clones.is_private(path) or not repo.exists():
        return
    theirs, ours = git.tips(repo, branch)[0], git.tips(path, branch)[0]
    if ours is None or ours == theirs or checked_out_at(repo, branch) not in (None, path):
        return
    if theirs is None or git.is_ancestor(path, theirs, ours):
        clones.send(path, repo, ours)
        git.run(repo, "update-ref", f"refs/heads/{branch}", ours, theirs or "")


def holds_commits(checkout: Checkout) -> bool:
    """Whether it is a private clone with a stash, or with a commit that no ref of its repository holds."""
    repo, path = Path(checkout.repo), Path(checkout.path)
    if not clones.is_private(path):
        return False
    saved = git.attempt(repo, "for-each-ref", "--format=%(objectname)").stdout.split()
    return bool(clones.stash(path) or clones.own_commits(path, saved))


def _require_room(path: Path, branch: str) -> None:
    if path.exists() and any(path.iterdir()):
        raise Invalid(f"{path} is in the way of the workspace {branch}; move it or pick another name")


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
