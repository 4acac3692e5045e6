"""Issues, their assignees and their comments."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from pomelo.twins.github.operations.base import (
    REPO,
    Direction,
    Pages,
    Repo,
    api,
    changed,
    error,
    found,
    invalid,
    sent,
)
from pomelo.twins.github.operations.views import WEB, identity, pick
from pomelo.twins.github.schema import AGENT, utc
from pomelo.twins.kit import Json, Reply, Row, Scope

ISSUE = REPO + "/issues/{issue_number}"
SAME_ISSUE = "repo = issues.repo AND number = issues.number"
HAS_LABEL = f"EXISTS (SELECT 1 FROM issue_labels WHERE {SAME_ISSUE} AND label LIKE ? ESCAPE '\\')"
HAS_ASSIGNEE = f"EXISTS (SELECT 1 FROM issue_assignees WHERE {SAME_ISSUE} AND login LIKE ? ESCAPE '\\')"
ORDERS = {
    "created": "created_at",
    "updated": "updated_at",
    "comments": f"(SELECT count(*) FROM comments WHERE {SAME_ISSUE})",
}


class Named(BaseModel):
    name: str


Labels = list[str | Named]


def literal(text: str) -> str:
    """`text` as a LIKE pattern that matches only itself."""
    return text.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_")


class Issue(Scope):
    def __init__(self, repo: Repo, issue_number: int) -> None:
        self.repo = repo
        self.number = issue_number
        self.row = found(repo.find("issues", number=issue_number))

    def save(self, **values: Any) -> None:
        self.row = self.repo.db.update("issues", self.row, updated_at=self.repo.now, **values)

    def view(self) -> Json:
        return self.repo.views.issue(self.row)

    def set_state(self, state: str, reason: str | None = None) -> None:
        if state == self.row["state"]:
            return self.save(**sent(state_reason=reason))
        if pull := self.repo.find("pulls", number=self.number):
            if pull["merged"]:
                raise invalid("PullRequest", "state", "custom", "A merged pull request cannot be reopened.")
            self.repo.db.update("pulls", pull, **self.repo.views.tips(pull, self.row))
        elif reason is None:
            reason = "completed" if state == "closed" else "reopened"
        return self.save(state=state, state_reason=reason, closed_at=self.repo.now if state == "closed" else None)

    def label(self, labels: Labels, replace: bool = False) -> None:
        """As on GitHub, applying a label that the repository lacks creates it."""
        names = []
        for name in (label if isinstance(label, str) else label.name for label in labels):
            if not name.strip():
                raise invalid("Label", "name")
            row = self.repo.find("labels", name=name) or self.repo.create("labels", name=name, color="ededed")
            names.append(row["name"])
        self._link("issue_labels", "label", names, replace)

    def assign(self, logins: list[str], replace: bool = False) -> None:
        """GitHub refuses a stranger when the assignees are set, and ignores one when they are added to."""
        known = [row["login"] for login in logins if (row := self.repo.find("collaborators", login=login))]
        if replace and len(known) < len(logins):
            raise invalid("Issue", "assignees", message="Only collaborators can be assigned.")
        self._link("issue_assignees", "login", known, replace)

    def _link(self, table: str, column: str, names: list[str], replace: bool) -> None:
        present = [row[column] for row in self.repo.rows(table, number=self.number)]
        removed = [name for name in present if replace and name not in names]
        added = [name for name in dict.fromkeys(names) if name not in present]
        for name in removed:
            self.repo.delete(table, number=self.number, **{column: name})
        for name in added:
            self.repo.db.insert(table, repo=self.repo.name, number=self.number, **{column: name})
        if added or removed:
            self.save()


class Triage(Scope):
    def __init__(
        self,
        labels: Labels | None = None,
        assignees: list[str] | None = None,
        assignee: str | None = None,
        milestone: int | None = None,
    ) -> None:
        self.labels, self.milestone = labels, milestone
        self.assignees = [assignee] if assignee and assignees is None else assignees

    def apply(self, issue: Issue) -> Json:
        given = issue.repo.call.arguments
        if self.labels is not None:
            issue.label(self.labels, replace=True)
        if self.assignees is not None or "assignee" in given:
            issue.assign(self.assignees or [], replace=True)
        if self.milestone and not issue.repo.find("milestones", number=self.milestone):
            raise invalid("Issue", "milestone")
        if "milestone" in given:
            issue.save(milestone=self.milestone)
        return issue.view()


@api.operation(f"GET {REPO}/issues")
def list_issues(
    repo: Repo,
    pages: Pages,
    state: Literal["open", "closed", "all", "OPEN", "CLOSED"] = "open",
    labels: str | list[str] = "",
    assignee: str = "",
    creator: str = "",
    mentioned: str = "",
    milestone: str = "",
    since: datetime | None = None,
    sort: Literal["created", "updated", "comments"] = "created",
    direction: Direction | Literal["ASC", "DESC"] = "desc",
) -> Reply:
    """List a repository's issues, newest first. Over REST, pull requests are among them."""
    tests: list[tuple[str, Any]] = [("repo = ?", repo.name), ("is_pull <= ?", not repo.call.over_mcp)]
    names = labels.split(",") if isinstance(labels, str) else labels
    tests += [(HAS_LABEL, literal(name.strip())) for name in names if name.strip()]
    if state != "all":
        tests.append(("state = ?", state.lower()))
    if assignee:
        pattern = "%" if assignee in ("*", "none") else literal(assignee)
        tests.append(("NOT " * (assignee == "none") + HAS_ASSIGNEE, pattern))
    if creator:
        tests.append(("author = ?", creator))
    if mentioned:
        tests.append(("instr(lower(body), ?)", f"@{mentioned.lower()}"))
    if milestone:
        special = {"*": ("milestone IS NOT ?", None), "none": ("milestone IS ?", None)}
        tests.append(special.get(milestone, ("milestone = ?", milestone)))
    if since:
        tests.append(("updated_at >= ?", utc(since)))
    source = "issues WHERE " + " AND ".join(test for test, _ in tests)
    order = f"{ORDERS[sort]} {direction}, " * (sort != "created") + f"number {direction}"
    return pages.query(source, [value for _, value in tests], order, repo.views.issue)


@api.operation(f"GET {ISSUE}")
def get_issue(issue: Issue) -> Json:
    """Get one issue."""
    return issue.view()


@api.operation(f"POST {REPO}/issues", status=201)
def create_issue(repo: Repo, title: str, triage: Triage, body: str | None = None) -> Json:
    """Open an issue."""
    return triage.apply(Issue(repo, repo.open_issue(title, body, is_pull=False)["number"]))


@api.operation(f"PATCH {ISSUE}", f"POST {ISSUE}")
def update_issue(
    issue: Issue,
    triage: Triage,
    title: str | None = None,
    body: str | None = None,
    state: Literal["open", "closed"] | None = None,
    state_reason: Literal["completed", "not_planned", "duplicate", "reopened"] | None = None,
) -> Json:
    """Edit, close or reopen an issue. `labels` and `assignees` replace the present ones."""
    issue.save(**sent(title=title or None), **changed(issue.repo.call, body=body))
    if state:
        issue.set_state(state, state_reason)
    return triage.apply(issue)


@api.operation(f"POST {ISSUE}/assignees", status=201)
def add_assignees(issue: Issue, assignees: list[str]) -> Json:
    """Add assignees to an issue. Anyone who is not a collaborator is ignored."""
    issue.assign(assignees)
    return issue.view()


@api.operation(f"DELETE {ISSUE}/assignees")
def remove_assignees(issue: Issue, assignees: list[str]) -> Json:
    """Remove assignees from an issue."""
    for login in assignees:
        issue.repo.delete("issue_assignees", number=issue.number, login=login)
    return issue.view()


@api.operation(f"GET {ISSUE}/comments")
def list_issue_comments(issue: Issue, pages: Pages, since: datetime | None = None) -> Reply:
    """List the conversation comments of an issue or a pull request."""
    params = [issue.repo.name, issue.number, utc(since) if since else ""]
    source = "comments WHERE repo = ? AND number = ? AND updated_at >= ?"
    return pages.query(source, params, "id", lambda row: _comment(issue.repo, row))


@api.operation(f"GET {REPO}/issues/comments", tool=False)
def list_repository_comments(
    repo: Repo, pages: Pages, direction: Direction = "asc", since: datetime | None = None
) -> Reply:
    source, params = "comments WHERE repo = ? AND updated_at >= ?", [repo.name, utc(since) if since else ""]
    return pages.query(source, params, f"id {direction}", lambda row: _comment(repo, row))


@api.operation(f"POST {ISSUE}/comments", status=201)
def add_issue_comment(issue: Issue, body: str) -> Json:
    """Comment on an issue or a pull request."""
    repo = issue.repo
    issue.save()
    dates = {"created_at": repo.now, "updated_at": repo.now}
    return _comment(repo, repo.create("comments", number=issue.number, author=AGENT, body=_said(body), **dates))


@api.operation(f"GET {REPO}/issues/comments/{{comment_id}}", tool=False)
def get_issue_comment(repo: Repo, comment_id: int) -> Json:
    return _comment(repo, found(repo.find("comments", id=comment_id)))


@api.operation(f"PATCH {REPO}/issues/comments/{{comment_id}}")
def update_issue_comment(repo: Repo, comment_id: int, body: str) -> Json:
    """Edit a comment."""
    row = found(repo.find("comments", id=comment_id))
    return _comment(repo, repo.db.update("comments", row, body=_said(body), updated_at=repo.now))


@api.operation(f"DELETE {REPO}/issues/comments/{{comment_id}}", status=204)
def delete_issue_comment(repo: Repo, comment_id: int) -> None:
    """Delete a comment."""
    if not repo.delete("comments", id=comment_id):
        raise error(404, "Not Found")


def _said(body: str) -> str:
    if not body.strip() or len(body) > 65_536:
        raise invalid("IssueComment", "body", "unprocessable", "Body must have 1 to 65536 characters.")
    return body


def _comment(repo: Repo, row: Row) -> Json:
    url = f"{repo.views.url(repo.name)}/issues"
    return {
        **identity("IC", row["id"]),
        **pick(row, "body created_at updated_at"),
        **repo.views.authorship(row),
        "url": f"{url}/comments/{row['id']}",
        "issue_url": f"{url}/{row['number']}",
        "html_url": f"{WEB}/{repo.name}/issues/{row['number']}#issuecomment-{row['id']}",
    }
