"""Commits and comparisons."""

import re
from datetime import datetime

from pomelo.twins.github.operations.base import REPO, Pages, Repo, api, diff, error, wants
from pomelo.twins.github.operations.pulls import Pull
from pomelo.twins.github.operations.views import WEB
from pomelo.twins.github.schema import utc
from pomelo.twins.kit import Json, Problem, Refusal, Reply

# A branch's name may have slashes, so these routes of GitHub's would otherwise pass for missing branches.
_LACKED = re.compile(r"/(protection(/.*)?|comments|branches-where-head|check-suites)$")


@api.operation(f"GET {REPO}/commits")
def list_commits(
    repo: Repo,
    pages: Pages,
    sha: str = "",
    path: str = "",
    author: str = "",
    committer: str = "",
    since: datetime | None = None,
    until: datetime | None = None,
) -> Reply:
    """List the commits of a branch, newest first."""
    git, first, last = repo.git, since and utc(since), until and utc(until)

    def wanted(commit: str) -> bool:
        row = repo.db.get("commits", sha=commit)
        if {author.lower(), committer.lower()} - {"", row["author"].lower()}:
            return False
        if not (first or "") <= row["date"] <= (last or "9"):
            return False
        changes = git.changes(next(iter(row["parents"]), None), commit) if path else []
        return not path or any(f"{change.path}/".startswith(f"{path.strip('/')}/") for change in changes)

    return pages.of(list(filter(wanted, git.history(repo.commit(sha)))), lambda c: repo.views.commit(repo.name, c))


@api.operation(f"GET {REPO}/commits/{{sha*}}")
def get_commit(repo: Repo, sha: str) -> Json | Reply:
    """Get a commit with the files that it changes."""
    refuse_lacked(repo, sha)
    view = repo.views.commit(repo.name, repo.commit(sha, 422))
    changes = repo.git.changes(view["parents"][0]["sha"] if view["parents"] else None, view["sha"])
    if wants(repo.call, "diff"):
        return diff(changes)
    added, deleted = (sum(change.count(sign) for change in changes) for sign in "+-")
    return view | {
        "stats": {"additions": added, "deletions": deleted, "total": added + deleted},
        "files": [repo.views.change(repo.name, view["sha"], change) for change in changes],
    }


@api.operation(f"GET {REPO}/commits/{{sha*}}/pulls", tool=False)
def list_commit_pull_requests(repo: Repo, sha: str, pages: Pages) -> Reply:
    commit, pulls = repo.commit(sha, 422), [Pull(repo, row["number"]) for row in repo.rows("pulls")]
    return pages.of([p for p in pulls if commit in (*p.commits(), p.row["merge_commit_sha"])], Pull.summary)


@api.operation(f"GET {REPO}/compare/{{basehead*}}")
def compare_commits(repo: Repo, base: str = "", head: str = "", basehead: str = "") -> Json | Reply:
    """Compare two branches or commits, given as `base` and `head`."""
    if basehead:
        base, _, head = basehead.partition("...")
    git, views, path = repo.git, repo.views, f"compare/{base}...{head}"
    first, last = repo.commit(base), repo.commit(head)
    ahead, behind, fork = git.ahead(first, last), git.ahead(last, first), git.merge_base(first, last)
    if fork is None:
        raise error(404, f"No common ancestor between {base} and {head}.")
    if wants(repo.call, "diff"):
        return diff(git.changes(fork, last))
    return {
        **dict.fromkeys(("html_url", "permalink_url", "diff_url", "patch_url"), f"{WEB}/{repo.name}/{path}"),
        "url": f"{views.url(repo.name)}/{path}",
        "status": ("diverged" if behind else "ahead") if ahead else ("behind" if behind else "identical"),
        "ahead_by": len(ahead),
        "behind_by": len(behind),
        "total_commits": len(ahead),
        "base_commit": views.commit(repo.name, first),
        "merge_base_commit": views.commit(repo.name, fork),
        "commits": [views.commit(repo.name, sha) for sha in ahead],
        "files": [views.change(repo.name, last, change) for change in git.changes(fork, last)],
    }


def refuse_lacked(repo: Repo, name: str) -> None:
    if _LACKED.search(name) and not repo.git.resolve(name):
        raise Refusal(Problem.UNSUPPORTED, f"The github twin does not implement {repo.call.request.path}")
