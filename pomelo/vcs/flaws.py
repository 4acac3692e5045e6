"""What keeps the state of a ticket's checkout from being its result, in words for the agent that can mend it."""

from dataclasses import dataclass
from pathlib import Path

from pomelo.core.records import Checkout
from pomelo.vcs import clones, git, snapshots, staging, submodules, worktrees

_UNFINISHED = {"rebase-merge": "a rebase", "rebase-apply": "a rebase or `git am`", "sequencer": "a cherry-pick"}
_LINK = "120000"
_TRACES_OF_A_MERGE = ("ORIG_HEAD", "MERGE_HEAD", "AUTO_MERGE", "MERGE_MSG")


@dataclass
class Flaw:
    """One thing that is wrong with a checkout, and what the agent can do about it."""

    what: str
    advice: str
    unsaved: str | None = None  # the work that would be lost with the checkout


def of_history(checkout: Path, branch: str, start: str, head: str) -> list[Flaw]:
    """Return the operations that are half done, and work that was put aside or left behind."""
    found = []
    for folder, operation in _UNFINISHED.items():
        if (git.git_dir(checkout) / folder).exists():
            found.append(Flaw(f"{operation} is unfinished", "Finish it or abort it."))
    if git.branch(checkout) != branch:
        tip = git.commit_of(checkout, f"refs/heads/{branch}") or start
        if not git.is_ancestor(checkout, tip, head):
            what = f"its agent left the branch at {tip[:12]}, and ended on a commit without that"
            found.append(Flaw(what, f"Bring your work back to {branch}."))
    if clones.new_stash(checkout):
        advice = "Pop it if it is part of the work, and drop it otherwise."
        found.append(Flaw("changes are left in the stash", advice, "its stash"))
    return found


def of_rewinding(checkout: Path, start: str, head: str, tree: str) -> list[Flaw]:
    """Return the earlier work that a commit would undo, for a HEAD that lacks `start`, as after a reset."""
    fork = git.attempt(checkout, "merge-base", start, head).stdout.strip()
    if not fork:
        return []
    changed_before = snapshots.differences(checkout, fork, start)
    changed_now = snapshots.differences(checkout, fork, tree)
    lost = changed_before.keys() - changed_now.keys()
    if not lost:
        return []
    what = f"its agent dropped commits that the ticket started from, which would undo their change to {min(lost)}"
    return [Flaw(what, f"Merge {start[:12]} back in. If the ticket asks to undo them, then use `git revert`.")]


def of_links(checkout: Path, differences: dict[str, snapshots.Difference]) -> list[Flaw]:
    """Return the links that name the checkout's own place. They work in a check, and nowhere once that is gone."""
    found = []
    for path, difference in differences.items():
        link = checkout / path
        if difference.new.startswith(_LINK) and link.is_symlink() and link.readlink().is_relative_to(checkout):
            what = f"{path} links to an absolute path in the ticket's temporary folder"
            found.append(Flaw(what, "Make it relative, or delete it."))
    return found


def of_worktrees(checkout: Path) -> list[Flaw]:
    """Return the work in the worktrees that the agent added to its clone, which end with that clone."""
    found = []
    for pointer in sorted(git.git_dir(checkout).glob("worktrees/*/gitdir")):
        folder = (pointer.parent / pointer.read_text().strip()).parent
        if git.is_checkout(folder) and worktrees.unsaved(Checkout(repo=str(checkout), path=str(folder))):
            advice = "Bring it into your own folder if it is part of the work, and then remove that worktree."
            found.append(Flaw(f"work is left in the worktree {folder}", advice, f"the work in {folder}"))
    return found


def of_conflicts(index: staging.Index, tree: str, bases: list[str], in_new_files: bool) -> list[Flaw]:
    """Return the unresolved conflicts.

    `bases` are the commits of others that the work builds on. Markers that one of them has are not the agent's.
    Without `in_new_files`, a new file with markers is taken for a sample of a conflict.
    """
    checkout = index.checkout
    unresolved = set(_untouched(index, tree))
    marked = _with_markers(checkout, bases[0], tree, in_new_files)
    for base in bases[1:]:
        marked &= _with_markers(checkout, base, tree, in_new_files)
    advice = (
        "Resolve the conflict, leave no marker, and `git add` the file. "
        "If it is meant to hold markers, give it `conflict-marker-size=32` in .gitattributes."
    )
    return [Flaw(f"{path} has an unresolved conflict", advice) for path in sorted(unresolved | marked)]


def has_merged(index: staging.Index) -> bool:
    """Return whether git has run anything in the checkout that can leave conflict markers."""
    folder = git.git_dir(index.checkout)
    return bool(index.unmerged) or any((folder / name).exists() for name in _TRACES_OF_A_MERGE)


def of_repositories(index: staging.Index, differences: dict[str, snapshots.Difference]) -> list[Flaw]:
    """Return the work in submodules and in other repositories, of which a commit holds only an id."""
    checkout = index.checkout
    changed = [path for path, difference in differences.items() if difference.new.startswith(submodules.GITLINK)]
    names = dict.fromkeys([*index.gitlinks, *changed, *index.unborn])
    if not names:
        return []
    declared = submodules.declared(checkout)
    of_set_up = staging.set_up_of(checkout).in_submodules
    found = []
    for name in names:
        folder = checkout / name
        edited = [path for path, time in submodules.edits(folder).items() if of_set_up.get(path) != time]
        if name in index.unborn or (name in changed and name not in declared and git.is_checkout(folder)):
            advice = f"Delete {name}/.git to have its files committed, or have git ignore it."
            found.append(Flaw(f"{name} is a repository of its own", advice, name))
        elif edited:
            path = str(Path(edited[0]).relative_to(checkout))
            advice = "A commit of this repository cannot hold that. Undo it, and make the change outside the submodule."
            found.append(Flaw(f"{path} is changed inside the submodule {name}", advice, path))
        elif name in changed and _is_on_its_own_commit(folder):
            advice = "Nobody else could check that out. Put the submodule on a commit that its remote has."
            found.append(Flaw(f"the submodule {name} is on a commit that its remote lacks", advice, name))
    return found


def beside_repositories(folder: Path, known: list[Path]) -> list[Flaw]:
    """Return the files that lie beside a project's several repositories. `known` are its checkouts and copies."""
    strays = [path.name for path in folder.iterdir() if not any(other.is_relative_to(path) for other in known)]
    return [Flaw(f"{name} is in none of the repositories", "Move it into one, or delete it.", name) for name in strays]


def _is_on_its_own_commit(submodule: Path) -> bool:
    return git.is_checkout(submodule) and submodules.was_moved(submodule) and not submodules.is_published(submodule)


def _untouched(index: staging.Index, tree: str) -> list[str]:
    """Return the conflicts that have no markers, as in a binary or a deleted file, and are still one side's version."""
    if not index.unmerged:
        return []
    listed = git.run(index.checkout, "ls-tree", "-z", tree, "--", *index.unmerged, env={"GIT_LITERAL_PATHSPECS": "1"})
    entries = [entry.split("\t", 1) for entry in listed.split("\0") if entry]
    return [path for summary, path in entries if summary.split()[2] in index.unmerged.get(path, ())]


def _with_markers(checkout: Path, base: str, tree: str, in_new_files: bool) -> set[str]:
    """Return the files that have gained an opening marker. One that means to sets its `conflict-marker-size`."""
    kinds = "--diff-filter=d" if in_new_files else "--diff-filter=M"
    options = ("-r", "-z", "--name-only", "--no-renames", kinds, "--pickaxe-regex", "-S^<{7}([[:space:]]|$)")
    changed = git.run(checkout, "diff-tree", *options, base, tree)
    found = set()
    for path in filter(None, changed.split("\0")):
        checked = git.attempt(checkout, "diff-tree", "--check", base, tree, "--", f":(literal){path}")
        if "leftover conflict marker" in checked.stdout:
            found.add(path)
    return found
