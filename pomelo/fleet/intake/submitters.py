"""What a batch needs to know from the submitter's clone. The API asks its own node's; a client elsewhere, its own."""

from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from pomelo.core import documents, mcp_configs, texts
from pomelo.core.errors import Invalid
from pomelo.fleet import wire
from pomelo.fleet.intake.branches import PREFIX
from pomelo.fleet.requests import Origin
from pomelo.sessions import restrictions
from pomelo.vcs import git, packs
from pomelo.workspaces import projects

_LOCAL, _REMOTE = "refs/heads/", "refs/remotes/origin/"


def survey(project: projects.Project, bases: Iterable[str], branches: Iterable[str], shared: bool) -> Origin:
    """A base that names no commit is left out. Packs are made only if another clone may need them: `shared`."""
    repos, branches = projects.repositories(project.root, project.config), set(branches)
    found = {base: {name: git.commit_of(repo, base or "HEAD") for name, repo in repos.items()} for base in set(bases)}
    origin = Origin(
        root=str(project.root),
        commits={
            base: {n: c for n, c in commits.items() if c} for base, commits in found.items() if all(commits.values())
        },
        events=[event for event in get_args(wire.Event) if getattr(project.config.fleet, f"on_{event}")],
        permission_mode=project.config.agents.permission_mode,
        has_policy=project.policy != "none",
        restrictions=restrictions.record(project.root),
        branch=projects.current_branch(project, project.root),
    )
    for name, repo in repos.items():
        # Origin's come first, so that a branch of this clone's own replaces its namesake there.
        listed = git.run(repo, "for-each-ref", "--sort=-refname", "--format=%(refname) %(objectname)", _LOCAL, _REMOTE)
        for ref, commit in (line.split(" ") for line in listed.split("\n") if line):
            branch = ref.removeprefix(_LOCAL if ref.startswith(_LOCAL) else _REMOTE)
            (origin.branches if ref.startswith(_LOCAL) else origin.remote_branches).append(branch)
            if branch in branches or branch.startswith(PREFIX):
                origin.tips.setdefault(branch, {})[name] = commit
        origin.checked_out += branches & {git.branch(repo)}
        pinned = [*origin.commits.values(), *(origin.tips.get(branch, {}) for branch in branches)]
        for commit in {commits[name] for commits in pinned if name in commits} if shared else ():
            if pack := packs.make_unpushed(repo, commit):
                origin.packs[commit] = pack
    return origin


def require_remote(project: projects.Project) -> None:
    for repo in projects.repositories(project.root, project.config).values():
        if git.attempt(repo, "remote", "get-url", "origin").returncode:
            raise Invalid(f"--push needs a remote named origin, and {repo} has none; `git remote add origin URL`")


def mcp_file(root: Path, path: Path) -> str:
    """Checks an MCP config's file. One inside the project is named from its root, so that each node has its own."""
    read_mcp_config(path)
    path = path.parent.resolve() / path.name
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def read_mcp_config(path: Path) -> dict[str, object]:
    config = documents.parse_json(texts.read(path), str(path))
    if not isinstance(config, dict):
        raise Invalid(f"{path} must hold a JSON object")
    mcp_configs.check(config)
    return config
