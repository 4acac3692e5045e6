"""Search.

A qualifier that the twin does not know is a 501, never a filter that is silently dropped.
"""

import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from pomelo.twins.github.git import Git
from pomelo.twins.github.operations.base import Direction, Pages, api, error, invalid, lacked, wants
from pomelo.twins.github.operations.issues import HAS_ASSIGNEE, HAS_LABEL, MENTIONS, ORDERS, SAME_ISSUE, Test, ordering
from pomelo.twins.github.operations.views import Views, pick, signer
from pomelo.twins.github.schema import AGENT
from pomelo.twins.kit import Call, Json, Refusal, Reply, Row, Scope

IssueSort = Literal[
    "best-match",
    "comments",
    "created",
    "updated",
    "interactions",
    "reactions",
    "reactions-+1",
    "reactions--1",
    "reactions-smile",
    "reactions-thinking_face",
    "reactions-heart",
    "reactions-tada",
]
RepositorySort = Literal["best-match", "stars", "forks", "help-wanted-issues", "updated"]
UserSort = Literal["best-match", "followers", "repositories", "joined"]
CommitSort = Literal["best-match", "author-date", "committer-date"]
CodeSort = Literal["best-match", "indexed"]

MAX_RESULTS = 1_000
MAX_QUERY_LENGTH = 1_000
MAX_WORDS_LENGTH = 256  # without the qualifiers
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
    ("reason", "completed"): "state_reason IS 'completed'",
    ("reason", "not planned"): "state_reason IS 'not_planned'",
}
_EQUALS = {
    "repo": "repo = ? COLLATE NOCASE",
    **dict.fromkeys(("org", "user", "owner"), "instr(lower(repo), ? || '/') = 1"),
    "author": "author = ?",
    "mentions": MENTIONS,
    "milestone": "milestone IN (SELECT number FROM milestones WHERE repo = issues.repo AND lower(title) = ?)",
    "review-requested": _PULL.format("instr(lower(requested_reviewers), json_quote(?))"),
    "reviewed-by": f"EXISTS (SELECT 1 FROM reviews WHERE {SAME_ISSUE} AND lower(reviews.author) = ?)",
    "commenter": _COMMENT.format("author = ?"),
    "head": _PULL.format("lower(head) = ?"),
    "base": _PULL.format("lower(base) = ?"),
}
_REACTED = "(SELECT count(*) FROM reactions WHERE subject = 'issues' AND subject_id = issues.id AND {})"
_REACTION_NAMES = {"smile": "laugh", "thinking_face": "confused", "tada": "hooray"}
_TEXT = {
    "title": "has_words(title, ?)",
    "body": "has_words(body, ?)",
    "comments": _COMMENT.format("has_words(comments.body, ?)"),
}


class Term(NamedTuple):
    """One part of a query: `key:value`, or a word or phrase, whose `key` is empty.

    `-` negates it.
    """

    negated: bool
    key: str
    value: str


class Query(Scope):
    """A search's terms in lower case, and the `places` in which its `in:` says to look for words."""

    def __init__(self, call: Call, pages: Pages, q: str, order: Direction = "desc") -> None:
        if not q.strip() or len(q) > MAX_QUERY_LENGTH:
            raise invalid("Search", "q", "invalid" if q else "missing")
        if pages.start >= MAX_RESULTS:
            raise error(422, f"Only the first {MAX_RESULTS} search results are available")
        self.order = order
        self.db = call.db
        self.pages = pages
        self.views = Views(call)
        written = [Term(bool(minus), key, quoted or bare) for minus, key, quoted, bare in _TERM.findall(q)]
        words = [term.value for term in written if not term.key]
        if len(" ".join(words)) > MAX_WORDS_LENGTH:
            raise invalid("Search", "q", message=f"The search is longer than {MAX_WORDS_LENGTH} characters.")
        for operator in ("NOT", "OR"):
            if operator in words:
                raise _lacked(operator)
        self.terms: list[Term] = []
        self.places: list[str] = []
        for negated, key, value in written:
            if value == "AND":
                continue
            value = AGENT if value == "@me" else value.lower()
            if key == "in":
                self.places += value.split(",")
            else:
                self.terms.append(Term(negated, key, value))

    def has(self, key: str) -> bool:
        return any(term.key == key for term in self.terms)

    def require(self, key: str, value: str) -> None:
        """Add the qualifier `key:value` to the query."""
        self.terms.append(Term(False, key, value))

    def check_scope(self, places: Iterable[str]) -> None:
        """Refuse an `in:` that is not one of the places, and a search only of unknown repositories."""
        unknown = set(self.places) - set(places)
        if unknown:
            raise _lacked(f"in:{min(unknown)}")
        named = [term.value for term in self.terms if term.key == "repo" and not term.negated]
        if named and not any(self.db.find("repositories", full_name=name) for name in named):
            raise invalid("Search", "q", message="The listed repositories cannot be searched: they do not exist.")

    def filter(self, items: list[Row], places: str, known: str, view: Callable[[Row], Json], sort: str) -> Reply:
        """Return a page of the items that match.

        Each item has `texts` for the `places` that words are sought in, and a value for each
        `known` qualifier. Items that have no value for `sort` rank alike, as all repositories have
        no stars.
        """
        self.check_scope(places.split())
        for term in self.terms:
            if term.key and term.key not in known.split():
                raise _lacked(f"{term.key}:")
        hits = [item for item in items if self._matches(item)]
        hits.sort(key=lambda item: item.get(sort, 0), reverse=self.order == "desc")
        return _results(self.pages.of(hits, view, "items"))

    def _matches(self, item: Row) -> bool:
        texts = [text or "" for place, text in item["texts"].items() if not self.places or place in self.places]
        text = " ".join(texts).lower()
        met: dict[str, bool] = {}  # by qualifier
        for negated, key, value in self.terms:
            have = str(item[key]).lower() if key else text
            holds = value == have
            if key in ("", "path"):
                holds = value.strip("/") in have
            if key and not negated:
                met[key] = met.get(key, False) or holds  # `repo:a repo:b` means either
            elif holds == negated:
                return False
        return all(met.values())

    def repositories(self) -> list[Row]:
        rows = self.db.rows("repositories")
        return [row | {"repo": row["full_name"], "user": row["owner"], "org": row["owner"]} for row in rows]

    def tip(self, repo: Row) -> str | None:
        return Git(self.db, repo["repo"]).ref(f"heads/{repo['default_branch']}")


@api.operation("GET /search/issues", tool=False)
def search_issues(query: Query, sort: IssueSort = "best-match", advanced_search: bool = False) -> Reply:
    """Several `repo:` or `author:` qualifiers mean any of them. With `advanced_search` set, they mean all."""
    query.check_scope(_TEXT)
    groups: dict[object, list[Test]] = {}  # any test of a group will do, and every group must hold
    for index, (negated, key, value) in enumerate(query.terms):
        test, params = _issue_test(key, value, query.places)
        test = f"NOT ({test})" if negated else f"({test})"
        either = not negated and not advanced_search and key in ("repo", "org", "user", "author")
        groups.setdefault(key if either else index, []).append((test, params))
    conditions = []
    values = []
    for group in groups.values():
        conditions.append(f"({' OR '.join(test for test, _ in group)})")
        for _, params in group:
            values += params
    where = " AND ".join(conditions)
    source = f"issues WHERE {where or 1}"
    reply = query.pages.query(source, values, _issue_order(sort, query.order), query.views.issue, "items")
    for item in reply.body["items"]:
        item["body"] = item["body"] or ""
    reply.body["search_type"] = "lexical"
    return _results(reply)


@api.operation("GET /search/repositories", tool=False)
def search_repositories(query: Query, sort: RepositorySort = "best-match") -> Reply:
    wanted = """SELECT count(*) FROM issues JOIN issue_labels USING (repo, number)
                WHERE repo = ? AND state = 'open' AND label = 'help wanted'"""
    items = query.repositories()
    for item in items:
        item["texts"] = {"name": item["repo"], "description": item["description"]}
        item["forks"] = query.db.count("repositories", parent=item["repo"])
        item["help-wanted-issues"] = query.db.value(wanted, item["repo"])
        item["updated"] = (item["created_at"], item["id"])

    def view(item: Row) -> Json:
        return query.views.repository(item["repo"])

    return query.filter(items, "name description", "repo user org", view, sort)


@api.operation("GET /search/users", tool=False)
def search_users(query: Query, sort: UserSort = "best-match") -> Reply:
    items = query.db.rows("users")
    for item in items:
        item["texts"] = {"login": item["login"], "name": item["name"]}
        item["type"] = item["type"].replace("Organization", "org")
        item["repositories"] = query.db.count("repositories", owner=item["login"], private=False)
        item["joined"] = item["id"]
    return query.filter(items, "login name", "type", lambda item: query.views.user(item["login"]), sort)


@api.operation("GET /search/code", tool=False)
def search_code(query: Query, sort: CodeSort = "best-match") -> Reply:
    items = []
    for repo in query.repositories():
        for path, blob in Git(query.db, repo["repo"]).tree(query.tip(repo)).items():
            file = {
                "path": path,
                "blob": blob,
                "filename": path.rpartition("/")[2],
                "extension": path.rpartition(".")[2],
                "texts": {"path": path, "file": query.db.get("blobs", sha=blob)["content"]},
            }
            items.append(repo | file)

    def view(item: Row) -> Json:
        entry = query.views.entry(item["repo"], item["default_branch"], item["path"], item["blob"])
        hit = pick(entry, "name path sha url git_url html_url") | {"repository": query.views.repository(item["repo"])}
        if query.views.brief or wants(query.pages.call, "text-match"):
            words = [term.value for term in query.terms if not term.key and not term.negated]
            lines = [line for line in item["texts"]["file"].split("\n") if any(word in line.lower() for word in words)]
            hit["text_matches"] = [{"property": "content", "fragment": line} for line in lines[:2]]
        return hit

    return query.filter(items, "path file", "repo user org path filename extension", view, sort)


@api.operation("GET /search/commits", tool=False)
def search_commits(query: Query, sort: CommitSort = "best-match") -> Reply:
    items = []
    for repo in query.repositories():
        tip = query.tip(repo)
        if not tip:
            continue
        for sha in Git(query.db, repo["repo"]).history(tip):
            commit = query.db.get("commits", sha=sha)
            items.append(repo | commit | {"texts": {"message": commit["message"]}, "hash": sha})
    for age, item in enumerate(items):
        item |= {f"{role}-date": (signer(item, role)["date"], -age) for role in ("author", "committer")}

    def view(item: Row) -> Json:
        return query.views.commit(item["repo"], item["sha"]) | {"repository": query.views.repository(item["repo"])}

    return query.filter(items, "message", "repo user org author hash", view, sort)


def _issue_order(sort: str, direction: Direction) -> str:
    if sort == "interactions":
        count = f"{_REACTED.format(1)} + {ORDERS['comments']}"
    elif sort == "reactions":
        count = _REACTED.format(1)
    elif sort.startswith("reactions-"):
        name = sort.removeprefix("reactions-")
        count = _REACTED.format(f"content = '{_REACTION_NAMES.get(name, name)}'")
    else:
        return ordering(sort, direction)
    return f"{count} {direction}, number {direction}"


def _issue_test(key: str, value: str, places: list[str]) -> Test:
    """Return the SQL condition for one term of a search for issues, and its parameters."""
    if not key:
        tests = [test for place, test in _TEXT.items() if place in (places or _TEXT)]
        return " OR ".join(tests) or "0", [value.rstrip("*")] * len(tests)
    if (key, value) in _FLAGS:
        return _FLAGS[key, value], []
    if key in _EQUALS:
        return _EQUALS[key], [value]
    if key in ("label", "assignee"):
        names = value.split(",")
        test = HAS_LABEL if key == "label" else HAS_ASSIGNEE
        return " OR ".join([test] * len(names)), names
    date = re.fullmatch(r"([<>]=?)?([\d-]{10})", value)
    if date and key in ("created", "updated", "closed"):
        return f"substr({key}_at, 1, 10) {date[1] or '='} ?", [date[2]]
    raise _lacked(f"{key}:{value}")


def _lacked(term: str) -> Refusal:
    return lacked(f"searching by `{term}`")


def _results(reply: Reply) -> Reply:
    reply.body |= {"incomplete_results": False, "items": [item | {"score": 1.0} for item in reply.body["items"]]}
    return reply
