"""Just enough of git over the `blobs`, `commits` and `refs` tables: history, diffs and merges."""

import base64
import difflib
import hashlib
import re
from dataclasses import dataclass

from pomelo.twins.kit import Db, Row

Tree = dict[str, str]

_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


class Conflict(Exception):
    """Both sides changed the same lines."""


@dataclass(frozen=True)
class DiffLine:
    """Where a line of a file is in a patch. `position` counts the lines after the first header."""

    side: str
    line: int
    position: int
    hunk: int


@dataclass
class Change:
    """What a commit did to one file. `previous` is its old path, if it was renamed."""

    path: str
    status: str
    sha: str
    patch: str
    previous: str | None = None

    def count(self, sign: str) -> int:
        return sum(line.startswith(sign) for line in self.patch.split("\n"))

    def lines(self) -> list[DiffLine]:
        """Return the lines that the patch shows.

        An unchanged one is listed for both sides, RIGHT first.
        """
        lines = []
        numbers: dict[str, int] = {}
        hunk = 0
        for position, text in enumerate(self.patch.split("\n")):
            header = _HUNK_HEADER.match(text)
            if header:
                numbers = {"LEFT": int(header[1]), "RIGHT": int(header[2])}
                hunk = position
                continue
            for side, signs in (("RIGHT", ("+", " ")), ("LEFT", ("-", " "))):
                if text.startswith(signs):
                    lines.append(DiffLine(side, numbers[side], position, hunk))
                    numbers[side] += 1
        return lines

    def find(self, side: str, line: int | None) -> DiffLine | None:
        for shown in self.lines():
            if shown.side == side and shown.line == line:
                return shown
        return None

    def as_diff(self) -> str:
        old_path = self.previous or self.path
        old = "/dev/null" if self.status == "added" else f"a/{old_path}"
        new = "/dev/null" if self.status == "removed" else f"b/{self.path}"
        return f"diff --git a/{old_path} b/{self.path}\n--- {old}\n+++ {new}\n{self.patch}\n"


class Git:
    """One repository's refs, and the commits and blobs that all repositories share."""

    def __init__(self, db: Db, repo: str) -> None:
        self.db = db
        self.repo = repo

    def store(self, content: bytes) -> str:
        sha = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
        if not self.db.count("blobs", sha=sha):
            try:
                self.db.insert("blobs", sha=sha, content=content.decode(), encoding="utf-8")
            except UnicodeDecodeError:
                self.db.insert("blobs", sha=sha, content=base64.b64encode(content).decode(), encoding="base64")
        return sha

    def content(self, sha: str) -> bytes:
        blob = self.db.get("blobs", sha=sha)
        if blob["encoding"] == "base64":
            return base64.b64decode(blob["content"])
        return str(blob["content"]).encode()

    def commit(
        self, tree: Tree, parents: list[str], message: str, author: str, date: str, signers: Row | None = None
    ) -> str:
        serial = self.db.value("SELECT max(rowid) FROM commits")
        sha = hashlib.sha1(repr((serial, sorted(tree.items()), parents, message)).encode()).hexdigest()
        self.db.insert(
            "commits", sha=sha, message=message, author=author, date=date, parents=parents, tree=tree, signers=signers
        )
        return sha

    def tree(self, sha: str | None) -> Tree:
        """Return the blob of each path in a commit. With no commit there are none."""
        if not sha:
            return {}
        return dict(self.db.get("commits", sha=sha)["tree"])

    def ref(self, ref: str) -> str | None:
        """Return the commit of a ref such as `heads/main`."""
        row = self.db.find("refs", repo=self.repo, ref=ref)
        return row["sha"] if row else None

    def move(self, ref: str, sha: str) -> None:
        """Point a ref at a commit, creating the ref if need be."""
        row = self.db.find("refs", repo=self.repo, ref=ref)
        if row:
            self.db.update("refs", row, sha=sha)
        else:
            self.db.insert("refs", repo=self.repo, ref=ref, sha=sha)

    def refs(self, prefix: str) -> list[Row]:
        sql = "SELECT * FROM refs WHERE repo = ? AND instr(ref, ?) = 1 ORDER BY ref"
        return self.db.all(sql, self.repo, prefix)

    def resolve(self, name: str) -> str | None:
        """Return the commit that a branch, a tag, or a whole or short sha names."""
        name = name.removeprefix("refs/")
        found = self.ref(f"heads/{name}") or self.ref(f"tags/{name}") or self.ref(name)
        return found or self.by_sha(name)

    def by_sha(self, name: str) -> str | None:
        """Return the commit that a whole or short sha names."""
        if len(name) < 7:
            return None
        shas = self.db.column("SELECT sha FROM commits WHERE sha BETWEEN ?1 AND ?1 || 'g'", name.lower())
        return shas[0] if len(shas) == 1 else None

    def history(self, sha: str) -> list[str]:
        """Return a commit and its ancestors, newest first."""
        sql = """WITH RECURSIVE line(sha) AS (
                     SELECT ? UNION SELECT value FROM line JOIN commits USING (sha), json_each(parents))
                 SELECT sha FROM line JOIN commits USING (sha) ORDER BY commits.rowid DESC"""
        return self.db.column(sql, sha)

    def ahead(self, base: str, head: str) -> list[str]:
        """Return the commits of `head` that `base` lacks, oldest first."""
        known = set(self.history(base))
        return [sha for sha in reversed(self.history(head)) if sha not in known]

    def merge_base(self, base: str, head: str) -> str | None:
        known = set(self.history(base))
        return next((sha for sha in self.history(head) if sha in known), None)

    def changes(self, before: str | None, after: str) -> list[Change]:
        """Return what changed between two commits, by path."""
        old = self.tree(before)
        new = self.tree(after)
        gone = {old[path]: path for path in old.keys() - new.keys()}  # by blob
        moved = {}  # the old path of each file that has a new one
        for path in sorted(new.keys() - old.keys()):
            if new[path] in gone:
                moved[path] = gone.pop(new[path])
        changes = []
        for path in sorted((old.keys() | new.keys()) - set(moved.values())):
            if path in moved:
                changes.append(Change(path, "renamed", new[path], "", moved[path]))
            elif path not in old:
                changes.append(Change(path, "added", new[path], self._patch(None, new[path])))
            elif path not in new:
                changes.append(Change(path, "removed", old[path], self._patch(old[path], None)))
            elif old[path] != new[path]:
                changes.append(Change(path, "modified", new[path], self._patch(old[path], new[path])))
        return changes

    def merged(self, ours: str, theirs: str, fork: str | None = None) -> dict[str, str | bytes]:
        """Return each path of the merge, with its blob's sha or its new content.

        This writes nothing.

        With the parent of `theirs` as the `fork`, this is a cherry-pick. It may raise `Conflict`.
        """
        root = self.tree(fork or self.merge_base(ours, theirs))
        left = self.tree(ours)
        right = self.tree(theirs)
        merged: dict[str, str | bytes | None] = {}
        for path in sorted(left.keys() | right.keys()):
            was, mine, yours = root.get(path), left.get(path), right.get(path)
            if mine == was:
                merged[path] = yours
            elif yours in (was, mine):
                merged[path] = mine
            elif was and mine and yours:
                merged[path] = _merge_lines(self._lines(was), self._lines(mine), self._lines(yours))
            else:
                raise Conflict
        return {path: blob for path, blob in merged.items() if blob is not None}

    def merge(self, ours: str, theirs: str, fork: str | None = None) -> Tree:
        """Return the tree of the merge, and store the blobs that it makes."""
        tree = {}
        for path, blob in self.merged(ours, theirs, fork).items():
            if isinstance(blob, bytes):
                blob = self.store(blob)
            tree[path] = blob
        return tree

    def _patch(self, old_blob: str | None, new_blob: str | None) -> str:
        """Return the unified diff of two blobs, without the two lines that name the files."""
        diff = list(difflib.unified_diff(self._lines(old_blob), self._lines(new_blob)))
        patch = "\n".join(line.rstrip("\n") for line in diff[2:])
        return patch.encode("latin-1").decode(errors="replace")

    def _lines(self, sha: str | None) -> list[str]:
        """Return a blob's lines in latin-1, which carries any bytes through difflib unchanged."""
        if not sha:
            return []
        return [line.decode("latin-1") for line in self.content(sha).splitlines(keepends=True)]


def paired_sha(sha: str) -> str:
    """Return the sha of a commit's tree, given the commit's, or the reverse.

    Trees are not stored apart.
    """
    return sha[::-1]


def _merge_lines(root: list[str], *sides: list[str]) -> bytes:
    """Apply each side's edits to the lines of `root`. Raise `Conflict` if two edits touch."""
    edits = set()
    for side in sides:
        for tag, start, end, first, last in difflib.SequenceMatcher(None, root, side).get_opcodes():
            if tag != "equal":
                edits.add((start, end, "".join(side[first:last])))
    parts = []
    done = -1  # where the last edit ended
    for start, end, text in sorted(edits):
        if start <= done:
            raise Conflict
        parts += [*root[max(done, 0) : start], text]
        done = end
    return "".join(parts + root[max(done, 0) :]).encode("latin-1")
