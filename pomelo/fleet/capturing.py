"""A ticket's worktree as commits, less the files that were copied into it and their secrets."""

from dataclasses import dataclass, field
from pathlib import Path

from pomelo.fleet import copies, snapshots
from pomelo.fleet.driver import Driver
from pomelo.fleet.wire import Commits
from pomelo.workspaces import git


@dataclass
class Capture:
    heads: Commits = field(default_factory=dict)  # the last commit of the agent's that can stay
    commits: Commits = field(default_factory=dict)  # one on top of that, with all the rest
    withheld: dict[str, str] = field(default_factory=dict)  # the paths whose changes it lacks, and what each holds

    @property
    def leak(self) -> str | None:
        return next((f"{path} holds {what}" for path, what in self.withheld.items()), None)


def capture(driver: Driver, message: str = "Unfinished", previous: Commits | None = None) -> Capture:
    """The commits also descend from `previous`."""
    taken, workspace = Capture(), driver.workspace
    copied, brought = copies.Copies(workspace), [Path(workspace.path, file) for file in workspace.copied]
    for name, checkout in driver.checkouts.items():
        left_out = [str(path.relative_to(checkout)) for path in brought if path.is_relative_to(checkout)]
        start = driver.work.start.get(name) or git.run(checkout, "rev-parse", "HEAD")
        search, head = copies.Search(copied, checkout, start), snapshots.parent_of(checkout, start, left_out)
        taken.heads[name] = start if search.in_history(head) else head
        tree = snapshots.tree_of(checkout, left_out, driver.env)
        if leaks := search.in_tree(tree):
            tree = snapshots.tree_of(checkout, left_out, driver.env, {path: old for path, (_, old) in leaks.items()})
            taken.withheld |= {str(Path(name, path)): what for path, (what, _) in leaks.items()}
        parents = list(dict.fromkeys([taken.heads[name], *([previous[name]] if previous else [])]))
        taken.commits[name] = snapshots.commit(checkout, tree, parents, message, driver.env)
    return taken


def diff(driver: Driver, binary: bool = True) -> str:
    """Until it has a commit, of the worktree as it is now."""
    start, end = driver.work.start, driver.work.commits or capture(driver).commits
    return "".join(snapshots.diff(repo, name, start[name], end[name], binary) for name, repo in driver.repos.items())
