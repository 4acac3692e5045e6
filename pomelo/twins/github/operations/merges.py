"""Merging, and what follows when a branch moves: pull requests land and issues close."""

import re
from typing import Literal

from pomelo.twins.github.git import Conflict, Git
from pomelo.twins.github.operations.base import Repo, api, error
from pomelo.twins.github.operations.issues import Issue
from pomelo.twins.github.operations.pulls import PULL, Pull
from pomelo.twins.github.schema import AGENT
from pomelo.twins.kit import Json

_CLOSING = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+"
    r"(?:#|(?:https://[\w.]+/)?([\w.-]+/[\w.-]+)(?:#|/issues/))([0-9]{1,9})\b",
    re.IGNORECASE,
)


def _land(pull: Pull, commit: str) -> None:
    """Marks it merged. Call this before its base moves, so that it keeps its diff."""
    pull.issue.set_state("closed")
    pull.repo.db.update("pulls", pull.row, merged=True, merged_by=AGENT, merge_commit_sha=commit)
    _close_named(pull.repo, pull.row["base"], pull.issue.row["body"] or "")


def push(repo: Repo, branch: str, new: str) -> None:
    """Moves a branch. As on GitHub, that merges the pull requests whose commits arrive with it."""
    old = repo.git.ref(f"heads/{branch}")
    arrived = repo.git.ahead(old, new) if old else [new]
    for row in repo.rows("pulls", base=branch, merged=False):
        pull = Pull(repo, row["number"])
        if pull.issue.row["state"] == "open" and pull.head in arrived:
            _land(pull, new)
    _close_named(repo, branch, *(repo.db.get("commits", sha=sha)["message"] for sha in arrived))
    repo.git.move(f"heads/{branch}", new)


def _close_named(repo: Repo, branch: str, *texts: str) -> None:
    """Words such as "Fixes #1" close their issue when they reach the default branch."""
    for words in texts if branch == repo.row["default_branch"] else ():
        for name, number in _CLOSING.findall(words):
            home = repo.db.find("repositories", full_name=name or repo.name)
            if home and repo.db.find("issues", repo=home["full_name"], number=number, is_pull=False, state="open"):
                Issue(Repo(repo.call, home["owner"], home["name"]), int(number)).set_state("closed")


@api.operation(f"PUT {PULL}/merge")
def merge_pull_request(
    pull: Pull,
    commit_title: str = "",
    commit_message: str = "",
    sha: str = "",
    merge_method: Literal["merge", "squash", "rebase"] = "merge",
) -> Json:
    """Merge a pull request. A draft, a conflict or a failing check prevents it."""
    repo = pull.repo
    if obstacle := pull.obstacle():
        raise error(405, obstacle[1])
    if sha and sha != pull.head:
        raise error(409, "Head branch was modified. Review and try the merge again.")
    parents, title = [pull.base], f"{pull.issue.row['title']} (#{pull.number})"
    if merge_method == "merge":
        parents, title = [pull.base, pull.head], f"Merge pull request #{pull.number} from {pull.row['head']}"
    message = f"{commit_title or title}\n\n{commit_message}".strip()
    merge = repo.git.commit(repo.git.merge(pull.base, pull.head), parents, message, AGENT, repo.now)
    _land(pull, merge)
    _close_named(repo, pull.row["base"], *(repo.db.get("commits", sha=sha)["message"] for sha in pull.commits()))
    push(repo, pull.row["base"], merge)
    return {"sha": merge, "merged": True, "message": "Pull Request successfully merged"}


@api.operation(f"GET {PULL}/merge", status=204, tool=False)
def check_pull_request_merged(pull: Pull) -> None:
    if not pull.row["merged"]:
        raise error(404, "Not Found")


@api.operation(f"PUT {PULL}/update-branch", status=202)
def update_pull_request_branch(pull: Pull, expected_head_sha: str = "") -> Json:
    """Merge the base branch into the pull request's branch."""
    git = Git(pull.repo.db, pull.row["head_repo"])
    if expected_head_sha not in ("", pull.head):
        raise error(422, "expected head sha didn't match current head ref.")
    if pull.issue.row["state"] != "open" or not git.ahead(pull.head, pull.base):
        raise error(422, "There are no new commits on the base branch.")
    try:
        tree = git.merge(pull.head, pull.base)
    except Conflict:
        raise error(422, "merge conflict between base and head") from None
    message = f"Merge branch '{pull.row['base']}' into {pull.row['head']}"
    git.move(f"heads/{pull.row['head']}", git.commit(tree, [pull.head, pull.base], message, AGENT, pull.repo.now))
    return {"message": "Updating pull request branch.", "url": pull.url}
