"""Tags and releases."""

from pomelo.twins.github.operations.base import REPO, Pages, Repo, api, found, invalid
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


@api.operation(f"GET {REPO}/releases")
def list_releases(repo: Repo, pages: Pages) -> Reply:
    """List releases, newest first."""
    return pages.of(repo.rows("releases")[::-1], lambda row: _release(repo, row))


@api.operation(f"GET {REPO}/releases/latest")
def get_latest_release(repo: Repo) -> Json:
    """Get the newest release that is neither a draft nor a pre-release."""
    return _release(repo, found(next(reversed(repo.rows("releases", draft=False, prerelease=False)), None)))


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
    body: str | None = None,
    draft: bool = False,
    prerelease: bool = False,
) -> Json:
    """Create a release, and its tag if that is new."""
    if repo.find("releases", tag_name=tag_name):
        raise invalid("Release", "tag_name", "already_exists")
    target = target_commitish or repo.row["default_branch"]
    if not draft and not repo.git.ref(f"tags/{tag_name}"):
        repo.git.move(f"tags/{tag_name}", repo.commit(target, 422))
    values = {"tag_name": tag_name, "name": name, "body": body, "draft": draft, "prerelease": prerelease}
    row = repo.create("releases", target_commitish=target, author=AGENT, created_at=repo.now, **values)
    return _release(repo, row)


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
