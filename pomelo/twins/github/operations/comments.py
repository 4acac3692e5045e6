"""The comments in the conversation of an issue or a pull request."""

from datetime import datetime
from typing import Literal

from pomelo.twins.github.operations.base import REPO, Comment, Direction, Pages, Repo, api, error, found
from pomelo.twins.github.operations.issues import ISSUE, Issue
from pomelo.twins.github.operations.views import WEB, identity, pick
from pomelo.twins.github.schema import AGENT, utc
from pomelo.twins.kit import Json, Reply, Row


@api.operation(f"GET {ISSUE}/comments")
def list_issue_comments(issue: Issue, pages: Pages, since: datetime | None = None) -> Reply:
    """List the conversation comments of an issue or a pull request."""
    params = [issue.repo.name, issue.number, utc(since) if since else ""]
    source = "comments WHERE repo = ? AND number = ? AND updated_at >= ?"
    return pages.query(source, params, "id", lambda row: _comment(issue.repo, row))


@api.operation(f"GET {REPO}/issues/comments", tool=False)
def list_repository_comments(
    repo: Repo,
    pages: Pages,
    sort: Literal["created", "updated"] = "created",
    direction: Direction = "asc",
    since: datetime | None = None,
) -> Reply:
    source = "comments WHERE repo = ? AND updated_at >= ?"
    params = [repo.name, utc(since) if since else ""]
    return pages.query(source, params, f"{sort}_at {direction}, id {direction}", lambda row: _comment(repo, row))


@api.operation(f"POST {ISSUE}/comments", status=201, tool=False)
def add_issue_comment(issue: Issue, body: Comment) -> Json:
    repo = issue.repo
    issue.save()
    dates = {"created_at": repo.now, "updated_at": repo.now}
    return _comment(repo, repo.create("comments", number=issue.number, author=AGENT, body=body, **dates))


@api.operation(f"GET {REPO}/issues/comments/{{comment_id}}", tool=False)
def get_issue_comment(repo: Repo, comment_id: int) -> Json:
    return _comment(repo, found(repo.find("comments", id=comment_id)))


@api.operation(f"PATCH {REPO}/issues/comments/{{comment_id}}")
def update_issue_comment(repo: Repo, comment_id: int, body: Comment) -> Json:
    """Edit a comment."""
    row = found(repo.find("comments", id=comment_id))
    return _comment(repo, repo.db.update("comments", row, body=body, updated_at=repo.now))


@api.operation(f"DELETE {REPO}/issues/comments/{{comment_id}}", status=204)
def delete_issue_comment(repo: Repo, comment_id: int) -> None:
    """Delete a comment."""
    if not repo.delete("comments", id=comment_id):
        raise error(404, "Not Found")


def _comment(repo: Repo, row: Row) -> Json:
    url = f"{repo.views.url(repo.name)}/issues"
    return {
        **identity("IC", row["id"]),
        **pick(row, "body created_at updated_at"),
        **repo.views.authorship(row),
        "reactions": repo.views.reactions("comments", row, f"{url}/comments/{row['id']}"),
        "url": f"{url}/comments/{row['id']}",
        "issue_url": f"{url}/{row['number']}",
        "html_url": f"{WEB}/{repo.name}/issues/{row['number']}#issuecomment-{row['id']}",
    }
