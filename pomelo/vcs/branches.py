"""Moving forward a branch that a person may have checked out, without touching their uncommitted work."""

import os
from contextlib import suppress
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.vcs import git, repairs, snapshots, worktrees

_MOVING = "pomelo-moving"  # in a checkout's git folder, while its files change; it has the branch and both commits


def advance(repo: Path, branch: str, old: str | None, new: str) -> bool:
    """Move the branch from `old` to `new`, with the files of its checkout. None stands for no such branch.

    Return False if it is no longer at `old`. Raises if something of the person's is in the way.
    """
    if _tip(repo, branch) != old:
        return False
    if _is_being_rebased(repo, branch):
        raise PomeloError(f"{branch} is being rebased in {repo}; finish or abort that")
    checkout = worktrees.checked_out_at(repo, branch)
    try:
        if checkout and old:
            _fast_forward(checkout, branch, old, new)
        else:
            git.run(repo, "update-ref", "-m", "pom fleet land", f"refs/heads/{branch}", new, old or "")
    except PomeloError:
        if _tip(repo, branch) != old:
            return False
        raise
    return True


def finish_cut_short(repo: Path, branch: str) -> None:
    """Complete an `advance` that was killed as it changed a checkout's files, which then look like a person's edits."""
    checkout = worktrees.checked_out_at(repo, branch)
    if checkout is None:
        return
    note = git.git_dir(checkout) / _MOVING
    try:
        noted_branch, old, new = note.read_text().split()
    except (FileNotFoundError, ValueError):
        return
    if noted_branch != branch:
        return
    repairs.remove_leftovers(repo, branch)
    for name in ("index.lock", "HEAD.lock", "ORIG_HEAD.lock"):
        repairs.remove_if_stale(git.git_dir(checkout) / name)
    if _tip(repo, branch) == old:
        _stage_what_has_arrived(checkout, old, new)
        _fast_forward(checkout, branch, old, new)
    note.unlink(missing_ok=True)


def uncommitted_files(repo: Path, branch: str) -> tuple[Path | None, set[str]]:
    """Return the checkout that is on the branch, if any is, and the paths that it has not committed."""
    checkout = worktrees.checked_out_at(repo, branch)
    if checkout is None:
        return None, set()
    return checkout, {str(path.relative_to(checkout)) for path in git.uncommitted(checkout)}


def _tip(repo: Path, branch: str) -> str | None:
    return git.commit_of(repo, f"refs/heads/{branch}")


def _is_being_rebased(repo: Path, branch: str) -> bool:
    """Return whether a checkout is rebasing the branch. Its HEAD is then detached, and it moves the branch last."""
    common = git.common_dir(repo)
    for name in (*common.glob("rebase-*/head-name"), *common.glob("worktrees/*/rebase-*/head-name")):
        with suppress(FileNotFoundError):
            if name.read_text().strip() == f"refs/heads/{branch}":
                return True
    return False


def _fast_forward(checkout: Path, branch: str, old: str, new: str) -> None:
    """Have git move the branch and its files. Git refuses to overwrite a change, an untracked or an ignored file."""
    note = git.git_dir(checkout) / _MOVING
    note.write_text(f"{branch} {old} {new}")
    settings = ("-c", f"core.hooksPath={os.devnull}", "-c", "maintenance.auto=false", "-c", "submodule.recurse=false")
    options = ("--quiet", "--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
    reflog = {"GIT_REFLOG_ACTION": "pom fleet land"}
    merged = git.attempt(checkout, *settings, "merge", *options, "--no-verify-signatures", new, env=reflog)
    if merged.returncode >= 0:  # no signal has ended it
        note.unlink(missing_ok=True)
    if merged.returncode:
        raise PomeloError(f"{branch} cannot move in {checkout}: {git.complaint(merged.stderr)}")


def _stage_what_has_arrived(checkout: Path, old: str, new: str) -> None:
    """Give the index those of the new commit's files that the checkout has already, exactly as they are there."""
    arrived = []
    for path, difference in snapshots.differences(checkout, old, new).items():
        _, new_id = difference.new.split()
        if os.path.lexists(checkout / path):
            has_arrived = git.attempt(checkout, "hash-object", "--", path).stdout.strip() == new_id
        else:
            has_arrived = not new_id.strip("0")
        if has_arrived:
            arrived.append(os.fsencode(path) + b"\0")
    git.pipe(checkout, "update-index", "--add", "--remove", "-z", "--stdin", stdin=b"".join(arrived))
