"""Reading a ticket's checkouts as the trees and parents of commits, less the copied files and their secrets."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.fleet.run import authorship, flaws
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.wire import Commits
from pomelo.vcs import copies, git, snapshots, staging


@dataclass
class Capture:
    """The work in one checkout."""

    repo: Path
    checkout: Path
    left_out: list[str]  # the copied files
    tree: str
    parents: list[str]
    head: str
    changed: list[str]  # the paths that differ from the ticket's start
    changes_anything: bool  # since the ticket's start; a merge is a change even if the files stay the same
    is_committed: bool  # the only parent has this tree
    hooks: Path  # the folder of git's hooks
    withheld: dict[str, str] = field(default_factory=dict)  # the paths whose changes it lacks, and what each holds
    problems: list[flaws.Flaw] = field(default_factory=list)

    def commit(self, message: str, sign: bool = False, also_after: str | None = None) -> str:
        """A commit in the checkout, on none of its branches."""
        parents = list(dict.fromkeys([*self.parents, *filter(None, [also_after])]))
        if self.is_committed and len(parents) == 1:
            return parents[0]
        return snapshots.commit(self.repo, self.tree, parents, message, sign, self.checkout)


Captures = dict[str, Capture]  # by repository


def capture(driver: TicketRun, signed: frozenset[str] = frozenset()) -> Captures:
    """In the repositories named in `signed`, the agent's own commits stay only if they are signed."""
    copied = copies.Copies(driver.workspace)
    found = {name: _capture(driver, name, copied, name in signed) for name in driver.checkouts}
    if driver.config.repos and not driver.work.placement.borrowed:
        folder = Path(driver.workspace.path)
        known = [*driver.checkouts.values(), *(folder / name for name in driver.workspace.copied)]
        known += [folder / name for name in staging.set_up_of(known[0]).beside]
        next(iter(found.values())).problems += flaws.beside_repositories(folder, known)
    return found


def commit_all(captures: Captures, message: str) -> Commits:
    return {name: taken.commit(message) for name, taken in captures.items()}


def changes_anything(captures: Captures) -> bool:
    return any(taken.changes_anything for taken in captures.values())


def withheld(captures: Captures) -> dict[str, str]:
    """By path in the workspace."""
    return {str(Path(name, path)): what for name, taken in captures.items() for path, what in taken.withheld.items()}


def problems(captures: Captures) -> list[flaws.Flaw]:
    return [flaw for taken in captures.values() for flaw in taken.problems]


def copied_into(driver: TicketRun, checkout: Path) -> list[str]:
    brought = [Path(driver.workspace.path, file) for file in driver.workspace.copied]
    return [str(path.relative_to(checkout)) for path in brought if path.is_relative_to(checkout)]


def diff(driver: TicketRun, binary: bool = True) -> str:
    """The ticket's changes. Until it has its commits, they are read from its files as those are now."""
    work = driver.work
    if work.git.commits:
        return diff_of(driver, driver.repos, work.git.commits, binary)
    with git.environment(lambda: driver.env):
        trees = {name: taken.tree for name, taken in capture(driver).items()}
        return diff_of(driver, driver.checkouts, trees, binary)


def diff_of(driver: TicketRun, folders: dict[str, Path], ends: Commits, binary: bool) -> str:
    start = driver.work.git.start
    return "".join(snapshots.diff(folder, name, start[name], ends[name], binary) for name, folder in folders.items())


def _capture(driver: TicketRun, name: str, copied: copies.Copies, needs_signatures: bool) -> Capture:
    checkout, branch = driver.checkouts[name], driver.ticket.workspace
    if not (checkout / ".git").exists():  # git would take a repository further up for it
        raise PomeloError(f"{checkout} is no longer a git repository")
    start = driver.work.git.start.get(name) or git.run(checkout, "rev-parse", "HEAD")
    described = git.attempt(checkout, "rev-parse", "--git-path", "hooks", "HEAD", "HEAD^{tree}")
    hooks, *rest = described.stdout.splitlines() or [""]
    head, head_tree = (start, "") if described.returncode else rest
    left_out = copied_into(driver, checkout)
    search = copies.Search(copied, checkout, start)
    history = _History(
        checkout, branch, search, left_out, [head, *_being_merged(checkout)], driver.work.git.agent_commits
    )
    with staging.staged(checkout, left_out) as index:
        tree = index.tree()
        differences = snapshots.differences(checkout, start, tree)
        leaks = search.in_changes(differences)
        if leaks:
            index.put({path: differences[path].old for path in leaks})
            tree = index.tree()
    parents = history.parents(needs_signatures)
    if parents != [head] or not head_tree:
        head_tree = git.run(checkout, "rev-parse", f"{parents[0]}^{{tree}}")
    brought_in = history.brought_in()
    taken = Capture(
        repo=driver.repos[name],
        checkout=checkout,
        left_out=left_out,
        tree=tree,
        parents=parents,
        head=head,
        changed=list(differences),
        changes_anything=bool(differences or brought_in),
        is_committed=len(parents) == 1 and tree == head_tree,
        hooks=checkout / hooks,
        withheld=leaks,
    )
    if not driver.work.placement.borrowed:
        taken.problems = flaws.of_history(checkout, branch, start, head) + flaws.of_repositories(index, differences)
        taken.problems += flaws.of_links(checkout, differences) + flaws.of_worktrees(checkout)
        if not history.has_start:
            taken.problems += flaws.of_rewinding(checkout, start, head, tree)
        if head != start or flaws.has_merged(index):
            theirs = [commit for commit in brought_in if not history.agents_commits([commit])]
            taken.problems += flaws.of_conflicts(index, tree, [start, *theirs])
    return taken


def _being_merged(checkout: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return (git.git_dir(checkout) / "MERGE_HEAD").read_text().split()
    return []


@dataclass
class _History:
    """The commits that a checkout has gained since the ticket's start."""

    checkout: Path
    branch: str
    search: copies.Search
    left_out: list[str]
    tips: list[str]  # HEAD, and what is being merged into it
    remembered: list[str]  # the agent's commits, also those of its earlier clones

    @cached_property
    def has_start(self) -> bool:
        return any(git.is_ancestor(self.checkout, self.search.start, tip) for tip in self.tips)

    def parents(self, needs_signatures: bool) -> list[str]:
        """The agent's commits stay if they can. Otherwise they become one, which keeps what they merged."""
        if self.has_start and all(map(self.is_clean, self.tips)) and not (needs_signatures and self._has_unsigned()):
            return self.tips
        return [self.search.start, *filter(self.is_clean, self.brought_in())]

    def is_clean(self, commit: str) -> bool:
        return self.search.is_clean(commit, self.left_out)

    def agents_commits(self, tips: list[str]) -> list[str]:
        return authorship.agents_commits(self.checkout, self.search.start, tips, self.remembered)

    def brought_in(self) -> list[str]:
        """The newest commits of other branches that were merged, or that the work was rebased on."""
        if self.tips == [self.search.start]:
            return []
        walked = self._own_commits("--boundary").split()
        theirs = [line[1:] for line in walked if line.startswith("-")]
        theirs += [tip for tip in self.tips if tip not in walked]
        newest = git.run(self.checkout, "merge-base", "--independent", self.search.start, *theirs).split()
        return [commit for commit in newest if commit != self.search.start]

    def _has_unsigned(self) -> bool:
        if self.tips == [self.search.start]:
            return False
        commits = filter(None, self._own_commits("--header").split("\0"))
        return any("\ngpgsig" not in commit.partition("\n\n")[0] for commit in commits)

    @cached_property
    def _own_branches(self) -> set[str]:
        made = self.agents_commits(self.tips)
        return {self.branch, git.branch(self.checkout) or self.branch, *authorship.branches_with(self.checkout, made)}

    def _own_commits(self, option: str) -> str:
        own = [f"--exclude={name}" for name in self._own_branches]
        others = [self.search.start, *own, "--branches", "--remotes", "--glob=refs/pomelo"]
        return git.run(self.checkout, "rev-list", option, *self.tips, "--not", *others, "--")
