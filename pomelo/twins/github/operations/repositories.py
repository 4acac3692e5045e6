"""Repositories and forks."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from pomelo.twins.github.operations.base import REPO, Direction, Pages, Repo, api, error, found, invalid, sent
from pomelo.twins.github.operations.views import Views, permissions
from pomelo.twins.github.schema import AGENT, stamp
from pomelo.twins.kit import Call, Json, Reply, Scope

RepoName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,100}$")]
Description = Annotated[str, Field(max_length=350)]
_AFFILIATIONS = {"owner": f"owner = '{AGENT}'", "collaborator": f"owner != '{AGENT}'", "organization_member": "0"}
_KINDS = {
    "all": "1",
    "owner": f"(?1 != '' OR owner = '{AGENT}')",
    "member": f"owner != '{AGENT}'",
    "public": "NOT private",
    "private": "private",
    "forks": "parent IS NOT NULL",
    "sources": "parent IS NULL",
}


class Settings(Scope):
    """The settings that a new repository may be given. `values` has those that were sent."""

    def __init__(
        self,
        homepage: str | None = None,
        has_issues: StrictBool | None = None,
        has_projects: StrictBool | None = None,
        has_wiki: StrictBool | None = None,
        has_downloads: StrictBool | None = None,
        has_discussions: StrictBool | None = None,
        is_template: StrictBool | None = None,
        allow_merge_commit: StrictBool | None = None,
        allow_squash_merge: StrictBool | None = None,
        allow_rebase_merge: StrictBool | None = None,
        allow_auto_merge: StrictBool | None = None,
        delete_branch_on_merge: StrictBool | None = None,
    ) -> None:
        if allow_merge_commit is False and allow_squash_merge is False and allow_rebase_merge is False:
            raise invalid("Repository", "merge_commit_allowed", message="Allow at least one merge strategy.")
        self.values = sent(
            homepage=homepage,
            has_issues=has_issues,
            has_projects=has_projects,
            has_wiki=has_wiki,
            has_downloads=has_downloads,
            has_discussions=has_discussions,
            is_template=is_template,
            allow_merge_commit=allow_merge_commit,
            allow_squash_merge=allow_squash_merge,
            allow_rebase_merge=allow_rebase_merge,
            allow_auto_merge=allow_auto_merge,
            delete_branch_on_merge=delete_branch_on_merge,
        )


@api.operation("GET /user/repos", "GET /users/{owner}/repos", "GET /orgs/{owner}/repos")
def list_repositories(
    call: Call,
    pages: Pages,
    owner: str = "",
    type: Literal["all", "owner", "member", "public", "private", "forks", "sources"] = "all",
    visibility: Literal["all", "public", "private"] = "all",
    sort: Literal["full_name", "created", "updated", "pushed"] = "full_name",
    direction: Direction | None = None,
    affiliation: str = "owner,collaborator",
) -> Reply:
    """List the repositories of an owner, or all that you can see."""
    if owner:
        found(call.db.find("users", login=owner))
    if "type" in call.arguments and {"visibility", "affiliation"} & call.arguments.keys():
        raise error(422, "If you specify visibility or affiliation, you cannot specify type.")
    kinds = {kind.strip() for kind in affiliation.split(",")}
    if not kinds <= _AFFILIATIONS.keys():
        raise invalid("Repository", "affiliation")
    affiliated = " OR ".join(_AFFILIATIONS[kind] for kind in kinds)
    tests = ["?1 = '' OR owner = ?1", _KINDS[type], _KINDS[visibility], affiliated]
    source = "repositories WHERE " + " AND ".join(f"({test})" for test in tests)
    order = f"id {direction or 'desc'}"
    if sort == "full_name":
        order = f"full_name {direction or 'asc'}"
    views = Views(call)
    return pages.query(source, [owner], order, lambda row: views.repository(row["full_name"]))


@api.operation(f"GET {REPO}")
def get_repository(repo: Repo) -> Json:
    """Get a repository."""
    mine = repo.find("collaborators", login=AGENT)
    permission = mine["permission"] if mine else "pull"
    view = repo.views.repository(repo.name) | {"permissions": permissions(permission)}
    if repo.row["parent"]:
        view["parent"] = repo.views.repository(repo.row["parent"])
    return view


@api.operation("POST /user/repos", "POST /orgs/{organization}/repos", status=201, tool=False)
def create_repository(
    call: Call,
    name: RepoName,
    settings: Settings,
    organization: str = "",
    description: Description | None = None,
    private: StrictBool = False,
    visibility: Literal["public", "private"] | None = None,
    auto_init: StrictBool = False,
) -> Json:
    if visibility:
        private = visibility == "private"
    about = {"description": description, "private": private, "settings": settings.values}
    repo = _create(call, organization, name, default_branch="main", **about)
    if auto_init:
        tree = {"README.md": repo.git.store(f"# {name}\n".encode())}
        repo.git.move("heads/main", repo.git.commit(tree, [], "Initial commit", AGENT, repo.now))
    return get_repository(repo)


@api.operation(f"POST {REPO}/forks", status=202)
def fork_repository(
    repo: Repo, organization: str = "", name: RepoName | None = None, default_branch_only: bool = False
) -> Json:
    """Fork a repository to your account, or to an organization."""
    if not repo.git.refs("heads/"):
        raise error(403, "The repository exists, but it contains no Git content. Empty repositories cannot be forked.")
    existing = repo.db.find("repositories", parent=repo.name, owner=organization or AGENT)
    if existing:
        return get_repository(Repo(repo.call, existing["owner"], existing["name"]))
    copied = {key: repo.row[key] for key in ("description", "private", "default_branch")}
    copied["settings"] = {"has_issues": False}
    fork = _create(repo.call, organization, name or repo.row["name"], parent=repo.name, **copied)
    for row in repo.git.refs(""):
        if not default_branch_only or row["ref"] == f"heads/{repo.row['default_branch']}":
            fork.git.move(row["ref"], row["sha"])
    return get_repository(fork)


def _create(call: Call, organization: str, name: str, **values: Any) -> Repo:
    account = found(call.db.find("users", login=organization or AGENT))
    owner = account["login"]
    if organization and account["type"] != "Organization":
        raise error(404, "Not Found")
    if name in (".", ".."):
        raise invalid("Repository", "name", "custom", "name is reserved")
    if call.db.find("repositories", full_name=f"{owner}/{name}"):
        raise invalid("Repository", "name", "custom", "name already exists on this account")
    values |= {"owner": owner, "name": name, "created_at": stamp(call.now)}
    call.db.insert("repositories", full_name=f"{owner}/{name}", **values)
    repo = Repo(call, owner, name)
    repo.create("collaborators", login=AGENT, permission="admin")
    return repo
