"""Milestones."""

from datetime import datetime
from typing import Any, Literal

from pomelo.twins.github.operations.base import (
    REPO,
    Direction,
    Pages,
    Repo,
    StateFilter,
    api,
    changed,
    found,
    invalid,
    sent,
)
from pomelo.twins.github.schema import utc
from pomelo.twins.kit import Json, Name, Reply

MILESTONE = REPO + "/milestones/{milestone_number}"


@api.operation(f"GET {REPO}/milestones")
def list_milestones(
    repo: Repo,
    pages: Pages,
    state: StateFilter = "open",
    sort: Literal["due_on", "completeness"] = "due_on",
    direction: Direction = "asc",
) -> Reply:
    """List milestones, the soonest due first."""

    def key(view: Json) -> Any:
        if sort == "due_on":
            return view["due_on"] is None, view["due_on"]
        return view["closed_issues"] / max(view["closed_issues"] + view["open_issues"], 1)

    views = [repo.views.milestone(row) for row in repo.rows("milestones") if state in ("all", row["state"])]
    return pages.of(sorted(views, key=key, reverse=direction == "desc"), dict)


@api.operation(f"GET {MILESTONE}", tool=False)
def get_milestone(repo: Repo, milestone_number: int) -> Json:
    return repo.views.milestone(found(repo.find("milestones", number=milestone_number)))


@api.operation(f"POST {REPO}/milestones", status=201)
def create_milestone(
    repo: Repo,
    title: Name,
    state: Literal["open", "closed"] = "open",
    description: str | None = None,
    due_on: datetime | None = None,
) -> Json:
    """Create a milestone."""
    number = repo.create("milestones", number=repo.next_number("milestones"), created_at=repo.now)["number"]
    return update_milestone(repo, number, title, state, description, due_on)


@api.operation(f"PATCH {MILESTONE}")
def update_milestone(
    repo: Repo,
    milestone_number: int,
    title: Name | None = None,
    state: Literal["open", "closed"] | None = None,
    description: str | None = None,
    due_on: datetime | None = None,
) -> Json:
    """Edit a milestone."""
    row = found(repo.find("milestones", number=milestone_number))
    if title and repo.find("milestones", title=title) not in (None, row):
        raise invalid("Milestone", "title", "already_exists")
    values = sent(title=title, state=state)
    values |= changed(repo.call, description=description, due_on=due_on and utc(due_on))
    return repo.views.milestone(repo.db.update("milestones", row, **values))


@api.operation(f"DELETE {MILESTONE}", status=204)
def delete_milestone(repo: Repo, milestone_number: int) -> None:
    """Delete a milestone."""
    repo.delete("milestones", id=found(repo.find("milestones", number=milestone_number))["id"])
    for issue in repo.rows("issues", milestone=milestone_number):
        repo.db.update("issues", issue, milestone=None)
