"""The search for the first bad ticket of a line, and the upkeep of the repository that it lands in."""

import subprocess

import pytest

from pomelo.fleet.landing.bisection import Bisection
from pomelo.fleet.landing.checks import Failure
from pomelo.fleet.landing.state import Check
from pomelo.vcs import git, housekeeping

CHECK = Check(command="make test")
RED = Failure(CHECK, "it exited with 1", "")


def search(length, is_red, required=CHECK):
    """Return the ticket that is blamed, and the last ticket of each commit that was checked."""
    bisection = Bisection(length)
    landed = 0
    checked = []
    while bisection.suspects:
        count = bisection.next_count
        if not bisection.repeated_failure([required]):
            checked.append(landed + count - 1)
            if not is_red(checked):
                landed += count
                bisection.note_passed()
                continue
        if count == 1:
            return landed, checked
        bisection.note_failed(RED)
    return None, checked


def test_the_first_bad_ticket_is_blamed_and_only_for_a_failure_of_its_own_commit():
    for length in range(1, 42):
        assert search(length, lambda _: False) == (None, [length - 1])
        for bad in range(length):
            blamed, checked = search(length, lambda checked, bad=bad: checked[-1] >= bad)
            assert blamed == bad and bad in checked and len(checked) <= 2 + (length - 1).bit_length()


@pytest.mark.parametrize("failures", [1, 2, 3, 4, 5])
def test_an_outage_that_ends_during_the_search_blames_nobody(failures):
    assert search(40, lambda checked: len(checked) <= failures)[0] is None


def test_a_commit_that_has_failed_is_checked_again_only_if_the_ticket_alone_has_other_checks():
    assert search(8, lambda checked: checked[-1] >= 5) == (5, [7, 3, 5, 4])
    assert search(8, lambda checked: checked[-1] >= 5, Check(command="other")) == (5, [7, 3, 5, 4, 5])


@pytest.mark.parametrize(
    "setting, is_packed", [("gc.auto=100", True), ("gc.auto=0", False), ("maintenance.auto=no", False)]
)
def test_many_loose_objects_are_packed_and_none_is_lost(tmp_path, setting, is_packed):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    git.run(tmp_path, "config", *setting.split("="))
    blobs = "".join(f"blob\ndata 4\n{number:04}\n" for number in range(1500))
    git.pipe(tmp_path, "-c", "fastimport.unpackLimit=9999", "fast-import", "--quiet", stdin=blobs.encode())
    before = git.run(tmp_path, "cat-file", "--batch-all-objects", "--batch-check")
    housekeeping.pack_if_cluttered(tmp_path)
    assert git.run(tmp_path, "count-objects").split()[0] == ("0" if is_packed else "1500")
    assert git.run(tmp_path, "cat-file", "--batch-all-objects", "--batch-check") == before
