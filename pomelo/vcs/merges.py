"""Merging what has no conflict, and beginning any other merge in a checkout, where an agent can resolve it."""

from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.vcs import git, snapshots, squashes


def merge_what_is_clean(repo: Path, commits: list[str], message: str) -> tuple[str, dict[str, list[str]]]:
    """Merge into the first commit each other one that has no conflict with it.

    Return the result, and the commits that it lacks, each with the files in which it conflicted.
    """
    merged, *others = commits
    left_out = {}
    for commit in others:
        try:
            merged = snapshots.merge(repo, [merged, commit], message)
        except snapshots.Conflict as conflict:
            left_out[commit] = conflict.files
    if not left_out:
        return merged, {}
    return merged, {commit: left_out[commit] for commit in newest(repo, [merged, *left_out]) if commit in left_out}


def newest(repo: Path, commits: list[str]) -> list[str]:
    """Return those of the commits that none of the others holds, in their order."""
    independent = git.run(repo, "merge-base", "--independent", *commits).split()
    return [commit for commit in dict.fromkeys(commits) if commit in independent]


def begin(checkout: Path, commit: str, bases: list[str] | None = None) -> None:
    """Merge the commit into HEAD, and leave that uncommitted. Raises if git refuses to begin.

    `bases` replace the merge bases that git would find.
    """
    head = git.run(checkout, "rev-parse", "HEAD")
    if bases:
        git.run(checkout, "update-ref", "HEAD", squashes.stand_in(checkout, head, bases))
    options = ("--quiet", "--no-commit", "--no-ff", "--no-verify-signatures")
    merged = git.attempt(checkout, "merge", *options, commit, env=snapshots.NOBODY)
    if bases:
        git.run(checkout, "update-ref", "HEAD", head)
        git.run(checkout, "update-ref", "ORIG_HEAD", head)
    if (git.git_dir(checkout) / "MERGE_HEAD").exists():
        return
    if merged.returncode:
        raise PomeloError(git.complaint(merged.stderr))
    note_merging(checkout, [commit])  # by those bases it has nothing new, but it still has to become a parent


def note_merging(checkout: Path, commits: list[str]) -> None:
    """Make the commits further parents of the checkout's next commit."""
    (git.git_dir(checkout) / "MERGE_HEAD").write_text("".join(f"{commit}\n" for commit in commits))


def conflicts(checkout: Path) -> list[str]:
    """Return the files whose conflicts git has not been told are resolved."""
    listed = git.run(checkout, "diff-files", "-z", "--name-only", "--diff-filter=U")
    return sorted({path for path in listed.split("\0") if path})
