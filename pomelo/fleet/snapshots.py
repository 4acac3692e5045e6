"""A worktree's content as commits, made without touching its index, its branch or its hooks."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.fleet import packs
from pomelo.workspaces import git

NOBODY = {
    f"GIT_{who}_{part}": value
    for who in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Pomelo"), ("EMAIL", "pomelo@localhost"))
}
_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames")


class Conflict(Exception):
    def __init__(self, files: list[str]) -> None:
        self.files = files


def tree_of(checkout: Path, left_out: list[str], env: dict[str, str], undone: dict[str, bytes] | None = None) -> str:
    """All that `git add --all` would take, less the files `left_out`. Those `undone` get the given mode and id."""
    with tempfile.TemporaryDirectory() as folder:
        env = {**env, "GIT_INDEX_FILE": f"{folder}/index"}
        with suppress(FileNotFoundError):  # with its time, by which git knows what it must read again
            shutil.copy2(git.git_dir(checkout) / "index", env["GIT_INDEX_FILE"])
        git.run(checkout, "add", "--all", env=env)
        if left_out:
            names = b"\0".join(map(os.fsencode, left_out))
            git.pipe(checkout, "update-index", "--force-remove", "-z", "--stdin", stdin=names, env=env)
        if undone:
            entries = b"".join(b"%s\t%s\0" % (entry, os.fsencode(path)) for path, entry in undone.items())
            git.pipe(checkout, "update-index", "-z", "--index-info", stdin=entries, env=env)
        return git.run(checkout, "write-tree", env=env)


def parent_of(checkout: Path, start: str, left_out: list[str]) -> str:
    """The agent's own commits stay, unless they have lost `start` or hold a file that must be left out."""
    head = git.commit_of(checkout, "HEAD") or start
    if head == start or not packs.is_ancestor(checkout, start, head):
        return start
    if left_out:
        touched = git.run(checkout, "log", "-m", "-z", "--format=", "--no-renames", "--name-only", f"{start}..{head}")
        return head if set(touched.split("\0")).isdisjoint(left_out) else start
    return head


def commit(repo: Path, tree: str, parents: list[str], message: str, env: dict[str, str]) -> str:
    """The only parent itself, if the tree is the same."""
    if len(parents) == 1 and git.run(repo, "rev-parse", f"{parents[0]}^{{tree}}") == tree:
        return parents[0]
    words = ["commit-tree", tree, *(word for parent in parents for word in ("-p", parent))]
    text = message.replace("\0", "").encode()
    try:
        return git.pipe(repo, *words, stdin=text, env=env).decode().strip()
    except PomeloError:  # the machine's user has not told git a name
        return git.pipe(repo, *words, stdin=text, env=env | NOBODY).decode().strip()


def merge(repo: Path, commits: list[str], message: str, env: dict[str, str]) -> str:
    """A commit that has the work of all of them. Raises Conflict."""
    ours, *others = dict.fromkeys(commits)
    for theirs in others:
        if packs.is_ancestor(repo, ours, theirs):
            ours = theirs
        elif not packs.is_ancestor(repo, theirs, ours):
            done = git.attempt(repo, "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
            tree, *files = done.stdout.strip("\0\n").split("\0")
            if done.returncode == 1 and tree:
                raise Conflict(files)
            if done.returncode:
                said = done.stderr.partition("\n")[0]
                raise PomeloError(f"cannot merge {theirs[:12]} (that takes git 2.38 or newer): {said}")
            ours = commit(repo, tree, [ours, theirs], message, env)
    return ours


def changes(repo: Path, start: str, end: str) -> dict[str, str]:
    """Each changed path, with its new mode."""
    words = git.run(repo, "diff-tree", "-r", "-z", "--no-renames", start, end).split("\0")
    return {path: modes.split()[1] for modes, path in zip(words[::2], words[1::2], strict=False)}


def diff(repo: Path, name: str, start: str, end: str, binary: bool = True) -> str:
    """`name` is the repository's folder in the workspace."""
    prefixes = [f"--{side}-prefix={letter}/{name and name + '/'}" for side, letter in (("src", "a"), ("dst", "b"))]
    return git.pipe(repo, *_DIFF, *prefixes, *["--binary"] * binary, start, end).decode(errors="replace")
