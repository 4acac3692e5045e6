"""Moving commits between clones that share no more than a remote, with no push."""

import base64
from collections.abc import Callable, Iterable
from pathlib import Path

from pomelo.core.errors import NotFound, PomeloError
from pomelo.vcs import git, lfs, worktrees
from pomelo.vcs.wire import Pack

MAX_BYTES = 64 * 1024 * 1024
KEPT = "refs/pomelo"
Load = Callable[[str], Pack | None]


def make(repo: Path, commit: str, needs: Iterable[str]) -> Pack | None:
    """What `commit` adds to `needs`. None if that is too large to send."""
    needs = sorted(set(needs))
    revisions = "".join([f"{commit}\n", *(f"^{known}\n" for known in needs)]).encode()
    data = git.pipe(repo, "pack-objects", "--revs", "--thin", "--quiet", "--stdout", stdin=revisions)
    large_files = lfs.files_of(repo, commit, needs)
    if len(data) + sum(path.stat().st_size for path in large_files.values()) > MAX_BYTES:
        return None
    contents = {name: base64.b64encode(path.read_bytes()).decode() for name, path in large_files.items()}
    return Pack(needs=needs, data=base64.b64encode(data).decode(), lfs=contents)


def make_unpushed(repo: Path, commit: str) -> Pack | None:
    """None if a remote has it."""
    listed = git.run(repo, "rev-list", "--boundary", commit, "--not", "--remotes").split()
    return make(repo, commit, (line[1:] for line in listed if line.startswith("-"))) if listed else None


def obtain(repo: Path, commit: str, load: Load) -> None:
    """Brings the commit into the repository, from packs and else from its remotes. Raises NotFound."""
    wanted, fetched = [commit], False
    while wanted:
        if git.commit_of(repo, wanted[-1]):
            wanted.pop()
        elif (pack := load(wanted[-1])) is None:
            if fetched:
                raise NotFound(f"the commit {wanted[-1][:12]} is not in {repo}, nor on its remotes; push it")
            with git.locked(git.common_dir(repo) / "pomelo-fetch.lock"):
                if not git.commit_of(repo, wanted[-1]):
                    git.attempt(repo, "fetch", "--quiet", "--all")
            fetched = True
        elif missing := [need for need in pack.needs if not git.commit_of(repo, need)]:
            wanted += missing
        else:
            for name, content in pack.lfs.items():
                lfs.store(repo, name, base64.b64decode(content))
            git.pipe(repo, "index-pack", "--stdin", "--fix-thin", stdin=base64.b64decode(pack.data))
            git.run(repo, "cat-file", "-e", wanted.pop())


def receive(repo: Path, branch: str, commit: str, load: Load) -> None:
    """Moves the branch forward to the commit. It never drops a commit, nor moves a branch that is checked out."""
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
    """Saves a commit that is on no branch from git's garbage collection, until `pom gc`."""
    git.run(repo, "update-ref", f"{KEPT}/{commit}", commit)
