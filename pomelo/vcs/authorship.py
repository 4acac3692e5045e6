"""Telling the commits that a ticket's agent made from those of others.

Refs cannot tell, since an agent may push its commits or keep a second branch on them. Its clone's reflog can.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pomelo.vcs import git

_MAKES_A_COMMIT = re.compile(
    rb"(commit|cherry-pick|revert|am)( \(\w+\))?: (?!fast-forward$)"
    rb"|(rebase|pull).* \((pick|reword|edit|squash|fixup|continue|merge)\): "
    rb"|(merge|pull).*: Merge made by "
)


def agents_commits(checkout: Path, start: str, tips: list[str], remembered: list[str]) -> list[str]:
    """Return the commits from `start` to `tips` that were made in this checkout, or are `remembered`."""
    return among(checkout, start, tips, made_in(checkout).union(remembered))


def among(repo: Path, start: str, tips: list[str], commits: Collection[str]) -> list[str]:
    """Return those of the commits that are in the history of `tips` since `start`."""
    if not commits:
        return []
    gained = git.run(repo, "rev-list", *tips, "--not", start, "--").split()
    return [commit for commit in gained if commit in commits]


def branches_with(checkout: Path, commits: list[str]) -> list[str]:
    """Return the names of the checkout's local branches that hold any of these commits."""
    if not commits:
        return []
    filters = [f"--contains={commit}" for commit in commits]
    return git.run(checkout, "for-each-ref", "--format=%(refname:lstrip=2)", *filters, "refs/heads").split()


def made_in(checkout: Path) -> set[str]:
    """Return the commits that were made in this checkout or one of its worktrees, as their reflogs say."""
    folder = git.git_dir(checkout)
    made = set()
    for log in (folder / "logs/HEAD", *folder.glob("worktrees/*/logs/HEAD")):
        with suppress(FileNotFoundError):
            for line in log.read_bytes().splitlines():
                move, _, action = line.partition(b"\t")
                if _MAKES_A_COMMIT.match(action):
                    made.add(move.split()[1].decode())
    return made
