"""What GitHub's operations share: its dialect, its errors, the repository in the URL, and paging."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import quote, urlencode

from pydantic import Field

from pomelo.twins.github.git import Change, Git
from pomelo.twins.github.operations.views import SETTINGS, Views
from pomelo.twins.github.schema import AGENT, stamp
from pomelo.twins.kit import (
    Api,
    ApiError,
    Call,
    Dialect,
    Json,
    Problem,
    Refusal,
    Reply,
    Request,
    Row,
    Scope,
    form_pairs,
    json_value,
)

T = TypeVar("T")

# GitHub's MCP server spells these arguments in another way than its REST API.
api = Api(
    autoInit="auto_init",
    commitID="commit_id",
    expectedHeadSha="expected_head_sha",
    orderBy="order_by",
    perPage="per_page",
    pullNumber="pull_number",
    startLine="start_line",
    startSide="start_side",
    subjectType="subject_type",
    threadId="thread_id",
)

REPO = "/repos/{owner}/{repo}"
DOCS = "https://docs.github.com/rest"
_LACKED = {
    "create_check_run": ("actions",),
    "create_git_commit": ("signature",),
    "create_issue": ("issue_field_values", "parent_issue_id"),
    "create_pull_request": ("issue",),
    "create_release": ("discussion_category_name",),
    "create_repository": (
        "custom_properties",
        "gitignore_template",
        "license_template",
        "merge_commit_message",
        "merge_commit_title",
        "squash_merge_commit_message",
        "squash_merge_commit_title",
        "team_id",
        "use_squash_pr_title_as_default",
    ),
    "list_check_runs_for_ref": ("app_id",),
    "list_issues": ("issue_field_values",),
    "list_repositories": ("before", "since"),
    "remove_requested_reviewers": ("team_reviewers",),
    "request_reviewers": ("team_reviewers",),
    "search_issues": ("search_type",),
    "update_check_run": ("actions",),
    "update_issue": ("issue_field_values",),
    "update_label": ("archived",),
}
_LACKED_MEDIA = re.compile(r"vnd\.github[\w.-]*\.(patch|sha|html|text|full|object)(?![\w-])")
MAX_BODY = 65_536
Title = Annotated[str, Field(max_length=256, pattern=r"\S")]
Body = Annotated[str, Field(max_length=MAX_BODY)]
Comment = Annotated[str, Field(max_length=MAX_BODY, pattern=r"\S")]
Url = Annotated[str, Field(pattern=r"^$|^https?://\S+$")]
Direction = Literal["asc", "desc"]
StateFilter = Literal["open", "closed", "all"]


class GitHubDialect(Dialect):
    def lacks(self, operation: str, argument: str) -> bool:
        return argument in _LACKED.get(operation, ())

    def around(self, call: Call, run: Callable[[], Reply]) -> Reply:
        media = _LACKED_MEDIA.search(call.request.headers.get("accept", ""))
        if media:
            raise lacked(f"the media type `{media[1]}`")
        return run()

    def body(self, request: Request) -> Json:
        if request.path.rstrip("/").endswith("/labels") and request.body.lstrip().startswith(b"["):
            return {"labels": json_value(request.body)}
        return super().body(request)

    def refuse(self, refusal: Refusal) -> Reply:
        if refusal.problem in (Problem.MISSING, Problem.INVALID):
            code = "missing_field" if refusal.problem is Problem.MISSING else "invalid"
            return invalid("Request", refusal.param or "", code, refusal.message).reply
        return error(refusal.problem.status, refusal.message).reply


def error(status: int, message: str, **more: Any) -> ApiError:
    return ApiError(status, {"message": message, **more, "documentation_url": DOCS, "status": str(status)})


def invalid(resource: str, field: str, code: str = "invalid", message: str = "") -> ApiError:
    detail = {"resource": resource, "field": field, "code": code}
    if message:
        detail["message"] = message
    return error(422, "Validation Failed", errors=[detail])


def lacked(what: str) -> Refusal:
    return Refusal(Problem.UNSUPPORTED, f"The github twin does not implement {what}")


def found(row: T | None, message: str = "Not Found") -> T:
    """Return the row, or raise a 404 if there is none."""
    if row is None:
        raise error(404, message)
    return row


def changed(call: Call, **values: Any) -> Json:
    """Return those of `values` that the caller sent.

    A null clears a field; leaving it out does not.
    """
    return {name: value for name, value in values.items() if name in call.arguments}


def sent(**values: Any) -> Json:
    """Return those of `values` that are not None, for fields that cannot be cleared."""
    return {name: value for name, value in values.items() if value is not None}


def wants(call: Call, media: str) -> bool:
    """Return whether the request's Accept header asks for a media type such as `diff` or `raw`."""
    return f".{media}" in call.request.headers.get("accept", "")


def text(content: str | bytes) -> Reply:
    body = content.encode() if isinstance(content, str) else content
    return Reply(body, headers={"content-type": "text/plain; charset=utf-8"})


def diff(changes: list[Change]) -> Reply:
    return text("".join(change.as_diff() for change in changes))


class Repo(Scope):
    """The repository in a call's URL. Its methods read and write only this repository's rows."""

    def __init__(self, call: Call, owner: str, repo: str) -> None:
        self.call = call
        self.db = call.db
        self.row = found(call.db.find("repositories", full_name=f"{owner}/{repo}"))
        self.name: str = self.row["full_name"]
        self.git = Git(call.db, self.name)
        self.views = Views(call)
        self.now = stamp(call.now)

    def find(self, table: str, **where: Any) -> Row | None:
        return self.db.find(table, repo=self.name, **where)

    def rows(self, table: str, **where: Any) -> list[Row]:
        return self.db.rows(table, repo=self.name, **where)

    def create(self, table: str, **values: Any) -> Row:
        return self.db.create(table, repo=self.name, **values)

    def delete(self, table: str, **where: Any) -> int:
        return self.db.delete(table, repo=self.name, **where)

    def next_number(self, table: str) -> int:
        return int(self.db.value(f"SELECT max(number) FROM {table} WHERE repo = ?", self.name) or 0) + 1

    def open_issue(self, title: str, body: str | None, is_pull: bool) -> Row:
        values = {"title": title, "body": body, "is_pull": is_pull, "state": "open", "author": AGENT}
        number = self.next_number("issues")
        return self.create("issues", number=number, created_at=self.now, updated_at=self.now, **values)

    def network_member(self, owner: str) -> "Repo | None":
        """Return this repository, or the fork of it that `owner` has, if any."""
        if owner.lower() in ("", self.row["owner"].lower()):
            return self
        fork = self.db.find("repositories", owner=owner, parent=self.name)
        if fork is None:
            return None
        return Repo(self.call, fork["owner"], fork["name"])

    def setting(self, name: str) -> Any:
        return (SETTINGS | self.row["settings"])[name]

    def require_commits(self) -> None:
        if not self.git.refs("heads/"):
            raise error(409, "Git Repository is empty.")

    def commit_by_sha(self, sha: str) -> str:
        """Return the commit of a parameter that takes a whole sha, and not the name of a branch."""
        commit = self.git.by_sha(sha)
        if commit is None or commit != sha.lower():
            raise error(422, f"No commit found for SHA: {sha}")
        return commit

    def commit(self, ref: str | None, status: int = 404) -> str:
        """Return the commit that a ref names, or raise an error of that status."""
        name = self.row["default_branch"] if ref in (None, "", "HEAD") else ref
        sha = self.git.resolve(name) or self._pull_head(name)
        if sha:
            return sha
        raise error(status, f"No commit found for the ref {name}")

    def _pull_head(self, ref: str) -> str | None:
        named = re.fullmatch(r"(?:refs/)?pull/([0-9]{1,9})/head", ref)
        if not named:
            return None
        pull = self.find("pulls", number=named[1])
        if not pull:
            return None
        issue = self.db.get("issues", repo=self.name, number=named[1])
        return self.views.tips(pull, issue)["head_sha"]


class Pages(Scope):
    """Paging by number, with the `link` header that leads to the other pages."""

    def __init__(self, call: Call, page: int = 1, per_page: int = 30) -> None:
        self.call = call
        self.page = max(page, 1)
        self.size = min(per_page, 100) if per_page > 0 else 30

    @property
    def start(self) -> int:
        return (self.page - 1) * self.size

    def default_to(self, size: int) -> None:
        """Set the size of a page, for the routes that give more to a caller who does not page."""
        if not {"page", "per_page"} & self.call.arguments.keys():
            self.size = size

    def part(self, items: Sequence[Any]) -> Sequence[Any]:
        return items[self.start : self.start + self.size]

    def of(self, items: Sequence[Any], view: Callable[[Any], Json], key: str = "") -> Reply:
        """Return a page of `items`. With a `key`, they are under it and beside their total."""
        return self._reply([view(item) for item in self.part(items)], len(items), key)

    def query(
        self, source: str, params: Sequence[Any], order: str, view: Callable[[Row], Json], key: str = ""
    ) -> Reply:
        """Return a page of `SELECT * FROM source`, reading no more rows than the page has."""
        db = self.call.db
        rows = db.all(f"SELECT * FROM {source} ORDER BY {order} LIMIT ? OFFSET ?", *params, self.size, self.start)
        return self._reply(list(map(view, rows)), db.value(f"SELECT count(*) FROM {source}", *params), key)

    def _reply(self, items: list[Json], total: int, key: str) -> Reply:
        last = max(math.ceil(total / self.size), 1)
        pages = {}
        if self.page > 1:
            pages["prev"] = self.page - 1
        if self.page < last:
            pages["next"] = self.page + 1
            pages["last"] = last
        if self.page > 1:
            pages["first"] = 1
        headers = {}
        if pages:
            headers["link"] = ", ".join(f'<{self._url(page)}>; rel="{name}"' for name, page in pages.items())
        if key:
            return Reply({"total_count": total, key: items}, headers=headers)
        return Reply(items, headers=headers)

    def _url(self, page: int) -> str:
        request = self.call.request
        query = urlencode(dict(form_pairs(request.query)) | {"page": page})
        return f"{self.call.url}{quote(request.path, safe='/%')}?{query}"
