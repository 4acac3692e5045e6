"""Labels, of a repository and of an issue."""

from typing import Annotated

from pydantic import Field

from pomelo.twins.github.operations.base import REPO, Pages, Repo, api, error, found, invalid, sent
from pomelo.twins.github.operations.issues import ISSUE, Issue, LabelName, Labels
from pomelo.twins.kit import Json, Reply

Color = Annotated[str, Field(pattern="^[0-9a-fA-F]{6}$")]
Description = Annotated[str, Field(max_length=100)]
LABEL = REPO + "/labels/{name*}"


@api.operation(f"GET {REPO}/labels")
def list_repository_labels(repo: Repo, pages: Pages) -> Reply:
    """List the labels that a repository defines."""
    return pages.of(repo.rows("labels"), repo.views.label)


@api.operation(f"GET {LABEL}")
def get_label(repo: Repo, name: str) -> Json:
    """Get one label."""
    return repo.views.label(found(repo.find("labels", name=name)))


@api.operation(f"POST {REPO}/labels", status=201)
def create_label(repo: Repo, name: LabelName, color: Color = "ededed", description: Description | None = None) -> Json:
    """Define a new label."""
    if repo.find("labels", name=name):
        raise invalid("Label", "name", "already_exists")
    return repo.views.label(repo.create("labels", name=name, color=color, description=description))


@api.operation(f"PATCH {LABEL}")
def update_label(
    repo: Repo,
    name: str,
    new_name: LabelName | None = None,
    color: Color | None = None,
    description: Description | None = None,
) -> Json:
    """Rename a label, or change its colour or description."""
    row = found(repo.find("labels", name=name))
    if new_name and new_name != row["name"]:
        if repo.find("labels", name=new_name) not in (None, row):
            raise invalid("Label", "name", "already_exists")
        for link in repo.rows("issue_labels", label=name):
            repo.db.update("issue_labels", link, label=new_name)
    return repo.views.label(repo.db.update("labels", row, **sent(name=new_name, color=color, description=description)))


@api.operation(f"DELETE {LABEL}", status=204)
def delete_label(repo: Repo, name: str) -> None:
    """Delete a label, taking it off every issue."""
    repo.delete("labels", id=found(repo.find("labels", name=name))["id"])
    repo.delete("issue_labels", label=name)


@api.operation(f"GET {ISSUE}/labels")
def list_issue_labels(issue: Issue, pages: Pages) -> Reply:
    """List the labels of an issue."""
    return pages.of(issue.repo.views.labels(issue.row), dict)


@api.operation(f"POST {ISSUE}/labels")
def add_issue_labels(issue: Issue, labels: Annotated[Labels, Field(min_length=1)]) -> list[Json]:
    """Add labels to an issue or a pull request. A label that does not exist is created."""
    issue.label(labels)
    return issue.repo.views.labels(issue.row)


@api.operation(f"PUT {ISSUE}/labels", tool=False)
def set_issue_labels(issue: Issue, labels: Labels | None = None) -> list[Json]:
    issue.label(labels or [], replace=True)
    return issue.repo.views.labels(issue.row)


@api.operation(f"DELETE {ISSUE}/labels", status=204, tool=False)
def clear_issue_labels(issue: Issue) -> None:
    issue.label([], replace=True)


@api.operation(f"DELETE {ISSUE}/labels/{{name*}}")
def remove_issue_label(issue: Issue, name: str) -> list[Json]:
    """Take a label off an issue."""
    if not issue.repo.delete("issue_labels", number=issue.number, label=name):
        raise error(404, "Label does not exist")
    issue.save()
    return issue.repo.views.labels(issue.row)
