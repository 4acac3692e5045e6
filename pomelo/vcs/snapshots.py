"""Making, merging and comparing commits without touching any index or branch."""

import os
from dataclasses import dataclass
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.vcs import git

# The identity of a commit where the repository has none configured.
NOBODY = {
    "GIT_AUTHOR_NAME": "Pomelo",
    "GIT_AUTHOR_EMAIL": "pomelo@localhost",
    "GIT_COMMITTER_NAME": "Pomelo",
    "GIT_COMMITTER_EMAIL": "pomelo@localhost",
}
SIGNING_TIMEOUT_S = 120  # a key may wait for a passphrase that nobody types
_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames", "--submodule=short")


class Conflict(Exception):
    """Two commits cannot be merged, because both change these files."""

    def __init__(self, files: list[str]) -> None:
        self.files = files


class SigningFailed(PomeloError):
    """The project wants signed commits, and its key cannot be used."""


@dataclass
class Difference:
    """What two trees have at one path, each as a mode and an id with a space between them."""

    old: str
    new: str

    @property
    def is_new(self) -> bool:
        """Whether the earlier side lacks the path."""
        return self.old.startswith("000000")


def signs(repo: Path) -> bool:
    """Return whether `git commit` signs in the repository."""
    return git.is_on(git.settings(repo).get("commit.gpgsign"))


def commit(repo: Path, tree: str, parents: list[str], message: str, sign: bool, clone: Path | None = None) -> str:
    """Make a commit with the name and the key that the repository's settings give, and return its id.

    With `clone`, the objects are that checkout's. Its own settings are not used, since an agent can change them.
    """
    words = ["commit-tree", tree]
    for parent in parents:
        words += ["-p", parent]
    if sign:
        words.append("-S")
    env = {"GIT_OBJECT_DIRECTORY": str(git.common_dir(clone or repo) / "objects")}
    text = message.replace("\0", "").encode()
    try:
        return _commit_tree(repo, words, text, env)
    except PomeloError as error:
        if sign:
            raise SigningFailed(f"its commit cannot be signed: {error}") from None
        raise


def _commit_tree(repo: Path, words: list[str], text: bytes, env: dict[str, str]) -> str:
    try:
        made = git.pipe(repo, *words, stdin=text, env=env, timeout=SIGNING_TIMEOUT_S)
    except PomeloError as error:
        if "identity unknown" not in error.message and "empty ident" not in error.message:
            raise
        made = git.pipe(repo, *words, stdin=text, env=env | NOBODY, timeout=SIGNING_TIMEOUT_S)
    return made.decode().strip()


def merge(repo: Path, commits: list[str], message: str) -> str:
    """Return a commit that has the work of all of them. Raises Conflict."""
    ours, *others = dict.fromkeys(commits)
    for theirs in others:
        if git.is_ancestor(repo, ours, theirs):
            ours = theirs
        elif not git.is_ancestor(repo, theirs, ours):
            tree = merge_trees(repo, ours, theirs)
            ours = commit(repo, tree, [ours, theirs], message, signs(repo))
    return ours


def merge_trees(repo: Path, ours: str, theirs: str) -> str:
    """Return the tree that merging the two commits gives. Raises Conflict."""
    tree, conflicts = attempt_merge(repo, ours, theirs)
    if conflicts is not None:
        raise Conflict(conflicts)
    return tree


def attempt_merge(repo: Path, ours: str, theirs: str) -> tuple[str, list[str] | None]:
    """Return the merged tree, which may have conflict markers, and the files in conflict. A clean merge has None."""
    options = ("--write-tree", "--name-only", "--no-messages", "-z")
    done = git.attempt(repo, "merge-tree", *options, ours, theirs)
    tree, *files = done.stdout.strip("\0\n").split("\0")
    if done.returncode == 1 and tree:
        return tree, files
    if done.returncode == git.USAGE_STATUS:
        raise PomeloError(f"cannot merge {theirs[:12]}: that takes git 2.38 or newer")
    if done.returncode:
        raise PomeloError(f"cannot merge {theirs[:12]}: {git.complaint(done.stderr)}")
    return tree, None


def differences(repo: Path, start: str, end: str) -> dict[str, Difference]:
    """Return what two commits or trees have at each path where they differ."""
    listed = git.pipe(repo, "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", start, end)
    words = os.fsdecode(listed).split("\0")
    found = {}
    for summary, path in zip(words[::2], words[1::2], strict=False):
        old_mode, new_mode, old_id, new_id, _ = summary.removeprefix(":").split()
        found[path] = Difference(f"{old_mode} {old_id}", f"{new_mode} {new_id}")
    return found


def diff(repo: Path, name: str, start: str, end: str, binary: bool = True) -> str:
    """Return the whole patch, whatever the user's settings hide. `name` is the repository's folder in a workspace."""
    folder = f"{name}/" if name else ""
    options = [f"--src-prefix=a/{folder}", f"--dst-prefix=b/{folder}", "--ignore-submodules=none"]
    if binary:
        options.append("--binary")
    return git.pipe(repo, *_DIFF, *options, start, end, "--").decode(errors="replace")
