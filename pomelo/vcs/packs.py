"""Moving commits between clones that share no more than a remote, with no push."""

import base64
from collections.abc import Callable, Iterable
from pathlib import Path

from pomelo.core.errors import NotFound, PomeloError
from pomelo.vcs import git, lfs, worktrees
from pomelo.vcs.wire import Pack

MAX_BYTES = 64 * 1024 * 1024
KEPT = "refs/pomelo"
Load = Callable[[str], Pack | None]  # returns the pack of a commit, if there is one


def make(repo: Path, commit: str, needs: Iterable[str]) -> Pack | None:
    """Return a pack of what `commit` adds to the commits `needs`, or None if that is too large to send."""
    needs = sorted(set(needs))
    revisions = git.revision_list(commit, needs)
    data = git.pipe(repo, "pack-objects", "--revs", "--thin", "--quiet", "--stdout", stdin=revisions)
    large_files = lfs.files_of(repo, commit, needs)
    if len(data) + sum(path.stat().st_size for path in large_files.values()) > MAX_BYTES:
        return None
    contents = {name: base64.b64encode(path.read_bytes()).decode() for name, path in large_files.items()}
    return Pack(needs=needs, data=base64.b64encode(data).decode(), lfs=contents)


def make_unpushed(repo: Path, commit: str) -> Pack | None:
    """Return a pack of what `commit` adds to the remotes. It is None if a remote has it, or if it is too large."""
    listed = git.run(repo, "rev-list", "--boundary", commit, "--not", "--remotes").split()
    if not listed:
        return None
    pushed = [line.removeprefix("-") for line in listed if line.startswith("-")]
    return make(repo, commit, pushed)


def obtain(repo: Path, commit: str, load: Load) -> None:
    """Bring the commit into the repository, from packs and else from its remotes. Raises NotFound."""
    wanted = [commit]  # each is needed by the pack of the one before
    has_fetched = False
    while wanted:
        current = wanted[-1]
        if git.commit_of(repo, current):
            wanted.pop()
            continue
        pack = load(current)
        if pack is None:
            if has_fetched:
                raise NotFound(f"the commit {current[:12]} is not in {repo}, nor on its remotes; push it")
            _fetch_remotes(repo, current)
            has_fetched = True
            continue
        missing = [need for need in pack.needs if not git.commit_of(repo, need)]
        if missing:
            wanted += missing
        else:
            _unpack(repo, current, pack)
            wanted.pop()


def receive(repo: Path, branch: str, commit: str, load: Load) -> None:
    """Move the branch forward to the commit. It never drops a commit, nor moves a branch that is checked out."""
    tip = git.commit_of(repo, f"refs/heads/{branch}")
    if tip == commit:
        return
    obtain(repo, commit, load)
    if tip and git.is_ancestor(repo, commit, tip):
        return
    keep(repo, commit)
    if tip and not git.is_ancestor(repo, tip, commit):
        raise PomeloError(f"the branch {branch} has other commits in {repo}; there, `git merge {commit[:12]}`")
    worktrees.set_branch(repo, branch, commit)


def keep(repo: Path, commit: str) -> None:
    """Save a commit that is on no branch from git's garbage collection, until `pom gc`."""
    git.run(repo, "update-ref", f"{KEPT}/{commit}", commit)


def _fetch_remotes(repo: Path, commit: str) -> None:
    """Fetch from every remote, unless another task's fetch brings the commit first."""
    with git.locked(git.common_dir(repo) / "pomelo-fetch.lock"):
        if not git.commit_of(repo, commit):
            git.attempt(repo, "fetch", "--quiet", "--all")


def _unpack(repo: Path, commit: str, pack: Pack) -> None:
    """Add the pack's objects to the repository. Raises if the commit is not among them."""
    for name, content in pack.lfs.items():
        lfs.store(repo, name, base64.b64decode(content))
    git.pipe(repo, "index-pack", "--stdin", "--fix-thin", stdin=base64.b64decode(pack.data))
    git.run(repo, "cat-file", "-e", commit)
