"""Issues and their assignees."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from pomelo.twins.github.git import Git
from pomelo.twins.github.operations.base import (
    REPO,
    Body,
    Direction,
    Pages,
    Repo,
    StateFilter,
    Title,
    api,
    changed,
    error,
    found,
    invalid,
    sent,
)
from pomelo.twins.github.operations.views import ISSUE_TYPES
from pomelo.twins.github.schema import AGENT, utc
from pomelo.twins.kit import Json, Name, Reply, Row, Scope

ISSUE = REPO + "/issues/{issue_number}"
SAME_ISSUE = "repo = issues.repo AND number = issues.number"
# Each takes a name, or None for any.
HAS_LABEL = f"EXISTS (SELECT 1 FROM issue_labels WHERE {SAME_ISSUE} AND label = coalesce(?, label))"
HAS_ASSIGNEE = f"EXISTS (SELECT 1 FROM issue_assignees WHERE {SAME_ISSUE} AND login = coalesce(?, login))"
_ALL_TEXT = f"""lower(coalesce(body, '') || ' ' || coalesce(
    (SELECT group_concat(comments.body, ' ') FROM comments WHERE {SAME_ISSUE}), '') || ' ')"""
MENTIONS = f"{_ALL_TEXT} GLOB '*@' || lower(substr(?, 1, 39)) || '[^a-z0-9-]*'"
MAX_LABELS = 100
MAX_ASSIGNEES = 10
ORDERS = {
    "updated": "updated_at",
    "comments": f"(SELECT count(*) FROM comments WHERE {SAME_ISSUE})",
}


LabelName = Annotated[Name, Field(max_length=50)]
State = Literal["open", "closed"]
Reason = Literal["completed", "not_planned", "duplicate", "reopened"]
Test = tuple[str, list[Any]]  # a condition in SQL, and its parameters


class Named(BaseModel):
    name: LabelName


Labels = list[LabelName | Named]


def ordering(sort: str, direction: str) -> str:
    """Return an ORDER BY clause. Numbers are given in the order of creation."""
    if sort in ORDERS:
        return f"{ORDERS[sort]} {direction}, number {direction}"
    return f"number {direction}"


class Issue(Scope):
    """The issue in a call's URL, or the part of a pull request that is an issue."""

    def __init__(self, repo: Repo, issue_number: int) -> None:
        self.repo = repo
        self.number = issue_number
        self.row = found(repo.find("issues", number=issue_number))

    def save(self, **values: Any) -> None:
        self.row = self.repo.db.update("issues", self.row, updated_at=self.repo.now, **values)

    def view(self) -> Json:
        return self.repo.views.issue(self.row)

    def edit(self, title: str | None, body: str | None) -> None:
        self.save(**sent(title=title), **changed(self.repo.call, body=body))

    def set_state(self, state: str, reason: str | None = None) -> None:
        """Open or close the issue. As on GitHub, the reason is ignored unless the state changes."""
        if state == self.row["state"]:
            return
        pull = self.repo.find("pulls", number=self.number)
        if pull:
            if state == "open":
                self._check_reopening(pull)
            self.repo.db.update("pulls", pull, **self.repo.views.tips(pull, self.row))
            reason = None
        elif state == "open":
            reason = "reopened"
        else:
            reason = reason or "completed"
        if state == "open":
            self.save(state=state, state_reason=reason, closed_at=None, closed_by=None, duplicate_of=None)
        else:
            self.save(state=state, state_reason=reason, closed_at=self.repo.now, closed_by=AGENT)

    def _check_reopening(self, pull: Row) -> None:
        if pull["merged"]:
            raise invalid("PullRequest", "state", "custom", "A merged pull request cannot be reopened.")
        for repo, branch in ((pull["head_repo"], pull["head"]), (pull["repo"], pull["base"])):
            if not Git(self.repo.db, repo).ref(f"heads/{branch}"):
                message = f"state cannot be changed. The {branch} branch has been deleted."
                raise invalid("PullRequest", "state", "custom", message)
        refuse_second_pull(self.repo, pull["head_repo"], pull["head"], pull["base"])

    def mark_duplicate(self, original: Row | None) -> None:
        if original is None or original["id"] == self.row["id"]:
            raise invalid("Issue", "duplicate_issue_id", message="The original must be another issue that exists.")
        self.save(duplicate_of=original["id"])

    def set_type(self, name: str | None) -> None:
        known = {kind.lower(): kind for kind in ISSUE_TYPES}
        in_organization = self.repo.db.find("users", login=self.repo.row["owner"], type="Organization")
        if name is not None and not (in_organization and name.lower() in known):
            message = f"An organization's issue types are {', '.join(ISSUE_TYPES)}; a person has none."
            raise invalid("Issue", "type", message=message)
        self.save(type=name and known[name.lower()])

    def label(self, labels: Labels, replace: bool = False) -> None:
        """Apply labels. As on GitHub, a label that the repository lacks is created."""
        names = []
        for label in labels:
            name = label if isinstance(label, str) else label.name
            row = self.repo.find("labels", name=name) or self.repo.create("labels", name=name, color="ededed")
            names.append(row["name"])
        self._link("issue_labels", "label", names, replace)
        if len(self.repo.rows("issue_labels", number=self.number)) > MAX_LABELS:
            raise invalid("Issue", "labels", message=f"An issue can have at most {MAX_LABELS} labels.")

    def assign(self, logins: list[str], replace: bool = False) -> None:
        """Assign collaborators.

        GitHub refuses anyone else in a replacement, and ignores them otherwise.
        """
        rows = [self.repo.find("collaborators", login=login) for login in logins]
        known = [row["login"] for row in rows if row]
        if replace and len(known) < len(logins):
            raise invalid("Issue", "assignees", message="Only collaborators can be assigned.")
        self._link("issue_assignees", "login", known, replace)
        if len(self.repo.rows("issue_assignees", number=self.number)) > MAX_ASSIGNEES:
            raise invalid("Issue", "assignees", message=f"An issue can have at most {MAX_ASSIGNEES} assignees.")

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


def refuse_second_pull(repo: Repo, head_repo: str, head: str, base: str) -> None:
    """Refuse a pull request between two branches that already have an open one."""
    for pull in repo.rows("pulls", head_repo=head_repo, head=head, base=base):
        if repo.find("issues", number=pull["number"], state="open"):
            raise invalid("PullRequest", "head", "custom", f"A pull request already exists for {head}.")


class Triage(Scope):
    """The labels, assignees, milestone and type that a call gives an issue."""

    def __init__(
        self,
        labels: Labels | None = None,
        assignees: list[str] | None = None,
        assignee: str | None = None,
        milestone: int | None = None,
        type: str | None = None,
    ) -> None:
        self.labels = labels
        self.milestone = milestone
        self.type = type
        self.assignees = assignees
        if assignee and assignees is None:
            self.assignees = [assignee]

    def apply(self, issue: Issue) -> Json:
        given = issue.repo.call.arguments
        if self.labels is not None:
            issue.label(self.labels, replace=True)
        if self.assignees is not None or "assignee" in given:
            issue.assign(self.assignees or [], replace=True)
        # GitHub's MCP server reads the milestone 0 as left out.
        if "milestone" in given and not (self.milestone == 0 and issue.repo.call.over_mcp):
            if self.milestone is not None and not issue.repo.find("milestones", number=self.milestone):
                raise invalid("Issue", "milestone")
            issue.save(milestone=self.milestone)
        if "type" in given:
            issue.set_type(self.type)
        return issue.view()


class IssueFilter(Scope):
    """The filters that listing issues has both over REST and as a tool."""

    def __init__(
        self,
        repo: Repo,
        assignee: str = "",
        creator: str = "",
        mentioned: str = "",
        milestone: Annotated[str, Field(pattern=r"^([0-9]*|\*|none)$")] = "",
        type: str = "",
        since: datetime | None = None,
    ) -> None:
        self.repo = repo
        self.tests: list[Test] = [("repo = ?", [repo.name])]
        if assignee == "none":
            self.tests.append((f"NOT {HAS_ASSIGNEE}", [None]))
        elif assignee:
            self.tests.append((HAS_ASSIGNEE, [None if assignee == "*" else assignee]))
        if creator:
            self.tests.append(("author = ?", [creator]))
        if mentioned:
            self.tests.append((MENTIONS, [mentioned]))
        for column, value in (("milestone", milestone), ("type", type)):
            if value == "none":
                self.tests.append((f"{column} IS NULL", []))
            elif value == "*":
                self.tests.append((f"{column} IS NOT NULL", []))
            elif value:
                self.tests.append((f"{column} = ? COLLATE NOCASE", [value]))
        if since:
            self.tests.append(("updated_at >= ?", [utc(since)]))

    def with_labels(self, names: list[str], joiner: Literal["AND", "OR"]) -> None:
        names = [name.strip() for name in names if name.strip()]
        if len(names) > MAX_LABELS:
            raise invalid("Issue", "labels", message=f"Filter by at most {MAX_LABELS} labels.")
        if names:
            self.tests.append((f" {joiner} ".join([HAS_LABEL] * len(names)), names))

    def page(self, pages: Pages, state: str, order: str) -> Reply:
        tests = list(self.tests)
        if state != "all":
            tests.append(("state = ?", [state]))
        source = "issues WHERE " + " AND ".join(f"({sql})" for sql, _ in tests)
        params = [value for _, values in tests for value in values]
        return pages.query(source, params, order, self.repo.views.issue)


@api.operation(f"GET {REPO}/issues", tool=False)
def list_issues(
    issues: IssueFilter,
    pages: Pages,
    state: StateFilter = "open",
    labels: str = "",
    sort: Literal["created", "updated", "comments"] = "created",
    direction: Direction = "desc",
) -> Reply:
    """Pull requests are among the issues, and an issue must have all the labels."""
    issues.with_labels(labels.split(","), "AND")
    return issues.page(pages, state, ordering(sort, direction))


@api.operation(f"GET {ISSUE}")
def get_issue(issue: Issue) -> Json:
    """Get one issue."""
    return issue.view()


@api.operation(f"POST {REPO}/issues", status=201)
def create_issue(repo: Repo, title: Title, triage: Triage, body: Body | None = None) -> Json:
    """Open an issue."""
    if not repo.setting("has_issues"):
        raise error(410, "Issues has been disabled in this repository.")
    return triage.apply(Issue(repo, repo.open_issue(title, body, is_pull=False)["number"]))


@api.operation(f"PATCH {ISSUE}", f"POST {ISSUE}", tool=False)
def update_issue(
    issue: Issue,
    triage: Triage,
    title: Title | None = None,
    body: Body | None = None,
    state: State | None = None,
    state_reason: Reason | None = None,
    duplicate_issue_id: int | None = None,
) -> Json:
    issue.edit(title, body)
    if state:
        issue.set_state(state, state_reason)
    if duplicate_issue_id is not None and issue.row["state_reason"] == "duplicate":
        issue.mark_duplicate(issue.repo.db.find("issues", id=duplicate_issue_id, is_pull=False))
    return triage.apply(issue)


@api.operation(f"POST {ISSUE}/assignees", status=201)
def add_assignees(issue: Issue, assignees: list[str]) -> Json:
    """Add assignees to an issue. Anyone who is not a collaborator is ignored."""
    issue.assign(assignees)
    return issue.view()


@api.operation(f"DELETE {ISSUE}/assignees")
def remove_assignees(issue: Issue, assignees: list[str]) -> Json:
    """Remove assignees from an issue."""
    removed = 0
    for login in assignees:
        removed += issue.repo.delete("issue_assignees", number=issue.number, login=login)
    if removed:
        issue.save()
    return issue.view()
