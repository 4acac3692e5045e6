"""The app's reading of a patch, on patches that git has made."""

import os
import subprocess

import pytest

from pomelo.api import patches
from pomelo.vcs import snapshots

ODD_NAMES = ["a b/c b/d", 'say "hi"', "tab\there", "two\nlines", "back\\slash", "café", 'é "q"', " edge ", "a/a", "-x"]
LOOKS_LIKE_A_PATCH = "diff --git a/x b/x\n-- a/x\n++ b/x\n@@ -1 +1 @@\nBinary files a and b differ\nrename from y\n"


class Repo:
    def __init__(self, path):
        self.path = path
        self.git("init", "--quiet")

    def git(self, *words):
        return subprocess.check_output(["git", *words], cwd=self.path, text=True).strip()

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content.encode())

    def tree(self):
        self.git("add", "--all")
        return self.git("write-tree")

    def changes_since(self, start, folder=""):
        return patches.files(snapshots.diff(self.path, folder, start, self.tree()))


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    return Repo(tmp_path)


@pytest.mark.parametrize(("quotes_paths", "folder"), [("true", ""), ("false", "web app")])
def test_odd_names_are_read_as_they_are_when_added_and_when_renamed(repo, quotes_paths, folder):
    repo.git("config", "core.quotePath", quotes_paths)
    prefix = f"{folder}/" if folder else ""
    empty = repo.tree()
    repo.write({name: f"file {number}\n" for number, name in enumerate(ODD_NAMES)})
    assert {change.path for change in repo.changes_since(empty, folder)} == {prefix + name for name in ODD_NAMES}

    start = repo.tree()
    moves = {old: f"moved/{new}" for old, new in zip(ODD_NAMES, [*ODD_NAMES[1:], ODD_NAMES[0]], strict=True)}
    for old, new in moves.items():
        os.renames(repo.path / old, repo.path / new)
    found = {(change.status, change.old_path, change.path) for change in repo.changes_since(start, folder)}
    assert found == {("renamed", prefix + old, prefix + new) for old, new in moves.items()}


def test_a_name_that_is_not_utf_8_is_spelled_out():
    [change] = patches.files('diff --git "a/caf\\351" "b/caf\\351"\nnew file mode 100644\nindex 0000000..e69de29\n')
    assert change.path == "caf\\xe9"


def test_content_that_looks_like_a_patch_stays_content(repo):
    repo.write({"notes": LOOKS_LIKE_A_PATCH})
    start = repo.tree()
    repo.write({"notes": "one\rdiff --git a/y b/y\x0c\u2028two\n"})
    [change] = repo.changes_since(start)
    assert (change.path, change.status, change.binary) == ("notes", "changed", False)
    assert (change.added, change.removed) == (1, 6)
    removed = [f"-{line}" for line in LOOKS_LIKE_A_PATCH.splitlines()]
    assert change.lines == ["@@ -1,6 +1 @@", *removed, "+one\rdiff --git a/y b/y\x0c\u2028two"]


def test_changes_that_have_no_lines_are_told_apart(repo):
    repo.write({"run": "echo\n", "gone": "bye\n", "becomes-link": "text\n"})
    start = repo.tree()
    repo.write({"empty": "", "logo": "\0\1\2"})
    (repo.path / "run").chmod(0o755)
    (repo.path / "gone").unlink()
    (repo.path / "becomes-link").unlink()
    (repo.path / "becomes-link").symlink_to("run")
    changes = repo.changes_since(start)
    assert [(one.path, one.status, one.old_mode, one.new_mode, one.binary, len(one.lines)) for one in changes] == [
        ("becomes-link", "deleted", "100644", None, False, 2),
        ("becomes-link", "added", None, "120000", False, 3),
        ("empty", "added", None, "100644", False, 0),
        ("gone", "deleted", "100644", None, False, 2),
        ("logo", "added", None, "100644", True, 0),
        ("run", "changed", "100644", "100755", False, 0),
    ]


def test_an_empty_line_that_has_not_changed_has_its_mark_whatever_git_is_set_to(repo):
    repo.git("config", "diff.suppressBlankEmpty", "true")
    repo.write({"text": "old\n\n"})
    start = repo.tree()
    repo.write({"text": "new\n\n"})
    assert repo.changes_since(start)[0].lines == ["@@ -1,2 +1,2 @@", "-old", "+new", " "]
