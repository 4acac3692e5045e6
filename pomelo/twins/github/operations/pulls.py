"""Pull requests."""

from typing import Literal

from pomelo.twins.github.git import Change, Conflict, Git
from pomelo.twins.github.operations import checks
from pomelo.twins.github.operations.base import (
    REPO,
    Direction,
    Pages,
    Repo,
    StateFilter,
    api,
    changed,
    diff,
    error,
    found,
    invalid,
    sent,
    wants,
)
from pomelo.twins.github.operations.comments import list_issue_comments
from pomelo.twins.github.operations.issues import Issue, ordering
from pomelo.twins.github.operations.views import pick
from pomelo.twins.kit import Json, Reply, Scope

PULL = REPO + "/pulls/{pull_number}"


class Pull(Scope):
    def __init__(self, repo: Repo, pull_number: int) -> None:
        self.repo = repo
        self.number = pull_number
        self.row = found(repo.find("pulls", number=pull_number))
        self.issue = Issue(repo, pull_number)
        tips = repo.views.tips(self.row, self.issue.row)
        self.head, self.base = tips["head_sha"], tips["base_sha"]
        self.url = f"{repo.views.url(repo.name)}/pulls/{pull_number}"

    def changes(self) -> list[Change]:
        return self.repo.git.changes(self.repo.git.merge_base(self.base, self.head), self.head)

    def commits(self) -> list[str]:
        return self.repo.git.ahead(self.base, self.head)

    def obstacle(self) -> tuple[str, str] | None:
        """Why it cannot be merged: its `mergeable_state`, and the words of the refusal."""
        if self.issue.row["state"] != "open":
            return "unknown", "Pull Request is not mergeable"
        try:
            self.repo.git.merged(self.base, self.head)
        except Conflict:
            return "dirty", "Pull Request has merge conflicts"
        if self.row["draft"]:
            return "draft", "Pull Request is still a draft"
        if red := checks.failing(self.repo, self.head):
            return "blocked", f'Required status check "{red[0]}" is failing.'
        return None

    def ask(self, reviewers: list[str]) -> None:
        logins = list(self.row["requested_reviewers"])
        for login in reviewers:
            row = self.repo.find("collaborators", login=login)
            if row is None or row["login"] == self.issue.row["author"]:
                raise error(422, "Reviews may only be requested from collaborators other than the author.")
            logins.append(row["login"])
        self.row = self.repo.db.update("pulls", self.row, requested_reviewers=list(dict.fromkeys(logins)))

    def summary(self) -> Json:
        views, issue = self.repo.views, self.issue.view()
        links = {
            "self": self.url,
            "html": issue["html_url"],
            "issue": issue["url"],
            "comments": issue["comments_url"],
            "commits": f"{self.url}/commits",
            "review_comments": f"{self.url}/comments",
            "review_comment": f"{views.url(self.repo.name)}/pulls/comments{{/number}}",
            "statuses": f"{views.url(self.repo.name)}/statuses/{self.head}",
        }
        return {
            **pick(issue, "id node_id number state locked title body user author_association labels milestone"),
            **pick(issue, "assignee assignees created_at updated_at closed_at"),
            **issue["pull_request"],
            **pick(self.row, "draft merge_commit_sha"),
            **{f"{name}_url": url for name, url in links.items() if name != "self"},
            "head": self._end(self.row["head_repo"], self.row["head"], self.head),
            "base": self._end(self.repo.name, self.row["base"], self.base),
            "requested_reviewers": [views.user(login) for login in self.row["requested_reviewers"]],
            "requested_teams": [],
            "auto_merge": None,
            "_links": {} if views.brief else {name: {"href": url} for name, url in links.items()},
        }

    def view(self) -> Json:
        changes, state = self.changes(), (self.obstacle() or ["clean"])[0]
        return self.summary() | {
            "merged": self.row["merged"],
            "merged_by": self.row["merged_by"] and self.repo.views.user(self.row["merged_by"]),
            "mergeable": None if state == "unknown" else state != "dirty",
            "mergeable_state": state,
            "maintainer_can_modify": False,
            "comments": len(self.repo.rows("comments", number=self.number)),
            "review_comments": len(self.repo.rows("review_comments", number=self.number)),
            "commits": len(self.commits()),
            "additions": sum(change.count("+") for change in changes),
            "deletions": sum(change.count("-") for change in changes),
            "changed_files": len(changes),
        }

    def _end(self, repo: str, ref: str, sha: str) -> Json:
        view = self.repo.views.repository(repo)
        label = f"{view['owner']['login']}:{ref}"
        return {"label": label, "ref": ref, "sha": sha, "repo": view, "user": view["owner"]}


@api.operation(f"GET {REPO}/pulls")
def list_pull_requests(
    repo: Repo,
    pages: Pages,
    state: StateFilter = "open",
    head: str = "",
    base: str = "",
    sort: Literal["created", "updated", "popularity", "long-running"] = "created",
    direction: Direction | None = None,
) -> Reply:
    """List pull requests, newest first."""
    owner, _, branch = head.rpartition(":")
    source = """pulls JOIN issues USING (repo, number) WHERE repo = ?1 AND ?2 IN ('all', state) AND ?3 IN ('', head)
                AND ?4 IN ('', base) AND (?5 = '' OR instr(lower(head_repo), lower(?5) || '/') = 1)"""
    order = ordering(
        "comments" if sort == "popularity" else sort, direction or ("desc" if sort == "created" else "asc")
    )
    params = [repo.name, state, branch, base, owner]
    return pages.query(source, params, order, lambda row: Pull(repo, row["number"]).summary())


@api.operation(f"GET {PULL}")
def get_pull_request(pull: Pull) -> Json | Reply:
    """Get one pull request."""
    return get_pull_request_diff(pull) if wants(pull.repo.call, "diff") else pull.view()


@api.operation(f"POST {REPO}/pulls", status=201)
def create_pull_request(
    repo: Repo, title: str, head: str, base: str, body: str | None = None, draft: bool = False
) -> Json:
    """Open a pull request from branch `head` (or `owner:branch` of a fork) into `base`."""
    owner, _, branch = head.rpartition(":")
    source = repo.row
    if owner and owner.lower() != repo.row["owner"].lower():
        source = repo.db.find("repositories", owner=owner, parent=repo.name) or {"full_name": ""}
    tips = {"head": Git(repo.db, source["full_name"]).ref(f"heads/{branch}"), "base": repo.git.ref(f"heads/{base}")}
    if not tips["head"] or not tips["base"]:
        raise invalid("PullRequest", "base" if tips["head"] else "head")
    ends = {"head_repo": source["full_name"], "head": branch, "base": base}
    if any(Issue(repo, row["number"]).row["state"] == "open" for row in repo.rows("pulls", **ends)):
        raise invalid("PullRequest", "head", "custom", f"A pull request already exists for {head}.")
    if not repo.git.ahead(tips["base"], tips["head"]):
        raise invalid("PullRequest", "head", "custom", f"No commits between {base} and {branch}")
    number = repo.open_issue(title, body, is_pull=True)["number"]
    repo.create("pulls", number=number, head_sha=tips["head"], base_sha=tips["base"], draft=draft, **ends)
    return Pull(repo, number).view()


@api.operation(f"PATCH {PULL}")
def update_pull_request(
    pull: Pull,
    title: str | None = None,
    body: str | None = None,
    state: Literal["open", "closed"] | None = None,
    base: str | None = None,
    draft: bool | None = None,
    reviewers: list[str] | None = None,
) -> Json:
    """Edit, close or reopen a pull request, or ask `reviewers` to review it."""
    repo = pull.repo
    if base not in (None, pull.row["base"]):
        own_head = (repo.name, base) == (pull.row["head_repo"], pull.row["head"])
        if own_head or pull.issue.row["state"] != "open" or not repo.git.ref(f"heads/{base}"):
            raise invalid("PullRequest", "base")
    pull.ask(reviewers or [])
    repo.db.update("pulls", pull.row, **sent(base=base, draft=draft))
    pull.issue.save(**sent(title=title or None), **changed(repo.call, body=body))
    if state:
        pull.issue.set_state(state)
    return Pull(repo, pull.number).view()


@api.operation(f"GET {PULL}/files")
def get_pull_request_files(pull: Pull, pages: Pages) -> Reply:
    """List the files that a pull request changes, with their patches."""
    return pages.of(pull.changes(), lambda change: pull.repo.views.change(pull.repo.name, pull.head, change))


@api.operation(f"GET {PULL}/commits")
def get_pull_request_commits(pull: Pull, pages: Pages) -> Reply:
    """List the commits of a pull request."""
    repo = pull.repo
    return pages.of(pull.commits(), lambda sha: repo.views.commit(repo.name, sha))


@api.operation(f"GET {PULL}/diff")
def get_pull_request_diff(pull: Pull) -> Reply:
    """Get a pull request as a unified diff."""
    return diff(pull.changes())


@api.operation(f"GET {PULL}/status")
def get_pull_request_status(pull: Pull) -> Json:
    """Get the combined status of a pull request's head commit."""
    return checks.get_combined_status_for_ref(pull.repo, pull.head)


@api.operation(tool=False, reads=True)
def list_pull_request_check_runs(pull: Pull, pages: Pages) -> Reply:
    return checks.list_check_runs_for_ref(pull.repo, pull.head, pages)


@api.operation(tool=False, reads=True)
def list_pull_request_conversation(pull: Pull, pages: Pages) -> Reply:
    return list_issue_comments(pull.issue, pages)
