"""Users, repositories and collaborators."""

from typing import Annotated, Any, Literal

from pydantic import Field

from pomelo.twins.github.operations.base import REPO, Pages, Repo, api, error, found, invalid
from pomelo.twins.github.operations.views import ROLES, Views, permissions
from pomelo.twins.github.schema import AGENT, stamp
from pomelo.twins.kit import Call, Json, Reply, Row

RepoName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,100}$")]
COLLABORATOR = REPO + "/collaborators/{username}"


@api.operation("GET /user")
def get_me(call: Call) -> Json:
    """Get the user that the token belongs to."""
    return get_user(call, AGENT)


@api.operation("GET /rate_limit", tool=False)
def get_rate_limit(call: Call) -> Json:
    """Only a fault limits the rate."""
    rate = {"limit": 5000, "remaining": 5000, "used": 0, "reset": int(call.now) + 3600}
    return {"resources": {"core": rate, "search": rate}, "rate": rate}


@api.operation("GET /users/{username}")
def get_user(call: Call, username: str) -> Json:
    """Get a user's profile."""
    row = found(call.db.find("users", login=username))
    joined = call.db.value("SELECT min(created_at) FROM repositories")
    return {
        **Views(call).user(row["login"]),
        **dict.fromkeys(("company", "blog", "location", "email", "hireable", "bio")),
        **dict.fromkeys(("public_gists", "followers", "following"), 0),
        **dict.fromkeys(("created_at", "updated_at"), joined),
        "name": row["name"],
        "public_repos": call.db.count("repositories", owner=username, private=False),
    }


@api.operation("GET /orgs/{org}", tool=False)
def get_organization(call: Call, org: str) -> Json:
    url = f"{call.url}/orgs/{found(call.db.find('users', login=org, type='Organization'))['login']}"
    links = {f"{name}_url": f"{url}/{name}" for name in ("repos", "hooks", "issues", "members", "public_members")}
    flags = dict.fromkeys(("has_organization_projects", "has_repository_projects"), False)
    return get_user(call, org) | links | flags | {"url": url, "description": None, "archived_at": None}


@api.operation("GET /user/repos", "GET /users/{owner}/repos", "GET /orgs/{owner}/repos")
def list_repositories(call: Call, pages: Pages, owner: str = "") -> Reply:
    """List the repositories of an owner, or all that you can see."""
    if owner:
        found(call.db.find("users", login=owner))
    sql = "SELECT full_name FROM repositories WHERE ?1 = '' OR owner = ?1 ORDER BY full_name"
    return pages.of(call.db.column(sql, owner), Views(call).repository)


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
    auto_init: bool = False,
) -> Json:
    """Create a repository of your own, or in an organization."""
    repo = _create(call, organization, name, description=description, private=private, default_branch="main")
    if auto_init:
        tree = {"README.md": repo.git.store(f"# {name}\n".encode())}
        repo.git.move("heads/main", repo.git.commit(tree, [], "Initial commit", AGENT, repo.now))
    return get_repository(repo)


@api.operation(f"POST {REPO}/forks", status=202)
def fork_repository(repo: Repo, organization: str = "", name: RepoName | None = None) -> Json:
    """Fork a repository to your account, or to an organization."""
    if existing := repo.db.find("repositories", parent=repo.name, owner=organization or AGENT):
        return get_repository(Repo(repo.call, existing["owner"], existing["name"]))
    copied = {key: repo.row[key] for key in ("description", "private", "default_branch")}
    fork = _create(repo.call, organization, name or repo.row["name"], parent=repo.name, **copied)
    for row in repo.git.refs(""):
        fork.git.move(row["ref"], row["sha"])
    return get_repository(fork)


@api.operation(f"GET {REPO}/collaborators", f"GET {REPO}/assignees")
def list_collaborators(repo: Repo, pages: Pages) -> Reply:
    """List the collaborators of a repository, who are also those that can be assigned."""
    return pages.of(repo.rows("collaborators"), lambda row: _collaborator(repo, row))


@api.operation(f"GET {COLLABORATOR}", f"GET {REPO}/assignees/{{username}}", status=204)
def check_collaborator(repo: Repo, username: str) -> None:
    """Succeeds if the user is a collaborator, and answers Not Found if not."""
    found(repo.find("collaborators", login=username))


@api.operation(f"GET {COLLABORATOR}/permission", tool=False)
def get_collaborator_permission(repo: Repo, username: str) -> Json:
    login = found(repo.db.find("users", login=username))["login"]
    user = _collaborator(repo, repo.find("collaborators", login=login) or {"login": login, "permission": "pull"})
    role = user["role_name"]
    return {"permission": {"maintain": "write", "triage": "read"}.get(role, role), "role_name": role, "user": user}


@api.operation(f"PUT {COLLABORATOR}", status=204)
def add_collaborator(
    repo: Repo, username: str, permission: Literal["pull", "triage", "push", "maintain", "admin"] = "push"
) -> None:
    """Add a collaborator, who accepts at once, or change a collaborator's permission."""
    login = found(repo.db.find("users", login=username))["login"]
    row = repo.find("collaborators", login=login) or repo.create("collaborators", login=login)
    repo.db.update("collaborators", row, permission=permission)


@api.operation(f"DELETE {COLLABORATOR}", status=204, tool=False)
def remove_collaborator(repo: Repo, username: str) -> None:
    repo.delete("collaborators", login=username)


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


def _collaborator(repo: Repo, row: Row) -> Json:
    level = row["permission"]
    return repo.views.user(row["login"]) | {"permissions": permissions(level), "role_name": ROLES[level]}
