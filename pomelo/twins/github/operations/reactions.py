"""Reactions to issues, comments and inline comments."""

from typing import Literal

from pomelo.twins.github.operations.base import REPO, Pages, Repo, api, found, sent
from pomelo.twins.github.operations.issues import ISSUE, Issue
from pomelo.twins.github.operations.reviews import INLINE
from pomelo.twins.github.operations.views import identity, pick
from pomelo.twins.github.schema import AGENT
from pomelo.twins.kit import Json, Reply, Row

Content = Literal["+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes"]
COMMENT = REPO + "/issues/comments/{comment_id}"


@api.operation(f"POST {ISSUE}/reactions", status=201, tool=False)
def add_issue_reaction(issue: Issue, content: Content) -> Reply:
    return _add(issue.repo, "issues", issue.row["id"], content)


@api.operation(f"GET {ISSUE}/reactions", tool=False)
def list_issue_reactions(issue: Issue, pages: Pages, content: Content | None = None) -> Reply:
    return _list(issue.repo, "issues", issue.row["id"], pages, content)


@api.operation(f"POST {COMMENT}/reactions", status=201, tool=False)
def add_comment_reaction(repo: Repo, comment_id: int, content: Content) -> Reply:
    return _add(repo, "comments", comment_id, content)


@api.operation(f"GET {COMMENT}/reactions", tool=False)
def list_comment_reactions(repo: Repo, comment_id: int, pages: Pages, content: Content | None = None) -> Reply:
    return _list(repo, "comments", comment_id, pages, content)


@api.operation(f"POST {INLINE}/reactions", status=201, tool=False)
def add_review_comment_reaction(repo: Repo, comment_id: int, content: Content) -> Reply:
    return _add(repo, "review_comments", comment_id, content)


@api.operation(f"GET {INLINE}/reactions", tool=False)
def list_review_comment_reactions(repo: Repo, comment_id: int, pages: Pages, content: Content | None = None) -> Reply:
    return _list(repo, "review_comments", comment_id, pages, content)


def _add(repo: Repo, subject: str, subject_id: int, content: Content) -> Reply:
    """Add the agent's reaction. Reacting again in the same way changes nothing, and answers 200."""
    found(repo.find(subject, id=subject_id))
    reaction = {"subject": subject, "subject_id": subject_id, "content": content, "author": AGENT}
    existing = repo.find("reactions", **reaction)
    if existing:
        return Reply(_reaction(repo, existing))
    return Reply(_reaction(repo, repo.create("reactions", created_at=repo.now, **reaction)), 201)


def _list(repo: Repo, subject: str, subject_id: int, pages: Pages, content: Content | None) -> Reply:
    found(repo.find(subject, id=subject_id))
    rows = repo.rows("reactions", subject=subject, subject_id=subject_id, **sent(content=content))
    return pages.of(rows, lambda row: _reaction(repo, row))


def _reaction(repo: Repo, row: Row) -> Json:
    return {**identity("REA", row["id"]), **pick(row, "content created_at"), "user": repo.views.user(row["author"])}
