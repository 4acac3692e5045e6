"""Checking out a checkout's submodules, and finding the work in them that no commit of that checkout can hold."""

import logging
import re
from pathlib import Path

from pomelo.vcs import clones, git

GITLINK = "160000"
_FIRST_HEAD = "pomelo-head"  # in a submodule's git folder: the commit that was checked out for the workspace
log = logging.getLogger(__name__)


def check_out(repo: Path, checkout: Path) -> None:
    """Check out the submodules. One that `repo` has is cloned from there, with no network. Git fetches the others."""
    for name, commit in _recorded(checkout).items():
        source = repo / name
        path = checkout / name
        if not path.is_dir() or any(path.iterdir()):  # outside a sparse checkout, or brought by a hook
            continue
        if git.is_checkout(source):
            _clone(source, path, commit)
        else:
            done = git.attempt(checkout, "submodule", "update", "--quiet", "--init", "--recursive", "--", name)
            if done.returncode:  # the user does without it too
                log.warning("%s is not checked out: %s", path, git.complaint(done.stderr))
        if git.is_checkout(path):
            (git.git_dir(path) / _FIRST_HEAD).write_text(commit)


def present(checkout: Path) -> list[Path]:
    """Return the submodules that are checked out, at every depth."""
    found = []
    for name in _recorded(checkout):
        if git.is_checkout(checkout / name):
            found += [checkout / name, *present(checkout / name)]
    return found


def declared(checkout: Path) -> set[str]:
    """Return the paths that `.gitmodules` names."""
    listed = git.attempt(checkout, "config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    return {entry.partition("\n")[2] for entry in listed.stdout.split("\0") if entry}


def was_moved(submodule: Path) -> bool:
    """Return whether someone has put the submodule on another commit since it was checked out, or added it."""
    return _first_head(submodule) != git.commit_of(submodule, "HEAD")


def is_published(submodule: Path) -> bool:
    """Return whether one of the submodule's remotes has the commit that it is on."""
    return not git.run(submodule, "rev-list", "--max-count=1", "HEAD", "--not", "--remotes")


def has_own_commits(submodule: Path) -> bool:
    """Return whether deleting the submodule would lose a commit."""
    if clones.is_private(submodule):
        return bool(clones.stash(submodule) or clones.own_commits(submodule, [_first_head(submodule)]))
    return bool(git.run(submodule, "rev-list", "--max-count=1", "HEAD", "--branches", "--not", "--remotes", "--tags"))


def edits(submodule: Path) -> dict[str, int]:
    """Return the uncommitted files in a submodule's folder, each with the time of its last change."""
    if git.is_checkout(submodule):
        paths = git.uncommitted(submodule)
    else:
        paths = [path for path in submodule.rglob("*") if not path.is_dir()]
    found = {}
    for path in paths:
        try:
            found[str(path)] = path.lstat().st_mtime_ns
        except FileNotFoundError:  # the edit is its deletion
            found[str(path)] = 0
    return found


def _first_head(submodule: Path) -> str:
    try:
        return (git.git_dir(submodule) / _FIRST_HEAD).read_text()
    except FileNotFoundError:
        return ""


def _recorded(checkout: Path) -> dict[str, str]:
    """Return the commit that the index has for each submodule."""
    if not (checkout / ".gitmodules").exists():
        return {}
    listed = git.attempt(checkout, "ls-files", "--stage", "-z").stdout
    entries = re.findall(rf"(?:^|\0){GITLINK} (\w+) 0\t([^\0]+)", listed)
    return {name: commit for commit, name in entries}


def _clone(source: Path, path: Path, commit: str) -> None:
    clones.prepare(source, path)
    if not git.commit_of(path, commit):
        git.attempt(path, "fetch", "--quiet")
    if not git.commit_of(path, commit):
        git.run(path, "fetch", "--quiet", "origin", commit)
    clones.check_out(path, commit, None)
    check_out(source, path)
