"""Reading in the submitter's clone which branch a base names, and where that is now."""

import re
from collections.abc import Iterable
from pathlib import Path

from pomelo.fleet.requests import SubmitterClone
from pomelo.vcs import git

_LOCAL = "refs/heads/"
_HOLDING = "holding "  # no revision has a blank
_COMMIT_ID = re.compile(r"[0-9a-f]{40,64}")


def holding(commit: str) -> str:
    """Return a name for the branch that HEAD was on when it was at this commit, for a ticket that has not kept it."""
    return _HOLDING + commit


def short(ref: str) -> str:
    return re.sub(r"^refs/(heads|remotes|tags)/", "", ref)


def note_refs(clone: SubmitterClone, repo_name: str, repo: Path) -> None:
    """Note the ref that each of the clone's pinned bases names in a repository."""
    for base in clone.commits:
        _note_ref(clone, base, repo_name, repo, _ref_of(repo, base or "HEAD"))


def note_present(clone: SubmitterClone, repo_name: str, repo: Path, names: Iterable[str], default_branch: str) -> None:
    """Pin the refs that earlier bases name in a repository. One that is gone, or only a commit, is left out."""
    for name in names:
        if name.startswith(_HOLDING):
            ref = _branch_holding(repo, name.removeprefix(_HOLDING), default_branch)
        else:
            ref = _ref_of(repo, name)
        commit = git.commit_of(repo, ref) if ref else None
        if commit:
            clone.commits.setdefault(name, {})[repo_name] = commit
            _note_ref(clone, name, repo_name, repo, ref)


def behind_notices(clone: SubmitterClone, bases: Iterable[str]) -> list[str]:
    """Say which of these bases are behind their upstream."""
    return sorted({notice for base in bases for notice in clone.behind.get(base, {}).values()})


def _note_ref(clone: SubmitterClone, base: str, repo_name: str, repo: Path, ref: str | None) -> None:
    if ref is None:
        return
    clone.refs.setdefault(base, {})[repo_name] = ref
    lag = _describe_lag(repo, ref)
    if lag:
        clone.behind.setdefault(base, {})[repo_name] = f"in {repo_name}, {lag}" if repo_name else lag


def _ref_of(repo: Path, revision: str) -> str | None:
    """Return the ref that a revision names. A commit's id, `main~2` and a detached HEAD name none."""
    if _COMMIT_ID.fullmatch(revision):
        return None
    words = ["--verify", "--quiet", "--symbolic-full-name", "--end-of-options", revision]
    ref = git.attempt(repo, "rev-parse", *words).stdout.strip()
    return ref if ref.startswith("refs/") else None


def _branch_holding(repo: Path, commit: str, default_branch: str) -> str | None:
    """Return the default branch if it has the commit, or else the one that is checked out if that has it."""
    for branch in (default_branch, git.branch(repo)):
        if branch and git.is_ancestor(repo, commit, _LOCAL + branch):
            return _LOCAL + branch
    return None


def _describe_lag(repo: Path, ref: str) -> str | None:
    """Say how far a local branch is behind its upstream as that was last fetched, if it is."""
    if not ref.startswith(_LOCAL):
        return None
    upstream = _ref_of(repo, f"{short(ref)}@{{upstream}}")
    if upstream is None:
        return None
    count = int(git.run(repo, "rev-list", "--count", upstream, "--not", ref, "--"))
    if not count:
        return None
    commits = "1 commit" if count == 1 else f"{count:,} commits"
    return f"the base {short(ref)} is {commits} behind {short(upstream)}, and tickets start without those"
