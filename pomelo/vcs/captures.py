"""Reading a checkout as the tree and parents of a commit, less the copied files and their secrets."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.vcs import authorship, copies, flaws, git, snapshots, staging
from pomelo.vcs.flaws import Flaw


@dataclass
class Capture:
    """The work in one checkout."""

    repo: Path
    checkout: Path
    left_out: list[str]  # the copied files
    tree: str
    parents: list[str]
    head: str
    changed: list[str]  # the paths that differ from the commit that the work started from
    changes_anything: bool  # a merge is a change even if the files stay the same
    is_committed: bool  # the only parent has this tree
    hooks: Path  # the folder of git's hooks
    withheld: dict[str, str]  # the paths whose changes the tree lacks, and what each holds
    flaws: list[Flaw]

    def commit(self, message: str, sign: bool = False, also_after: str | None = None) -> str:
        """Return a commit of the work, on none of the checkout's branches. `also_after` is one more parent."""
        parents = self.parents
        if also_after:
            parents = [*parents, also_after]
        parents = list(dict.fromkeys(parents))
        if self.is_committed and len(parents) == 1:
            return parents[0]
        return snapshots.commit(self.repo, self.tree, parents, message, sign, self.checkout)

    def ignored_among(self, files: set[Path]) -> list[Path]:
        """Return those of the files that are in this checkout, and that the tree lacks because git ignores them."""
        root = self.checkout.resolve()
        names = {str(path.relative_to(root)) for path in files if path.is_relative_to(root) and path.is_file()}
        missing = names.difference(self.changed, self.left_out)
        if not missing:
            return []
        options = ("-z", "--others", "--ignored", "--exclude-standard")
        listed = git.run(root, "ls-files", *options, "--", *missing, env={"GIT_LITERAL_PATHSPECS": "1"})
        return [self.checkout / name for name in listed.split("\0") if name]


def read(
    repo: Path,
    checkout: Path,
    *,
    branch: str,
    start: str | None,
    copied: copies.Copies,
    left_out: list[str],
    agent_commits: list[str],
    needs_signatures: bool,
    find_flaws: bool,
) -> Capture:
    """Return the work that a checkout of `repo` has gained since `start`, which is its HEAD if None.

    `agent_commits` are those that the agent made in earlier clones. With `needs_signatures`, the agent's own commits
    stay only if they are signed.
    """
    if not (checkout / ".git").exists():  # git would take a repository further up for it
        raise PomeloError(f"{checkout} is no longer a git repository")
    start = start or git.run(checkout, "rev-parse", "HEAD")
    hooks, head, head_tree = _describe(checkout, start)
    search = copies.Search(copied, checkout, start)
    history = _History(checkout, branch, search, left_out, [head, *_being_merged(checkout)], agent_commits)
    with staging.staged(checkout, left_out) as index:
        tree = index.tree()
        differences = snapshots.differences(checkout, start, tree)
        leaks = search.in_changes(differences)
        if leaks:
            index.put({path: differences[path].old for path in leaks})
            tree = index.tree()

    parents = history.parents(needs_signatures)
    parents_tree = head_tree
    if parents != [head] or not head_tree:
        parents_tree = git.run(checkout, "rev-parse", f"{parents[0]}^{{tree}}")
    return Capture(
        repo=repo,
        checkout=checkout,
        left_out=left_out,
        tree=tree,
        parents=parents,
        head=head,
        changed=list(differences),
        changes_anything=bool(differences or history.brought_in),
        is_committed=len(parents) == 1 and tree == parents_tree,
        hooks=hooks,
        withheld=leaks,
        flaws=_find_flaws(history, index, tree, differences) if find_flaws else [],
    )


def _describe(checkout: Path, start: str) -> tuple[Path, str, str | None]:
    """Return the folder of the checkout's hooks, its HEAD and that one's tree. An unborn HEAD counts as `start`."""
    described = git.attempt(checkout, "rev-parse", "--git-path", "hooks", "HEAD", "HEAD^{tree}")
    hooks, *revisions = described.stdout.splitlines() or [""]
    if described.returncode:
        return checkout / hooks, start, None
    head, head_tree = revisions
    return checkout / hooks, head, head_tree


def _being_merged(checkout: Path) -> list[str]:
    try:
        return (git.git_dir(checkout) / "MERGE_HEAD").read_text().split()
    except FileNotFoundError:
        return []


def _find_flaws(
    history: "_History", index: staging.Index, tree: str, differences: dict[str, snapshots.Difference]
) -> list[Flaw]:
    checkout = history.checkout
    start = history.start
    head = history.tips[0]
    found = flaws.of_history(checkout, history.branch, start, head)
    found += flaws.of_repositories(index, differences)
    found += flaws.of_links(checkout, differences)
    found += flaws.of_worktrees(checkout)
    if not history.has_start:
        found += flaws.of_rewinding(checkout, start, head, tree)
    may_have_merged = head != start or flaws.has_merged(index)
    # `patch --merge` and `git merge-file` leave no trace but their markers, which are in files that were there.
    if may_have_merged or not all(difference.is_new for difference in differences.values()):
        theirs = [commit for commit in history.brought_in if not history.agents_commits([commit])]
        found += flaws.of_conflicts(index, tree, [start, *theirs], in_new_files=may_have_merged)
    return found


@dataclass
class _History:
    """The commits that a checkout has gained since the work started."""

    checkout: Path
    branch: str
    search: copies.Search
    left_out: list[str]
    tips: list[str]  # HEAD, and what is being merged into it
    remembered: list[str]  # the agent's commits, also those of its earlier clones

    @property
    def start(self) -> str:
        return self.search.start

    @cached_property
    def has_start(self) -> bool:
        return any(git.is_ancestor(self.checkout, self.start, tip) for tip in self.tips)

    @cached_property
    def brought_in(self) -> list[str]:
        """The newest commits of other branches that were merged, or that the work was rebased on."""
        if self.tips == [self.start]:
            return []
        walked = self._list_own_commits("--boundary").split()
        theirs = [line[1:] for line in walked if line.startswith("-")]
        theirs += [tip for tip in self.tips if tip not in walked]
        newest = git.run(self.checkout, "merge-base", "--independent", self.start, *theirs).split()
        return [commit for commit in newest if commit != self.start]

    def parents(self, needs_signatures: bool) -> list[str]:
        """Return the parents for a commit of the work.

        The agent's commits stay if they can. Otherwise they become one, which keeps what they merged.
        """
        can_stay = self.has_start and all(self._is_clean(tip) for tip in self.tips)
        if can_stay and not (needs_signatures and self._has_unsigned()):
            return self.tips
        merged = [commit for commit in self.brought_in if self._is_clean(commit)]
        return [self.start, *merged]

    def agents_commits(self, tips: list[str]) -> list[str]:
        return authorship.agents_commits(self.checkout, self.start, tips, self.remembered)

    def _is_clean(self, commit: str) -> bool:
        return self.search.is_clean(commit, self.left_out)

    def _has_unsigned(self) -> bool:
        if self.tips == [self.start]:
            return False
        for commit in self._list_own_commits("--header").split("\0"):
            headers = commit.partition("\n\n")[0]
            if commit and "\ngpgsig" not in headers:
                return True
        return False

    @cached_property
    def _own_branches(self) -> set[str]:
        with_agents_commits = authorship.branches_with(self.checkout, self.agents_commits(self.tips))
        checked_out = git.branch(self.checkout) or self.branch
        return {self.branch, checked_out, *with_agents_commits}

    def _list_own_commits(self, option: str) -> str:
        own = [f"--exclude={name}" for name in self._own_branches]
        others = [self.start, *own, "--branches", "--remotes", "--glob=refs/pomelo"]
        return git.run(self.checkout, "rev-list", option, *self.tips, "--not", *others, "--")
