"""What a GitHub seed may hold, and how it becomes rows."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pomelo.twins.github.git import Git, Tree
from pomelo.twins.github.schema import AGENT, stamp, utc
from pomelo.twins.kit import Db, Json, Lower, Many, Name, SeedError, SeedModel, Upper, on_text

Number = Annotated[int, Field(ge=1, lt=2**31)]
State = Annotated[Literal["open", "closed"], Lower]
Segment = Annotated[Name, Field(pattern=r"^[^/\s]+$")]


def _or_just(field: str) -> BeforeValidator:
    """Return a validator that reads a bare string as an object with only that field."""
    return on_text(lambda text: {field: text})


class User(SeedModel):
    login: Name
    type: Annotated[Literal["user", "organization", "bot"], Lower] = "user"
    name: str | None = None


class Label(SeedModel):
    name: Name
    color: Name = "ededed"
    description: str | None = None


class File(SeedModel):
    path: Name
    content: str | None = None
    renamed_from: Name | None = None
    branch: Name | None = None


class Milestone(SeedModel):
    number: Number | None = None
    title: Name
    description: str | None = None
    state: State = "open"
    due_on: datetime | None = None


class Tag(SeedModel):
    name: Name
    target: Name | None = None


class Release(SeedModel):
    tag_name: Name
    name: str | None = None
    body: str | None = None
    target_commitish: Name | None = None
    draft: bool = False
    prerelease: bool = False
    author: Name | None = None


class Comment(SeedModel):
    body: str
    author: Name | None = None


class ReviewComment(Comment):
    path: Name
    line: Number = 1
    side: Annotated[Literal["LEFT", "RIGHT"], Upper] = "RIGHT"


class Review(SeedModel):
    author: Name
    state: Annotated[Literal["APPROVED", "CHANGES_REQUESTED", "COMMENTED"], Upper] = "APPROVED"
    body: str = ""


class Status(SeedModel):
    context: Name = "ci/build"
    state: Annotated[Literal["success", "failure", "pending", "error"], Lower] = "success"
    description: str | None = None


class Issue(SeedModel):
    number: Number | None = None
    title: Name
    body: str | None = None
    state: State = "open"
    author: Name | None = None
    labels: Many[Name] = ()
    assignees: Many[Name] = ()
    assignee: Name | None = None
    milestone: Number | None = None
    comments: Many[Annotated[Comment, _or_just("body")]] = ()


class PullRequest(Issue):
    head: Name
    base: Name | None = None
    draft: bool = False
    reviews: Many[Review] = ()
    statuses: Many[Status] = ()
    review_comments: Many[ReviewComment] = ()


class Repository(SeedModel):
    owner: Segment
    name: Segment
    description: str | None = None
    private: bool = False
    default_branch: Name = "main"
    collaborators: Many[Name] = ()
    labels: Many[Annotated[Label, _or_just("name")]] = ()
    files: Many[File] = ()
    issues: Many[Issue] = ()
    pull_requests: Many[PullRequest] = ()
    milestones: Many[Milestone] = ()
    tags: Many[Tag] = ()
    releases: Many[Release] = ()


class GitHubSeed(SeedModel):
    users: Many[User] = ()
    repositories: list[Repository] = Field(min_length=1, fail_fast=True)


DEFAULT: Json = {
    "repositories": [
        {
            "owner": "acme",
            "name": "api",
            "description": "The Acme API",
            "collaborators": ["alice", "bob"],
            "labels": [
                {"name": "bug", "color": "d73a4a"},
                {"name": "feature", "color": "a2eeef"},
                {"name": "question", "color": "d876e3"},
            ],
            "files": [
                {"path": "README.md", "content": "# Acme API\n\nOrders and sign-in for Acme.\n"},
                {"path": "src/index.ts", "content": 'export const routes = ["/orders", "/auth"];\n'},
            ],
            "issues": [
                {
                    "title": "POST /orders answers 500 since the last deploy",
                    "body": "Every new order fails. The stack trace ends in the orders controller.",
                    "labels": ["bug"],
                }
            ],
        }
    ]
}


def plant(db: Db, seed: GitHubSeed, now: float) -> None:
    """Write a seed into the tables."""
    logins: dict[str, str] = {}
    for index, user in enumerate(seed.users):
        if user.login.lower() in logins:
            raise SeedError(f"users[{index}].login", f"`{user.login}` is listed twice")
        logins[user.login.lower()] = user.login
        db.insert("users", login=user.login, type=user.type.title(), name=user.name)
    for index, repository in enumerate(seed.repositories):
        _Planter(db, repository, f"repositories[{index}]", logins, stamp(now)).plant()


class _Planter:
    """Writes one repository of a seed. `path` is its place in the seed, for errors."""

    def __init__(self, db: Db, seed: Repository, path: str, logins: dict[str, str], date: str) -> None:
        self.db = db
        self.seed = seed
        self.path = path
        self.logins = logins
        self.date = date
        self.user(AGENT)
        self.owner = self.user(seed.owner, "Organization")
        self.repo = f"{self.owner}/{seed.name}"
        self.git = Git(db, self.repo)
        self.labels: dict[str, str] = {}

    def plant(self) -> None:
        seed = self.seed
        if self.db.find("repositories", full_name=self.repo):
            raise SeedError(self.path, f"`{self.repo}` is listed twice")
        about = seed.model_dump(include={"name", "description", "private", "default_branch"})
        self.db.insert("repositories", full_name=self.repo, owner=self.owner, created_at=self.date, **about)
        people = dict.fromkeys(map(self.user, seed.collaborators), "push")
        people[self.user(AGENT)] = "admin"
        if self.db.find("users", login=self.owner, type="User"):
            people[self.owner] = "admin"
        for login, permission in people.items():
            self.add("collaborators", login=login, permission=permission)
        for index, label in enumerate(seed.labels):
            if label.name.lower() in self.labels:
                raise SeedError(f"{self.path}.labels[{index}]", f"`{label.name}` is listed twice")
            self.label(label.name, label.color, label.description)
        for _, milestone, number in self.numbered(milestones=seed.milestones):
            filled: Json = {"number": number, "due_on": milestone.due_on and utc(milestone.due_on)}
            self.add("milestones", created_at=self.date, **vars(milestone) | filled)
        self.branches()
        for path, item, number in self.numbered(issues=seed.issues, pull_requests=seed.pull_requests):
            self.issue(path, item, number)
            if isinstance(item, PullRequest):
                self.pull(path, item, number)
        for index, tag in enumerate(seed.tags):
            self.git.move(f"tags/{tag.name}", self.commit(tag.target, f"{self.path}.tags[{index}].target"))
        for index, release in enumerate(seed.releases):
            target = release.target_commitish or seed.default_branch
            if not (release.draft or self.git.ref(f"tags/{release.tag_name}")):
                sha = self.commit(target, f"{self.path}.releases[{index}].target_commitish")
                self.git.move(f"tags/{release.tag_name}", sha)
            filled = {"author": self.user(release.author), "target_commitish": target, "created_at": self.date}
            self.add("releases", **vars(release) | filled)

    def add(self, table: str, **values: Any) -> None:
        self.db.insert(table, repo=self.repo, **values)

    def user(self, login: str | None, kind: str = "User") -> str:
        """Return a login as it was first spelled, adding the user if it is new.

        None is the owner.
        """
        if login is None:
            return self.owner
        if login.lower() not in self.logins:
            self.logins[login.lower()] = login
            self.db.insert("users", login=login, type=kind, name=None)
        return self.logins[login.lower()]

    def label(self, name: str, color: str = "ededed", description: str | None = None) -> str:
        if name.lower() not in self.labels:
            self.labels[name.lower()] = name
            self.add("labels", name=name, color=color.lstrip("#"), description=description)
        return self.labels[name.lower()]

    def numbered(self, **groups: Sequence[Any]) -> Iterator[tuple[str, Any, int]]:
        """Yield each item with its path and its number: its own, or else the lowest that is free."""
        items = []
        for name, group in groups.items():
            items += [(f"{self.path}.{name}[{index}]", item) for index, item in enumerate(group)]
        taken: set[int] = set()
        for path, item in items:
            if item.number in taken:
                raise SeedError(f"{path}.number", f"#{item.number} is taken, among {' and '.join(groups)}")
            if item.number:
                taken.add(item.number)
        free = (number for number in itertools.count(1) if number not in taken)
        return ((path, item, item.number or next(free)) for path, item in items)

    def branches(self) -> None:
        """Make one commit for each branch that a file or a pull request names, the default one first."""
        default = self.seed.default_branch
        files = self.files_by_branch()
        pulls = {pull.head: pull for pull in self.seed.pull_requests if pull.head != default}
        bases = [pull.base or default for pull in pulls.values()]
        for branch in dict.fromkeys([*files, *pulls, *bases]):
            root = self.git.ref(f"heads/{default}")
            tree = self.git.tree(root)
            for path, file in files.get(branch, []):
                self.file(path, file, branch, tree)
            author = self.owner
            message = f"Start {branch}" if root else "Initial commit"
            if branch in pulls:
                author = self.user(pulls[branch].author)
                message = pulls[branch].title
            parents = [root] if root else []
            self.git.move(f"heads/{branch}", self.git.commit(tree, parents, message, author, self.date))

    def files_by_branch(self) -> dict[str, list[tuple[str, File]]]:
        """Return each branch's files, with their paths in the seed."""
        default = self.seed.default_branch
        files: dict[str, list[tuple[str, File]]] = {default: []}
        seen = set()
        for index, file in enumerate(self.seed.files):
            path = f"{self.path}.files[{index}]"
            branch = file.branch or default
            place = (branch, file.path.strip("/"))
            if place in seen:
                raise SeedError(path, f"`{file.path}` is listed twice for `{branch}`")
            seen.add(place)
            files.setdefault(branch, []).append((path, file))
        return files

    def file(self, path: str, file: File, branch: str, tree: Tree) -> None:
        """Put a file into its branch's tree."""
        blob = None
        if file.renamed_from:
            blob = tree.pop(file.renamed_from, None)
            if not blob:
                raise SeedError(f"{path}.renamed_from", f"`{branch}` has no file `{file.renamed_from}`")
        if file.content is not None:
            blob = self.git.store(file.content.encode())
        if not blob:
            raise SeedError(path, "give `content` or `renamed_from`")
        tree[file.path.strip("/")] = blob

    def commit(self, name: str | None, path: str) -> str:
        sha = self.git.resolve(name or self.seed.default_branch)
        if sha:
            return sha
        raise SeedError(path, f"there is no branch or tag `{name}`")

    def issue(self, path: str, issue: Issue, number: int) -> None:
        if issue.milestone and not self.db.find("milestones", repo=self.repo, number=issue.milestone):
            raise SeedError(f"{path}.milestone", f"there is no milestone {issue.milestone}")
        dates = {"created_at": self.date, "updated_at": self.date}
        self.add(
            "issues",
            number=number,
            is_pull=isinstance(issue, PullRequest),
            title=issue.title,
            body=issue.body,
            state=issue.state,
            author=self.user(issue.author),
            milestone=issue.milestone,
            closed_at=self.date if issue.state == "closed" else None,
            **dates,
        )
        for label in dict.fromkeys(map(self.label, issue.labels)):
            self.add("issue_labels", number=number, label=label)
        assignees = [self.user(name) for name in (*issue.assignees, issue.assignee) if name]
        for login in dict.fromkeys(assignees):
            self.add("issue_assignees", number=number, login=login)
        for comment in issue.comments:
            self.add("comments", number=number, author=self.user(comment.author), body=comment.body, **dates)

    def pull(self, path: str, pull: PullRequest, number: int) -> None:
        base = pull.base or self.seed.default_branch
        if pull.head == base:
            raise SeedError(f"{path}.head", f"head and base are both `{base}`")
        sha = self.commit(pull.head, f"{path}.head")
        ends = {"head": pull.head, "base": base, "head_sha": sha, "base_sha": self.commit(base, f"{path}.base")}
        self.add("pulls", number=number, head_repo=self.repo, draft=pull.draft, **ends)
        for review in pull.reviews:
            values = vars(review) | {"author": self.user(review.author)}
            self.add("reviews", number=number, commit_id=sha, submitted_at=self.date, **values)
        for comment in pull.review_comments:
            values = vars(comment) | {"author": self.user(comment.author)}
            self.add("review_comments", number=number, commit_id=sha, created_at=self.date, **values)
        for status in pull.statuses:
            self.add("statuses", sha=sha, author=self.owner, created_at=self.date, **vars(status))
