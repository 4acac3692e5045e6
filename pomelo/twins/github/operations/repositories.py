"""Repositories and forks."""

from typing import Annotated, Any, Literal

from pydantic import Field

from pomelo.twins.github.operations.base import REPO, Direction, Pages, Repo, api, error, found, invalid
from pomelo.twins.github.operations.views import Views, permissions
from pomelo.twins.github.schema import AGENT, stamp
from pomelo.twins.kit import Call, Json, Reply

RepoName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,100}$")]
_KINDS = {
    "all": "1",
    "owner": f"(?1 != '' OR owner = '{AGENT}')",
    "member": f"owner != '{AGENT}'",
    "public": "NOT private",
    "private": "private",
    "forks": "parent IS NOT NULL",
    "sources": "parent IS NULL",
}


@api.operation("GET /user/repos", "GET /users/{owner}/repos", "GET /orgs/{owner}/repos")
def list_repositories(
    call: Call,
    pages: Pages,
    owner: str = "",
    type: Literal["all", "owner", "member", "public", "private", "forks", "sources"] = "all",
    visibility: Literal["all", "public", "private"] = "all",
    sort: Literal["full_name", "created", "updated", "pushed"] = "full_name",
    direction: Direction | None = None,
) -> Reply:
    """List the repositories of an owner, or all that you can see."""
    if owner:
        found(call.db.find("users", login=owner))
    source = f"repositories WHERE (?1 = '' OR owner = ?1) AND {_KINDS[type]} AND {_KINDS[visibility]}"
    order = f"full_name {direction or 'asc'}" if sort == "full_name" else f"id {direction or 'desc'}"
    views = Views(call)
    return pages.query(source, [owner], order, lambda row: views.repository(row["full_name"]))


@api.operation(f"GET {REPO}")
def get_repository(repo: Repo) -> Json:
    """Get a repository."""
    mine = repo.find("collaborators", login=AGENT)
    view = repo.views.repository(repo.name) | {"permissions": permissions(mine["permission"] if mine else "pull")}
    return view | ({"parent": repo.views.repository(repo.row["parent"])} if repo.row["parent"] else {})


@api.operation("POST /user/repos", "POST /orgs/{organization}/repos", status=201)
def create_repository(
    call: Call,
    name: RepoName,
    organization: str = "",
    description: str | None = None,
    private: bool = False,
    visibility: Literal["public", "private"] | None = None,
    auto_init: bool = False,
) -> Json:
    """Create a repository of your own, or in an organization."""
    private = visibility == "private" if visibility else private
    repo = _create(call, organization, name, description=description, private=private, default_branch="main")
    if auto_init:
        tree = {"README.md": repo.git.store(f"# {name}\n".encode())}
        repo.git.move("heads/main", repo.git.commit(tree, [], "Initial commit", AGENT, repo.now))
    return get_repository(repo)


@api.operation(f"POST {REPO}/forks", status=202)
def fork_repository(
    repo: Repo, organization: str = "", name: RepoName | None = None, default_branch_only: bool = False
) -> Json:
    """Fork a repository to your account, or to an organization."""
    if existing := repo.db.find("repositories", parent=repo.name, owner=organization or AGENT):
        return get_repository(Repo(repo.call, existing["owner"], existing["name"]))
    copied = {key: repo.row[key] for key in ("description", "private", "default_branch")}
    fork = _create(repo.call, organization, name or repo.row["name"], parent=repo.name, **copied)
    for row in repo.git.refs(""):
        if not default_branch_only or row["ref"] == f"heads/{repo.row['default_branch']}":
            fork.git.move(row["ref"], row["sha"])
    return get_repository(fork)


def _create(call: Call, organization: str, name: str, **values: Any) -> Repo:
    account = found(call.db.find("users", login=organization or AGENT))
    owner = account["login"]
    if organization and account["type"] != "Organization" and owner != AGENT:
        raise error(404, "Not Found")
    if call.db.find("repositories", full_name=f"{owner}/{name}"):
        raise invalid("Repository", "name", "custom", "name already exists on this account")
    values |= {"owner": owner, "name": name, "created_at": stamp(call.now)}
    call.db.insert("repositories", full_name=f"{owner}/{name}", **values)
    repo = Repo(call, owner, name)
    repo.create("collaborators", login=AGENT, permission="admin")
    return repo
