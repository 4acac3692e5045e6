"""Putting a branch's work onto a tip as one commit, and finding the work that is there already.

Git does not know that a squashed branch was merged. So each such commit names what it was made from in its last line,
and a merge with later work on that branch is given the right bases by hand.
"""

import math
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from pomelo.vcs import git, snapshots

TRAILER = "Landed-From"
_LAST_LINE = re.compile(rf"\n{TRAILER}: ([0-9a-f ]+)\s*\Z")


class History:
    """How some commits stand to a tip. It reads only what came after the oldest place at which they left it."""

    def __init__(self, repo: Path, tip: str, commits: Collection[str]) -> None:
        self._parents = _read_parents(repo, commits, tip)  # of each commit that the tip lacks
        self._ages: dict[str, int] = {}  # of the tip's commits; the tip itself has 0
        self._squashes: dict[str, str] = {}  # by the commit that each was made from
        forks = self._forks(self._parents)
        if forks:
            self._read_tip(repo, tip, forks)

    def is_merged(self, commit: str) -> bool:
        """Return whether the tip holds that very commit, as after an ordinary merge."""
        return commit not in self._parents

    def squash_of(self, commit: str) -> str | None:
        """Return the commit on the tip that was made from this one, if there is one."""
        return self._squashes.get(commit)

    def own_commits(self, commit: str) -> set[str]:
        """Return the commit and those of its ancestors that the tip lacks."""
        found = set()
        to_visit = [commit]
        while to_visit:
            current = to_visit.pop()
            if current in self._parents and current not in found:
                found.add(current)
                to_visit += self._parents[current]
        return found

    def bases(self, commit: str, related: Iterable[str] = ()) -> list[str]:
        """Return the commits whose work the tip and this commit both have. It is empty if they share no history.

        `related` are commits that may have been squashed in place of an ancestor of this one.
        """
        own = self.own_commits(commit)
        forks = self._forks(own)
        if not forks:
            return []
        newest_fork = min(self._ages.get(fork, math.inf) for fork in forks)
        squashed = []
        for source in {*own, *related}:
            squash = self._squashes.get(source)
            if squash and self._ages[squash] < newest_fork:  # an older one is a part of that fork
                squashed.append(source)
        return [*sorted(forks), *sorted(squashed)]

    def _forks(self, own: Iterable[str]) -> set[str]:
        """Return the tip's commits that are parents of these."""
        return {parent for commit in own for parent in self._parents[commit] if parent not in self._parents}

    def _read_tip(self, repo: Path, tip: str, forks: set[str]) -> None:
        oldest = git.attempt(repo, "merge-base", "--octopus", *forks).stdout.split()
        options = ("-z", "--topo-order", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%B")
        listed = git.run(repo, "log", *options, tip, "--not", *oldest, "--")
        for age, entry in enumerate(filter(None, listed.split("\0"))):
            commit = entry.partition("\n")[0]
            self._ages[commit] = age
            named = _LAST_LINE.search(entry)
            if named:
                self._squashes.update(dict.fromkeys(named[1].split(), commit))


def _read_parents(repo: Path, commits: Iterable[str], without: str) -> dict[str, list[str]]:
    revisions = "".join(f"{line}\n" for line in (*commits, f"^{without}"))
    listed = git.pipe(repo, "rev-list", "--parents", "--stdin", stdin=revisions.encode())
    parents = {}
    for line in listed.decode().splitlines():
        commit, *its_parents = line.split()
        parents[commit] = its_parents
    return parents


def stand_in(repo: Path, tip: str, bases: list[str]) -> str:
    """Return a commit that has the tip's files, and from which git finds these merge bases."""
    if bases == [tip]:
        return tip
    parents = [word for base in dict.fromkeys(bases) for word in ("-p", base)]
    return git.run(repo, "commit-tree", f"{tip}^{{tree}}", *parents, "-m", "Stand-in", env=snapshots.NOBODY)


def merged_tree(repo: Path, tip: str, commit: str, bases: list[str]) -> str:
    """Return the tip's tree with the work that the commit adds to the bases. Raises Conflict."""
    return snapshots.merge_trees(repo, stand_in(repo, tip, bases), commit)


def commit(repo: Path, tree: str, tip: str, message: str, sources: list[str], sign: bool) -> str:
    """Make the commit that follows the tip, and names the commits that its work is from."""
    text = f"{message.rstrip()}\n{TRAILER}: {' '.join(dict.fromkeys(sources))}\n"
    return snapshots.commit(repo, tree, [tip], text, sign)
