"""Pull requests."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from pydantic import StrictBool

from pomelo.twins.github.git import Change, Conflict
from pomelo.twins.github.operations import checks
from pomelo.twins.github.operations.base import (
    REPO,
    Body,
    Direction,
    Pages,
    Repo,
    StateFilter,
    Title,
    api,
    diff,
    error,
    found,
    invalid,
    lacked,
    sent,
    wants,
)
from pomelo.twins.github.operations.comments import list_issue_comments
from pomelo.twins.github.operations.issues import Issue, State, ordering, refuse_second_pull
from pomelo.twins.github.operations.views import pick
from pomelo.twins.kit import Json, Reply, Scope

PULL = REPO + "/pulls/{pull_number}"


class Obstacle(NamedTuple):
    """Why a pull request cannot be merged: its `mergeable_state`, and the words of the refusal."""

    state: str
    message: str


class Pull(Scope):
    """The pull request in a call's URL. `head` and `base` are the commits of its two ends."""

    def __init__(self, repo: Repo, pull_number: int) -> None:
        self.repo = repo
        self.number = pull_number
        self.row = found(repo.find("pulls", number=pull_number))
        self.issue = Issue(repo, pull_number)
        tips = repo.views.tips(self.row, self.issue.row)
        self.head = tips["head_sha"]
        self.base = tips["base_sha"]
        self.url = f"{repo.views.url(repo.name)}/pulls/{pull_number}"

    def changes(self) -> list[Change]:
        return self.repo.git.changes(self.repo.git.merge_base(self.base, self.head), self.head)

    def commits(self) -> list[str]:
        return self.repo.git.ahead(self.base, self.head)

    def obstacle(self) -> Obstacle | None:
        if self.issue.row["state"] != "open":
            return Obstacle("unknown", "Pull Request is not mergeable")
        try:
            self.repo.git.merged(self.base, self.head)
        except Conflict:
            return Obstacle("dirty", "Pull Request has merge conflicts")
        if self.row["draft"]:
            return Obstacle("draft", "Pull Request is still a draft")
        reason = checks.unmet(self.repo, self.head)
        if reason:
            return Obstacle("blocked", reason)
        return None

    def add_reviewers(self, reviewers: list[str]) -> None:
        logins = list(self.row["requested_reviewers"])
        for login in reviewers:
            if "/" in login:
                raise lacked("teams as reviewers")
            row = self.repo.find("collaborators", login=login)
            if row is None or row["login"] == self.issue.row["author"]:
                raise error(422, "Reviews may only be requested from collaborators other than the author.")
            logins.append(row["login"])
        self.row = self.repo.db.update("pulls", self.row, requested_reviewers=list(dict.fromkeys(logins)))

    def remove_reviewers(self, reviewers: list[str]) -> None:
        names = {login.lower() for login in reviewers}
        kept = [login for login in self.row["requested_reviewers"] if login.lower() not in names]
        self.row = self.repo.db.update("pulls", self.row, requested_reviewers=kept)

    def summary(self) -> Json:
        """Return the pull request as a list shows it."""
        views = self.repo.views
        issue = self.issue.view()
        links = {
            "self": self.url,
            "html": issue["html_url"],
            "issue": issue["url"],
            "comments": issue["comments_url"],
            "commits": f"{self.url}/commits",
            "review_comments": f"{self.url}/comments",
            "review_comment": f"{views.url(self.repo.name)}/pulls/comments{{/number}}",
            "statuses": f"{views.url(self.repo.name)}/statuses/{self.head}",
        }
        hrefs = {name: {"href": url} for name, url in links.items()}
        return {
            **pick(issue, "id node_id number state locked title body user author_association milestone"),
            "labels": [label | {"description": label["description"] or ""} for label in issue["labels"]],
            **pick(issue, "assignee assignees created_at updated_at closed_at"),
            **issue["pull_request"],
            **pick(self.row, "draft merge_commit_sha"),
            **{f"{name}_url": url for name, url in links.items() if name != "self"},
            "head": self._end(self.row["head_repo"], self.row["head"], self.head),
            "base": self._end(self.repo.name, self.row["base"], self.base),
            "requested_reviewers": [views.user(login) for login in self.row["requested_reviewers"]],
            "requested_teams": [],
            "auto_merge": None,
            "_links": {} if views.brief else hrefs,
        }

    def view(self) -> Json:
        changes = self.changes()
        obstacle = self.obstacle()
        state = obstacle.state if obstacle else "clean"
        return self.summary() | {
            "merged": self.row["merged"],
            "merged_by": self.row["merged_by"] and self.repo.views.user(self.row["merged_by"]),
            "mergeable": None if state == "unknown" else state != "dirty",
            "mergeable_state": state,
            "maintainer_can_modify": self.row["maintainer_can_modify"],
            "comments": len(self.repo.rows("comments", number=self.number)),
            "review_comments": len(self.repo.rows("review_comments", number=self.number)),
            "commits": len(self.commits()),
            "additions": sum(change.count("+") for change in changes),
            "deletions": sum(change.count("-") for change in changes),
            "changed_files": len(changes),
        }

    def _end(self, repo: str, ref: str, sha: str) -> Json:
        view = self.repo.views.repository(repo)
        label = f"{view['owner']['login']}:{ref}"
        return {"label": label, "ref": ref, "sha": sha, "repo": view, "user": view["owner"]}


class PullFilter(Scope):
    """The filters and the order of a list of pull requests."""

    def __init__(
        self,
        repo: Repo,
        state: StateFilter = "open",
        head: str = "",
        base: str = "",
        sort: Literal["created", "updated", "popularity", "long-running"] = "created",
        direction: Direction | None = None,
    ) -> None:
        if sort == "long-running":
            raise lacked("sorting by `long-running`")
        # As on GitHub, a `head` with no colon is not a branch. It filters nothing unless it is an
        # owner.
        owner, colon, branch = head.partition(":")
        if not colon and not repo.db.find("users", login=owner):
            owner = ""
        self.repo = repo
        self.params = [repo.name, state, branch, base, owner]
        if direction is None:
            direction = "desc" if sort == "created" else "asc"
        key = "comments" if sort == "popularity" else sort
        self.order = ordering(key, direction)

    def page(self, pages: Pages, view: Callable[[Pull], Json]) -> Reply:
        source = """pulls JOIN issues USING (repo, number)
                    WHERE repo = ?1 AND ?2 IN ('all', state) AND ?3 IN ('', head) AND ?4 IN ('', base)
                    AND (?5 = '' OR instr(lower(head_repo), lower(?5) || '/') = 1)"""
        return pages.query(source, self.params, self.order, lambda row: view(Pull(self.repo, row["number"])))


@api.operation(f"GET {REPO}/pulls", tool=False)
def list_pull_requests(pulls: PullFilter, pages: Pages) -> Reply:
    return pulls.page(pages, Pull.summary)


@api.operation(f"GET {PULL}")
def get_pull_request(pull: Pull) -> Json | Reply:
    """Get one pull request."""
    if wants(pull.repo.call, "diff"):
        return get_pull_request_diff(pull)
    return pull.view()


@api.operation(f"POST {REPO}/pulls", status=201, tool=False)
def create_pull_request(
    repo: Repo,
    title: Title,
    head: str,
    base: str,
    body: Body | None = None,
    draft: StrictBool = False,
    maintainer_can_modify: StrictBool = False,
    head_repo: str = "",
) -> Json:
    owner, _, branch = head.rpartition(":")
    source = repo.network_member(owner or head_repo.rpartition("/")[0])
    if source is None or head_repo.lower() not in ("", source.name.lower(), source.row["name"].lower()):
        raise invalid("PullRequest", "head_repo" if head_repo else "head")
    head_sha = source.git.ref(f"heads/{branch}")
    if head_sha is None:
        raise invalid("PullRequest", "head")
    base_sha = _base_for(repo, source.name, branch, head_sha, base)
    number = repo.open_issue(title, body, is_pull=True)["number"]
    ends = {"head_repo": source.name, "head": branch, "base": base, "head_sha": head_sha, "base_sha": base_sha}
    repo.create("pulls", number=number, draft=draft, maintainer_can_modify=maintainer_can_modify, **ends)
    return Pull(repo, number).view()


@api.operation(f"PATCH {PULL}", tool=False)
def update_pull_request(
    pull: Pull,
    title: Title | None = None,
    body: Body | None = None,
    state: State | None = None,
    base: str | None = None,
    maintainer_can_modify: StrictBool | None = None,
) -> Json:
    repo = pull.repo
    if base is not None and base != pull.row["base"]:
        if pull.issue.row["state"] != "open":
            raise invalid("PullRequest", "base", message="Cannot change the base branch of a closed pull request.")
        _base_for(repo, pull.row["head_repo"], pull.row["head"], pull.head, base)
    repo.db.update("pulls", pull.row, **sent(base=base, maintainer_can_modify=maintainer_can_modify))
    pull.issue.edit(title, body)
    if state:
        pull.issue.set_state(state)
    return Pull(repo, pull.number).view()


def _base_for(repo: Repo, head_repo: str, head: str, head_sha: str, base: str) -> str:
    """Return the commit of `base`, or raise if no pull request from the head may be opened into it."""
    base_sha = repo.git.ref(f"heads/{base}")
    if base_sha is None:
        raise invalid("PullRequest", "base")
    refuse_second_pull(repo, head_repo, head, base)
    if not repo.git.ahead(base_sha, head_sha):
        raise invalid("PullRequest", "head", "custom", f"No commits between {base} and {head}")
    if not repo.git.merge_base(base_sha, head_sha):
        raise invalid("PullRequest", "head", "custom", f"The {head} branch has no history in common with {base}")
    return base_sha


@api.operation(f"GET {PULL}/files")
def get_pull_request_files(pull: Pull, pages: Pages) -> Reply:
    """List the files that a pull request changes, with their patches."""
    return pages.of(pull.changes(), lambda change: pull.repo.views.change(pull.repo.name, pull.head, change))


@api.operation(f"GET {PULL}/commits")
def get_pull_request_commits(pull: Pull, pages: Pages) -> Reply:
    """List the commits of a pull request."""
    repo = pull.repo
    return pages.of(pull.commits(), lambda sha: repo.views.commit(repo.name, sha))


# GitHub lacks these two routes. Pome has them, and the agents that were written for its scenarios
# call them.
@api.operation(f"GET {PULL}/diff")
def get_pull_request_diff(pull: Pull) -> Reply:
    """Get a pull request as a unified diff."""
    return diff(pull.changes())


@api.operation(f"GET {PULL}/status")
def get_pull_request_status(pull: Pull, pages: Pages) -> Json:
    """Get the combined status of a pull request's head commit."""
    return checks.get_combined_status_for_ref(pull.repo, pull.head, pages)


@api.operation(tool=False, reads=True)
def list_pull_request_check_runs(pull: Pull, pages: Pages) -> Reply:
    return checks.list_check_runs_for_ref(pull.repo, pull.head, pages)


@api.operation(tool=False, reads=True)
def list_pull_request_conversation(pull: Pull, pages: Pages) -> Reply:
    return list_issue_comments(pull.issue, pages)
