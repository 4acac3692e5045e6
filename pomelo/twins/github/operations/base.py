"""What GitHub's operations share: its dialect, its errors, the repository in the URL, and paging."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal
from urllib.parse import quote, urlencode

from pomelo.twins.github.git import Change, Git
from pomelo.twins.github.operations.views import Views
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

api = Api()

REPO = "/repos/{owner}/{repo}"
DOCS = "https://docs.github.com/rest"
_LACKED = {
    "create_issue": ("issue_field_values", "parent_issue_id"),
    "update_issue": ("issue_field_values",),
    "list_issues": ("issue_field_values", "type"),
    "create_pull_request": ("issue",),
    "request_reviewers": ("team_reviewers",),
    "list_check_runs_for_ref": ("app_id",),
    "list_repositories": ("before", "since"),
}
Direction = Literal["asc", "desc"]
StateFilter = Literal["open", "closed", "all"]


class GitHubDialect(Dialect):
    def lacks(self, operation: str, argument: str) -> bool:
        return argument in _LACKED.get(operation, ())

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
    detail = {"resource": resource, "field": field, "code": code} | ({"message": message} if message else {})
    return error(422, "Validation Failed", errors=[detail])


def found(row: Row | None, message: str = "Not Found") -> Row:
    if row is None:
        raise error(404, message)
    return row


def changed(call: Call, **values: Any) -> Json:
    """Those of `values` that the caller sent. A null clears a field, and leaving it out does not."""
    return {name: value for name, value in values.items() if name in call.arguments}


def sent(**values: Any) -> Json:
    """Those of `values` that are not None, for fields that cannot be cleared."""
    return {name: value for name, value in values.items() if value is not None}


def wants(call: Call, media: str) -> bool:
    return f".{media}" in call.request.headers.get("accept", "")


def text(content: str | bytes) -> Reply:
    body = content.encode() if isinstance(content, str) else content
    return Reply(body, headers={"content-type": "text/plain; charset=utf-8"})


def diff(changes: list[Change]) -> Reply:
    return text("".join(change.as_diff() for change in changes))


class Repo(Scope):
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
        if not title.strip():
            raise invalid("Issue", "title", "missing_field")
        values = {"title": title, "body": body, "is_pull": is_pull, "state": "open", "author": AGENT}
        number = self.next_number("issues")
        return self.create("issues", number=number, created_at=self.now, updated_at=self.now, **values)

    def commit(self, ref: str | None, status: int = 404) -> str:
        name = self.row["default_branch"] if ref in (None, "", "HEAD") else ref
        if sha := self.git.resolve(name) or self._pull_head(name):
            return sha
        raise error(status, f"No commit found for the ref {name}")

    def _pull_head(self, ref: str) -> str | None:
        named = re.fullmatch(r"(?:refs/)?pull/([0-9]{1,9})/head", ref)
        if named and (pull := self.find("pulls", number=named[1])):
            return self.views.tips(pull, self.db.get("issues", repo=self.name, number=named[1]))["head_sha"]
        return None


class Pages(Scope):
    def __init__(self, call: Call, page: int = 1, per_page: int = 30) -> None:
        self.call = call
        self.page = max(page, 1)
        self.size = min(per_page, 100) if per_page > 0 else 30
        self.start = (self.page - 1) * self.size

    def of(self, items: Sequence[Any], view: Callable[[Any], Json], key: str = "") -> Reply:
        """A page of `items`; with a `key`, under it and beside the total."""
        return self._reply([view(item) for item in items[self.start : self.start + self.size]], len(items), key)

    def query(
        self, source: str, params: Sequence[Any], order: str, view: Callable[[Row], Json], key: str = ""
    ) -> Reply:
        """The same for `SELECT * FROM source`, reading no more rows than the page has."""
        db = self.call.db
        rows = db.all(f"SELECT * FROM {source} ORDER BY {order} LIMIT ? OFFSET ?", *params, self.size, self.start)
        return self._reply(list(map(view, rows)), db.value(f"SELECT count(*) FROM {source}", *params), key)

    def _reply(self, items: list[Json], total: int, key: str) -> Reply:
        last = max(-(-total // self.size), 1)
        pages = {"prev": self.page - 1} if self.page > 1 else {}
        pages |= {"next": self.page + 1, "last": last} if self.page < last else {}
        pages |= {"first": 1} if self.page > 1 else {}
        links = ", ".join(f'<{self._url(page)}>; rel="{name}"' for name, page in pages.items())
        return Reply({"total_count": total, key: items} if key else items, headers={"link": links} if links else {})

    def _url(self, page: int) -> str:
        request = self.call.request
        query = urlencode(dict(form_pairs(request.query)) | {"page": page})
        return f"{self.call.url}{quote(request.path, safe='/%')}?{query}"
