"""Commits, branches and refs."""

import re
from datetime import datetime

from pomelo.twins.github.operations.base import REPO, Pages, Repo, api, diff, error, found, wants
from pomelo.twins.github.operations.issues import Issue
from pomelo.twins.github.operations.pulls import Pull, push
from pomelo.twins.github.operations.views import WEB
from pomelo.twins.github.schema import utc
from pomelo.twins.kit import Json, Problem, Refusal, Reply

REF = REPO + "/git/refs/{ref*}"
_BAD_REF = re.compile(r"[\s~^:?*\[\\]|\.\.|//|[/.]$")
# A branch's name may have slashes, so these routes of GitHub's would otherwise pass for missing branches.
_LACKED = re.compile(r"/(protection(/.*)?|comments|branches-where-head|check-suites)$")


@api.operation(f"GET {REPO}/commits")
def list_commits(
    repo: Repo,
    pages: Pages,
    sha: str = "",
    path: str = "",
    author: str = "",
    since: datetime | None = None,
    until: datetime | None = None,
) -> Reply:
    """List the commits of a branch, newest first."""
    git, first, last = repo.git, since and utc(since), until and utc(until)

    def wanted(commit: str) -> bool:
        row = repo.db.get("commits", sha=commit)
        if author.lower() not in ("", row["author"].lower()) or not (first or "") <= row["date"] <= (last or "9"):
            return False
        changes = git.changes(next(iter(row["parents"]), None), commit) if path else []
        return not path or any(f"{change.path}/".startswith(f"{path.strip('/')}/") for change in changes)

    return pages.of(list(filter(wanted, git.history(repo.commit(sha)))), lambda c: repo.views.commit(repo.name, c))


@api.operation(f"GET {REPO}/commits/{{sha*}}")
def get_commit(repo: Repo, sha: str) -> Json | Reply:
    """Get a commit with the files that it changes."""
    _refuse_lacked(repo, sha)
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


@api.operation(f"GET {REPO}/branches")
def list_branches(repo: Repo, pages: Pages) -> Reply:
    """List branches."""
    return pages.of(
        repo.git.refs("heads/"),
        lambda row: {
            "name": row["ref"].removeprefix("heads/"),
            "commit": repo.views.pointer(repo.name, row["sha"]),
            "protected": False,
        },
    )


@api.operation(f"GET {REPO}/branches/{{branch*}}")
def get_branch(repo: Repo, branch: str) -> Json:
    """Get a branch and its newest commit."""
    _refuse_lacked(repo, branch)
    row = found(repo.find("refs", ref=f"heads/{branch}"), "Branch not found")
    url = f"{repo.views.url(repo.name)}/branches/{branch}"
    return {
        "name": branch,
        "commit": repo.views.commit(repo.name, row["sha"]),
        "protected": False,
        "protection": {"enabled": False},
        "protection_url": f"{url}/protection",
        "_links": {"self": url, "html": f"{WEB}/{repo.name}/tree/{branch}"},
    }


@api.operation(f"POST {REPO}/git/refs", status=201)
def create_branch(repo: Repo, branch: str = "", from_branch: str = "", ref: str = "", sha: str = "") -> Json:
    """Create `branch` from `from_branch` or the default one; or any `ref` at a `sha`."""
    ref = f"refs/heads/{branch}" if branch else ref
    if not re.match("refs/[^/]+/.", ref) or _BAD_REF.search(ref):
        raise error(422, f"{ref} is not a valid ref name.")
    if not (sha or branch):
        raise error(422, 'Invalid request.\n\n"sha" wasn\'t supplied.')
    ref = ref.removeprefix("refs/")
    if repo.git.ref(ref):
        raise error(422, "Reference already exists")
    repo.git.move(ref, repo.commit(sha or from_branch, 422))
    return get_ref(repo, ref)


@api.operation(f"GET {REPO}/git/ref/{{ref*}}", tool=False)
def get_ref(repo: Repo, ref: str) -> Json:
    sha = found(repo.find("refs", ref=ref))["sha"]
    return {
        "ref": f"refs/{ref}",
        "node_id": f"REF_{ref}",
        "url": f"{repo.views.url(repo.name)}/git/refs/{ref}",
        "object": {"type": "commit", **repo.views.pointer(repo.name, sha, "git/commits")},
    }


@api.operation(f"GET {REPO}/git/matching-refs/{{ref*}}", f"GET {REPO}/git/refs", tool=False)
def list_refs(repo: Repo, pages: Pages, ref: str = "") -> Reply:
    return pages.of(repo.git.refs(ref), lambda row: get_ref(repo, row["ref"]))


@api.operation(f"GET {REF}", tool=False)
def find_refs(repo: Repo, pages: Pages, ref: str) -> Json | Reply:
    """That ref, else those that begin with it, as in `git/refs/heads`."""
    return list_refs(repo, pages, ref) if repo.git.refs(ref) and not repo.git.ref(ref) else get_ref(repo, ref)


@api.operation(f"PATCH {REF}", tool=False)
def update_ref(repo: Repo, ref: str, sha: str, force: bool = False) -> Json:
    old, new = repo.git.ref(ref), repo.commit(sha, 422)
    if old is None:
        raise error(422, "Reference does not exist")
    if not force and repo.git.ahead(new, old):
        raise error(422, "Update is not a fast forward")
    if ref.startswith("heads/"):
        push(repo, ref.removeprefix("heads/"), new)
    else:
        repo.git.move(ref, new)
    return get_ref(repo, ref)


@api.operation(f"DELETE {REF}", status=204)
def delete_branch(repo: Repo, branch: str = "", ref: str = "") -> None:
    """Delete a `branch`, or any `ref`. Its open pull requests are closed."""
    ref = ref or f"heads/{branch}"
    if ref == f"heads/{repo.row['default_branch']}":
        raise error(422, "Cannot delete the default branch")
    sql = """SELECT repo, number FROM pulls JOIN issues USING (repo, number) WHERE state = 'open'
             AND (head_repo = ?1 AND 'heads/' || head = ?2 OR repo = ?1 AND 'heads/' || base = ?2)"""
    for row in repo.db.all(sql, repo.name, ref):
        Issue(Repo(repo.call, *row["repo"].split("/")), row["number"]).set_state("closed")
    if not repo.delete("refs", ref=ref):
        raise error(422, "Reference does not exist")


def _refuse_lacked(repo: Repo, name: str) -> None:
    if _LACKED.search(name) and not repo.git.resolve(name):
        raise Refusal(Problem.UNSUPPORTED, f"The github twin does not implement {repo.call.request.path}")
