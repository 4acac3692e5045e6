"""Judging how a merge's conflicts were resolved: no marker may be left, and neither side's change may be dropped.

Whether a rewritten line means the right thing is for a check and a reviewer to say. This finds what needs no judgement,
such as `git checkout --ours`, `git merge -s ours`, or a file that has only one side's half of each conflict.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

from pomelo.vcs import git, snapshots, staging
from pomelo.vcs.flaws import Flaw

Lines = Counter[bytes]
Side = Literal["ours", "theirs"]
_MARKER = re.compile(rb"(<{7,}|>{7,}|\|{7,})( .*)?|={7}", re.DOTALL)
_WORD = re.compile(rb"\w+")


class Resolution:
    """The tree that someone has left after merging `theirs` into `ours`, beside what git makes of that merge."""

    def __init__(self, checkout: Path, ours: str, theirs: str, tree: str) -> None:
        self._checkout = checkout
        self._sides: dict[Side, str] = {"ours": ours, "theirs": theirs}
        self._tree = tree
        self._automatic, conflicts = snapshots.attempt_merge(checkout, ours, theirs)
        self.conflicts = conflicts or []
        self._edits = snapshots.differences(checkout, self._automatic, tree)
        self._base = git.run(checkout, "merge-base", ours, theirs)
        self._old_names = _renames(checkout, self._base, self._automatic)

    def merged_tree(self) -> str:
        """Return git's own merge with the resolved files in it. An edit to any other file is no part of the merge."""
        resolved = {path: edit.new for path, edit in self._edits.items() if path in self.conflicts}
        return staging.tree_with(self._checkout, self._automatic, resolved)

    def flaws(self) -> list[Flaw]:
        found = []
        for path, result in self._results.items():
            base, ours, theirs = self._versions(path)
            if any(_MARKER.fullmatch(line) for line in result - (ours + theirs - base)):
                found.append(Flaw(f"{path} has an unresolved conflict", "Resolve it, and leave no marker."))
                continue
            for side in self._dropped(result, base, ours, theirs):
                what = f"{path} has lost the change that {self._sides[side][:12]} made to it"
                found.append(Flaw(what, "Keep the work of both sides."))
        return found

    def dropped_in_conflicts(self) -> list[tuple[str, Side]]:
        """Return the files in conflict that have lost a change, each with the side that had made it."""
        found = []
        for path in self.conflicts:
            found += [(path, side) for side in self._dropped(self._results[path], *self._versions(path))]
        return found

    @cached_property
    def _results(self) -> dict[str, Lines]:
        return {path: self._read(self._tree, path) for path in sorted({*self.conflicts, *self._edits})}

    @cached_property
    def _kept(self) -> set[bytes]:
        """The lines of all results, since a change may move to another file."""
        return {line for lines in self._results.values() for line in lines}

    def _versions(self, path: str) -> list[Lines]:
        """Return the file as the base, ours and theirs have it."""
        return [self._read_or_renamed(commit, path) for commit in (self._base, *self._sides.values())]

    def _dropped(self, result: Lines, base: Lines, ours: Lines, theirs: Lines) -> list[Side]:
        sides: list[Side] = []
        if _is_dropped(set(base), set(ours), set(theirs), set(result), self._kept):
            sides.append("ours")
        if _is_dropped(set(base), set(theirs), set(ours), set(result), self._kept):
            sides.append("theirs")
        return sides

    def _read_or_renamed(self, commit: str, path: str) -> Lines:
        return self._read(commit, path) or self._read(commit, self._old_names.get(path, path), known_as=path)

    def _read(self, tree: str, path: str, known_as: str | None = None) -> Lines:
        """Return a file's lines, with one more for its mode and name. So only a missing file has none."""
        listed = git.run(self._checkout, "ls-tree", tree, "--", path, env={"GIT_LITERAL_PATHSPECS": "1"})
        if not listed:
            return Counter()
        mode, kind, object_id = listed.split()[:3]
        content = object_id.encode()
        if kind == "blob":
            content = git.pipe(self._checkout, "cat-file", "blob", object_id)
        lines = [line.strip() for line in content.splitlines()]
        return Counter([os.fsencode(f"\0{mode} {known_as or path}"), *filter(None, lines)])


def _is_dropped(base: set[bytes], side: set[bytes], other: set[bytes], result: set[bytes], kept: set[bytes]) -> bool:
    """Return whether the result undoes a change of one side, and has nothing in its place."""
    missing = side - base - kept
    restored = (base - side) & result
    rewritten = result - base - side - other
    if not rewritten:
        return bool(missing or restored)
    own_words = _words(missing) - _words(base | other)
    return bool(own_words) and other - base <= result and own_words.isdisjoint(_words(kept))


def _words(lines: Iterable[bytes]) -> set[bytes]:
    return {word for line in lines for word in _WORD.findall(line)}


def _renames(checkout: Path, start: str, end: str) -> dict[str, str]:
    """Return the old name of each renamed file, by its new one."""
    options = ("-r", "-z", "--name-status", "--find-renames", "--diff-filter=R")
    words = os.fsdecode(git.pipe(checkout, "diff-tree", *options, start, end)).split("\0")
    return dict(zip(words[2::3], words[1::3], strict=True))
