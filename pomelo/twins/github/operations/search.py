"""Search. A qualifier that the twin does not know is a 501, never a filter that is silently dropped."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from pomelo.twins.github.git import Git
from pomelo.twins.github.operations.base import Direction, Pages, api, invalid
from pomelo.twins.github.operations.issues import HAS_ASSIGNEE, HAS_LABEL, SAME_ISSUE, ordering
from pomelo.twins.github.operations.views import Views
from pomelo.twins.github.schema import AGENT
from pomelo.twins.kit import Call, Json, Problem, Refusal, Reply, Row, Scope

MAX_QUERY_LENGTH = 1_000
_TERM = re.compile(r'(-?)(?:([a-z-]+):(?!//))?(?:"([^"]*)"|(\S+))')
_PULL = f"EXISTS (SELECT 1 FROM pulls WHERE {SAME_ISSUE} AND {{}})"
_COMMENT = f"EXISTS (SELECT 1 FROM comments WHERE {SAME_ISSUE} AND {{}})"
_FLAGS = {
    **{(key, state): f"state = '{state}'" for key in ("is", "state") for state in ("open", "closed")},
    **{(key, "issue"): "NOT is_pull" for key in ("is", "type")},
    **{(key, kind): "is_pull" for key in ("is", "type") for kind in ("pr", "pull-request")},
    ("is", "merged"): _PULL.format("merged"),
    ("is", "unmerged"): _PULL.format("NOT merged"),
    ("is", "draft"): _PULL.format("draft"),
    ("draft", "true"): _PULL.format("draft"),
    ("draft", "false"): _PULL.format("NOT draft"),
    ("no", "label"): "NOT " + HAS_LABEL.replace("?", "NULL"),
    ("no", "assignee"): "NOT " + HAS_ASSIGNEE.replace("?", "NULL"),
    ("no", "milestone"): "milestone IS NULL",
}
_EQUALS = {
    "repo": "repo = ? COLLATE NOCASE",
    **dict.fromkeys(("org", "user", "owner"), "instr(lower(repo), ? || '/') = 1"),
    "author": "author = ?",
    "commenter": _COMMENT.format("author = ?"),
    "head": _PULL.format("lower(head) = ?"),
    "base": _PULL.format("lower(base) = ?"),
}
_TEXT = {
    "title": "instr(casefold(title), ?)",
    "body": "instr(casefold(body), ?)",
    "comments": _COMMENT.format("instr(casefold(comments.body), ?)"),
}


class Query(Scope):
    """`q` is REST's name for the query, and `query` is MCP's."""

    def __init__(self, call: Call, pages: Pages, query: str = "", q: str = "") -> None:
        text = q or query
        if not text.strip() or len(text) > MAX_QUERY_LENGTH:
            raise invalid("Search", "q", "invalid" if text else "missing")
        self.db, self.pages, self.views = call.db, pages, Views(call)
        terms = [(bool(minus), key, quoted or bare) for minus, key, quoted, bare in _TERM.findall(text)]
        if operators := {value for _, key, value in terms if not key} & {"OR", "NOT"}:
            raise _lacked(min(operators))
        terms = [(minus, key, AGENT if v == "@me" else v.lower()) for minus, key, v in terms if v != "AND"]
        self.terms = [term for term in terms if term[1] != "in"]
        self.places = [place for _, key, value in terms if key == "in" for place in value.split(",")]

    def filter(self, items: Iterable[Row], known: str, view: Callable[[Row], Json]) -> Reply:
        """Each item has `texts` by place for the words, and a value for each `known` qualifier."""
        for _, key, _ in self.terms:
            if key and key not in known.split():
                raise _lacked(f"{key}:")
        hits = [item for item in items if self._matches(item)]
        return _results(self.pages.of(hits, view, "items"))

    def _matches(self, item: Row) -> bool:
        texts = [text or "" for place, text in item["texts"].items() if place in (self.places or [place])]
        text = " ".join(texts).lower()
        anchors: dict[str, bool] = {}
        for minus, key, value in self.terms:
            have = str(item[key]).lower() if key else text
            holds = value.strip("/") in have if key in ("", "path") else value == have
            if key and not minus:
                anchors[key] = anchors.get(key, False) or holds  # `repo:a repo:b` means either
            elif holds == minus:
                return False
        return all(anchors.values())

    def repositories(self) -> list[Row]:
        rows = self.db.rows("repositories")
        return [row | {"repo": row["full_name"], "user": row["owner"], "org": row["owner"]} for row in rows]

    def tip(self, repo: Row) -> str | None:
        return Git(self.db, repo["repo"]).ref(f"heads/{repo['default_branch']}")


@api.operation("GET /search/issues")
def search_issues(
    query: Query, sort: str = "created", order: Direction = "desc", owner: str = "", repo: str = ""
) -> Reply:
    """Search issues and pull requests, as in `repo:acme/api is:open label:bug timeout`."""
    groups: dict[object, list[tuple[str, list[Any]]]] = {}
    scoped = [(False, "repo", f"{owner}/{repo}")] if owner and repo else []
    for index, (minus, key, value) in enumerate(query.terms + scoped):
        test, params = _issue_test(key, value, query.places)
        either = not minus and key in ("repo", "org", "user", "author")
        groups.setdefault(key if either else index, []).append((f"{'NOT ' * minus}({test})", params))
    where = " AND ".join(f"({' OR '.join(test for test, _ in group)})" for group in groups.values())
    values = [value for group in groups.values() for _, params in group for value in params]
    source = f"issues WHERE {where or 1}"
    reply = query.pages.query(source, values, ordering(sort, order), query.views.issue, "items")
    reply.body["search_type"] = "lexical"
    return _results(reply)


@api.operation(reads=True)
def search_pull_requests(
    query: Query, sort: str = "created", order: Direction = "desc", owner: str = "", repo: str = ""
) -> Reply:
    """Search pull requests, as in `repo:acme/api is:open author:alice`."""
    query.terms.append((False, "is", "pr"))
    return search_issues(query, sort, order, owner, repo)


@api.operation("GET /search/repositories")
def search_repositories(query: Query) -> Reply:
    """Search repositories by name and description."""
    items = [row | {"texts": {"name": row["repo"], "description": row["description"]}} for row in query.repositories()]
    return query.filter(items, "repo user org", lambda item: query.views.repository(item["repo"]))


@api.operation("GET /search/users")
def search_users(query: Query) -> Reply:
    """Search users by login and name."""
    items = [
        row | {"texts": {"login": row["login"], "name": row["name"]}, "type": row["type"].replace("anization", "")}
        for row in query.db.rows("users")
    ]
    return query.filter(items, "type", lambda item: query.views.user(item["login"]))


@api.operation("GET /search/code")
def search_code(query: Query) -> Reply:
    """Search the files of default branches."""
    items = [
        repo
        | {"path": path, "blob": blob, "filename": path.rpartition("/")[2], "extension": path.rpartition(".")[2]}
        | {"texts": {"path": path, "file": query.db.get("blobs", sha=blob)["content"]}}
        for repo in query.repositories()
        if (tip := query.tip(repo))
        for path, blob in Git(query.db, repo["repo"]).tree(tip).items()
    ]

    def view(item: Row) -> Json:
        entry = query.views.entry(item["repo"], item["default_branch"], item["path"], item["blob"])
        return entry | {"repository": query.views.repository(item["repo"])}

    return query.filter(items, "repo user org path filename extension", view)


@api.operation("GET /search/commits")
def search_commits(query: Query) -> Reply:
    """Search the commit messages of default branches."""
    items = [
        repo | commit | {"texts": {"message": commit["message"]}, "hash": sha}
        for repo in query.repositories()
        if (tip := query.tip(repo))
        for sha in Git(query.db, repo["repo"]).history(tip)
        for commit in [query.db.get("commits", sha=sha)]
    ]

    def view(item: Row) -> Json:
        return query.views.commit(item["repo"], item["sha"]) | {"repository": query.views.repository(item["repo"])}

    return query.filter(items, "repo user org author hash", view)


def _issue_test(key: str, value: str, places: list[str]) -> tuple[str, list[Any]]:
    if not key:
        tests = [test for place, test in _TEXT.items() if place in (places or _TEXT)]
        return " OR ".join(tests) or "0", [value.casefold()] * len(tests)
    if (key, value) in _FLAGS:
        return _FLAGS[key, value], []
    if key in _EQUALS:
        return _EQUALS[key], [value]
    if key in ("label", "assignee"):
        names = value.split(",")
        return " OR ".join([HAS_LABEL if key == "label" else HAS_ASSIGNEE] * len(names)), names
    if key in ("created", "updated", "closed") and (date := re.fullmatch(r"([<>]=?)?([\d-]{10})", value)):
        return f"substr({key}_at, 1, 10) {date[1] or '='} ?", [date[2]]
    raise _lacked(f"{key}:{value}")


def _lacked(term: str) -> Refusal:
    return Refusal(Problem.UNSUPPORTED, f"The github twin cannot search by `{term}`")


def _results(reply: Reply) -> Reply:
    reply.body |= {"incomplete_results": False, "items": [item | {"score": 1.0} for item in reply.body["items"]]}
    return reply
