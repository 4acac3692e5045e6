"""Merging, and what follows when a branch moves: pull requests count as merged, and issues close."""

import re
from typing import Literal

from pomelo.twins.github.git import Conflict, Git
from pomelo.twins.github.operations.base import Repo, api, error
from pomelo.twins.github.operations.issues import Issue
from pomelo.twins.github.operations.pulls import PULL, Pull
from pomelo.twins.github.operations.views import signer
from pomelo.twins.github.schema import AGENT
from pomelo.twins.kit import Json

_CLOSING = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+"
    r"(?:#|(?:https://[\w.]+/)?([\w.-]+/[\w.-]+)(?:#|/issues/))([0-9]{1,9})\b",
    re.IGNORECASE,
)

_METHOD_SETTINGS = {"merge": "allow_merge_commit", "squash": "allow_squash_merge", "rebase": "allow_rebase_merge"}


def _mark_merged(pull: Pull, commit: str) -> None:
    """Mark a pull request as merged. Call this before its base moves, so that it keeps its diff."""
    pull.issue.set_state("closed")
    pull.repo.db.update("pulls", pull.row, merged=True, merged_by=AGENT, merge_commit_sha=commit)
    _close_named(pull.repo, pull.row["base"], pull.issue.row["body"] or "")


def push(repo: Repo, branch: str, new: str) -> None:
    """Move a branch. As on GitHub, that merges the pull requests whose commits arrive with it."""
    old = repo.git.ref(f"heads/{branch}")
    arrived = repo.git.ahead(old, new) if old else [new]
    for row in repo.rows("pulls", base=branch, merged=False):
        pull = Pull(repo, row["number"])
        if pull.issue.row["state"] == "open" and pull.head in arrived:
            _mark_merged(pull, new)
    _close_named(repo, branch, *(repo.db.get("commits", sha=sha)["message"] for sha in arrived))
    repo.git.move(f"heads/{branch}", new)


def _close_named(repo: Repo, branch: str, *texts: str) -> None:
    """Close the issues that words such as "Fixes #1" name, if they have reached the default branch."""
    if branch != repo.row["default_branch"]:
        return
    for words in texts:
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
    """Merge a pull request. A draft, a conflict, or a check that is failing or pending prevents it."""
    repo = pull.repo
    obstacle = pull.obstacle()
    if obstacle:
        raise error(405, obstacle.message)
    if sha and sha != pull.head:
        raise error(409, "Head branch was modified. Review and try the merge again.")
    if not repo.setting(_METHOD_SETTINGS[merge_method]):
        raise error(405, f"The merge method `{merge_method}` is not allowed on this repository.")
    if merge_method == "rebase":
        merge = _rebase(pull)
    else:
        parents = [pull.base, pull.head] if merge_method == "merge" else [pull.base]
        title, body = _default_message(pull, merge_method)
        message = f"{commit_title or title}\n\n{commit_message or body}".strip()
        merge = repo.git.commit(repo.git.merge(pull.base, pull.head), parents, message, AGENT, repo.now)
    _mark_merged(pull, merge)
    push(repo, pull.row["base"], merge)
    own_branch = pull.row["head_repo"] == repo.name and pull.row["head"] != repo.row["default_branch"]
    if own_branch and repo.setting("delete_branch_on_merge"):
        for follower in repo.rows("pulls", base=pull.row["head"], merged=False):
            repo.db.update("pulls", follower, base=pull.row["base"])
        repo.delete("refs", ref=f"heads/{pull.row['head']}")
    return {"sha": merge, "merged": True, "message": "Pull Request successfully merged"}


def _default_message(pull: Pull, method: str) -> tuple[str, str]:
    """Return the title and the body of a merge's or a squash's commit."""
    title = pull.issue.row["title"]
    if method == "merge":
        owner = pull.row["head_repo"].partition("/")[0]
        return f"Merge pull request #{pull.number} from {owner}/{pull.row['head']}", title
    messages = (pull.repo.db.get("commits", sha=sha)["message"] for sha in pull.commits())
    return f"{title} (#{pull.number})", "\n\n".join(f"* {message}" for message in messages)


def _rebase(pull: Pull) -> str:
    """Replay each commit but the merges on the base, and return the last."""
    repo = pull.repo
    tip = pull.base
    for sha in pull.commits():
        row = repo.db.get("commits", sha=sha)
        if len(row["parents"]) != 1:
            continue
        try:
            tree = repo.git.merge(tip, sha, fork=row["parents"][0])
        except Conflict:
            raise error(405, "This branch can't be rebased") from None
        tip = repo.git.commit(tree, [tip], row["message"], AGENT, repo.now, {"author": signer(row, "author")})
    return tip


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
