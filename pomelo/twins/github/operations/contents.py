"""Reading and writing files."""

import base64
from datetime import datetime

from pydantic import BaseModel, field_serializer

from pomelo.twins.github.git import Tree
from pomelo.twins.github.operations.base import REPO, Repo, api, error, invalid, text, wants
from pomelo.twins.github.operations.merges import push
from pomelo.twins.github.schema import AGENT, utc
from pomelo.twins.kit import Json, Name, Reply, Scope

FILE = REPO + "/contents/{path*}"


class Signer(BaseModel):
    name: Name
    email: Name
    date: datetime | None = None

    @field_serializer("date")
    def _in_utc(self, date: datetime) -> str:
        return utc(date)


class Signers(Scope):
    """The author and the committer that a commit is to name. Either one stands in for the other."""

    def __init__(self, author: Signer | None = None, committer: Signer | None = None) -> None:
        roles = {"author": author or committer, "committer": committer or author}
        self.values = {role: who.model_dump(exclude_none=True) for role, who in roles.items() if who} or None


class Draft:
    """The next commit of a branch."""

    def __init__(self, repo: Repo, message: str, branch: str, signers: Signers | None = None) -> None:
        self.repo = repo
        self.message = message
        self.signers = signers.values if signers else None
        self.branch = (branch or repo.row["default_branch"]).removeprefix("refs/heads/")
        self.parent = repo.git.ref(f"heads/{self.branch}")
        if not self.parent and repo.git.refs("heads/"):
            raise error(404, f"Branch {self.branch} not found")
        self.tree: Tree = repo.git.tree(self.parent)

    def put(self, path: str, content: bytes, sha: str) -> Reply:
        """Commit one file. To replace a file takes its present `sha`."""
        path = path.strip("/")
        existed = path in self.tree
        if existed:
            self._expect(path, sha)
        self.write(path, content)
        entry = self.repo.views.entry(self.repo.name, self.branch, path, self.tree[path])
        status = 200 if existed else 201
        return Reply({"content": entry, "commit": self.commit()}, status)

    def remove(self, path: str, sha: str | None) -> Json:
        """Commit the deletion of one file, which must have the `sha` unless that is None."""
        path = path.strip("/")
        if path not in self.tree:
            raise error(404, "Not Found")
        if sha is not None:
            self._expect(path, sha)
        del self.tree[path]
        return {"content": None, "commit": self.commit()}

    def write(self, path: str, content: bytes) -> None:
        place(self.tree, path, self.repo.git.store(content))

    def _expect(self, path: str, sha: str) -> None:
        if not sha:
            raise error(422, 'Invalid request.\n\n"sha" wasn\'t supplied.')
        if sha != self.tree[path]:
            raise error(409, f"{path} does not match {sha}")

    def commit(self) -> Json:
        repo = self.repo
        parents = [self.parent] if self.parent else []
        sha = repo.git.commit(self.tree, parents, self.message, AGENT, repo.now, self.signers)
        push(repo, self.branch, sha)
        return repo.views.git_commit(repo.name, sha)


@api.operation(f"GET {FILE}", f"GET {REPO}/contents", tool=False)
def get_file_contents(repo: Repo, path: str = "", ref: str = "") -> Json | list[Json] | Reply:
    path = path.strip("/")
    ref = ref or repo.row["default_branch"]
    tree = repo.git.tree(repo.commit(ref))
    blob = tree.get(path)
    if blob:
        if wants(repo.call, "raw"):
            return text(repo.git.content(blob))
        return repo.views.entry(repo.name, ref, path, blob) | content_of(repo, blob)
    prefix = f"{path}/".lstrip("/")
    children = set()
    for file in tree:
        if file.startswith(prefix):
            name, _, _ = file.removeprefix(prefix).partition("/")
            children.add(prefix + name)
    if path and not children:
        raise error(404, "Not Found")
    return [repo.views.entry(repo.name, ref, child, tree.get(child)) for child in sorted(children)]


@api.operation(f"GET {REPO}/readme", tool=False)
def get_readme(repo: Repo, ref: str = "") -> Json | list[Json] | Reply:
    paths = [path for path in repo.git.tree(repo.commit(ref)) if path.lower().partition(".")[0] == "readme"]
    return get_file_contents(repo, paths[0] if paths else "README.md", ref)


@api.operation(f"PUT {FILE}", tool=False)
def create_or_update_file(
    repo: Repo, path: str, message: Name, content: str, signers: Signers, branch: str = "", sha: str = ""
) -> Reply:
    return Draft(repo, message, branch, signers).put(path, decoded(content), sha)


@api.operation(f"DELETE {FILE}", tool=False)
def delete_file(repo: Repo, path: str, message: Name, sha: str, signers: Signers, branch: str = "") -> Json:
    return Draft(repo, message, branch, signers).remove(path, sha)


def place(tree: Tree, path: str, blob: str) -> None:
    """Put a blob into a tree. Refuse a path that is invalid, or is both a file and a folder."""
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
