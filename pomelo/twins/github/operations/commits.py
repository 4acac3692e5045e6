"""Commits and comparisons."""

import re
from datetime import datetime

from pomelo.twins.github.git import Change
from pomelo.twins.github.operations.base import REPO, Pages, Repo, api, diff, error, found, lacked, wants
from pomelo.twins.github.operations.pulls import Pull
from pomelo.twins.github.operations.views import WEB, signer
from pomelo.twins.github.schema import utc
from pomelo.twins.kit import Reply, Row, Scope

MAX_FILES = 300
MAX_COMPARED = 250

# A branch's name may have slashes, so these routes of GitHub's would otherwise pass for missing
# branches.
_LACKED = re.compile(r"/(protection(/.*)?|comments|branches-where-head|check-suites)$")


class History(Scope):
    """The commits of a branch that pass the caller's filters, newest first."""

    def __init__(
        self,
        repo: Repo,
        sha: str = "",
        path: str = "",
        author: str = "",
        committer: str = "",
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> None:
        repo.require_commits()
        self.repo = repo
        self.path = path.strip("/")
        self.people = {"author": author.lower(), "committer": committer.lower()}
        self.since = utc(since) if since else ""
        self.until = utc(until) if until else "9"  # sorts after every date
        rows = (repo.db.get("commits", sha=commit) for commit in repo.git.history(repo.commit(sha)))
        self.shas = [row["sha"] for row in rows if self._wanted(row)]

    def _wanted(self, row: Row) -> bool:
        if not all(self._is_by(row, role, name) for role, name in self.people.items() if name):
            return False
        if not self.since <= signer(row, "committer")["date"] <= self.until:
            return False
        if not self.path:
            return True
        changes = _changes(self.repo, row)
        return any(f"{change.path}/".startswith(f"{self.path}/") for change in changes)

    def _is_by(self, row: Row, role: str, name: str) -> bool:
        email = signer(row, role)["email"]
        user = self.repo.views.user_with_email(email)
        return name == email.lower() or (user is not None and name == user["login"].lower())


@api.operation(f"GET {REPO}/commits", tool=False)
def list_commits(repo: Repo, history: History, pages: Pages) -> Reply:
    return pages.of(history.shas, lambda sha: repo.views.commit(repo.name, sha))


@api.operation(f"GET {REPO}/commits/{{sha*}}", tool=False)
def get_commit(repo: Repo, sha: str, pages: Pages) -> Reply:
    refuse_lacked(repo, sha)
    commit = repo.commit(sha, 422)
    view = repo.views.commit(repo.name, commit)
    changes = _changes(repo, repo.db.get("commits", sha=commit))
    if wants(repo.call, "diff"):
        return diff(changes)
    added = sum(change.count("+") for change in changes)
    deleted = sum(change.count("-") for change in changes)
    view["stats"] = {"additions": added, "deletions": deleted, "total": added + deleted}
    pages.default_to(MAX_FILES)
    reply = pages.of(changes, lambda change: repo.views.change(repo.name, view["sha"], change))
    reply.body = view | {"files": reply.body}
    return reply


@api.operation(f"GET {REPO}/commits/{{sha*}}/pulls", tool=False)
def list_commit_pull_requests(repo: Repo, sha: str, pages: Pages) -> Reply:
    commit = repo.commit(sha, 422)
    pulls = [Pull(repo, row["number"]) for row in repo.rows("pulls")]
    having = [pull for pull in pulls if commit in pull.commits() or commit == pull.row["merge_commit_sha"]]
    return pages.of(having, Pull.summary)


@api.operation(f"GET {REPO}/compare/{{basehead*}}", tool=False)
def compare_commits(repo: Repo, basehead: str, pages: Pages) -> Reply:
    base, dots, head = basehead.partition("...")
    if not dots:
        base, head = repo.row["default_branch"], basehead
    git = repo.git
    views = repo.views
    path = f"compare/{base}...{head}"
    first = _end(repo, base)
    last = _end(repo, head)
    ahead = git.ahead(first, last)
    behind = git.ahead(last, first)
    fork = git.merge_base(first, last)
    if fork is None:
        raise error(404, f"No common ancestor between {base} and {head}.")
    if wants(repo.call, "diff"):
        return diff(git.changes(fork, last))
    pages.default_to(MAX_COMPARED)
    reply = pages.of(ahead, lambda sha: views.commit(repo.name, sha))
    reply.body = {
        **dict.fromkeys(("html_url", "permalink_url", "diff_url", "patch_url"), f"{WEB}/{repo.name}/{path}"),
        "url": f"{views.url(repo.name)}/{path}",
        "status": _relation(ahead, behind),
        "ahead_by": len(ahead),
        "behind_by": len(behind),
        "total_commits": len(ahead),
        "base_commit": views.commit(repo.name, first),
        "merge_base_commit": views.commit(repo.name, fork),
        "commits": reply.body,
        "files": [views.change(repo.name, last, change) for change in git.changes(fork, last)],
    }
    return reply


def _changes(repo: Repo, commit: Row) -> list[Change]:
    """Return what a commit changed since its first parent."""
    parent = commit["parents"][0] if commit["parents"] else None
    return repo.git.changes(parent, commit["sha"])


def _relation(ahead: list[str], behind: list[str]) -> str:
    if ahead and behind:
        return "diverged"
    if ahead:
        return "ahead"
    if behind:
        return "behind"
    return "identical"


def _end(repo: Repo, name: str) -> str:
    """Return the commit at one end of a comparison, which may be `owner:branch` of a fork."""
    owner, _, ref = name.rpartition(":")
    return found(repo.network_member(owner)).commit(ref)


def refuse_lacked(repo: Repo, name: str) -> None:
    if _LACKED.search(name) and not repo.git.resolve(name):
        raise lacked(repo.call.request.path)
