"""Putting a checkout's files into an index of Pomelo's own, so that the agent's index and branch stay as they are."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.vcs import git, snapshots, submodules

_SET_UP_FILE = "pomelo-set-up"  # in the checkout's git folder
# The lines of `git ls-files -v --stage` that need attention: all but plain, merged files.
_UNUSUAL = re.compile(rb"(?:^|\0)(?!H 1[02])(\w) (\d+) (\w+) (\d)\t([^\0]+)")


@dataclass
class Index:
    """A scratch index that holds the work in a checkout."""

    checkout: Path
    env: dict[str, str]  # it points git at this index
    unmerged: dict[str, set[str]] = field(default_factory=dict)  # the versions of each path that git left in conflict
    gitlinks: list[str] = field(default_factory=list)  # the paths of submodules and of other repositories
    unborn: list[str] = field(default_factory=list)  # repositories with no commit, which git cannot add

    def tree(self) -> str:
        """Store the index as a tree, and return its id."""
        return git.run(self.checkout, "write-tree", env=self.env)

    def put(self, entries: dict[str, str]) -> None:
        """Give each path a mode and an id, as in a `snapshots.Difference`. A mode of zeros removes the path."""
        if entries:
            lines = b"".join(os.fsencode(f"{entry}\t{path}\0") for path, entry in entries.items())
            git.pipe(self.checkout, "update-index", "-z", "--index-info", stdin=lines, env=self.env)

    def update(self, option: str, paths: Iterable[str]) -> None:
        """Apply an option of `git update-index` to the paths."""
        names = b"\0".join(map(os.fsencode, paths))
        if names:
            git.pipe(self.checkout, "update-index", option, "-z", "--stdin", stdin=names, env=self.env)


@dataclass
class SetUp:
    """What a workspace's set-up commands did to one checkout. None of it is the ticket's work."""

    files: dict[str, str] = field(default_factory=dict)  # the mode and id that it left at each path
    in_submodules: dict[str, int] = field(default_factory=dict)  # as `submodules.edits` gives them
    beside: list[str] = field(default_factory=list)  # in the folder that holds a project's several repositories
    ignored: list[str] = field(default_factory=list)  # the files, and the folders with a slash, that git ignored then


@contextmanager
def staged(checkout: Path, left_out: list[str]) -> Iterator[Index]:
    """Yield an index of all that `git add --all` would take, less the files `left_out` and what the set-up wrote."""
    with tempfile.TemporaryDirectory() as folder:
        index = Index(checkout, {"GIT_INDEX_FILE": f"{folder}/index"})
        with suppress(FileNotFoundError):  # with its time, by which git knows what it must read again
            shutil.copy2(git.git_dir(checkout) / "index", index.env["GIT_INDEX_FILE"])
        unmoved = _read_entries(index)
        _add_all(index)
        index.put(unmoved)
        index.update("--force-remove", left_out)
        _undo_set_up(index)
        yield index


def tree_with(checkout: Path, commit: str, entries: dict[str, str]) -> str:
    """Return the tree of a commit, with these entries put in it as by `Index.put`."""
    with tempfile.TemporaryDirectory() as folder:
        index = Index(checkout, {"GIT_INDEX_FILE": f"{folder}/index"})
        git.run(checkout, "read-tree", commit, env=index.env)
        index.put(entries)
        return index.tree()


def note_set_up(checkout: Path, left_out: list[str], beside: list[str]) -> None:
    """Record what differs from HEAD, once the set-up commands have run."""
    (git.git_dir(checkout) / _SET_UP_FILE).unlink(missing_ok=True)
    with staged(checkout, left_out) as index:
        differences = snapshots.differences(checkout, "HEAD", index.tree())
    record = SetUp({path: difference.new for path, difference in differences.items()}, beside=beside)
    options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored = os.fsdecode(git.pipe(checkout, "ls-files", *options))
    record.ignored = [name for name in ignored.split("\0") if name]
    for name in index.gitlinks:
        record.in_submodules |= submodules.edits(checkout / name)
    (git.git_dir(checkout) / _SET_UP_FILE).write_text(json.dumps(vars(record)))


def discard_set_up(checkout: Path, paths: Iterable[str]) -> None:
    """Undo what the set-up wrote at any of these paths, unless someone has written there since."""
    left = set_up_of(checkout).files
    for path in left.keys() & set(paths):
        file = checkout / path
        if file.is_file() and left[path].endswith(git.run(checkout, "hash-object", "--", path)):
            file.unlink()
            git.attempt(checkout, "checkout-index", "--index", "--", path)  # it fails for a file that git never had


def set_up_of(checkout: Path) -> SetUp:
    """Return what `note_set_up` recorded for the checkout. It is empty if nothing was."""
    try:
        return SetUp(**json.loads((git.git_dir(checkout) / _SET_UP_FILE).read_text()))
    except FileNotFoundError:
        return SetUp()


def _read_entries(index: Index) -> dict[str, str]:
    """Note conflicts and submodules, and have git look again at the files that it was told not to.

    Returns the entries of the submodules that nobody has moved. A merge changes their entries and not their folders,
    and `git add` would take that change back.
    """
    checkout = index.checkout
    assumed = []
    skipped = []
    unmoved = {}
    listed = git.pipe(checkout, "ls-files", "-v", "--stage", "-z", env=index.env)
    for fields in _UNUSUAL.findall(listed):
        tag, mode, object_id, stage, name = map(os.fsdecode, fields)
        if stage != "0":
            index.unmerged.setdefault(name, set()).add(object_id)
        elif mode == submodules.GITLINK:
            index.gitlinks.append(name)
            if git.is_checkout(checkout / name) and not submodules.was_moved(checkout / name):
                unmoved[name] = f"{mode} {object_id}"
        if tag.islower():
            assumed.append(name)
        if tag in "Ss" and os.path.lexists(checkout / name):
            skipped.append(name)
    index.update("--no-assume-unchanged", assumed)
    index.update("--no-skip-worktree", skipped)
    return unmoved


def _add_all(index: Index) -> None:
    """Run `git add --all`. A nested repository with no commit would fail it, and is noted and left out."""
    command = ["add", "--all"]
    if (git.git_dir(index.checkout) / "info/sparse-checkout").exists():
        command.append("--sparse")  # else git skips a new file outside the patterns
    try:
        git.run(index.checkout, *command, env=index.env)
    except PomeloError:  # also if a file vanished meanwhile
        untracked = git.run(index.checkout, "ls-files", "--others", "--exclude-standard", "-z", env=index.env)
        nested = [name.rstrip("/") for name in untracked.split("\0") if name.endswith("/")]
        index.unborn = [name for name in nested if not git.commit_of(index.checkout / name, "HEAD")]
        excluded = [f":(exclude,literal){name}" for name in index.unborn]
        git.run(index.checkout, *command, "--", ".", *excluded, env=index.env)


def _undo_set_up(index: Index) -> None:
    """Take each file that is still as the set-up left it as HEAD has it, unless the agent has staged it."""
    set_up = set_up_of(index.checkout)
    if not set_up.files and not set_up.ignored:
        return
    staged_by_agent = git.run(index.checkout, "diff-index", "--cached", "--name-only", "-z", "HEAD").split("\0")
    differences = snapshots.differences(index.checkout, "HEAD", index.tree())
    untouched = {path for path, difference in differences.items() if set_up.files.get(path) == difference.new}
    added = [path for path, difference in differences.items() if difference.is_new]
    untouched.update(_no_longer_ignored(index.checkout, set_up, added))
    index.put({path: differences[path].old for path in untouched.difference(staged_by_agent)})


def _no_longer_ignored(checkout: Path, set_up: SetUp, added: list[str]) -> list[str]:
    """Return the set-up's files that `.gitignore` no longer covers, and that nobody has written since."""
    ignored = {name.rstrip("/") for name in set_up.ignored}
    set_up_at = (git.git_dir(checkout) / _SET_UP_FILE).stat().st_mtime_ns
    found = []
    for path in added:
        if path in ignored or not ignored.isdisjoint(map(str, Path(path).parents)):
            with suppress(FileNotFoundError):
                if (checkout / path).lstat().st_mtime_ns <= set_up_at:
                    found.append(path)
    return found
