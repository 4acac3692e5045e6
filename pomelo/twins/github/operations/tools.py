"""The tools whose arguments or defaults differ from those of the REST routes, as in GitHub's own MCP server."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from pomelo.twins.github.operations import (
    comments,
    commits,
    contents,
    issues,
    pulls,
    reactions,
    refs,
    releases,
    repositories,
    reviews,
    search,
)
from pomelo.twins.github.operations.base import Body, Comment, Pages, Repo, Title, api, found, invalid
from pomelo.twins.github.operations.contents import Draft
from pomelo.twins.github.operations.issues import Issue, IssueFilter, Triage
from pomelo.twins.github.operations.pulls import Pull, PullFilter
from pomelo.twins.github.operations.search import Query
from pomelo.twins.kit import Call, Json, Lacked, Name, Reply, Scope, Upper

Unimplemented = Annotated[list[Json] | None, Lacked, Field(description="Not implemented")]

_OPTIONAL_FIELDS = ("draft", "field_values", "pull_request")  # only some issues have them


class Fields(Scope):
    """Keeps only the named fields of each item of a list."""

    def __init__(self, fields: Annotated[list[str] | None, Field(description="Return only these fields")] = None):
        self.names = fields or []

    def of(self, reply: Reply) -> Reply:
        items = reply.body if isinstance(reply.body, list) else reply.body["items"]
        if self.names:
            items[:] = map(self._narrowed, items)
        return reply

    def _narrowed(self, item: Json) -> Json:
        for name in self.names:
            if name not in item and name not in _OPTIONAL_FIELDS:
                raise invalid("Request", "fields", message=f"`{name}` is not one of: {', '.join(item)}")
        return {name: item[name] for name in self.names if name in item}


class Cursor(Scope):
    """Paging for the tools that GitHub serves from GraphQL. A cursor is the number of the page that it ends."""

    def __init__(self, pages: Pages, after: Annotated[str, Field(pattern="^[0-9]{0,9}$")] = "") -> None:
        self.pages = pages
        if after:
            pages.page = int(after) + 1

    def noted(self, reply: Reply) -> Reply:
        """Return the reply, with a note of how to get the next page if there is one."""
        if 'rel="next"' in reply.headers.get("link", ""):
            reply.note = f'There are more results: ask for the next `page`, or pass `after`: "{self.pages.page}".'
        return reply


class NewFile(BaseModel):
    path: str
    content: str


@api.tool()
def list_issues(
    wanted: IssueFilter,
    cursor: Cursor,
    fields: Fields,
    state: Annotated[Literal["OPEN", "CLOSED", "ALL"], Upper] = "ALL",
    labels: list[str] | None = None,
    order_by: Literal["CREATED_AT", "UPDATED_AT", "COMMENTS"] = "CREATED_AT",
    direction: Annotated[Literal["ASC", "DESC"], Upper] = "DESC",
    field_filters: Unimplemented = None,
) -> Reply:
    """List a repository's issues, open and closed, newest first. An issue needs only one of the `labels`."""
    wanted.tests.append(("NOT is_pull", []))
    wanted.with_labels(labels or [], "OR")
    order = issues.ordering(order_by.removesuffix("_AT").lower(), direction)
    return cursor.noted(fields.of(wanted.page(cursor.pages, state.lower(), order)))


@api.tool()
def create_issue(
    repo: Repo, title: Title, triage: Triage, body: Body | None = None, issue_fields: Unimplemented = None
) -> Json:
    """Open an issue."""
    return issues.create_issue(repo, title, triage, body)


@api.tool()
def update_issue(
    issue: Issue,
    triage: Triage,
    title: Title | None = None,
    body: Body | None = None,
    state: issues.State | None = None,
    state_reason: issues.Reason | None = None,
    duplicate_of: int | None = None,
    issue_fields: Unimplemented = None,
) -> Json:
    """Edit, close or reopen an issue. `labels` and `assignees` replace the present ones."""
    if (state_reason == "duplicate") != (duplicate_of is not None):
        raise invalid("Issue", "duplicate_of", message="`duplicate_of` goes with the `state_reason` `duplicate`.")
    original = None
    if duplicate_of is not None:
        original = Issue(issue.repo, duplicate_of).row["id"]
    return issues.update_issue(issue, triage, title, body, state, state_reason, original)


@api.operation(tool=False, reads=True)
def list_sub_issues(issue: Issue) -> list[Json]:
    """No issue of a twin has a parent."""
    return []


@api.operation(tool=False, reads=True)
def get_parent_issue(issue: Issue) -> Json:
    return {"parent": None}


@api.tool()
def add_issue_comment(
    issue: Issue, body: Comment | None = None, reaction: reactions.Content | None = None, comment_id: int | None = None
) -> Json | Reply:
    """Comment on an issue or a pull request, react to it, or both. With `comment_id`, react to that comment."""
    if comment_id is not None:
        if body or not reaction:
            raise invalid("IssueComment", "comment_id", message="`comment_id` takes a `reaction` and no `body`.")
        found(issue.repo.find("comments", number=issue.number, id=comment_id))
        return reactions.add_comment_reaction(issue.repo, comment_id, reaction)
    reacted = None
    if reaction:
        reacted = reactions.add_issue_reaction(issue, reaction)
    if not body:
        return _reaction_alone(reacted)
    return comments.add_issue_comment(issue, body)


@api.tool(commentId="comment_id")
def add_reply_to_pull_request_comment(
    repo: Repo,
    comment_id: int,
    pull_number: int | None = None,
    body: Comment | None = None,
    reaction: reactions.Content | None = None,
) -> Json | Reply:
    """Reply to an inline review comment, react to it, or both. A reply needs `pullNumber`."""
    reacted = None
    if reaction:
        reacted = reactions.add_review_comment_reaction(repo, comment_id, reaction)
    if not body:
        return _reaction_alone(reacted)
    if pull_number is None:
        raise invalid("Request", "pullNumber", "missing_field")
    return reviews.add_reply_to_pull_request_comment(Pull(repo, pull_number), comment_id, body)


def _reaction_alone(reacted: Reply | None) -> Reply:
    if reacted is None:
        raise invalid("Request", "body", "missing_field", "Give `body`, `reaction` or both.")
    return reacted


@api.tool()
def list_pull_requests(wanted: PullFilter, pages: Pages, fields: Fields) -> Reply:
    """List pull requests, newest first. `head` is written `owner:branch`."""
    view = Pull.view if fields.names else Pull.summary
    return fields.of(wanted.page(pages, view))


@api.tool()
def create_pull_request(
    repo: Repo,
    title: Title,
    head: str,
    base: str,
    body: Body | None = None,
    draft: bool = False,
    maintainer_can_modify: bool = False,
    reviewers: list[str] | None = None,
) -> Json:
    """Open a pull request from branch `head` (or `owner:branch` of a fork) into `base`."""
    created = pulls.create_pull_request(repo, title, head, base, body, draft, maintainer_can_modify)
    pull = Pull(repo, created["number"])
    pull.add_reviewers(reviewers or [])
    return pull.view()


@api.tool()
def update_pull_request(
    pull: Pull,
    title: Title | None = None,
    body: Body | None = None,
    state: issues.State | None = None,
    base: str | None = None,
    draft: bool | None = None,
    maintainer_can_modify: bool | None = None,
    reviewers: list[str] | None = None,
) -> Json:
    """Edit, close or reopen a pull request, mark it as a draft or as ready, or ask `reviewers` to review it."""
    pull.add_reviewers(reviewers or [])
    if draft is not None and draft != pull.row["draft"]:
        if pull.issue.row["state"] != "open":
            raise invalid("PullRequest", "draft", message="The pull request is closed.")
        pull.repo.db.update("pulls", pull.row, draft=draft)
    return pulls.update_pull_request(pull, title, body, state, base, maintainer_can_modify)


@api.tool()
def get_pull_request_comments(pull: Pull, cursor: Cursor) -> Reply:
    """List the inline review comments of a pull request, each with its `thread_id`."""
    return cursor.noted(reviews.get_pull_request_comments(pull, cursor.pages))


@api.operation(reads=False)
def add_comment_to_pending_review(
    pull: Pull,
    path: str,
    body: Comment,
    subject_type: Annotated[Literal["FILE", "LINE"], Upper],
    line: int | None = None,
    side: reviews.Side = "RIGHT",
    start_line: int | None = None,
    start_side: reviews.Side | None = None,
) -> Json:
    """Add a comment to your pending review, on a whole file or on lines that the diff shows."""
    review = reviews.pending(pull)
    comment = reviews.Inline(path=path, body=body, line=line, side=side, start_line=start_line, start_side=start_side)
    return reviews.add_inline(pull, comment, review["commit_id"], review["id"], whole_file=subject_type == "FILE")


@api.tool()
def get_file_contents(
    repo: Repo, fields: Fields, path: str = "", ref: str = "", sha: str = ""
) -> Json | list[Json] | Reply:
    """Read a file as plain text, or list a folder, at a branch, tag or commit."""
    content = contents.get_file_contents(repo, path, sha or ref)
    if isinstance(content, list):
        return fields.of(Reply(content))
    return content


@api.tool()
def create_or_update_file(repo: Repo, path: str, content: str, message: Name, branch: Name, sha: str = "") -> Reply:
    """Commit one file of plain text. To replace a file, give its present `sha`."""
    return Draft(repo, message, branch).put(path, content.encode(), sha)


@api.tool()
def delete_file(repo: Repo, path: str, message: Name, branch: Name, sha: str | None = None) -> Json:
    """Delete one file in a commit."""
    return Draft(repo, message, branch).remove(path, sha)


@api.operation(reads=False)
def push_files(repo: Repo, files: Annotated[list[NewFile], Field(min_length=1)], message: Name, branch: Name) -> Json:
    """Commit several files of plain text at once."""
    draft = Draft(repo, message, branch)
    for file in files:
        draft.write(file.path, file.content.encode())
    return {"ref": f"refs/heads/{draft.branch}", "object": draft.commit()}


@api.tool()
def create_branch(repo: Repo, branch: Name, from_branch: str = "") -> Json:
    """Create a branch from `from_branch`, or from the default branch."""
    source = found(repo.git.ref(f"heads/{from_branch or repo.row['default_branch']}"), "Branch not found")
    return refs.create_branch(repo, f"refs/heads/{branch}", source)


@api.tool()
def delete_branch(repo: Repo, branch: Name) -> None:
    """Delete a branch. Its open pull requests are closed."""
    refs.delete_branch(repo, f"heads/{branch}")


@api.tool()
def list_commits(repo: Repo, history: commits.History, pages: Pages, fields: Fields) -> Reply:
    """List the commits of a branch, newest first."""
    return fields.of(commits.list_commits(repo, history, pages))


@api.tool()
def get_commit(repo: Repo, sha: str, pages: Pages, detail: Literal["none", "stats", "full_patch"] = "stats") -> Reply:
    """Get a commit. `detail` adds the files that it changes, or also their patches."""
    reply = commits.get_commit(repo, sha, pages)
    if detail == "none":
        del reply.body["files"], reply.body["stats"]
    elif detail == "stats":
        for file in reply.body["files"]:
            del file["patch"]
    return reply


@api.tool()
def compare_commits(repo: Repo, base: Name, head: Name, pages: Pages) -> Reply:
    """Compare two branches or commits."""
    return commits.compare_commits(repo, f"{base}...{head}", pages)


@api.tool()
def list_releases(repo: Repo, pages: Pages, fields: Fields) -> Reply:
    """List releases, newest first."""
    return fields.of(releases.list_releases(repo, pages))


@api.tool()
def create_repository(
    call: Call,
    name: repositories.RepoName,
    organization: str = "",
    description: repositories.Description | None = None,
    private: bool = True,
    auto_init: bool = False,
) -> Json:
    """Create a repository of your own, or in an organization."""
    settings = repositories.Settings()
    return repositories.create_repository(call, name, settings, organization, description, private, None, auto_init)


@api.tool(query="q")
def search_issues(
    query: Query, fields: Fields, sort: search.IssueSort = "best-match", owner: str = "", repo: str = ""
) -> Reply:
    """Search issues for all of the words, as in `repo:acme/api is:open label:bug timeout`."""
    return fields.of(search.search_issues(_narrowed(query, "issue", owner, repo), sort))


@api.tool(query="q")
@api.operation(reads=True, tool=False)
def search_pull_requests(
    query: Query, fields: Fields, sort: search.IssueSort = "best-match", owner: str = "", repo: str = ""
) -> Reply:
    """Search pull requests, as in `repo:acme/api is:open author:alice`."""
    return fields.of(search.search_issues(_narrowed(query, "pr", owner, repo), sort))


def _narrowed(query: Query, kind: str, owner: str, repo: str) -> Query:
    query.require("is", kind)
    if owner and repo and not query.has("repo"):
        query.require("repo", f"{owner}/{repo}")
    return query


@api.tool(query="q")
def search_repositories(query: Query, sort: search.RepositorySort = "best-match", minimal_output: bool = True) -> Reply:
    """Search repositories by name and description."""
    query.views.brief = minimal_output
    return search.search_repositories(query, sort)


@api.tool(query="q")
def search_users(query: Query, sort: search.UserSort = "best-match") -> Reply:
    """Search people by login and name."""
    if not query.has("type"):
        query.require("type", "user")
    return search.search_users(query, sort)


@api.tool(query="q")
def search_code(query: Query, fields: Fields, sort: search.CodeSort = "best-match") -> Reply:
    """Search the files of default branches."""
    return fields.of(search.search_code(query, sort))


@api.tool(query="q")
def search_commits(query: Query, sort: search.CommitSort = "best-match") -> Reply:
    """Search the commit messages of default branches."""
    return search.search_commits(query, sort)


# GitHub's own MCP server folds several operations into each of these, and agents know them by these
# names.
api.switch(
    "issue_read",
    "Read an issue, its comments or its labels.",
    get="get_issue",
    get_comments="list_issue_comments",
    get_sub_issues="list_sub_issues",
    get_parent="get_parent_issue",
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
    "Create a review (pending if it has no event), or submit or delete your pending one, or resolve a thread.",
    create="create_pull_request_review",
    submit_pending="submit_pending_review",
    delete_pending="delete_pending_review",
    resolve_thread="resolve_review_thread",
    unresolve_thread="unresolve_review_thread",
)
