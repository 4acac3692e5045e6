"""Reviews, inline comments and review requests."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from pomelo.twins.github.operations.base import REPO, Direction, Pages, Repo, api, error, found, invalid, sent
from pomelo.twins.github.operations.pulls import PULL, Pull
from pomelo.twins.github.operations.views import WEB, identity, pick
from pomelo.twins.github.schema import AGENT, utc
from pomelo.twins.kit import Json, Name, Reply, Row

Event = Literal["APPROVE", "REQUEST_CHANGES", "COMMENT"]
Side = Literal["LEFT", "RIGHT"]
STATES = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}
INLINE = REPO + "/pulls/comments/{comment_id}"


class Inline(BaseModel):
    path: str
    body: Name
    line: int | None = None
    position: int | None = None
    side: Side = "RIGHT"


@api.operation(f"GET {PULL}/reviews")
def get_pull_request_reviews(pull: Pull, pages: Pages) -> Reply:
    """List the reviews of a pull request."""
    return pages.of(pull.repo.rows("reviews", number=pull.number), lambda row: _review(pull, row))


@api.operation(f"GET {PULL}/reviews/{{review_id}}", tool=False)
def get_pull_request_review(pull: Pull, review_id: int) -> Json:
    return _review(pull, found(pull.repo.find("reviews", number=pull.number, id=review_id)))


@api.operation(f"POST {PULL}/reviews")
def create_pull_request_review(
    pull: Pull, event: Event | None = None, body: str = "", comments: list[Inline] | None = None
) -> Json:
    """Review a pull request. With no `event`, the review stays pending."""
    if pull.repo.find("reviews", number=pull.number, state="PENDING"):
        raise error(422, "Unprocessable Entity", errors=["User can only have one pending review per pull request"])
    values = {"author": AGENT, "state": "PENDING", "body": body, "commit_id": pull.head}
    review = pull.repo.create("reviews", number=pull.number, **values)
    for comment in comments or []:
        _add(pull, comment, review_id=review["id"])
    return submit_pending_review(pull, event, review["id"]) if event else _review(pull, review)


@api.operation(f"POST {PULL}/reviews/{{review_id}}/events", tool=False)
def submit_pending_review(pull: Pull, event: Event, review_id: int = 0, body: str = "") -> Json:
    repo, review = pull.repo, _pending(pull, review_id)
    body = body or review["body"]
    if event != "COMMENT" and pull.issue.row["author"] == AGENT:
        verb = "approve" if event == "APPROVE" else "request changes on"
        raise error(422, "Unprocessable Entity", errors=[f"Can not {verb} your own pull request"])
    if event != "APPROVE" and not body.strip() and not repo.find("review_comments", review_id=review["id"]):
        raise invalid("PullRequestReview", "body", "missing_field")
    return _review(pull, repo.db.update("reviews", review, state=STATES[event], body=body, submitted_at=repo.now))


@api.operation(reads=False)
def add_comment_to_pending_review(
    pull: Pull, path: str, body: Name, line: int | None = None, side: Side = "RIGHT"
) -> Json:
    """Add an inline comment to your pending review."""
    return _comment(pull, _add(pull, Inline(path=path, body=body, line=line, side=side), _pending(pull, 0)["id"]))


@api.operation(f"DELETE {PULL}/reviews/{{review_id}}", tool=False)
def delete_pending_review(pull: Pull, review_id: int = 0) -> Json:
    review = _pending(pull, review_id)
    pull.repo.delete("review_comments", review_id=review["id"])
    pull.repo.delete("reviews", id=review["id"])
    return _review(pull, review)


@api.operation(f"GET {PULL}/comments")
def get_pull_request_comments(
    pull: Pull, pages: Pages, direction: Direction = "asc", since: datetime | None = None
) -> Reply:
    """List the inline review comments of a pull request."""
    source = "review_comments WHERE repo = ? AND number = ? AND created_at >= ?"
    params = [pull.repo.name, pull.number, utc(since) if since else ""]
    return pages.query(source, params, f"id {direction}", lambda row: _comment(pull, row))


@api.operation(f"GET {PULL}/reviews/{{review_id}}/comments", tool=False)
def list_review_comments(pull: Pull, review_id: int, pages: Pages) -> Reply:
    found(pull.repo.find("reviews", number=pull.number, id=review_id))
    return pages.of(pull.repo.rows("review_comments", review_id=review_id), lambda row: _comment(pull, row))


@api.operation(f"GET {INLINE}", tool=False)
def get_review_comment(repo: Repo, comment_id: int) -> Json:
    row = found(repo.find("review_comments", id=comment_id))
    return _comment(Pull(repo, row["number"]), row)


@api.operation(f"PATCH {INLINE}", tool=False)
def update_review_comment(repo: Repo, comment_id: int, body: Name) -> Json:
    repo.db.update("review_comments", found(repo.find("review_comments", id=comment_id)), body=body)
    return get_review_comment(repo, comment_id)


@api.operation(f"DELETE {INLINE}", status=204, tool=False)
def delete_review_comment(repo: Repo, comment_id: int) -> None:
    repo.delete("review_comments", id=found(repo.find("review_comments", id=comment_id))["id"])


@api.operation(f"POST {PULL}/comments", status=201)
def create_pull_request_review_comment(
    pull: Pull,
    body: Name,
    path: str = "",
    line: int | None = None,
    position: int | None = None,
    side: Side = "RIGHT",
    in_reply_to: int | None = None,
) -> Json:
    """Comment on a line of a file that a pull request changes."""
    if in_reply_to:
        return add_reply_to_pull_request_comment(pull, in_reply_to, body)
    return _comment(pull, _add(pull, Inline(path=path, body=body, line=line, position=position, side=side)))


@api.operation(f"POST {PULL}/comments/{{comment_id}}/replies", status=201)
def add_reply_to_pull_request_comment(pull: Pull, comment_id: int, body: Name) -> Json:
    """Reply to an inline review comment."""
    parent = found(pull.repo.find("review_comments", number=pull.number, id=comment_id))
    values = pick(parent, "number path line side commit_id") | {"body": body, "in_reply_to_id": comment_id}
    return _comment(pull, pull.repo.create("review_comments", author=AGENT, created_at=pull.repo.now, **values))


@api.operation(f"GET {PULL}/requested_reviewers", tool=False)
def list_requested_reviewers(pull: Pull) -> Json:
    return {"users": pull.summary()["requested_reviewers"], "teams": []}


@api.operation(f"POST {PULL}/requested_reviewers", status=201)
def request_reviewers(pull: Pull, reviewers: list[str]) -> Json:
    """Ask collaborators to review a pull request."""
    pull.ask(reviewers)
    return pull.summary()


@api.operation(f"DELETE {PULL}/requested_reviewers", tool=False)
def remove_requested_reviewers(pull: Pull, reviewers: list[str]) -> Json:
    kept = [login for login in pull.row["requested_reviewers"] if login.lower() not in map(str.lower, reviewers)]
    pull.row = pull.repo.db.update("pulls", pull.row, requested_reviewers=kept)
    return pull.summary()


def _pending(pull: Pull, review_id: int) -> Row:
    return found(pull.repo.find("reviews", number=pull.number, state="PENDING", **sent(id=review_id or None)))


def _add(pull: Pull, comment: Inline, review_id: int | None = None) -> Row:
    if comment.path not in [change.path for change in pull.changes()]:
        raise invalid("PullRequestReviewComment", "path", message="The pull request does not change that file.")
    values = pick(vars(comment), "path body side") | {"line": comment.line or comment.position}
    values |= {"author": AGENT, "commit_id": pull.head, "created_at": pull.repo.now}
    return pull.repo.create("review_comments", number=pull.number, review_id=review_id, **values)


def _on(pull: Pull, row: Row, anchor: str, **links: str) -> Json:
    web = f"{WEB}/{pull.repo.name}/pull/{pull.number}#{anchor}{row['id']}"
    return {
        **pick(row, "body commit_id"),
        **pull.repo.views.authorship(row),
        "html_url": web,
        "pull_request_url": pull.url,
        "_links": {name: {"href": url} for name, url in {"html": web, "pull_request": pull.url, **links}.items()},
    }


def _review(pull: Pull, row: Row) -> Json:
    when = sent(submitted_at=row["submitted_at"])
    return identity("PRR", row["id"]) | _on(pull, row, "pullrequestreview-") | {"state": row["state"], **when}


def _comment(pull: Pull, row: Row) -> Json:
    url = f"{pull.repo.views.url(pull.repo.name)}/pulls/comments/{row['id']}"
    return {
        **identity("PRRC", row["id"]),
        **_on(pull, row, "discussion_r", self=url),
        **pick(row, "path side created_at"),
        **sent(line=row["line"], in_reply_to_id=row["in_reply_to_id"]),
        **dict.fromkeys(("position", "original_position"), row["line"] or 1),
        "url": url,
        "pull_request_review_id": row["review_id"],
        "original_commit_id": row["commit_id"],
        "updated_at": row["created_at"],
        "diff_hunk": next((change.patch for change in pull.changes() if change.path == row["path"]), ""),
    }
