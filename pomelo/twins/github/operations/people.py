"""Users, organizations and collaborators."""

from typing import Literal

from pomelo.twins.github.operations.base import REPO, Pages, Repo, api, error, found, lacked
from pomelo.twins.github.operations.views import ROLES, Views, permissions
from pomelo.twins.github.schema import AGENT
from pomelo.twins.kit import Call, Json, Reply, Row

Permission = Literal["pull", "triage", "push", "maintain", "admin"]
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
    account = found(call.db.find("users", login=org, type="Organization"))
    url = f"{call.url}/orgs/{account['login']}"
    links = {f"{name}_url": f"{url}/{name}" for name in ("repos", "hooks", "issues", "members", "public_members")}
    flags = dict.fromkeys(("has_organization_projects", "has_repository_projects"), False)
    view = get_user(call, org)
    view["name"] = view["name"] or view["login"]
    return view | links | flags | {"url": url, "description": None, "archived_at": None}


@api.operation(f"GET {REPO}/collaborators", f"GET {REPO}/assignees")
def list_collaborators(
    repo: Repo, pages: Pages, permission: Permission = "pull", affiliation: Literal["outside", "direct", "all"] = "all"
) -> Reply:
    """List the collaborators of a repository, who are also those that can be assigned."""
    rows = [row for row in repo.rows("collaborators") if permissions(row["permission"])[permission]]
    if affiliation == "outside":  # organizations have no members here, so that is everyone but the owner
        rows = [row for row in rows if row["login"] != repo.row["owner"]]
    return pages.of(rows, lambda row: _collaborator(repo, row))


api.alias("list_repository_collaborators", "list_collaborators")


@api.operation(f"GET {COLLABORATOR}", f"GET {REPO}/assignees/{{username}}", status=204)
def check_collaborator(repo: Repo, username: str) -> None:
    """Succeeds if the user is a collaborator, and answers Not Found if not."""
    found(repo.find("collaborators", login=username))


@api.operation(f"GET {COLLABORATOR}/permission", tool=False)
def get_collaborator_permission(repo: Repo, username: str) -> Json:
    login = found(repo.db.find("users", login=username))["login"]
    user = _collaborator(repo, repo.find("collaborators", login=login) or {"login": login, "permission": "pull"})
    role = user["role_name"]
    if repo.row["private"] and not repo.find("collaborators", login=login):
        role = "none"
        user |= {"role_name": role, "permissions": dict.fromkeys(ROLES, False)}
    return {"permission": {"maintain": "write", "triage": "read"}.get(role, role), "role_name": role, "user": user}


@api.operation(f"PUT {COLLABORATOR}", status=204)
def add_collaborator(repo: Repo, username: str, permission: Permission = "push") -> None:
    """Add a collaborator, who accepts at once, or change a collaborator's permission."""
    login = found(repo.db.find("users", login=username, type="User"))["login"]
    _check_changeable(repo, login)
    row = repo.find("collaborators", login=login) or repo.create("collaborators", login=login)
    repo.db.update("collaborators", row, permission=permission)


@api.operation(f"DELETE {COLLABORATOR}", status=204, tool=False)
def remove_collaborator(repo: Repo, username: str) -> None:
    _check_changeable(repo, found(repo.db.find("users", login=username))["login"])
    repo.delete("collaborators", login=username)
    repo.delete("issue_assignees", login=username)


def _check_changeable(repo: Repo, login: str) -> None:
    """Refuse a change to the owner's access or the agent's, whose permission no operation checks."""
    if login == repo.row["owner"]:
        raise error(422, "Repository owner cannot be a collaborator")
    if login.lower() == AGENT:
        raise lacked("changing your own access")


def _collaborator(repo: Repo, row: Row) -> Json:
    level = row["permission"]
    return repo.views.user(row["login"]) | {"permissions": permissions(level), "role_name": ROLES[level]}
