"""Reviews, inline comments and review requests."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, StrictInt

from pomelo.twins.github.git import Change
from pomelo.twins.github.operations.base import (
    REPO,
    Body,
    Comment,
    Direction,
    Pages,
    Repo,
    api,
    error,
    found,
    invalid,
    sent,
)
from pomelo.twins.github.operations.pulls import PULL, Pull
from pomelo.twins.github.operations.views import WEB, identity, pick
from pomelo.twins.github.schema import AGENT, utc
from pomelo.twins.kit import ApiError, Json, Reply, Row

Event = Literal["APPROVE", "REQUEST_CHANGES", "COMMENT"]
Side = Literal["LEFT", "RIGHT"]
STATES = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}
INLINE = REPO + "/pulls/comments/{comment_id}"


class Inline(BaseModel):
    """A comment on a `line`, on the lines from `start_line` to it, or on a `position` in the patch."""

    path: str
    body: Comment
    line: StrictInt | None = None
    side: Side = "RIGHT"
    start_line: StrictInt | None = None
    start_side: Side | None = None
    position: StrictInt | None = None


@api.operation(f"GET {PULL}/reviews")
def get_pull_request_reviews(pull: Pull, pages: Pages) -> Reply:
    """List the reviews of a pull request."""
    return pages.of(pull.repo.rows("reviews", number=pull.number), lambda row: _review(pull, row))


@api.operation(f"GET {PULL}/reviews/{{review_id}}", tool=False)
def get_pull_request_review(pull: Pull, review_id: int) -> Json:
    return _review(pull, found(pull.repo.find("reviews", number=pull.number, id=review_id)))


@api.operation(f"POST {PULL}/reviews")
def create_pull_request_review(
    pull: Pull, event: Event | None = None, body: Body = "", comments: list[Inline] | None = None, commit_id: str = ""
) -> Json:
    """Review a pull request. With no `event`, the review stays pending."""
    _refuse_second_review(pull)
    commit = _reviewed_commit(pull, commit_id)
    review = pull.repo.create("reviews", number=pull.number, author=AGENT, state="PENDING", body=body, commit_id=commit)
    for comment in comments or []:
        add_inline(pull, comment, commit, review["id"])
    if event:
        return submit_pending_review(pull, event, review["id"])
    return _review(pull, review)


@api.operation(f"POST {PULL}/reviews/{{review_id}}/events", tool=False)
def submit_pending_review(pull: Pull, event: Event, review_id: int = 0, body: Body = "") -> Json:
    repo = pull.repo
    review = pending(pull, review_id)
    body = body or review["body"]
    if event != "COMMENT" and pull.issue.row["author"] == AGENT:
        verb = "approve" if event == "APPROVE" else "request changes on"
        raise error(422, "Unprocessable Entity", errors=[f"Can not {verb} your own pull request"])
    if event != "APPROVE" and not body.strip() and not repo.find("review_comments", review_id=review["id"]):
        raise invalid("PullRequestReview", "body", "missing_field")
    pull.remove_reviewers([AGENT])
    return _review(pull, repo.db.update("reviews", review, state=STATES[event], body=body, submitted_at=repo.now))


@api.operation(f"DELETE {PULL}/reviews/{{review_id}}", tool=False)
def delete_pending_review(pull: Pull, review_id: int = 0) -> Json:
    review = pending(pull, review_id)
    pull.repo.delete("review_comments", review_id=review["id"])
    pull.repo.delete("reviews", id=review["id"])
    return _review(pull, review)


@api.operation(f"GET {PULL}/comments", tool=False)
def get_pull_request_comments(
    pull: Pull,
    pages: Pages,
    sort: Literal["created", "updated"] = "created",
    direction: Direction = "asc",
    since: datetime | None = None,
) -> Reply:
    updated = "coalesce(updated_at, created_at)"
    source = f"review_comments WHERE repo = ? AND number = ? AND {updated} >= ?"
    params = [pull.repo.name, pull.number, utc(since) if since else ""]
    column = updated if sort == "updated" else "created_at"
    order = f"{column} {direction}, id {direction}"
    return pages.query(source, params, order, lambda row: _comment(pull, row))


@api.operation(f"GET {PULL}/reviews/{{review_id}}/comments", tool=False)
def list_review_comments(pull: Pull, review_id: int, pages: Pages) -> Reply:
    found(pull.repo.find("reviews", number=pull.number, id=review_id))
    return pages.of(pull.repo.rows("review_comments", review_id=review_id), lambda row: _comment(pull, row))


@api.operation(f"GET {INLINE}", tool=False)
def get_review_comment(repo: Repo, comment_id: int) -> Json:
    row = found(repo.find("review_comments", id=comment_id))
    return _comment(Pull(repo, row["number"]), row)


@api.operation(f"PATCH {INLINE}", tool=False)
def update_review_comment(repo: Repo, comment_id: int, body: Comment) -> Json:
    row = found(repo.find("review_comments", id=comment_id))
    repo.db.update("review_comments", row, body=body, updated_at=repo.now)
    return get_review_comment(repo, comment_id)


@api.operation(f"DELETE {INLINE}", status=204, tool=False)
def delete_review_comment(repo: Repo, comment_id: int) -> None:
    repo.delete("review_comments", id=found(repo.find("review_comments", id=comment_id))["id"])


@api.operation(f"POST {PULL}/comments", status=201)
def create_pull_request_review_comment(
    pull: Pull,
    body: Comment,
    commit_id: str = "",
    path: str = "",
    line: StrictInt | None = None,
    side: Side = "RIGHT",
    start_line: StrictInt | None = None,
    start_side: Side | None = None,
    position: StrictInt | None = None,
    subject_type: Literal["line", "file"] = "line",
    in_reply_to: StrictInt | None = None,
) -> Json:
    """Comment on a line that the diff of a pull request shows at commit `commit_id`, or on a whole file."""
    if in_reply_to:
        return add_reply_to_pull_request_comment(pull, in_reply_to, body)
    if not commit_id:
        raise invalid("PullRequestReviewComment", "commit_id", "missing_field")
    _refuse_second_review(pull)
    comment = Inline(
        path=path, body=body, line=line, side=side, start_line=start_line, start_side=start_side, position=position
    )
    return add_inline(pull, comment, _reviewed_commit(pull, commit_id), whole_file=subject_type == "file")


@api.operation(f"POST {PULL}/comments/{{comment_id}}/replies", status=201, tool=False)
def add_reply_to_pull_request_comment(pull: Pull, comment_id: int, body: Comment) -> Json:
    """A reply to a reply joins the thread of the first comment."""
    parent = found(pull.repo.find("review_comments", number=pull.number, id=comment_id))
    _refuse_second_review(pull)
    values = pick(parent, "number path line side start_line start_side commit_id")
    values |= {"body": body, "in_reply_to_id": parent["in_reply_to_id"] or comment_id}
    return _comment(pull, pull.repo.create("review_comments", author=AGENT, created_at=pull.repo.now, **values))


@api.operation(tool=False, reads=False)
def resolve_review_thread(pull: Pull, thread_id: str) -> Json:
    return _mark_thread(pull, thread_id, resolved=True)


@api.operation(tool=False, reads=False)
def unresolve_review_thread(pull: Pull, thread_id: str) -> Json:
    return _mark_thread(pull, thread_id, resolved=False)


@api.operation(f"GET {PULL}/requested_reviewers", tool=False)
def list_requested_reviewers(pull: Pull) -> Json:
    return {"users": pull.summary()["requested_reviewers"], "teams": []}


@api.operation(f"POST {PULL}/requested_reviewers", status=201)
def request_reviewers(pull: Pull, reviewers: list[str]) -> Json:
    """Ask collaborators to review a pull request."""
    pull.add_reviewers(reviewers)
    return pull.summary()


@api.operation(f"DELETE {PULL}/requested_reviewers", tool=False)
def remove_requested_reviewers(pull: Pull, reviewers: list[str]) -> Json:
    pull.remove_reviewers(reviewers)
    return pull.summary()


def pending(pull: Pull, review_id: int = 0) -> Row:
    """Return the pull request's pending review, which must have that id unless it is 0."""
    row = pull.repo.find("reviews", number=pull.number, state="PENDING", **sent(id=review_id or None))
    return found(row, "No pending review was found")


def add_inline(
    pull: Pull, comment: Inline, commit: str, review_id: int | None = None, whole_file: bool = False
) -> Json:
    """Add a comment, which must be on lines that the pull request's diff shows at that commit."""
    change = _change_at(pull, commit, comment.path)
    if change is None:
        raise _not_in_diff("path", "could not be resolved: the pull request does not change that file")
    values = {"path": comment.path, "body": comment.body, "side": comment.side}
    if not whole_file:
        values |= _lines(change, comment)
    values |= {"author": AGENT, "commit_id": commit, "created_at": pull.repo.now}
    return _comment(pull, pull.repo.create("review_comments", number=pull.number, review_id=review_id, **values))


def _lines(change: Change, comment: Inline) -> Json:
    """Return the columns that say which lines of a file's change a comment is on."""
    if comment.line is not None:
        last = change.find(comment.side, comment.line)
    elif comment.position is not None:
        last = next((line for line in change.lines() if line.position == comment.position), None)
    else:
        raise invalid("PullRequestReviewComment", "line", "missing_field", "Give `line` or `position`.")
    if last is None:
        field = "position" if comment.line is None else "line"
        raise _not_in_diff(field, "must be part of the diff")
    if comment.start_line is None:
        return {"line": last.line, "side": last.side}
    first = change.find(comment.start_side or last.side, comment.start_line)
    if first is None or first.hunk != last.hunk:
        raise _not_in_diff("start_line", "must be part of the same hunk as the line")
    if first.position >= last.position:
        raise _not_in_diff("start_line", "must precede the end line")
    return {"line": last.line, "side": last.side, "start_line": first.line, "start_side": first.side}


def _not_in_diff(field: str, words: str) -> ApiError:
    field = f"pull_request_review_thread.{field}"
    return invalid("PullRequestReviewComment", field, "custom", f"{field} {words}")


def _change_at(pull: Pull, commit: str, path: str) -> Change | None:
    git = pull.repo.git
    changes = git.changes(git.merge_base(pull.base, commit), commit)
    return next((change for change in changes if change.path == path), None)


def _reviewed_commit(pull: Pull, commit_id: str) -> str:
    if commit_id and commit_id not in pull.commits():
        raise invalid("PullRequestReviewComment", "commit_id", "custom", "commit_id is not part of the pull request")
    return commit_id or pull.head


def _refuse_second_review(pull: Pull) -> None:
    if pull.repo.find("reviews", number=pull.number, state="PENDING"):
        raise error(422, "Unprocessable Entity", errors=["User can only have one pending review per pull request"])


def _mark_thread(pull: Pull, thread_id: str, resolved: bool) -> Json:
    rows = pull.repo.rows("review_comments", number=pull.number, in_reply_to_id=None)
    first = next((row for row in rows if _thread(row)["thread_id"] == thread_id), None)
    first = found(first, f"Could not resolve to a review thread with the id '{thread_id}'")
    return _thread(pull.repo.db.update("review_comments", first, resolved=resolved))


def _thread(first: Row) -> Json:
    return {"thread_id": f"PRRT_{first['id']}", "is_resolved": first["resolved"]}


def _common_fields(pull: Pull, row: Row, anchor: str, **links: str) -> Json:
    """Return the fields that a review and an inline comment both have."""
    web = f"{WEB}/{pull.repo.name}/pull/{pull.number}#{anchor}{row['id']}"
    return {
        **pick(row, "body commit_id"),
        **pull.repo.views.authorship(row),
        "html_url": web,
        "pull_request_url": pull.url,
        "_links": {name: {"href": url} for name, url in {"html": web, "pull_request": pull.url, **links}.items()},
    }


def _review(pull: Pull, row: Row) -> Json:
    return {
        **identity("PRR", row["id"]),
        **_common_fields(pull, row, "pullrequestreview-"),
        "state": row["state"],
        **sent(submitted_at=row["submitted_at"]),
    }


def _comment(pull: Pull, row: Row) -> Json:
    url = f"{pull.repo.views.url(pull.repo.name)}/pulls/comments/{row['id']}"
    change = _change_at(pull, row["commit_id"], row["path"])
    shown = change and change.find(row["side"], row["line"])
    hunk = []
    position = 1
    if change and shown:
        position = shown.position
        hunk = change.patch.split("\n")[shown.hunk : shown.position + 1]
    view = {
        **identity("PRRC", row["id"]),
        **_common_fields(pull, row, "discussion_r", self=url),
        **pick(row, "path side start_line start_side created_at"),
        **sent(line=row["line"], original_line=row["line"], in_reply_to_id=row["in_reply_to_id"]),
        **dict.fromkeys(("position", "original_position"), position),
        "subject_type": "line" if row["line"] else "file",
        "url": url,
        "pull_request_review_id": row["review_id"],
        "original_commit_id": row["commit_id"],
        "updated_at": row["updated_at"] or row["created_at"],
        "diff_hunk": "\n".join(hunk),
        "reactions": pull.repo.views.reactions("review_comments", row, url),
    }
    if pull.repo.call.over_mcp:
        view |= _thread(pull.repo.find("review_comments", id=row["in_reply_to_id"]) or row)
    return view
