"""Reading and writing files."""

import base64

from pydantic import BaseModel

from pomelo.twins.github.git import Tree
from pomelo.twins.github.operations.base import REPO, Repo, api, error, invalid, text, wants
from pomelo.twins.github.operations.merges import push
from pomelo.twins.github.schema import AGENT
from pomelo.twins.kit import Json, Name, Reply, Scope

FILE = REPO + "/contents/{path*}"


class NewFile(BaseModel):
    path: str
    content: str


class Draft(Scope):
    """The next commit of a branch."""

    def __init__(self, repo: Repo, message: Name, branch: str = "") -> None:
        self.repo, self.message = repo, message
        self.branch = (branch or repo.row["default_branch"]).removeprefix("refs/heads/")
        self.parent = repo.git.ref(f"heads/{self.branch}")
        if not self.parent and repo.git.refs("heads/"):
            raise error(404, f"Branch {self.branch} not found")
        self.tree: Tree = repo.git.tree(self.parent) if self.parent else {}

    def write(self, path: str, content: bytes) -> None:
        place(self.tree, path, self.repo.git.store(content))

    def expect(self, path: str, sha: str) -> None:
        if not sha and not self.repo.call.over_mcp:
            raise error(422, 'Invalid request.\n\n"sha" wasn\'t supplied.')
        if sha and sha != self.tree[path]:
            raise error(409, f"{path} does not match {sha}")

    def commit(self) -> Json:
        repo = self.repo
        sha = repo.git.commit(self.tree, [self.parent] if self.parent else [], self.message, AGENT, repo.now)
        push(repo, self.branch, sha)
        return repo.views.git_commit(repo.name, sha)


@api.operation(f"GET {FILE}", f"GET {REPO}/contents")
def get_file_contents(repo: Repo, path: str = "", ref: str = "", sha: str = "") -> Json | list[Json] | Reply:
    """Read a file as plain text, or list a folder, at a branch, tag or commit."""
    path, ref = path.strip("/"), sha or ref or repo.row["default_branch"]
    tree = repo.git.tree(repo.commit(ref))
    if blob := tree.get(path):
        if wants(repo.call, "raw"):
            return text(repo.git.content(blob))
        return repo.views.entry(repo.name, ref, path, blob) | content_of(repo, blob)
    prefix = f"{path}/".lstrip("/")
    children = {prefix + p.removeprefix(prefix).partition("/")[0] for p in tree if p.startswith(prefix)}
    if path and not children:
        raise error(404, "Not Found")
    return [repo.views.entry(repo.name, ref, child, tree.get(child)) for child in sorted(children)]


@api.operation(f"GET {REPO}/readme", tool=False)
def get_readme(repo: Repo, ref: str = "") -> Json | list[Json] | Reply:
    paths = [path for path in repo.git.tree(repo.commit(ref)) if path.lower().partition(".")[0] == "readme"]
    return get_file_contents(repo, paths[0] if paths else "README.md", ref)


@api.operation(f"PUT {FILE}")
def create_or_update_file(draft: Draft, path: str, content: str, sha: str = "") -> Reply:
    """Commit one file. `content` is plain text here, and base64 over REST."""
    repo, path = draft.repo, path.strip("/")
    if existed := path in draft.tree:
        draft.expect(path, sha)
    draft.write(path, content.encode() if repo.call.over_mcp else decoded(content))
    entry = repo.views.entry(repo.name, draft.branch, path, draft.tree[path])
    return Reply({"content": entry, "commit": draft.commit()}, 200 if existed else 201)


@api.operation(f"DELETE {FILE}")
def delete_file(draft: Draft, path: str, sha: str = "") -> Json:
    """Delete one file in a commit."""
    path = path.strip("/")
    if path not in draft.tree:
        raise error(404, "Not Found")
    draft.expect(path, sha)
    del draft.tree[path]
    return {"content": None, "commit": draft.commit()}


@api.operation(reads=False)
def push_files(draft: Draft, files: list[NewFile]) -> Json:
    """Commit several files of plain text at once."""
    for file in files:
        draft.write(file.path.strip("/"), file.content.encode())
    return {"ref": f"refs/heads/{draft.branch}", "object": draft.commit()}


def place(tree: Tree, path: str, blob: str) -> None:
    clashes = any(other.startswith(f"{path}/") or path.startswith(f"{other}/") for other in tree)
    if clashes or {"", ".", "..", ".git"} & set(path.split("/")):
        raise invalid("Commit", "path")
    tree[path] = blob


def decoded(content: str) -> bytes:
    try:
        return base64.b64decode("".join(content.split()), validate=True)
    except ValueError:
        raise error(422, "content is not valid Base64") from None


def content_of(repo: Repo, blob: str) -> Json:
    if repo.call.over_mcp:
        row = repo.db.get("blobs", sha=blob)
        return {"encoding": row["encoding"], "content": row["content"]}
    return {"encoding": "base64", "content": base64.encodebytes(repo.git.content(blob)).decode()}
