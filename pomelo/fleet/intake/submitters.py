"""What a batch needs to know from the submitter's clone.

The API reads the clone on its own node. A client on another machine reads its own, and sends the result.
"""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import get_args

from pomelo.core import documents, mcp_configs, texts
from pomelo.core.errors import Invalid
from pomelo.fleet import wire
from pomelo.fleet.intake import base_refs
from pomelo.fleet.intake.branches import PREFIX
from pomelo.fleet.requests import SubmitterClone
from pomelo.sessions import restrictions, setups
from pomelo.vcs import git, packs
from pomelo.workspaces import projects

_LOCAL = "refs/heads/"
_REMOTE = "refs/remotes/origin/"


def survey(
    project: projects.Project,
    bases: Iterable[str],
    branches: Iterable[str],
    shared: bool,
    earlier_bases: Collection[str] = (),
) -> SubmitterClone:
    """Describe a clone for tickets that name these bases and branches.

    `shared` says that another clone may run the tickets, and so needs packs of the commits that no remote has.
    `earlier_bases` are those of tickets that are retried.
    """
    repos = projects.repositories(project.root, project.config)
    named = set(branches)
    clone = SubmitterClone(
        root=str(project.root),
        commits=_pin(repos, set(bases)),
        events=[event for event in get_args(wire.Event) if getattr(project.config.fleet, f"on_{event}")],
        land_check=project.config.fleet.land_check,
        permission_mode=project.config.agents.permission_mode,
        prices=project.config.prices,
        has_policy=project.policy != "none",
        restrictions=restrictions.record(project.root),
        setup_notice=setups.notice(project.root),
        branch=projects.current_branch(project, project.root),
    )
    for name, repo in repos.items():
        base_refs.note_refs(clone, name, repo)
    for name, repo in repos.items():
        base_refs.note_present(clone, name, repo, earlier_bases, project.config.default_branch or "main")
        _add_branches(clone, name, repo, named)
        if shared:
            _add_packs(clone, name, repo, named)
    return clone


def refs_of(branch: str) -> tuple[str, str]:
    """Return the full names of a branch and of its namesake on origin."""
    return _LOCAL + branch, _REMOTE + branch


def landing_bases(branch: str | None) -> set[str]:
    """Return the bases that `survey` has to pin for a batch that lands on that branch, if it lands."""
    if branch is None:
        return set()
    return {"", *refs_of(branch)}


def later_bases(onto: str | None, base: str | None) -> set[str]:
    """Return those of `landing_bases`, with the base that a retry states."""
    if base is None:
        return landing_bases(onto)
    return {base, *landing_bases(onto)}


def _pin(repos: dict[str, Path], bases: set[str]) -> dict[str, wire.Commits]:
    """Return the commits of each base. One that names no commit in one of the repositories is left out."""
    pinned = {}
    for base in bases:
        commits = {}
        for name, repo in repos.items():
            commit = git.commit_of(repo, base or "HEAD")
            if commit:
                commits[name] = commit
        if len(commits) == len(repos):
            pinned[base] = commits
    return pinned


def _add_branches(clone: SubmitterClone, repo_name: str, repo: Path, named: set[str]) -> None:
    """Note a repository's branches, with the tips of those that a ticket could meet."""
    # Origin's come first, so that the tip of a local branch replaces that of its namesake there.
    listed = git.run(repo, "for-each-ref", "--sort=-refname", "--format=%(refname) %(objectname)", _LOCAL, _REMOTE)
    for line in listed.split("\n"):
        if not line:
            continue
        ref, commit = line.split(" ")
        if ref.startswith(_LOCAL):
            branch = ref.removeprefix(_LOCAL)
            clone.branches.append(branch)
        else:
            branch = ref.removeprefix(_REMOTE)
            clone.remote_branches.append(branch)
        if branch in named or branch.startswith(PREFIX):
            clone.tips.setdefault(branch, {})[repo_name] = commit
    current = git.branch(repo)
    if current and current in named:
        clone.checked_out.append(current)


def _add_packs(clone: SubmitterClone, repo_name: str, repo: Path, named: set[str]) -> None:
    """Pack each commit of a repository that a ticket could start from, unless a remote has it."""
    starts = list(clone.commits.values())
    starts += [clone.tips[branch] for branch in named if branch in clone.tips]
    for commit in {commits[repo_name] for commits in starts if repo_name in commits}:
        pack = packs.make_unpushed(repo, commit)
        if pack:
            clone.packs[commit] = pack


def require_remote(project: projects.Project) -> None:
    """Raise Invalid unless each of the project's repositories has a remote to push to."""
    for repo in projects.repositories(project.root, project.config).values():
        if git.attempt(repo, "remote", "get-url", "origin").returncode:
            raise Invalid(f"--push needs a remote named origin, and {repo} has none; `git remote add origin URL`")


def mcp_file(root: Path, path: Path) -> str:
    """Check an MCP config's file, and return the path that a ticket stores for it.

    One inside the project is named from the project's root, so that each node reads its own copy.
    """
    read_mcp_config(path)
    path = path.parent.resolve() / path.name
    if path.is_relative_to(root):
        return str(path.relative_to(root))
    return str(path)


def read_mcp_config(path: Path) -> dict[str, object]:
    config = documents.parse_json(texts.read(path), str(path))
    if not isinstance(config, dict):
        raise Invalid(f"{path} must hold a JSON object")
    mcp_configs.check(config)
    return config
