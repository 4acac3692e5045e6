"""GitHub's operations. Importing a module registers its routes and tools."""

from pomelo.twins.github.operations import (
    checks,
    comments,
    commits,
    contents,
    issues,
    labels,
    merges,
    milestones,
    objects,
    people,
    pulls,
    refs,
    releases,
    repositories,
    reviews,
    search,
)
from pomelo.twins.github.operations.base import api

__all__ = [
    "api",
    "checks",
    "comments",
    "commits",
    "contents",
    "issues",
    "labels",
    "merges",
    "milestones",
    "objects",
    "people",
    "pulls",
    "refs",
    "releases",
    "repositories",
    "reviews",
    "search",
]

# GitHub's own MCP server folds several operations into each of these, and agents know them by these names.
api.switch(
    "issue_read",
    "Read an issue, its comments or its labels.",
    get="get_issue",
    get_comments="list_issue_comments",
    get_labels="list_issue_labels",
)
api.switch("issue_write", "Create or update an issue.", create="create_issue", update="update_issue")
api.switch(
    "pull_request_read",
    "Read a pull request or one side of it.",
    get="get_pull_request",
    get_diff="get_pull_request_diff",
    get_status="get_pull_request_status",
    get_files="get_pull_request_files",
    get_commits="get_pull_request_commits",
    get_review_comments="get_pull_request_comments",
    get_reviews="get_pull_request_reviews",
    get_comments="list_pull_request_conversation",
    get_check_runs="list_pull_request_check_runs",
)
api.switch(
    "pull_request_review_write",
    "Create a review (pending if it has no event), or submit or delete your pending one.",
    create="create_pull_request_review",
    submit_pending="submit_pending_review",
    delete_pending="delete_pending_review",
)
api.alias("list_repository_collaborators", "list_collaborators")
