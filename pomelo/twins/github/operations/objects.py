"""Git's own objects: blobs, trees and commits."""

import hashlib
from typing import Literal

from pydantic import BaseModel

from pomelo.twins.github.git import Tree, paired_sha
from pomelo.twins.github.operations.base import REPO, Repo, api, error, found, invalid, lacked
from pomelo.twins.github.operations.contents import Signers, content_of, decoded, place
from pomelo.twins.github.schema import AGENT
from pomelo.twins.kit import Json, Name


class Entry(BaseModel):
    path: str
    mode: Literal["100644", "100755", "040000", "160000", "120000"] = "100644"
    type: Literal["blob", "tree", "commit"] = "blob"
    sha: str | None = None
    content: str | None = None


@api.operation(f"GET {REPO}/git/blobs/{{file_sha}}", tool=False)
def get_blob(repo: Repo, file_sha: str) -> Json:
    found(repo.db.find("blobs", sha=file_sha))
    url = f"{repo.views.url(repo.name)}/git/blobs/{file_sha}"
    size = len(repo.git.content(file_sha))
    return {"sha": file_sha, "node_id": f"B_{file_sha}", "size": size, "url": url, **content_of(repo, file_sha)}


@api.operation(f"POST {REPO}/git/blobs", status=201, tool=False)
def create_blob(repo: Repo, content: str, encoding: Literal["utf-8", "base64"] = "utf-8") -> Json:
    data = decoded(content) if encoding == "base64" else content.encode()
    sha = repo.git.store(data)
    return {"sha": sha, "url": f"{repo.views.url(repo.name)}/git/blobs/{sha}"}


@api.operation(f"GET {REPO}/git/trees/{{tree_sha*}}", tool=False)
def get_tree(repo: Repo, tree_sha: str, recursive: str = "") -> Json:
    sha, files = _tree(repo, tree_sha, 404)
    url = f"{repo.views.url(repo.name)}/git"
    separator = "/" if ":" in sha else ":"  # a folder's tree goes by `TREE:FOLDER`
    entries = {}
    for path, blob in files.items():
        parts = path.split("/")
        deepest = len(parts) if recursive else 1
        for depth in range(1, deepest + 1):
            inner = "/".join(parts[:depth])
            entry: Json = {"type": "tree", "mode": "040000", "sha": f"{sha}{separator}{inner}"}
            if inner == path:
                entry = {"type": "blob", "mode": "100644", "sha": blob, "size": len(repo.git.content(blob))}
            entries[inner] = entry | {"path": inner, "url": f"{url}/{entry['type']}s/{entry['sha']}"}
    tree = [entries[path] for path in sorted(entries)]
    return {"sha": sha, "url": f"{url}/trees/{sha}", "truncated": False, "tree": tree}


@api.operation(f"POST {REPO}/git/trees", status=201, tool=False)
def create_tree(repo: Repo, tree: list[Entry], base_tree: str = "") -> Json:
    """Create a tree. An entry with neither `sha` nor `content` deletes its path."""
    files: Tree = {}
    if base_tree:
        _, files = _tree(repo, base_tree, 422)
    for entry in tree:
        if entry.mode not in ("100644", "040000") or entry.type == "commit":
            raise lacked("executable files, symbolic links and submodules")
        if entry.sha and entry.content is not None:
            raise error(422, "Must supply either tree.sha or tree.content, not both.")
        replaced = [path for path in files if f"{path}/".startswith(f"{entry.path}/")]
        for path in replaced:
            del files[path]
        if entry.content is not None:
            place(files, entry.path, repo.git.store(entry.content.encode()))
        elif entry.sha and entry.type == "tree":
            _, subtree = _tree(repo, entry.sha, 422)
            for path, blob in subtree.items():
                place(files, f"{entry.path}/{path}", blob)
        elif entry.sha and repo.db.count("blobs", sha=entry.sha):
            place(files, entry.path, entry.sha)
        elif entry.sha:
            raise invalid("Tree", "sha")
        elif not replaced:
            raise invalid("Tree", "path")
    sha = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
    if not repo.db.count("_trees", sha=sha):
        repo.db.insert("_trees", sha=sha, tree=files)
    return get_tree(repo, sha)


@api.operation(f"GET {REPO}/git/commits/{{commit_sha}}", tool=False)
def get_git_commit(repo: Repo, commit_sha: str) -> Json:
    return repo.views.git_commit(repo.name, found(repo.git.by_sha(commit_sha)))


@api.operation(f"POST {REPO}/git/commits", status=201, tool=False)
def create_git_commit(repo: Repo, message: Name, tree: str, signers: Signers, parents: list[str] | None = None) -> Json:
    if repo.git.resolve(tree):
        raise error(422, "Tree SHA is not a tree object")
    shas = [repo.commit_by_sha(parent) for parent in parents or []]
    _, files = _tree(repo, tree, 422)
    return get_git_commit(repo, repo.git.commit(files, shas, message, AGENT, repo.now, signers.values))


def _tree(repo: Repo, name: str, status: int) -> tuple[str, Tree]:
    """Return a tree's sha and files.

    A folder's tree goes by `TREE:FOLDER`, as git itself allows.
    """
    root, _, folder = name.partition(":")
    files: Tree
    made = repo.db.find("_trees", sha=root)
    if made:
        sha, files = root, made["tree"]
    else:
        commit = repo.git.by_sha(paired_sha(root)) or repo.commit(root, status)
        sha, files = paired_sha(commit), repo.git.tree(commit)
    if not folder:
        return sha, files
    inside = {path.removeprefix(f"{folder}/"): blob for path, blob in files.items() if path.startswith(f"{folder}/")}
    if not inside:
        raise error(status, "Not Found")
    return f"{sha}:{folder}", inside
