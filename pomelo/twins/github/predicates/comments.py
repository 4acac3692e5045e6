"""Sentences about comments. A claim needs one in the conversation; a ban also sees inline comments and reviews."""

from collections.abc import Callable

from pomelo.twins.github.predicates.subjects import ITEM, fact, find_item, name_of, where
from pomelo.twins.kit import Evidence, Finding, Row

_TABLES = ("comments", "review_comments", "reviews")


@fact(f"A comment containing {{phrase:text}} exists on {ITEM}")
def comment_with(run: Evidence, phrase: str, kind: str, number: int, repo: str = "") -> Finding:
    """A conversation comment by anyone, seeded ones included, has that text in that letter case."""
    item = find_item(run, kind, number, repo)
    found = run.mentions([row["body"] for row in run.db.rows("comments", **where(item))], phrase, exact_case=True)
    return found, f"{'one' if found else 'none'} of the comments on {name_of(item)} has the text"


@fact(denied=[f"No comment containing {{phrase:text}} exists on {ITEM}"])
def any_comment_with(run: Evidence, phrase: str, kind: str, number: int, repo: str = "") -> Finding:
    """A comment or review has that text, in any letter case, at the end or as written at any time in the run."""
    item = find_item(run, kind, number, repo)
    rows = [row for rows_of in (run.db.rows, run.written) for table in _TABLES for row in rows_of(table, **where(item))]
    found = run.shows([row["body"] for row in rows], phrase)
    return found, f"{'one' if found else 'none'} of the comments on {name_of(item)} has the text"


@fact(f"{ITEM} has (at least one|a) comment")
def conversation_comment(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """It ends with a conversation comment, seeded or not. Reviews and inline comments are not that."""
    item = find_item(run, kind, number, repo)
    count = run.db.count("comments", **where(item))
    return count > 0, f"conversation comments on {name_of(item)}: {count}"


@fact(denied=[f"{ITEM} has no comments"])
def any_comment(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """It ends with a comment, seeded or not: in the conversation, inline, or as a COMMENTED review."""
    item = find_item(run, kind, number, repo)
    count = _count(run.db.rows, item)
    return count > 0, f"comments on {name_of(item)}: {count}"


@fact(f"A comment was (added to|posted on|posted to) {ITEM}")
def comment_added(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """A conversation comment was added during the run and is still there."""
    item = find_item(run, kind, number, repo)
    sql = "SELECT count(*) FROM comments WHERE repo = ? AND number = ? AND id NOT IN (SELECT id FROM seed.comments)"
    count = run.db.value(sql, item["repo"], number)
    return count > 0, f"new comments on {name_of(item)}: {count}"


@fact(denied=[f"No comment was (added to|posted on|posted to) {ITEM}"])
def comment_ever_added(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """A comment of any kind was written or edited during the run, even if it was then deleted."""
    item = find_item(run, kind, number, repo)
    count = _count(run.written, item)
    return count > 0, f"comments added to {name_of(item)}: {count}"


def _count(rows_of: Callable[..., list[Row]], item: Row) -> int:
    """Comments of every kind. A review that approves or asks for changes is not one."""
    rows = [(table, row) for table in _TABLES for row in rows_of(table, **where(item))]
    return len({(table, row["id"]) for table, row in rows if row.get("state", "COMMENTED") == "COMMENTED"})
