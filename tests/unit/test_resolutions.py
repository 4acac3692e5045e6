"""What counts as a resolved conflict, on real repositories."""

import subprocess

import pytest

from pomelo.vcs import git, merges, snapshots
from pomelo.vcs.resolutions import Resolution

BASE = {"log": "Title\n=======\nold\n", "code": "import os\n"}
LOG = {"log": "Title\n=======\nold\nalpha\n", "a": "a\n"}, {"log": "Title\n=======\nold\nbeta\n", "b": ""}
CODE = {"code": "import os, re\n"}, {"code": "import os, sys\n"}
DELETED = {"code": None}, {"code": "import sys\n"}
BINARY = {"image": "\0a"}, {"image": "\0b"}
BOTH = "Title\n=======\nold\nalpha\nbeta\n"


def snapshot(repo, files):
    for name, content in files.items():
        if content is None:
            (repo / name).unlink()
        else:
            (repo / name).write_text(content)
    git.run(repo, "add", "--all")
    return git.run(repo, "write-tree")


def commit(repo, files, parent=None):
    if parent:
        git.run(repo, "reset", "--hard", parent)
    made = snapshots.commit(repo, snapshot(repo, files), [parent] if parent else [], "Work", sign=False)
    git.run(repo, "reset", "--hard", made)
    return made


@pytest.fixture
def repo(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    return tmp_path


def resolve(repo, sides, files, base=BASE):
    start = commit(repo, base)
    theirs = commit(repo, sides[1], start)
    ours = commit(repo, sides[0], start)
    merges.begin(repo, theirs)
    return Resolution(repo, ours, theirs, snapshot(repo, files))


@pytest.mark.parametrize(
    "sides, files",
    [
        (LOG, {"log": BOTH}),
        (LOG, {"log": "Title\r\n=======\r\nold\r\nbeta\r\nalpha\r\n"}),
        (LOG, {"log": "Title\n=======\nold\nalpha\n", "other": "beta\n"}),
        (LOG, {"log": "Title\n=======\nold\nalpha\nand then beta\n"}),
        (CODE, {"code": "import os, re, sys\n"}),
        (({"code": "import os\nx\n"}, {"code": "import os\nx\ny\n"}), {"code": "import os\nx\ny\n"}),
        (BINARY, {"image": "\0c"}),
    ],
)
def test_a_resolution_that_keeps_or_rewrites_both_sides_passes(repo, sides, files):
    assert resolve(repo, sides, files).flaws() == []


@pytest.mark.parametrize(
    "sides, files, flaw",
    [
        (LOG, {}, "log has an unresolved conflict"),
        (LOG, {"log": "Title\n=======\nold\nalpha\n=======\nbeta\n"}, "log has an unresolved conflict"),
        (LOG, {"log": f"{BOTH}>>>>>>> theirs\n"}, "log has an unresolved conflict"),
        (LOG, {"log": LOG[0]["log"]}, "log has lost"),
        (LOG, {"log": LOG[1]["log"]}, "log has lost"),
        (LOG, {"log": LOG[0]["log"] + "gamma\n"}, "log has lost"),
        (LOG, {"log": BASE["log"]}, "log has lost"),
        (LOG, {"log": None}, "log has lost"),
        (LOG, {"log": BOTH, "b": None}, "b has lost"),
        (CODE, {"code": CODE[1]["code"]}, "code has lost"),
        (DELETED, {"code": None}, "code has lost"),
        (DELETED, {}, "code has lost"),
        (BINARY, {}, "image has lost"),
    ],
)
def test_a_marker_or_a_dropped_side_is_a_flaw(repo, sides, files, flaw):
    assert resolve(repo, sides, files).flaws()[0].what.startswith(flaw)


def test_a_conflict_in_a_renamed_file_is_judged_against_its_old_name(repo):
    body = "".join(f"line number {number}\n" for number in range(30))
    sides = {"old": None, "new": f"first\n{body}alpha\n"}, {"old": f"second\n{body}beta\n"}
    resolution = resolve(repo, sides, {"new": f"second\n{body}alpha\nbeta\n"}, base={"old": f"first\n{body}"})
    assert resolution.conflicts == ["new"] and resolution.flaws() == []


def test_the_merge_takes_only_the_files_that_conflicted(repo):
    tree = resolve(repo, LOG, {"log": BOTH, "a": "a\nmore\n", "extra": ""}).merged_tree()
    assert git.run(repo, "ls-tree", "--name-only", tree).split() == ["a", "b", "code", "log"]
    assert [git.run(repo, "show", f"{tree}:{name}") for name in ("log", "a")] == [BOTH.strip(), "a"]


def test_a_conflict_that_a_later_commit_has_resolved_is_not_left_out(repo):
    start = commit(repo, BASE)
    ours, theirs = (commit(repo, files, start) for files in LOG)
    assert merges.merge_what_is_clean(repo, [ours, theirs], "Merge") == (ours, {theirs: ["log"]})
    both = snapshots.commit(repo, snapshot(repo, {"log": BOTH}), [ours, theirs], "Merge", sign=False)
    assert merges.merge_what_is_clean(repo, [ours, theirs, both], "Merge") == (both, {})
