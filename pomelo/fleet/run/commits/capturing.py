"""Reading all of a ticket's checkouts as the trees and parents of commits."""

import os
from pathlib import Path

from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.wire import Commits
from pomelo.vcs import authorship, captures, copies, flaws, git, snapshots, staging
from pomelo.vcs.captures import Capture

Captures = dict[str, Capture]  # by repository


def capture(run: TicketRun, signed: frozenset[str] = frozenset()) -> Captures:
    """Return the work in each checkout. In the repositories named in `signed`, only signed commits stay as they are."""
    copied = copies.Copies(run.workspace)
    found = {}
    for name, checkout in run.checkouts.items():
        found[name] = captures.read(
            run.repos[name],
            checkout,
            branch=run.ticket.workspace,
            start=run.git_state.start.get(name),
            copied=copied,
            left_out=copied_into(run, checkout),
            agent_commits=run.git_state.agent_commits,
            needs_signatures=name in signed,
            find_flaws=not run.placement.borrowed,
        )
    if run.config.repos and not run.placement.borrowed:
        first = next(iter(found.values()))
        first.flaws += _flaws_beside_repositories(run)
    return found


def commit_all(found: Captures, message: str) -> Commits:
    return {name: work.commit(message) for name, work in found.items()}


def changes_anything(found: Captures) -> bool:
    return any(work.changes_anything for work in found.values())


def withheld(found: Captures) -> dict[str, str]:
    """Return what must stay out of git, by the path in the workspace that holds it."""
    by_path = {}
    for name, work in found.items():
        for path, what in work.withheld.items():
            by_path[str(Path(name, path))] = what
    return by_path


def all_flaws(found: Captures) -> list[flaws.Flaw]:
    return [flaw for work in found.values() for flaw in work.flaws]


def holds_everything(found: Captures) -> bool:
    """Return whether commits of these captures would hold all of the work."""
    return not withheld(found) and not all_flaws(found)


def copied_into(run: TicketRun, checkout: Path) -> list[str]:
    """Return the files that `workspace.copy` brought into a checkout, as paths within it."""
    brought = [Path(run.workspace.path, file) for file in run.workspace.copied]
    return [str(path.relative_to(checkout)) for path in brought if path.is_relative_to(checkout)]


def ignored_among(run: TicketRun, found: Captures, files: set[Path]) -> list[str]:
    """Return those of the files that git ignores, as paths from the agent's folder."""
    ignored = []
    for work in found.values():
        ignored += work.ignored_among(files)
    return [os.path.relpath(path, run.workspace.path) for path in ignored]


def remember_agent_commits(run: TicketRun) -> None:
    """Note the agent's commits in the ticket, which outlives its clone when it is retried or changes its node."""
    if run.placement.borrowed:
        return
    for checkout in run.checkouts.values():
        run.git_state.note_agent_commits(authorship.made_in(checkout))


def diff(run: TicketRun) -> str:
    """Return the ticket's changes. Until it has its commits, they are read from its files as those are now."""
    if run.git_state.input_merge:  # its files have only the work that it follows
        return ""
    if run.git_state.commits:
        return diff_of(run, run.repos, run.git_state.commits, binary=True)
    with git.environment(lambda: run.env):
        trees = {name: work.tree for name, work in capture(run).items()}
        return diff_of(run, run.checkouts, trees, binary=True)


def diff_of(run: TicketRun, folders: dict[str, Path], ends: Commits, binary: bool) -> str:
    """Return the changes from the ticket's start to `ends`, which are commits or trees that `folders` have."""
    start = run.git_state.start
    diffs = [snapshots.diff(folder, name, start[name], ends[name], binary) for name, folder in folders.items()]
    return "".join(diffs)


def _flaws_beside_repositories(run: TicketRun) -> list[flaws.Flaw]:
    folder = Path(run.workspace.path)
    checkouts = list(run.checkouts.values())
    copied = [folder / name for name in run.workspace.copied]
    made_by_setup = [folder / name for name in staging.set_up_of(checkouts[0]).beside]
    return flaws.beside_repositories(folder, [*checkouts, *copied, *made_by_setup])
