"""What a GitHub seed may hold."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pomelo.twins.kit import Json, Lower, Many, Name, SeedModel, Upper

Number = Annotated[int, Field(ge=1, lt=2**31)]
State = Annotated[Literal["open", "closed"], Lower]
Segment = Annotated[Name, Field(pattern=r"^[^/\s]+$")]


def _or_just(field: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {field: value} if isinstance(value, str) else value)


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
