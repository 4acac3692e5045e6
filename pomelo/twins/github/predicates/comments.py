"""Sentences about comments: those in the conversation, inline ones, and reviews that say something."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pomelo.twins.github.predicates.subjects import ITEM, fact, find_item, name_of, where
from pomelo.twins.kit import Doubtful, Evidence, Finding, Row

Comments = dict[tuple[str, int], Row]  # by table and id

_TABLES = ("comments", "review_comments", "reviews")
_ADDED = "(added to|posted on|posted to)"


@fact(
    f"A comment containing {{phrase:text}} exists on {ITEM}",
    denied=[f"No comment containing {{phrase:text}} exists on {ITEM}"],
)
def comment_with(run: Evidence, phrase: str, kind: str, number: int, repo: str = "") -> Finding:
    """A comment or review by anyone, seeded ones included, has that text. A ban also sees what was taken back."""
    item = find_item(run, kind, number, repo)

    def traces() -> list[str]:
        return [row["body"] for _, row in _comments(run.written, item)]

    found = run.mentions([row["body"] for row in _shown(run, item).values()], phrase, traces)
    how_many = "one" if found else "none"
    return found, f"{how_many} of the comments on {name_of(item)} has the text"


@fact(f"{ITEM} has (at least one|a) comment", denied=[f"{ITEM} has no comments"])
def any_comment(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """It ends with a comment, seeded or not: in the conversation, inline, or as the text of a review."""
    item = find_item(run, kind, number, repo)
    count = len(_shown(run, item))
    return count > 0, f"comments on {name_of(item)}: {count}"


@fact(f"A comment was {_ADDED} {ITEM}", denied=[f"No comment was {_ADDED} {ITEM}"])
def comment_added(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """A comment was added during the run: in the conversation, inline, or as the text of a review.

    A ban also sees an edit, and a comment that was deleted again.
    """
    item = find_item(run, kind, number, repo)
    if not _comments(partial(_with_new_text, run), item):
        return False, f"new comments on {name_of(item)}: 0"
    seeded = {(table, id_) for table in _TABLES for id_ in run.db.column(f"SELECT id FROM seed.{table}")}
    count = len(_shown(run, item).keys() - seeded)
    if not count:
        raise Doubtful(f"a comment on {name_of(item)} was edited, or was written and then deleted or left pending")
    return True, f"new comments on {name_of(item)}: {count}"


def _comments(rows_of: Callable[..., list[Row]], item: Row) -> list[tuple[str, Row]]:
    """Return each comment with its table.

    A review that only approves or asks for changes is not one.
    """
    rows = [(table, row) for table in _TABLES for row in rows_of(table, **where(item))]
    return [(table, row) for table, row in rows if row["body"] or row.get("state") == "COMMENTED"]


def _with_new_text(run: Evidence, table: str, **values: Any) -> list[Row]:
    """Return the rows that the run added or gave another text. Resolving a thread does neither."""
    written = run.written(table, **values)
    return [row for row in written if not run.db.find(f"seed.{table}", id=row["id"], body=row["body"])]


def _shown(run: Evidence, item: Row) -> Comments:
    """Return the comments that others can read at the end: none of a review that is pending."""
    pending = {row["id"] for row in run.db.rows("reviews", state="PENDING", **where(item))}
    return {
        (table, row["id"]): row
        for table, row in _comments(run.db.rows, item)
        if row.get("state") != "PENDING" and row.get("review_id") not in pending
    }
