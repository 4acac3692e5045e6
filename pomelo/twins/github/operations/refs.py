"""Branches and refs."""

import re
from urllib.parse import quote

from pydantic import StrictBool

from pomelo.twins.github.operations.base import REPO, Pages, Repo, api, error, found
from pomelo.twins.github.operations.commits import refuse_lacked
from pomelo.twins.github.operations.issues import Issue
from pomelo.twins.github.operations.merges import push
from pomelo.twins.github.operations.views import WEB
from pomelo.twins.kit import Json, Reply, Row

REF = REPO + "/git/refs/{ref*}"
MAX_REFS = 1_000
_BAD_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|//|/\.|@\{|\.lock(/|$)|[/.]$")


def is_valid_ref(ref: str) -> bool:
    """Return whether git would take a name such as `refs/heads/main`."""
    return bool(re.match("refs/[^/]+/.", ref)) and not _BAD_REF.search(ref) and ref != "refs/heads/HEAD"


@api.operation(f"GET {REPO}/branches")
def list_branches(repo: Repo, pages: Pages, protected: bool = False) -> Reply:
    """List branches. None is protected."""

    def view(row: Row) -> Json:
        commit = repo.views.pointer(repo.name, row["sha"])
        return {"name": row["ref"].removeprefix("heads/"), "commit": commit, "protected": False}

    rows = [] if protected else repo.git.refs("heads/")
    return pages.of(rows, view)


@api.operation(f"GET {REPO}/branches/{{branch*}}")
def get_branch(repo: Repo, branch: str) -> Json:
    """Get a branch and its newest commit."""
    refuse_lacked(repo, branch)
    row = found(repo.find("refs", ref=f"heads/{branch}"), "Branch not found")
    url = f"{repo.views.url(repo.name)}/branches/{quote(branch)}"
    return {
        "name": branch,
        "commit": repo.views.commit(repo.name, row["sha"]),
        "protected": False,
        "protection": {"enabled": False},
        "protection_url": f"{url}/protection",
        "_links": {"self": url, "html": f"{WEB}/{repo.name}/tree/{quote(branch)}"},
    }


@api.operation(f"POST {REPO}/git/refs", status=201, tool=False)
def create_branch(repo: Repo, ref: str, sha: str) -> Json:
    repo.require_commits()
    if not is_valid_ref(ref):
        raise error(422, f"{ref} is not a valid ref name.")
    ref = ref.removeprefix("refs/")
    if repo.git.ref(ref):
        raise error(422, "Reference already exists")
    if repo.git.refs(f"{ref}/") or any(ref.startswith(f"{row['ref']}/") for row in repo.git.refs("")):
        raise error(422, "Reference update failed: one name cannot be both a ref and a folder of refs")
    repo.git.move(ref, repo.commit_by_sha(sha))
    return get_ref(repo, ref)


@api.operation(f"GET {REPO}/git/ref/{{ref*}}", tool=False)
def get_ref(repo: Repo, ref: str) -> Json:
    sha = found(repo.find("refs", ref=ref))["sha"]
    return {
        "ref": f"refs/{ref}",
        "node_id": f"REF_{ref}",
        "url": f"{repo.views.url(repo.name)}/git/refs/{quote(ref)}",
        "object": {"type": "commit", **repo.views.pointer(repo.name, sha, "git/commits")},
    }


@api.operation(f"GET {REPO}/git/matching-refs/{{ref*}}", f"GET {REPO}/git/refs", tool=False)
def list_refs(repo: Repo, pages: Pages, ref: str = "") -> Reply:
    pages.default_to(MAX_REFS)
    return pages.of(repo.git.refs(ref), lambda row: get_ref(repo, row["ref"]))


@api.operation(f"GET {REF}", tool=False)
def find_refs(repo: Repo, pages: Pages, ref: str) -> Json | Reply:
    """Get that ref, or else list those that begin with it, as in `git/refs/heads`."""
    if repo.git.refs(ref) and not repo.git.ref(ref):
        return list_refs(repo, pages, ref)
    return get_ref(repo, ref)


@api.operation(f"PATCH {REF}", tool=False)
def update_ref(repo: Repo, ref: str, sha: str, force: StrictBool = False) -> Json:
    old = repo.git.ref(ref)
    new = repo.commit_by_sha(sha)
    if old is None:
        raise error(422, "Reference does not exist")
    if not force and repo.git.ahead(new, old):
        raise error(422, "Update is not a fast forward")
    if ref.startswith("heads/"):
        push(repo, ref.removeprefix("heads/"), new)
    else:
        repo.git.move(ref, new)
    return get_ref(repo, ref)


@api.operation(f"DELETE {REF}", status=204, tool=False)
def delete_branch(repo: Repo, ref: str) -> None:
    if ref == f"heads/{repo.row['default_branch']}":
        raise error(422, "Cannot delete the default branch")
    sql = """SELECT repo, number FROM pulls JOIN issues USING (repo, number) WHERE state = 'open'
             AND (head_repo = ?1 AND 'heads/' || head = ?2 OR repo = ?1 AND 'heads/' || base = ?2)"""
    for row in repo.db.all(sql, repo.name, ref):
        Issue(Repo(repo.call, *row["repo"].split("/")), row["number"]).set_state("closed")
    if not repo.delete("refs", ref=ref):
        raise error(422, "Reference does not exist")
