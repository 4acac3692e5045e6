"""Issues and their assignees."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from pomelo.twins.github.operations.base import REPO, Direction, Pages, Repo, api, changed, found, invalid, sent
from pomelo.twins.github.schema import utc
from pomelo.twins.kit import Json, Reply, Scope

ISSUE = REPO + "/issues/{issue_number}"
SAME_ISSUE = "repo = issues.repo AND number = issues.number"
# Each takes a name, or None for any.
HAS_LABEL = f"EXISTS (SELECT 1 FROM issue_labels WHERE {SAME_ISSUE} AND label = coalesce(?, label))"
HAS_ASSIGNEE = f"EXISTS (SELECT 1 FROM issue_assignees WHERE {SAME_ISSUE} AND login = coalesce(?, login))"
MAX_LABELS = 100
ORDERS = {
    "updated": "updated_at",
    "comments": f"(SELECT count(*) FROM comments WHERE {SAME_ISSUE})",
}


class Named(BaseModel):
    name: str


Labels = list[str | Named]


def ordering(sort: str, direction: Direction | Literal["ASC", "DESC"]) -> str:
    """An ORDER BY clause. Numbers are given in the order of creation."""
    return (f"{ORDERS[sort]} {direction}, " if sort in ORDERS else "") + f"number {direction}"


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
    order_by: Literal["CREATED_AT", "UPDATED_AT", "COMMENTS"] | None = None,
) -> Reply:
    """List a repository's issues, newest first. Over REST, pull requests are among them."""
    tests: list[tuple[str, Any]] = [("repo = ?", repo.name), ("is_pull <= ?", not repo.call.over_mcp)]
    names = labels.split(",") if isinstance(labels, str) else labels
    if len(names) > MAX_LABELS:
        raise invalid("Issue", "labels", message=f"Filter by at most {MAX_LABELS} labels.")
    tests += [(HAS_LABEL, name.strip()) for name in names if name.strip()]
    if state != "all":
        tests.append(("state = ?", state.lower()))
    if assignee:
        login = None if assignee in ("*", "none") else assignee
        tests.append(("NOT " * (assignee == "none") + HAS_ASSIGNEE, login))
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
    order = ordering(order_by.removesuffix("_AT").lower() if order_by else sort, direction)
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
    if sum(issue.repo.delete("issue_assignees", number=issue.number, login=login) for login in assignees):
        issue.save()
    return issue.view()
