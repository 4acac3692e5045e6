"""Tags and releases."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from pomelo.twins.github.operations.base import REPO, Pages, Repo, api, found, invalid
from pomelo.twins.github.operations.refs import is_valid_ref
from pomelo.twins.github.operations.views import WEB, identity, pick
from pomelo.twins.github.schema import AGENT
from pomelo.twins.kit import Json, Name, Reply, Row


@api.operation(f"GET {REPO}/tags")
def list_tags(repo: Repo, pages: Pages) -> Reply:
    """List tags."""
    return pages.of(repo.git.refs("tags/")[::-1], lambda row: get_tag(repo, row["ref"].removeprefix("tags/")))


@api.operation(reads=True)
def get_tag(repo: Repo, tag: str) -> Json:
    """Get a tag and its commit."""
    commit = repo.views.pointer(repo.name, found(repo.find("refs", ref=f"tags/{tag}"))["sha"])
    return {"name": tag, "node_id": f"REF_tags/{tag}", "commit": commit, **_archives(repo, tag)}


@api.operation(f"GET {REPO}/releases", tool=False)
def list_releases(repo: Repo, pages: Pages) -> Reply:
    return pages.of(repo.rows("releases")[::-1], lambda row: _release(repo, row))


@api.operation(f"GET {REPO}/releases/latest")
def get_latest_release(repo: Repo) -> Json:
    """Get the newest release that is neither a draft nor a pre-release."""
    return _release(repo, found(_latest(repo)))


@api.operation(f"GET {REPO}/releases/tags/{{tag*}}")
def get_release_by_tag(repo: Repo, tag: str) -> Json:
    """Get the published release of a tag."""
    return _release(repo, found(repo.find("releases", tag_name=tag, draft=False)))


@api.operation(f"GET {REPO}/releases/{{release_id}}", tool=False)
def get_release(repo: Repo, release_id: int) -> Json:
    return _release(repo, found(repo.find("releases", id=release_id)))


@api.operation(f"POST {REPO}/releases", status=201)
def create_release(
    repo: Repo,
    tag_name: Name,
    target_commitish: str = "",
    name: str | None = None,
    body: Annotated[str, Field(max_length=125_000)] | None = None,
    draft: StrictBool = False,
    prerelease: StrictBool = False,
    generate_release_notes: StrictBool = False,
    make_latest: Literal["true", "false", "legacy"] = "true",
) -> Json:
    """Create a release, and its tag if that is new."""
    if repo.find("releases", tag_name=tag_name):
        raise invalid("Release", "tag_name", "already_exists")
    if not is_valid_ref(f"refs/tags/{tag_name}"):
        raise invalid("Release", "tag_name", "custom", "tag_name is not a valid tag")
    target = target_commitish or repo.row["default_branch"]
    tagged = repo.git.ref(f"tags/{tag_name}")
    commit = tagged or repo.git.ref(f"heads/{target.removeprefix('refs/heads/')}") or repo.git.by_sha(target)
    if commit is None:
        raise invalid("Release", "target_commitish")
    if generate_release_notes:
        name = name or tag_name
        body = f"{body or ''}\n\n{_notes(repo, commit)}".lstrip()
    if not draft:
        repo.git.move(f"tags/{tag_name}", commit)
    values = {"tag_name": tag_name, "name": name, "body": body, "draft": draft, "prerelease": prerelease}
    values["make_latest"] = make_latest != "false"
    row = repo.create("releases", target_commitish=target, author=AGENT, created_at=repo.now, **values)
    return _release(repo, row)


def _latest(repo: Repo) -> Row | None:
    rows = repo.rows("releases", draft=False, prerelease=False, make_latest=True)
    return rows[-1] if rows else None


def _notes(repo: Repo, commit: str) -> str:
    """Return release notes: the pull requests merged between the latest release and the commit."""
    latest = _latest(repo)
    previous = latest and repo.git.ref(f"tags/{latest['tag_name']}")
    commits = repo.git.ahead(previous, commit) if previous else repo.git.history(commit)
    lines = ["## What's Changed"]
    for pull in repo.rows("pulls", merged=True):
        if pull["merge_commit_sha"] in commits:
            issue = repo.db.get("issues", repo=repo.name, number=pull["number"])
            lines.append(f"* {issue['title']} by @{issue['author']} in {WEB}/{repo.name}/pull/{pull['number']}")
    return "\n".join(lines)


def _archives(repo: Repo, tag: str) -> Json:
    return {f"{kind}_url": f"{repo.views.url(repo.name)}/{kind}/{tag}" for kind in ("tarball", "zipball")}


def _release(repo: Repo, row: Row) -> Json:
    url = f"{repo.views.url(repo.name)}/releases/{row['id']}"
    return {
        **identity("RE", row["id"]),
        **pick(row, "tag_name name body target_commitish draft prerelease created_at"),
        **_archives(repo, row["tag_name"]),
        **dict.fromkeys(("assets_url", "upload_url"), f"{url}/assets"),
        "published_at": None if row["draft"] else row["created_at"],
        "author": repo.views.user(row["author"]),
        "assets": [],
        "url": url,
        "html_url": f"{WEB}/{repo.name}/releases/tag/{row['tag_name']}",
    }
