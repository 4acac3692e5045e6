"""The shapes in which GitHub shows the things that several operations return."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote

from pomelo.twins.github.git import Change, Git, paired_sha
from pomelo.twins.kit import Call, Json, Row

WEB = "https://github.example"
ROLES = {"pull": "read", "triage": "triage", "push": "write", "maintain": "maintain", "admin": "admin"}
ISSUE_TYPES = ("Task", "Bug", "Feature")  # those that every organization starts with
REACTIONS = ("+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes")
SETTINGS: Json = {
    "homepage": None,
    "has_issues": True,
    "has_projects": False,
    "has_wiki": False,
    "has_downloads": False,
    "has_discussions": False,
    "is_template": False,
    "allow_merge_commit": True,
    "allow_squash_merge": True,
    "allow_rebase_merge": True,
    "allow_auto_merge": False,
    "delete_branch_on_merge": False,
}

_MAIL_DOMAIN = "@users.github.example"
_NO_REACTIONS = dict.fromkeys(REACTIONS, 0)
_USER_LINKS = "followers following gists starred subscriptions organizations repos events received_events"
_REPO_LINKS = (
    "archive assignees branches collaborators comments commits compare contents contributors deployments "
    "downloads events forks hooks issues keys labels languages merges milestones notifications pulls releases "
    "stargazers statuses subscribers subscription tags teams"
)
_REPO_PATHS = {name: name for name in _REPO_LINKS.split()} | {
    "blobs": "git/blobs",
    "trees": "git/trees",
    "git_commits": "git/commits",
    "git_refs": "git/refs",
    "git_tags": "git/tags",
    "issue_comment": "issues/comments",
    "issue_events": "issues/events",
}
_REPO_CONSTANTS = {
    **dict.fromkeys(("mirror_url", "language", "license")),
    **dict.fromkeys(("stargazers_count", "watchers_count", "watchers", "size", "subscribers_count"), 0),
    **dict.fromkeys(("has_pages", "archived", "disabled"), False),
}


def identity(kind: str, id_: Any) -> Json:
    return {"id": id_, "node_id": f"{kind}_{id_}"}


def pick(row: Row, names: str) -> Json:
    """Return the fields of a row whose names are in `names`, with spaces between them."""
    return {name: row[name] for name in _split(names)}


def signer(commit: Row, role: str) -> Json:
    """Return the name, email address and date of a commit's `author` or `committer`."""
    own = {"name": commit["author"], "email": commit["author"] + _MAIL_DOMAIN, "date": commit["date"]}
    named: Json = commit["signers"] or {}
    return {**own, **named.get(role, {})}


def permissions(permission: str) -> Json:
    levels = list(ROLES)
    return {level: levels.index(level) <= levels.index(permission) for level in levels}


def _issue_type(name: str | None) -> Json | None:
    if name is None:
        return None
    return {**identity("IT", ISSUE_TYPES.index(name) + 1), "name": name, "description": None}


@lru_cache
def _split(names: str) -> list[str]:
    return names.split()


class Views:
    """Builds the JSON of one call's reply.

    Over MCP it is `brief`: users and repositories lack their dozens of links, as from GitHub's own
    server.
    """

    def __init__(self, call: Call) -> None:
        self.db = call.db
        self.base = call.url
        self.brief = call.over_mcp
        self._users: dict[str, Json] = {}
        self._repositories: dict[str, Json] = {}

    def url(self, repo: str) -> str:
        return f"{self.base}/repos/{repo}"

    def user(self, login: str) -> Json:
        if login not in self._users:
            self._users[login] = self._user(login)
        return self._users[login]

    def _user(self, login: str) -> Json:
        row = self.db.get("users", login=login)
        view = pick(row, "login id type")
        if self.brief:
            return view
        url = f"{self.base}/users/{login}"
        return {
            **view,
            **identity("U", row["id"]),
            **{f"{name}_url": f"{url}/{name}" for name in _split(_USER_LINKS)},
            "url": url,
            "html_url": f"{WEB}/{login}",
            "avatar_url": f"{WEB}/{login}.png",
            "gravatar_id": "",
            "site_admin": False,
        }

    def user_with_email(self, email: str) -> Json | None:
        row = self.db.find("users", login=email.removesuffix(_MAIL_DOMAIN))
        if row and email.endswith(_MAIL_DOMAIN):
            return self.user(row["login"])
        return None

    def reactions(self, subject: str, row: Row, url: str) -> Json:
        """Return how many reactions of each kind a row of the table `subject` has."""
        counts: Mapping[str, int] = self._reactions.get((subject, row["id"]), {})
        return {"url": f"{url}/reactions", "total_count": sum(counts.values()), **_NO_REACTIONS, **counts}

    @cached_property
    def _reactions(self) -> dict[tuple[str, int], Counter[str]]:
        counts: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
        for row in self.db.rows("reactions"):
            counts[row["subject"], row["subject_id"]][row["content"]] += 1
        return counts

    def association(self, repo: str, login: str) -> str:
        if repo.partition("/")[0] == login:
            return "OWNER"
        if self.db.count("collaborators", repo=repo, login=login):
            return "COLLABORATOR"
        return "NONE"

    def authorship(self, row: Row) -> Json:
        author = row["author"]
        return {"user": self.user(author), "author_association": self.association(row["repo"], author)}

    def repository(self, name: str) -> Json:
        if name not in self._repositories:
            self._repositories[name] = self._repository(name)
        return self._repositories[name]

    def _repository(self, name: str) -> Json:
        row = self.db.get("repositories", full_name=name)
        url = self.url(name)
        web = f"{WEB}/{name}"
        issues = self.db.count("issues", repo=name, state="open")
        forks = self.db.count("repositories", parent=name)
        view = {
            **identity("R", row["id"]),
            **pick(row, "name full_name description private default_branch"),
            **dict.fromkeys(("created_at", "updated_at", "pushed_at"), row["created_at"]),
            **dict.fromkeys(("open_issues", "open_issues_count"), issues),
            **dict.fromkeys(("forks", "forks_count", "network_count"), forks),
            "owner": self.user(row["owner"]),
            "fork": bool(row["parent"]),
            "visibility": "private" if row["private"] else "public",
            "url": url,
            "html_url": web,
        }
        if not self.brief:
            view |= SETTINGS | row["settings"]
            view |= _REPO_CONSTANTS
            view |= {f"{key}_url": f"{url}/{path}" for key, path in _REPO_PATHS.items()}
            view |= dict.fromkeys(("git_url", "ssh_url", "clone_url", "svn_url"), f"{web}.git")
        return view

    def label(self, row: Row) -> Json:
        return {
            **identity("LA", row["id"]),
            **pick(row, "name color description"),
            "url": f"{self.url(row['repo'])}/labels/{quote(row['name'], safe='')}",
            "default": False,
            "archived_at": None,
            "archived_by": None,
        }

    def labels(self, issue: Row) -> list[Json]:
        sql = """SELECT l.* FROM issue_labels i JOIN labels l ON l.repo = i.repo AND l.name = i.label
                 WHERE i.repo = ? AND i.number = ? ORDER BY i.rowid"""
        return [self.label(row) for row in self.db.all(sql, issue["repo"], issue["number"])]

    def milestone(self, row: Row) -> Json:
        url = f"{self.url(row['repo'])}/milestones/{row['number']}"
        where = {"repo": row["repo"], "milestone": row["number"]}
        return {
            **identity("MI", row["id"]),
            **pick(row, "number title description state due_on created_at"),
            "open_issues": self.db.count("issues", state="open", **where),
            "closed_issues": self.db.count("issues", state="closed", **where),
            "url": url,
            "html_url": f"{WEB}/{row['repo']}/milestone/{row['number']}",
            "labels_url": f"{url}/labels",
            "creator": None,
            "updated_at": row["created_at"],
            "closed_at": None,
        }

    def issue(self, row: Row) -> Json:
        repo, number = row["repo"], row["number"]
        url = f"{self.url(repo)}/issues/{number}"
        kind = "pull" if row["is_pull"] else "issues"
        web = f"{WEB}/{repo}/{kind}/{number}"
        assignees = [self.user(r["login"]) for r in self.db.rows("issue_assignees", repo=repo, number=number)]
        milestone = row["milestone"] and self.db.find("milestones", repo=repo, number=row["milestone"])
        view = {
            **identity("I", row["id"]),
            **pick(row, "number title body state state_reason created_at updated_at closed_at"),
            **self.authorship(row),
            "labels": self.labels(row),
            "assignee": assignees[0] if assignees else None,
            "assignees": assignees,
            "milestone": self.milestone(milestone) if milestone else None,
            "type": _issue_type(row["type"]),
            "closed_by": row["closed_by"] and self.user(row["closed_by"]),
            "reactions": self.reactions("issues", row, url),
            "locked": False,
            "comments": self.db.count("comments", repo=repo, number=number),
            "url": url,
            "html_url": web,
            "repository_url": self.url(repo),
            "labels_url": f"{url}/labels{{/name}}",
            "comments_url": f"{url}/comments",
            "events_url": f"{url}/events",
        }
        if row["is_pull"]:
            pull = self.db.get("pulls", repo=repo, number=number)
            view["draft"] = pull["draft"]
            view["pull_request"] = {
                "url": f"{self.url(repo)}/pulls/{number}",
                "html_url": web,
                "diff_url": f"{web}.diff",
                "patch_url": f"{web}.patch",
                "merged_at": row["closed_at"] if pull["merged"] else None,
            }
        return view

    def git_commit(self, repo: str, sha: str) -> Json:
        row = self.db.get("commits", sha=sha)
        url = f"{self.url(repo)}/git"
        tree = paired_sha(sha)
        unsigned = {"verified": False, "reason": "unsigned", "payload": None, "signature": None}
        return {
            **self.pointer(repo, sha, "git/commits"),
            "node_id": f"C_{sha}",
            "message": row["message"],
            "author": signer(row, "author"),
            "committer": signer(row, "committer"),
            "tree": {"sha": tree, "url": f"{url}/trees/{tree}"},
            "parents": [self.pointer(repo, parent) for parent in row["parents"]],
            "comment_count": 0,
            "verification": unsigned | {"verified_at": None},
        }

    def pointer(self, repo: str, sha: str, under: str = "commits") -> Json:
        return {"sha": sha, "url": f"{self.url(repo)}/{under}/{sha}", "html_url": f"{WEB}/{repo}/commit/{sha}"}

    def commit(self, repo: str, sha: str) -> Json:
        commit = self.git_commit(repo, sha)
        return {
            **self.pointer(repo, sha),
            **pick(commit, "node_id parents"),
            **{role: self.user_with_email(commit[role]["email"]) for role in ("author", "committer")},
            "comments_url": f"{self.url(repo)}/commits/{sha}/comments",
            "commit": commit,
        }

    def change(self, repo: str, sha: str, change: Change) -> Json:
        added = change.count("+")
        deleted = change.count("-")
        path = quote(change.path)
        view = {
            "sha": change.sha,
            "filename": change.path,
            "status": change.status,
            "additions": added,
            "deletions": deleted,
            "changes": added + deleted,
            "patch": change.patch,
            "blob_url": f"{WEB}/{repo}/blob/{sha}/{path}",
            "raw_url": f"{WEB}/{repo}/raw/{sha}/{path}",
            "contents_url": f"{self.url(repo)}/contents/{path}?ref={sha}",
        }
        if change.previous:
            view["previous_filename"] = change.previous
        return view

    def entry(self, repo: str, ref: str, path: str, blob: str | None) -> Json:
        """Return a file, or with no blob a folder, without its content."""
        links = {
            "self": f"{self.url(repo)}/contents/{quote(path)}?ref={quote(ref)}",
            "git": f"{self.url(repo)}/git/blobs/{blob}" if blob else None,
            "html": f"{WEB}/{repo}/blob/{quote(ref)}/{quote(path)}",
        }
        return {
            "type": "file" if blob else "dir",
            "name": path.rpartition("/")[2],
            "path": path,
            "sha": blob or "0" * 40,
            "size": len(Git(self.db, repo).content(blob)) if blob else 0,
            "url": links["self"],
            "git_url": links["git"],
            "html_url": links["html"],
            "download_url": f"{WEB}/{repo}/raw/{quote(ref)}/{quote(path)}" if blob else None,
            "_links": links,
        }

    def tips(self, pull: Row, issue: Row) -> dict[str, str]:
        """Return a pull request's `head_sha` and `base_sha`: its branches' tips, or their last if it is closed."""
        tips = pick(pull, "head_sha base_sha")
        if issue["state"] == "open":
            for end, repo in (("head", pull["head_repo"]), ("base", pull["repo"])):
                tips[f"{end}_sha"] = Git(self.db, repo).ref(f"heads/{pull[end]}") or tips[f"{end}_sha"]
        return tips
