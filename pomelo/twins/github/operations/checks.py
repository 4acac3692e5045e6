"""Commit statuses and check runs."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from pomelo.twins.github.operations.base import REPO, Pages, Repo, Url, api, found, invalid, sent
from pomelo.twins.github.operations.views import WEB, identity, pick
from pomelo.twins.github.schema import AGENT, utc
from pomelo.twins.kit import Json, Lacked, Name, Reply, Row, Scope

Conclusion = Literal["success", "failure", "neutral", "cancelled", "skipped", "timed_out", "action_required"]
Stage = Literal["queued", "in_progress", "completed"]
_GREEN = ("success", "neutral", "skipped")


class Output(BaseModel):
    title: str | None = None
    summary: Annotated[str, Field(max_length=65_535)]
    text: Annotated[str, Field(max_length=65_535)] | None = None
    annotations: Annotated[list[Json] | None, Lacked] = None
    images: Annotated[list[Json] | None, Lacked] = None


class Progress(Scope):
    """The arguments that say how far a check run is. `values` are the columns that they set."""

    def __init__(
        self,
        repo: Repo,
        status: Stage | None = None,
        conclusion: Conclusion | None = None,
        details_url: Url | None = None,
        external_id: str | None = None,
        started_at: datetime | None = None,
        completed_at: datetime | None = None,
        output: Output | None = None,
    ) -> None:
        if (status == "completed" or completed_at) and not conclusion:
            raise invalid("CheckRun", "conclusion", "missing_field")
        self.values = sent(
            details_url=details_url,
            external_id=external_id,
            started_at=started_at and utc(started_at),
            output=output and output.model_dump(exclude_none=True),
        )
        if conclusion:
            ended = utc(completed_at) if completed_at else repo.now
            self.values |= {"status": "completed", "conclusion": conclusion, "completed_at": ended}
        elif status:
            self.values |= {"status": status, "conclusion": None, "completed_at": None}


def unmet(repo: Repo, sha: str) -> str | None:
    """Return why a commit's statuses and checks keep it from being merged, or None if all are green."""
    checks = {row["name"]: row["conclusion"] or "pending" for row in repo.rows("check_runs", sha=sha)}
    statuses = {row["context"]: row["state"] for row in _newest(repo, sha)}
    for name, result in (*statuses.items(), *checks.items()):
        if result not in _GREEN:
            state = "pending" if result == "pending" else "failing"
            return f'Required status check "{name}" is {state}.'
    return None


@api.operation(f"POST {REPO}/statuses/{{sha*}}", status=201)
def create_commit_status(
    repo: Repo,
    sha: str,
    state: Literal["error", "failure", "pending", "success"],
    context: str = "default",
    description: Annotated[str, Field(max_length=140)] | None = None,
    target_url: Url | None = None,
) -> Json:
    """Set a status on a commit."""
    values = {"state": state, "context": context, "description": description, "target_url": target_url}
    row = repo.create("statuses", sha=repo.commit_by_sha(sha), author=AGENT, created_at=repo.now, **values)
    return _status(repo, row)


@api.operation(f"GET {REPO}/commits/{{ref*}}/statuses", f"GET {REPO}/statuses/{{ref*}}", tool=False)
def list_commit_statuses(repo: Repo, ref: str, pages: Pages) -> Reply:
    return pages.of(repo.rows("statuses", sha=repo.commit(ref))[::-1], lambda row: _status(repo, row))


@api.operation(f"GET {REPO}/commits/{{ref*}}/status")
def get_combined_status_for_ref(repo: Repo, ref: str, pages: Pages) -> Json:
    """Get the newest status of each context on a commit, and their combined state."""
    sha = repo.commit(ref)
    rows = _newest(repo, sha)
    url = repo.views.pointer(repo.name, sha)["url"]
    states = {row["state"] for row in rows}
    if states & {"failure", "error"}:
        combined = "failure"
    elif states == {"success"}:
        combined = "success"
    else:
        combined = "pending"
    return {
        "state": combined,
        "sha": sha,
        "total_count": len(rows),
        "statuses": [_status(repo, row) for row in pages.part(rows)],
        "repository": repo.views.repository(repo.name),
        "commit_url": url,
        "url": f"{url}/status",
    }


@api.operation(f"POST {REPO}/check-runs", status=201)
def create_check_run(repo: Repo, name: Name, head_sha: str, progress: Progress) -> Json:
    """Create a check run on a commit."""
    values = {"name": name, "status": "queued", "output": {}, "started_at": repo.now} | progress.values
    if values["output"] and "title" not in values["output"]:
        raise invalid("CheckRun", "output.title", "missing_field")
    return _check_run(repo, repo.create("check_runs", sha=repo.commit_by_sha(head_sha), **values))


@api.operation(f"PATCH {REPO}/check-runs/{{check_run_id}}", tool=False)
def update_check_run(repo: Repo, check_run_id: int, progress: Progress, name: Name | None = None) -> Json:
    row = found(repo.find("check_runs", id=check_run_id))
    return _check_run(repo, repo.db.update("check_runs", row, **progress.values, **sent(name=name)))


@api.operation(f"GET {REPO}/check-runs/{{check_run_id}}", tool=False)
def get_check_run(repo: Repo, check_run_id: int) -> Json:
    return _check_run(repo, found(repo.find("check_runs", id=check_run_id)))


@api.operation(f"GET {REPO}/commits/{{ref*}}/check-runs")
def list_check_runs_for_ref(
    repo: Repo,
    ref: str,
    pages: Pages,
    check_name: str | None = None,
    status: Stage | None = None,
    filter: Literal["latest", "all"] = "latest",
) -> Reply:
    """List the check runs of a commit: the newest of each name, unless `filter` is `all`."""
    rows = repo.rows("check_runs", sha=repo.commit(ref), **sent(name=check_name))
    if filter == "latest":
        rows = list({row["name"]: row for row in rows}.values())
    rows = [row for row in rows if status in (None, row["status"])]
    return pages.of(rows[::-1], lambda row: _check_run(repo, row), "check_runs")


def _newest(repo: Repo, sha: str) -> list[Row]:
    """Return the newest status of each context on a commit."""
    return list({row["context"].lower(): row for row in repo.rows("statuses", sha=sha)}.values())


def _status(repo: Repo, row: Row) -> Json:
    return {
        **identity("SC", row["id"]),
        **pick(row, "state context description target_url created_at"),
        "updated_at": row["created_at"],
        "creator": repo.views.user(row["author"]),
        "url": f"{repo.views.url(repo.name)}/statuses/{row['sha']}",
        "avatar_url": None,
    }


def _check_run(repo: Repo, row: Row) -> Json:
    url = f"{repo.views.url(repo.name)}/check-runs/{row['id']}"
    output = {key: row["output"].get(key) for key in ("title", "summary", "text")}
    return {
        **identity("CR", row["id"]),
        **pick(row, "name status conclusion details_url started_at completed_at external_id"),
        **dict.fromkeys(("check_suite", "app")),
        "head_sha": row["sha"],
        "output": output | {"annotations_count": 0, "annotations_url": f"{url}/annotations"},
        "pull_requests": [],
        "url": url,
        "html_url": f"{WEB}/{repo.name}/runs/{row['id']}",
    }
