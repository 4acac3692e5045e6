"""Fetching one branch from `origin`, and pushing one to it."""

import shlex
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.runner import kept
from pomelo.runner.command import Command
from pomelo.vcs import git

FETCH_TIMEOUT_S = 60
_NO_SUCH_BRANCH = "couldn't find remote ref"


def try_fetch(repo: Path, branch: str) -> git.Result:
    """Fetch a branch. Nothing changes if origin lacks it, or cannot be reached."""
    refspec = f"+refs/heads/{branch}:refs/remotes/origin/{branch}"
    return git.attempt(repo, *git.PLAIN_FETCH, "origin", refspec, timeout=FETCH_TIMEOUT_S)


def fetch_tip(repo: Path, branch: str) -> str | None:
    """Fetch a branch and return its tip, or None if origin has no such branch. Raises if origin does not answer."""
    fetched = try_fetch(repo, branch)
    if fetched.returncode == 0:
        return git.commit_of(repo, f"refs/remotes/origin/{branch}")
    if _NO_SUCH_BRANCH in fetched.stderr:
        return None
    raise PomeloError(f"cannot fetch {branch} from origin: {git.complaint(fetched.stderr)}")


def push(repo: Path, commit: str, branch: str, env: dict[str, str], timeout_s: float) -> None:
    """Push the commit to that branch, never with force. It runs the project's hooks. Raises if it fails."""
    line = shlex.join(["git", "push", "--quiet", "origin", f"{commit}:refs/heads/{branch}"])
    command = Command.shell(line, repo, {**env, "GIT_TERMINAL_PROMPT": "0"})
    finished = kept.run(command, timeout_s, keep_shared_ssh=True)
    if finished.status:
        try_fetch(repo, branch)  # so that the next try knows what is in the way
        raise PomeloError(f"git push {finished}: {git.complaint(finished.output)}")
